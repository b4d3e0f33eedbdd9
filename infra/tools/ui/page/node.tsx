import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Lease, NodeInfo } from "../../../../shared/contract/shapes.ts";
import { endingInWords, inNameOrder } from "../../operator/words.ts";
import type { Readings } from "../protocol.ts";
import { ActionButton } from "./action.tsx";
import { useReading } from "./api.ts";
import { Condition, isRunning, labelsOf } from "./fleet.tsx";
import { loadOf } from "./health.ts";
import { LeaseTable, partitionOf } from "./leases.tsx";
import { Badge, Card, Chips, Empty, Facts, Heading, Shown, Table } from "./parts.tsx";
import { Here, Link, useVariant } from "./route.tsx";
import { count, NodeLink, RecordLink, Text, Uri, When } from "./text.tsx";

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
            Load: isRunning(node) && node.load !== undefined && count(loadOf(node), "session"),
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

function Sessions({ node, records, cursor }: Readings["node"]): JSX.Element {
  const variant = useVariant();
  const isFirst = useContext(Here).params.cursor === undefined;
  return (
    <>
      {records.length === 0 ? (
        <Empty title={isFirst && !cursor ? "It owns no sessions" : "There are none on this page"} />
      ) : (
        <Table
          rows={records.toSorted((a, b) => inNameOrder(a.primaryKey, b.primaryKey))}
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
              keys.length > 0 ? <Chips of={keys.slice(0, KEYS_SHOWN)} /> : null,
          }}
        />
      )}
      {(cursor || !isFirst) && (
        <nav class="pager" aria-label="Pages">
          {!isFirst && <Link href={variant({ cursor: undefined })}>First</Link>}
          {cursor && <Link href={variant({ cursor })}>Next</Link>}
        </nav>
      )}
    </>
  );
}

function Leases({ leases, tab }: { leases: Lease[]; tab: string }): JSX.Element {
  const rows = leases.filter(({ name }) => (partitionOf(name) !== undefined) === (tab === "partitions"));
  return rows.length === 0 ? <Empty title={`It has no ${tab}`} /> : <LeaseTable leases={rows} />;
}

export function NodeView(): JSX.Element {
  const { cluster, params } = useContext(Here);
  const { id: nodeId = "", cursor } = params;
  const tab = Object.hasOwn(TABS, params.tab ?? "") ? (params.tab as keyof typeof TABS) : "sessions";
  const variant = useVariant();
  const live = useReading("node", { cluster, id: nodeId, tab, cursor });
  const node = live.data?.node;
  const on = { cluster, nodeId, subject: nodeId };
  return (
    <>
      <Heading kind="Node" name={nodeId}>
        {node && (
          <ActionButton
            label="Move all"
            action={{ kind: "move", cluster, keys: [], from: nodeId, to: "", subject: `every session of ${nodeId}` }}
          />
        )}
        {node && isRunning(node) && <ActionButton action={{ kind: node.cordoned ? "uncordon" : "cordon", ...on }} />}
        {node && isRunning(node) && node.evictedAt === undefined && <ActionButton action={{ kind: "evict", ...on }} />}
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
                    <Link
                      key={name}
                      isCurrent={name === tab}
                      href={variant({ tab: name, cursor: undefined, page: undefined })}
                    >
                      {label}
                    </Link>
                  ))}
                </nav>
                {tab === "sessions" ? <Sessions {...data} /> : <Leases leases={data.leases} tab={tab} />}
              </section>
            )}
          </>
        )}
      </Shown>
    </>
  );
}
