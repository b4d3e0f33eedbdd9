import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Lease } from "../../../../shared/contract/shapes.ts";
import type { Holding } from "../../operator/holdings.ts";
import { count } from "../../operator/words.ts";
import { useReading } from "./api.ts";
import { Badge, Card, Empty, Heading, Shown } from "./parts.tsx";
import { Here, useVariant } from "./route.tsx";
import { Filter, Table, useFilter } from "./tables.tsx";
import { LeaseLink, NodeLink, Text, When } from "./text.tsx";

const SINGLETON = "tenure:singleton:";
const NODES_NAMED = 6;

export const QUEUE_KINDS = { lease: "Fair lease", semaphore: "Semaphore", readWriteLock: "Read-write lock" };

/** The name of the set that it belongs to, if it is a partition. */
export function partitionOf(name: string): string | undefined {
  return /^tenure:partition:(.*):\d+$/s.exec(name)?.[1];
}

export function Holder({ lease }: { lease: Lease }): JSX.Element {
  const { holder, node, revokedAt } = lease;
  return (
    <span>
      {holder !== node?.nodeId && <Text of={node ? `${holder}, on ` : holder} />}
      {node && <NodeLink {...node} />} {revokedAt !== undefined && <Badge of="revoked" />}
    </span>
  );
}

export function Until({ lease }: { lease: Lease }): JSX.Element {
  return lease.expiresAt === null ? <span>with its node</span> : <When at={lease.expiresAt} />;
}

export function kindOf({ name, kind, queue }: Pick<Holding, "name" | "kind" | "queue">): string {
  if (name.startsWith(SINGLETON)) return "Singleton";
  if (partitionOf(name) !== undefined) return "Partition";
  return queue ? QUEUE_KINDS[kind] : "Lease";
}

/** The name that lists show, and that a search finds. */
export function labelOf(name: string): string {
  return name.replace(/^tenure:(singleton|partition):/, "");
}

function usageOf({ holders, queue }: Holding): JSX.Element | string {
  const permits = holders.reduce((sum, each) => sum + (each.permits ?? 1), 0);
  if (queue?.kind === "semaphore") return `${permits} of ${count(queue.limit, "permit")}`;
  if (queue?.kind === "readWriteLock")
    return holders.length === 1 && permits > 1 ? "1 writer" : count(permits, "reader");
  return holders[0] ? <Holder lease={holders[0]} /> : "Nobody";
}

export function HoldingTable({ holdings, pagedBy }: { holdings: Holding[]; pagedBy?: string }): JSX.Element {
  return (
    <Table
      rows={holdings}
      pagedBy={pagedBy}
      keyOf={({ kind, name }) => `${kind} ${name}`}
      columns={{
        Name: ({ name }) => <LeaseLink name={name} label={labelOf(name)} />,
        Kind: kindOf,
        "Held by": usageOf,
        Ends: ({ kind, holders: [lease] }) => kind === "lease" && lease && <Until lease={lease} />,
        Waiting: ({ queue, waiters }) => (queue ? waiters.length : <span class="detail">not known</span>),
      }}
    />
  );
}

function PartitionSets({ partitions }: { partitions: Lease[] }): JSX.Element {
  const variant = useVariant();
  const sets = Map.groupBy(partitions, ({ name }) => partitionOf(name) ?? "");
  function spreadOf(leases: Lease[]): JSX.Element {
    const byNode = [...Map.groupBy(leases, ({ holder }) => holder)].sort(([a], [b]) => a.localeCompare(b));
    const sizes = byNode.map(([, held]) => held.length);
    if (byNode.length > NODES_NAMED)
      return <span>{`${Math.min(...sizes)} to ${Math.max(...sizes)} on each of ${byNode.length} nodes`}</span>;
    return (
      <span class="chips">
        {byNode.map(([nodeId, held]) => (
          <span class="chip" key={nodeId}>
            <NodeLink nodeId={nodeId} />: {held.length}
          </span>
        ))}
      </span>
    );
  }
  return (
    <Table
      rows={[...sets]}
      pagedBy="sets"
      keyOf={([name]) => name}
      columns={{
        Set: ([name]) => (
          <a href={variant({ set: name, page: undefined })}>
            <Text of={name} />
          </a>
        ),
        Active: ([, leases]) => leases.length,
        Spread: ([, leases]) => spreadOf(leases),
      }}
    />
  );
}

function namesOf({ name, holders, waiters }: Holding): string[] {
  return [name, ...[...holders, ...waiters].flatMap(({ holder, node }) => [holder, node?.nodeId ?? holder])];
}

function Groups({ holdings: all }: { holdings: Holding[] }): JSX.Element {
  const matches = useFilter();
  const { set } = useContext(Here).params;
  const holdings = all.filter(
    (each) => matches({ names: namesOf(each) }) && (set === undefined || partitionOf(each.name) === set),
  );
  const groups = Object.groupBy(holdings, (each) => {
    const kind = set === undefined && kindOf(each);
    return kind === "Singleton" || kind === "Partition" ? kind : "other";
  });
  const total = (rows: Holding[]): JSX.Element => <span>{rows.length.toLocaleString("en-US")} in all</span>;
  if (all.length === 0)
    return (
      <Empty title="Nothing is held">
        Leases, locks, singletons and partitions appear here while somebody has them.
      </Empty>
    );
  if (holdings.length === 0) return <Empty title="Nothing matches" />;
  return (
    <>
      {groups.other && (
        <Card title={set === undefined ? "Leases and locks" : "Active partitions"} aside={total(groups.other)}>
          <HoldingTable holdings={groups.other} />
        </Card>
      )}
      {groups.Singleton && (
        <Card title="Singletons" aside={total(groups.Singleton)}>
          <HoldingTable holdings={groups.Singleton} pagedBy="singletons" />
        </Card>
      )}
      {groups.Partition && (
        <Card title="Partitions" aside={total(groups.Partition)}>
          <PartitionSets partitions={groups.Partition.flatMap(({ holders }) => holders)} />
        </Card>
      )}
    </>
  );
}

export function LeasesView(): JSX.Element {
  const { cluster, params } = useContext(Here);
  return (
    <>
      <Heading kind={params.set && "Partitions"} name={params.set ?? "Leases"}>
        <Filter label="Filter by name or holder" />
      </Heading>
      <Shown live={useReading("leases", { cluster })}>{(data) => <Groups {...data} />}</Shown>
    </>
  );
}
