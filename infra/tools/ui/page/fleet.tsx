import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { NodeInfo } from "../../../../shared/contract/shapes.ts";
import { conditionOf } from "../../operator/words.ts";
import { useReading } from "./api.ts";
import { Spread, Timeline } from "./charts.tsx";
import { happeningsOf, loadOf, type Trouble, troublesOf } from "./health.ts";
import { Badge, Card, Chips, Empty, Filter, Heading, Shown, Table, useFilter } from "./parts.tsx";
import { Here } from "./route.tsx";
import { count, NodeLink, Now, Text, When } from "./text.tsx";

const TROUBLES_SHOWN = 6;
const EVENTS_SHOWN = 5;
const STATE_ORDER = ["late", "alive", "fenced", "left"];

export const labelsOf = ({ labels = {} }: NodeInfo): string[] => Object.entries(labels).map((pair) => pair.join("="));
export const isRunning = ({ state }: NodeInfo): boolean => state === "alive" || state === "late";

export function Condition({ node }: { node: NodeInfo }): JSX.Element {
  return (
    <span class="chips">
      {conditionOf(node)
        .split(", ")
        .map((word) => (
          <Badge key={word} of={word} />
        ))}
    </span>
  );
}

function Troubles({ troubles, alive }: { troubles: Trouble[]; alive: number }): JSX.Element {
  const worst = alive === 0 ? "bad" : (troubles[0]?.tone ?? "good");
  const title = troubles.length === 0 ? "Nothing is wrong" : `${count(troubles.length, "node")} to look at`;
  return (
    <section class={`verdict ${worst}`} aria-label="What is wrong">
      <h2>{alive === 0 ? "No node is alive" : title}</h2>
      <ul>
        {troubles.slice(0, TROUBLES_SHOWN).map(({ node, text }) => (
          <li key={node.nodeId}>
            <NodeLink nodeId={node.nodeId} /> <Text of={text} />
          </li>
        ))}
        {troubles.length > TROUBLES_SHOWN && (
          <li>The other {troubles.length - TROUBLES_SHOWN} come first in the table.</li>
        )}
      </ul>
    </section>
  );
}

function Fleet({ nodes }: { nodes: NodeInfo[] }): JSX.Element {
  const now = useContext(Now);
  const matches = useFilter();
  const alive = nodes.filter(({ state }) => state === "alive");
  const troubles = troublesOf(nodes, now);
  const places = new Map(troubles.map(({ node }, index) => [node, index]));
  const rankOf = (node: NodeInfo): number => places.get(node) ?? troubles.length + STATE_ORDER.indexOf(node.state);
  const rows = nodes
    .filter((node) => matches(node.nodeId, conditionOf(node), ...labelsOf(node)))
    .sort((a, b) => rankOf(a) - rankOf(b));
  const happenings = happeningsOf(nodes);
  const sessions = alive.reduce((sum, node) => sum + loadOf(node), 0);
  const toneOf = (node: NodeInfo): Trouble["tone"] | undefined => troubles[places.get(node) ?? -1]?.tone;
  return (
    <>
      <Troubles troubles={troubles} alive={alive.length} />
      <div class="pair">
        <Card
          title="Load"
          aside={<span>{`${count(sessions, "session")} on ${count(alive.length, "live node")}`}</span>}
        >
          {alive.length > 0 ? <Spread nodes={alive} toneOf={toneOf} /> : <Empty title="There is nothing to spread" />}
        </Card>
        <Card title="Joins, leaves and fences">
          <Timeline happenings={happenings} />
          <ul class="events">
            {happenings.slice(0, EVENTS_SHOWN).map(({ at, nodeId, kind, text }) => (
              <li key={`${at} ${kind} ${nodeId}`} class={kind}>
                <span>
                  <NodeLink nodeId={nodeId} /> <Text of={text} />
                </span>
                <When at={at} />
              </li>
            ))}
          </ul>
        </Card>
      </div>
      <Card title="Nodes" aside={<Filter label="Filter by ID, state or label" />}>
        {rows.length === 0 ? (
          <Empty title="No node matches" />
        ) : (
          <Table
            rows={rows}
            keyOf={(node) => node.nodeId}
            columns={{
              Node: (node) => <NodeLink nodeId={node.nodeId} />,
              State: (node) => <Condition node={node} />,
              Deadline: (node) => (isRunning(node) ? <When at={node.expiresAt} /> : null),
              Load: (node) => (node.state === "alive" && node.load ? loadOf(node).toLocaleString("en-US") : null),
              Joined: (node) => <When at={node.joinedAt} />,
              Labels: (node) => (node.labels ? <Chips of={labelsOf(node)} /> : null),
            }}
          />
        )}
      </Card>
    </>
  );
}

export function FleetView(): JSX.Element {
  const { cluster } = useContext(Here);
  return (
    <>
      <Heading name="Fleet" />
      <Shown live={useReading("fleet", { cluster })}>
        {({ nodes }) =>
          nodes.length > 0 ? (
            <Fleet nodes={nodes} />
          ) : (
            <Empty title="This cluster has no nodes">
              A server appears here as soon as it joins <Text of={`“${cluster}”`} />. If yours join another cluster,
              name it at the top.
            </Empty>
          )
        }
      </Shown>
    </>
  );
}
