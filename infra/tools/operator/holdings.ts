import { type Calls, collect, pagesOf } from "../../../shared/client/core/paging.ts";
import type { Lease, Queue, QueueKind, Ticket } from "../../../shared/contract/shapes.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { inNameOrder } from "./words.ts";

const NODES_AT_ONCE = 4;

export interface Holdings {
  leases: Lease[];
  queues: Queue[];
  now: number;
}

export interface Holding {
  name: string;
  kind: QueueKind;
  holders: (Lease & { permits?: number })[];
  /** Those who wait for a plain lease leave no trace, and are not among them. */
  waiters: Ticket[];
  queue?: Queue;
}

function byName(a: { name: string }, b: { name: string }): number {
  return inNameOrder(a.name, b.name);
}

/**
 * The first release's functions left a lease out of the cluster's listing, and one that a heartbeat keeps is never written
 * again. Its node joined through those functions too, which shows, so such a node's leases are listed by node.
 */
async function leasesOfEarlierNodes(calls: Calls, cluster: string, prefix: string | undefined): Promise<Lease[]> {
  const nodes = await collect(pagesOf(calls, "listNodes", { cluster, limit: 1000 }), (page) => page.nodes);
  const earlier = nodes.filter(({ state, previousEpoch }) => state === "alive" && previousEpoch === undefined);
  const lists = await mapConcurrently(earlier, NODES_AT_ONCE, ({ nodeId }) =>
    collect(pagesOf(calls, "listLeases", { cluster, nodeId, prefix, limit: 1000 }), (page) => page.leases),
  );
  return lists.flat();
}

/** A fair lease is one holding, though it is a lease and a queue. A semaphore is another, even with the same name. */
export function holdingsOf({ leases, queues }: Omit<Holdings, "now">): Holding[] {
  const turns = new Map(queues.flatMap((queue) => (queue.kind === "lease" ? [[queue.name, queue]] : [])));
  const held = leases.map((lease): Holding => {
    const queue = turns.get(lease.name);
    turns.delete(lease.name);
    return { name: lease.name, kind: "lease", holders: [lease], waiters: queue?.tickets ?? [], queue };
  });
  const queued = queues
    .filter(({ kind, name }) => kind !== "lease" || turns.has(name))
    .map((queue): Holding => {
      const [holders, waiters] = [true, false].map((is) => queue.tickets.filter(({ granted }) => granted === is));
      return { name: queue.name, kind: queue.kind, holders: holders ?? [], waiters: waiters ?? [], queue };
    });
  return [...held, ...queued].sort(byName);
}

/** Every held lease and every queue, in order of name. */
export async function listHoldings(
  calls: Calls,
  query: { cluster: string; prefix?: string; nodeId?: string },
): Promise<Holdings> {
  const leases = new Map<string, Lease>();
  const holdings: Holdings = { leases: [], queues: [], now: 0 };
  if (query.nodeId === undefined)
    for (const lease of await leasesOfEarlierNodes(calls, query.cluster, query.prefix)) leases.set(lease.name, lease);
  for await (const page of pagesOf(calls, "listLeases", { ...query, limit: 1000 })) {
    for (const lease of page.leases) leases.set(lease.name, lease);
    holdings.queues.push(...(page.queues ?? []));
    holdings.now = page.now;
  }
  return { ...holdings, leases: [...leases.values()].sort(byName), queues: holdings.queues.sort(byName) };
}
