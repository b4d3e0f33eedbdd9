import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { NodeInfo } from "../../../../shared/contract/shapes.ts";
import { happeningsOf, loadOf, type Survey, type Trouble, troublesOf } from "../../operator/health.ts";
import { conditionOf, count } from "../../operator/words.ts";
import { useReading } from "./api.ts";
import { Spread, Timeline } from "./charts.tsx";
import { Badge, Card, Chips, Empty, Heading, Shown } from "./parts.tsx";
import { Here } from "./route.tsx";
import { Filter, Table, useFilter } from "./tables.tsx";
import { NodeLink, Now, RecordLink, Text, When } from "./text.tsx";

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

function Wrong({ nodeId, text, cause, primaryKey }: Omit<Trouble, "key"> & { primaryKey?: string }): JSX.Element {
  return (
    <li>
      {nodeId && <NodeLink nodeId={nodeId} />} <Text of={text} /> {primaryKey && <RecordLink primaryKey={primaryKey} />}
      {cause && (
        <p class="detail">
          <Text of={cause} />
        </p>
      )}
    </li>
  );
}

function Verdict({
  troubles,
  unknowns,
  alive,
}: {
  troubles: Trouble[];
  unknowns: string[];
  alive: number;
}): JSX.Element {
  const worst = alive === 0 ? "bad" : (troubles[0]?.tone ?? (unknowns.length > 0 ? "warn" : "good"));
  const calm = unknowns.length > 0 ? "Not everything is known" : "Nothing is wrong";
  const wrongs = troubles.map(({ key, ...trouble }) => (
    <Wrong key={`${trouble.nodeId} ${trouble.text}`} {...trouble} primaryKey={key} />
  ));
  return (
    <section class={`verdict ${worst}`} aria-label="What is wrong">
      <h2>
        {alive === 0
          ? "No node is alive"
          : troubles.length > 0
            ? `${count(troubles.length, "thing")} to look at`
            : calm}
      </h2>
      <ul>
        {wrongs.slice(0, TROUBLES_SHOWN)}
        {unknowns.map((text) => (
          <li key={text}>
            <Text of={text} />
          </li>
        ))}
      </ul>
      {wrongs.length > TROUBLES_SHOWN && (
        <details>
          <summary>{wrongs.length - TROUBLES_SHOWN} more</summary>
          <ul>{wrongs.slice(TROUBLES_SHOWN)}</ul>
        </details>
      )}
    </section>
  );
}

function Fleet({ survey }: { survey: Survey }): JSX.Element {
  const { nodes, unknowns } = survey;
  const matches = useFilter();
  const alive = nodes.filter(({ state }) => state === "alive");
  const reporting = alive.filter(({ load }) => load);
  const troubles = troublesOf(survey, useContext(Now));
  const places = new Map(troubles.map(({ nodeId }, index) => [nodeId, index] as const).reverse());
  const rankOf = ({ nodeId, state }: NodeInfo): number =>
    places.get(nodeId) ?? troubles.length + STATE_ORDER.indexOf(state);
  const rows = nodes
    .filter((node) =>
      matches({ names: [node.nodeId], states: [node.state, ...conditionOf(node).split(/,? /)], labels: node.labels }),
    )
    .sort((a, b) => rankOf(a) - rankOf(b));
  const silent = alive.length - reporting.length;
  const happenings = happeningsOf(nodes);
  const sessions = alive.reduce((sum, node) => sum + loadOf(node), 0);
  const toneOf = (node: NodeInfo): Trouble["tone"] | undefined => troubles[places.get(node.nodeId) ?? -1]?.tone;
  return (
    <>
      <Verdict troubles={troubles} unknowns={unknowns} alive={alive.length} />
      <div class="pair">
        <Card
          title="Load"
          aside={
            reporting.length > 0 && (
              <span>{`${count(sessions, "session")} on ${count(reporting.length, "live node")}`}</span>
            )
          }
        >
          {reporting.length > 0 && <Spread nodes={reporting} toneOf={toneOf} />}
          {alive.length === 0 && <Empty title="There is nothing to spread" />}
          {silent > 0 && <p class="detail">The load of {count(silent, "live node")} is not reported.</p>}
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
              Load: (node) => node.state === "alive" && (node.load?.records.toLocaleString("en-US") ?? "not reported"),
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
        {(survey) =>
          survey.nodes.length + survey.overdue.keys.length > 0 ? (
            <Fleet survey={survey} />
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
