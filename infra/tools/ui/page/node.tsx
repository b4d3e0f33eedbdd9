import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { NodeInfo } from "../../../../shared/contract/shapes.ts";
import type { Holding } from "../../operator/holdings.ts";
import { count, endingInWords, loadInWords } from "../../operator/words.ts";
import type { Readings } from "../protocol.ts";
import { ActionButton } from "./action.tsx";
import { useReading } from "./api.ts";
import { Condition, isRunning, labelsOf } from "./fleet.tsx";
import { HoldingTable, partitionOf } from "./leases.tsx";
import { Badge, Card, Chips, Empty, Facts, Heading, Shown } from "./parts.tsx";
import { Here, useVariant } from "./route.tsx";
import { CursorPager, Table } from "./tables.tsx";
import { NodeLink, RecordLink, Text, Uri, When } from "./text.tsx";

const TABS = { sessions: "Sessions", leases: "Leases", partitions: "Partitions" };
const KEYS_SHOWN = 3;

function About({ node }: { node: NodeInfo }): JSX.Element {
  const { history = [] } = node;
  return (
    <div class="pair">
      <Card title="Now">
        <Facts
          of={{
            State: <Condition node={node} />,
            Deadline: isRunning(node) && <When at={node.expiresAt} />,
            "Last heartbeat": <When at={node.lastHeartbeatAt} />,
            Joined: (
              <>
                <When at={node.joinedAt} />, as epoch {node.epoch}
              </>
            ),
            Load: isRunning(node) && loadInWords(node),
            Labels: node.labels !== undefined && <Chips of={labelsOf(node)} />,
            URIs:
              node.uris.length > 0 &&
              node.uris.map((uri) => (
                <div key={uri}>
                  <Uri of={uri} />
                </div>
              )),
          }}
        />
      </Card>
      <Card title="How its epochs ended">
        {history.length === 0 ? (
          <Empty title="None is known to have ended" />
        ) : (
          <ul class="events">
            {history.map((ending) => {
              const at = ending.at ?? ending.evictedAt;
              return (
                <li key={ending.epoch} class={ending.how === "left" ? "left" : "fenced"}>
                  <Text of={`Epoch ${ending.epoch}: ${endingInWords(ending)}`} />
                  {at !== undefined && <When at={at} />}
                </li>
              );
            })}
          </ul>
        )}
      </Card>
    </div>
  );
}

function Sessions({ node, records, cursor, isWhole }: Readings["node"]): JSX.Element {
  const reported = node?.state === "alive" ? (node.load?.records ?? 0) : 0;
  const isBehind = isWhole && reported > records.length;
  return (
    <>
      <p class="detail">
        {!isWhole && "It has too many to sort, so they are in the index's order."}
        {isWhole && !isBehind && `It owns ${count(records.length, "session")}.`}
        {isBehind &&
          `The index lists ${count(records.length, "session")}, and the node last reported ${reported}. One of the two is behind.`}
      </p>
      {records.length > 0 && (
        <Table
          rows={records}
          keyOf={(record) => record.primaryKey}
          columns={{
            Key: ({ primaryKey, idle, owner }) => (
              <span>
                <RecordLink primaryKey={primaryKey} /> {idle && <Badge of="idle" />}
                {owner?.epoch !== node?.epoch && <Badge of="earlier epoch" tone="warn" />}
              </span>
            ),
            Since: ({ owner }) => owner && <When at={owner.since} />,
            "Came from": ({ previousOwner }) => previousOwner && <NodeLink {...previousOwner} />,
            Expires: ({ expiresAt, kept }) => (kept ? "never" : <When at={expiresAt} />),
            "Additional keys": ({ additionalKeys: keys }) =>
              keys.length > 0 ? (
                <Chips
                  of={
                    keys.length > KEYS_SHOWN
                      ? [...keys.slice(0, KEYS_SHOWN), `and ${keys.length - KEYS_SHOWN} more`]
                      : keys
                  }
                />
              ) : null,
          }}
        />
      )}
      <CursorPager next={cursor} />
    </>
  );
}

function Leases({ holdings, tab }: { holdings: Holding[]; tab: string }): JSX.Element {
  const rows = holdings.filter(({ name }) => (partitionOf(name) !== undefined) === (tab === "partitions"));
  return rows.length === 0 ? <Empty title={`It has no ${tab}`} /> : <HoldingTable holdings={rows} />;
}

export function NodeView(): JSX.Element {
  const { cluster, params } = useContext(Here);
  const { id: nodeId = "", cursor } = params;
  const tab = Object.hasOwn(TABS, params.tab ?? "") ? (params.tab as keyof typeof TABS) : "sessions";
  const variant = useVariant();
  const live = useReading("node", { cluster, id: nodeId, tab, cursor });
  const node = live.data?.node;
  const on = { cluster, nodeId };
  return (
    <>
      <Heading kind="Node" name={nodeId}>
        {node && (
          <ActionButton label="Move all" target={{ kind: "move", ...on }} subject={`every session of ${nodeId}`} />
        )}
        {node && isRunning(node) && (
          <ActionButton target={{ kind: node.cordoned ? "uncordon" : "cordon", ...on }} subject={nodeId} />
        )}
        {node && isRunning(node) && node.evictedAt === undefined && (
          <ActionButton target={{ kind: "evict", ...on }} subject={nodeId} />
        )}
      </Heading>
      <Shown live={live}>
        {(data) => (
          <>
            {data.node ? (
              <About node={data.node} />
            ) : (
              <Empty title="This cluster has no such node">
                A node is forgotten seven days after its last heartbeat.
              </Empty>
            )}
            {(data.node || data.records.length > 0) && (
              <section class="card" aria-label={TABS[tab]}>
                <nav class="tabs" aria-label="What it has">
                  {Object.entries(TABS).map(([name, label]) => (
                    <a
                      key={name}
                      aria-current={name === tab ? "page" : undefined}
                      href={variant({ tab: name, cursor: undefined, page: undefined })}
                    >
                      {label}
                    </a>
                  ))}
                </nav>
                {tab === "sessions" ? <Sessions {...data} /> : <Leases holdings={data.holdings} tab={tab} />}
              </section>
            )}
          </>
        )}
      </Shown>
    </>
  );
}
