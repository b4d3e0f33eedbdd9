import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { OwnerChange } from "../../../../shared/contract/shapes.ts";
import type { RecordMatch } from "../../operator/search.ts";
import { reasonsInWords } from "../../operator/words.ts";
import { ActionButton } from "./action.tsx";
import { useReading } from "./api.ts";
import { Badge, Card, Chips, Empty, Facts, Heading, Shown, Table } from "./parts.tsx";
import { Here } from "./route.tsx";
import { count, NodeLink, Text, Uri, When } from "./text.tsx";

const KEYS_SHOWN = 20;

export function Owner({ record: { owner, idle }, ownerState }: RecordMatch): JSX.Element {
  if (!owner) return <span>No node</span>;
  return (
    <span>
      <NodeLink {...owner} /> <Badge of={ownerState ?? "gone"} /> {idle && <Badge of="idle" />}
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
  const { record, history = [] } = match;
  const { owner, ownerUris, additionalKeys, previousOwner } = record;
  const attributes = Object.entries(record.attributes);
  const more = additionalKeys.length - KEYS_SHOWN;
  return (
    <>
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
              Updated: <When at={record.updatedAt} />,
              Expires: record.kept ? "never: it is kept" : <When at={record.expiresAt} />,
              "Additional keys": additionalKeys.length > 0 && (
                <Chips of={[...additionalKeys.slice(0, KEYS_SHOWN), ...(more > 0 ? [`and ${more} more`] : [])]} />
              ),
            }}
          />
        </Card>
        <Card title="Why it moved" aside={history.length > 0 && <span>Newest first</span>}>
          {history.length > 0 ? (
            <History changes={history} cluster={owner?.cluster} />
          ) : (
            <Empty title={previousOwner ? "No history was kept" : "It has not moved"}>
              {previousOwner && <Text of={`It came from ${previousOwner.nodeId}, under an older release.`} />}
            </Empty>
          )}
        </Card>
      </div>
      {attributes.length > 0 && (
        <details class="card">
          <summary>{count(attributes.length, "attribute")}</summary>
          <Table
            rows={attributes}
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
  const { key = "" } = useContext(Here).params;
  const live = useReading("record", { key });
  const owner = live.data?.match?.record.owner;
  return (
    <>
      <Heading kind="Session" name={key}>
        {owner && (
          <ActionButton
            action={{ kind: "move", cluster: owner.cluster, keys: [key], from: owner.nodeId, to: "", subject: key }}
          />
        )}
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
