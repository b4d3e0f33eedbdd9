import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Lease, Queue } from "../../../../shared/contract/shapes.ts";
import { useReading } from "./api.ts";
import { Badge, Card, Empty, Filter, Heading, Shown, Table, useFilter } from "./parts.tsx";
import { Here, Link, useVariant } from "./route.tsx";
import { count, LeaseLink, NodeLink, Text, When } from "./text.tsx";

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

export function LeaseTable({ leases, pagedBy }: { leases: Lease[]; pagedBy?: string }): JSX.Element {
  return (
    <Table
      rows={leases}
      pagedBy={pagedBy}
      keyOf={({ name }) => name}
      columns={{
        Name: ({ name }) => <LeaseLink name={name} label={name.replace(/^tenure:(singleton|partition):/, "")} />,
        Holder: (lease) => <Holder lease={lease} />,
        Since: ({ acquiredAt }) => <When at={acquiredAt} />,
        Ends: (lease) => <Until lease={lease} />,
      }}
    />
  );
}

function Queues({ queues }: { queues: Queue[] }): JSX.Element {
  const holdersOf = ({ tickets }: Queue): Queue["tickets"] => tickets.filter(({ granted }) => granted);
  function usageOf(queue: Queue): string | null {
    const permits = holdersOf(queue).reduce((sum, each) => sum + each.permits, 0);
    if (queue.kind === "semaphore") return `${permits} of ${count(queue.limit, "permit")}`;
    if (queue.kind === "lease") return null;
    return holdersOf(queue).length === 1 && permits > 1 ? "1 writer" : count(permits, "reader");
  }
  return (
    <Table
      rows={queues}
      pagedBy="queues"
      keyOf={({ name }) => name}
      columns={{
        Name: ({ name }) => <LeaseLink name={name} />,
        Kind: ({ kind }) => QUEUE_KINDS[kind],
        "In use": usageOf,
        Waiting: (queue) => queue.tickets.length - holdersOf(queue).length,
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
          <Link href={variant({ set: name, page: undefined })}>
            <Text of={name} />
          </Link>
        ),
        Active: ([, leases]) => leases.length,
        Spread: ([, leases]) => spreadOf(leases),
      }}
    />
  );
}

function Groups({ leases: all, queues: allQueues }: { leases: Lease[]; queues: Queue[] }): JSX.Element {
  const matches = useFilter();
  const { set } = useContext(Here).params;
  const leases = all.filter(
    ({ name, holder }) => matches(name, holder) && (set === undefined || partitionOf(name) === set),
  );
  const queues = set === undefined ? allQueues.filter(({ name }) => matches(name)) : [];
  const kindOf = ({ name }: Lease): string =>
    name.startsWith(SINGLETON)
      ? "singletons"
      : partitionOf(name) !== undefined && set === undefined
        ? "partitions"
        : "others";
  const { singletons, partitions, others } = Object.groupBy(leases, kindOf);
  if (all.length + allQueues.length === 0)
    return (
      <Empty title="Nothing is held">
        Leases, locks, singletons and partitions appear here while somebody has them.
      </Empty>
    );
  if (leases.length + queues.length === 0) return <Empty title="Nothing matches" />;
  return (
    <>
      {queues.length > 0 && (
        <Card title="Queues">
          <Queues queues={queues} />
        </Card>
      )}
      {singletons && (
        <Card title="Singletons">
          <LeaseTable leases={singletons} pagedBy="singletons" />
        </Card>
      )}
      {partitions && (
        <Card title="Partitions">
          <PartitionSets partitions={partitions} />
        </Card>
      )}
      {others && (
        <Card title={set === undefined ? "Leases and locks" : "Active partitions"}>
          <LeaseTable leases={others} />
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
