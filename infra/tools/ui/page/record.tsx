import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { OwnerChange } from "../../../../shared/contract/shapes.ts";
import type { RecordMatch } from "../../operator/search.ts";
import { count, reasonsInWords, sizeInWords } from "../../operator/words.ts";
import { ActionButton } from "./action.tsx";
import { useReading } from "./api.ts";
import { Badge, Card, Chips, Empty, Facts, Heading, Shown } from "./parts.tsx";
import { Here, useCluster } from "./route.tsx";
import { Storage } from "./storage.tsx";
import { Table } from "./tables.tsx";
import { NodeLink, Text, Uri, When } from "./text.tsx";

export function Owner({ record: { owner, idle }, ownerState }: RecordMatch): JSX.Element {
  if (!owner) return <span>No node</span>;
  if (idle)
    return (
      <span>
        <Badge of="idle" /> It last ran on <NodeLink {...owner} />
      </span>
    );
  return (
    <span>
      <NodeLink {...owner} /> <Badge of={ownerState ?? "gone"} />
    </span>
  );
}

function History({ changes, cluster }: { changes: OwnerChange[]; cluster: string | undefined }): JSX.Element {
  const party = (node: OwnerChange["to"]): JSX.Element =>
    node ? <NodeLink nodeId={node.nodeId} cluster={cluster} /> : <span>no node</span>;
  return (
    <ol class="events">
      {changes.map(({ at, from, to, why }) => (
        <li key={`${at} ${to?.epoch}`} class={why === "adopted" || why === "overridden" ? "fenced" : "left"}>
          <span>
            <strong>{why}</strong> from {party(from)} to {party(to)}
            <small>{reasonsInWords[why]}</small>
          </span>
          <When at={at} />
        </li>
      ))}
    </ol>
  );
}

function Details({ match }: { match: RecordMatch }): JSX.Element {
  const { record, ownerState, history = [], trouble = [] } = match;
  const { owner, ownerUris, additionalKeys, previousOwner } = record;
  const attributes = Object.entries(record.attributes);
  return (
    <>
      {trouble.map(({ kind, cause }) => (
        <div key={kind} class="verdict bad" role="alert">
          <strong>Its owner has had trouble with it in the last minute</strong>
          <p>
            <Text of={cause} />
          </p>
        </div>
      ))}
      <div class="pair">
        <Card title="Now">
          <Facts
            of={{
              Owner: <Owner {...match} />,
              Since: owner !== null && <When at={owner.since} />,
              "Reach it at":
                ownerUris.length > 0 &&
                ownerUris.map((uri) => (
                  <div key={uri}>
                    <Uri of={uri} />
                  </div>
                )),
              Token: owner !== null && <code>{owner.token}</code>,
              Size: record.storage !== undefined && sizeInWords(record.storage.bytes),
              Updated: <When at={record.updatedAt} />,
              Expires: record.kept ? "never: it is kept" : <When at={record.expiresAt} />,
              "Additional keys": additionalKeys.length > 0 && <Chips of={additionalKeys} />,
            }}
          />
        </Card>
        <Card title="Why it moved" aside={history.length > 0 && <span>Newest first</span>}>
          {history.length > 0 ? (
            <History changes={history} cluster={owner?.cluster} />
          ) : (
            <Empty title="No move is recorded">
              <Text
                of={
                  previousOwner
                    ? `It came from ${previousOwner.nodeId}, but why is not known.`
                    : "Not every change of owner leaves a trace."
                }
              />
            </Empty>
          )}
        </Card>
      </div>
      {record.storage && <Storage primaryKey={record.primaryKey} isRunning={!record.idle && ownerState === "alive"} />}
      {attributes.length > 0 && (
        <details class="card">
          <summary>{count(attributes.length, "attribute")}</summary>
          <Table
            rows={attributes}
            pagedBy="attributes"
            keyOf={([name]) => name}
            columns={{
              Name: ([name]) => <Text of={name} />,
              Value: ([, value]) => (
                <code>
                  <Text of={value} />
                </code>
              ),
            }}
          />
        </details>
      )}
    </>
  );
}

export function RecordView(): JSX.Element {
  const { cluster, params } = useContext(Here);
  const { key = "" } = params;
  const live = useReading("record", { key });
  const record = live.data?.match?.record;
  useCluster(record?.owner?.cluster);
  return (
    <>
      <Heading kind="Session" name={key}>
        {record?.owner && !record.idle && <ActionButton target={{ kind: "move", cluster, key }} subject={key} />}
        {record && <ActionButton target={{ kind: "end", cluster, key }} subject={key} />}
      </Heading>
      <Shown live={live}>
        {({ match }) =>
          match ? (
            <Details match={match} />
          ) : (
            <Empty title="There is no such session">It may have ended or expired. Its history goes with it.</Empty>
          )
        }
      </Shown>
    </>
  );
}
