/** Whether a lease is held, and the operations that only ask. */
import type { Lease, NodeState } from "../../../contract/shapes.ts";
import { mapConcurrently } from "../../../runtime/concurrency.ts";
import { isInTerm, keepingNode, type LeaseItem, leaseKey, leaseOf } from "../../store/lease-item.ts";
import { ifNotDead, type NodeItem, nodeKey, stateOf } from "../../store/node-item.ts";
import type { Call, Rule } from "../call.ts";
import { overdueAt, readNode } from "../nodes/liveness.ts";

const CONCURRENT_NODE_READS = 16;

export interface Standing {
  /** Null once the term has run out and the node, if there is one, is not alive. */
  lease: Lease | null;
  nodeState: NodeState | null;
  /** The first moment at which it could be taken without a release. */
  freeAt: number;
}

/** Full term: when the term is over on every function's clock. */
export function termOverAt(call: Call, item: LeaseItem): number {
  return item.expiresAt === undefined ? 0 : item.expiresAt + call.settings.clockSkewMs;
}

export async function standingOf(call: Call, cluster: string, item: LeaseItem | undefined): Promise<Standing> {
  if (item?.token === undefined) return { lease: null, nodeState: null, freeAt: 0 };
  const { node } = item;
  let nodeState: NodeState | null = null;
  let living: NodeItem | undefined;
  if (node) {
    // The epoch is in the question, since an earlier answer could predate the join of the epoch that holds this lease.
    const stored = await call.once(`${node.epoch} ${nodeKey(node).sk}`, () => readNode(call, node));
    nodeState = stored?.epoch === node.epoch ? stateOf(stored, call.now()) : "fenced";
    living = keepingNode(item) && ifNotDead(stored, node.epoch);
  }
  return {
    lease: isInTerm(item, call.now()) || (living && nodeState === "alive") ? leaseOf(cluster, item) : null,
    nodeState,
    freeAt: Math.max(termOverAt(call, item), living ? overdueAt(call, living) : 0),
  };
}

export const getLease: Rule<"getLease"> = async (call, input) => {
  const item = await call.records.get<LeaseItem>(call.deadline, leaseKey(input));
  const { lease, nodeState, freeAt } = await standingOf(call, input.cluster, item);
  const previousHolder = (lease ? item?.previous : item?.holder) ?? null;
  const previousNode = !lease && nodeState && item ? leaseOf(input.cluster, item).node : null;
  return {
    lease,
    nodeState,
    previousHolder,
    ...(previousNode && { previousNode }),
    retryAfterMs: Math.max(0, freeAt - call.now()),
  };
};

/** Each lease's standing, in the order given. */
async function standingsOf(call: Call, cluster: string, names: readonly string[]): Promise<Standing[]> {
  const pks = names.map((name) => leaseKey({ cluster, name }).pk);
  const items: (LeaseItem | undefined)[] = [];
  for await (const item of call.records.getEach<LeaseItem>(call.deadline, pks)) items.push(item);
  return mapConcurrently(items, CONCURRENT_NODE_READS, (item) => standingOf(call, cluster, item));
}

export const getLeases: Rule<"getLeases"> = async (call, { cluster, names }) => {
  const standings = await standingsOf(call, cluster, names);
  const now = call.now();
  const leases = standings.map(({ lease, freeAt }, index) => ({
    name: names[index] as string,
    lease,
    retryAfterMs: Math.max(0, freeAt - now),
  }));
  return { leases };
};

export const checkLeases: Rule<"checkLeases"> = async (call, { cluster, leases }) => {
  const names = leases.map(({ name }) => name);
  const standings = await standingsOf(call, cluster, names);
  const lost = leases.filter(({ token }, index) => {
    const lease = standings[index]?.lease;
    return lease?.token !== token || lease.revokedAt !== undefined;
  });
  return { lost: [...new Set(lost.map(({ name }) => name))] };
};
