/** Who may call, who is dead, and who may fence whom. */
import { hasCode, quote, TenureError } from "../../../contract/errors.ts";
import { type NodeInfo, type NodeRef, refOf } from "../../../contract/shapes.ts";
import { REQUEST_HASH_LENGTH } from "../../store/history.ts";
import { ifNotDead, type NodeItem, type NodeName, nodeKey, nodeRefOf } from "../../store/node-item.ts";
import { fencing } from "../../store/node-writes.ts";
import { unavailable } from "../../store/table.ts";
import type { Call } from "../call.ts";
import { commit } from "../commit.ts";
import { tryToAnnounce } from "./view.ts";

export async function readNode(call: Call, name: NodeName): Promise<NodeItem | undefined> {
  const item = await call.heartbeats.get<NodeItem>(call.deadline, nodeKey(name));
  if (item) call.memory.sawNode(item);
  return item;
}

export function describeNode({ cluster, nodeId, epoch }: NodeRef): string {
  return `node ${quote(nodeId)} (cluster ${quote(cluster)}, epoch ${epoch})`;
}

export function nodeFenced(node: NodeRef, reason: string = "is dead", current?: NodeInfo): TenureError {
  return new TenureError("NODE_FENCED", `${describeNode(node)} ${reason}; join again`, { current });
}

/** The caller's own item. It may be late, but not dead. */
export function requireCaller(call: Call, node: NodeRef): Promise<NodeItem> {
  return call.once("caller", async () => {
    if (call.memory.isDead(node)) throw nodeFenced(node);
    const item = call.memory.ifAlive(node, call.now()) ?? ifNotDead(await readNode(call, node), node.epoch);
    if (!item) throw nodeFenced(node);
    return item;
  });
}

/** After an outage of the service everyone is late, and the first node back must not fence the whole fleet. */
export function fencesFrom(caller: NodeItem | undefined, now: number): number {
  if (caller === undefined) return 0;
  return caller.expiresAt > now ? (caller.cautiousUntil ?? 0) : now + caller.timeoutMs;
}

/** Full term: from this time on, a node's deadline has passed on every function's clock. */
export function overdueAt(call: Call, item: NodeItem): number {
  return item.expiresAt + call.settings.clockSkewMs;
}

/**
 * Fence first: resolves to nothing once the epoch is dead for good, fencing it if its time is up.
 * Otherwise it resolves to the node's item, read afresh in this call. `label` names a caller that is no node.
 */
export function fenceIfOverdue(
  call: Call,
  node: NodeRef,
  caller?: NodeItem,
  label?: string,
): Promise<NodeItem | undefined> {
  return call.once(JSON.stringify(refOf(node)), async () => {
    if (call.memory.isDead(node)) return undefined;
    try {
      return await fence(call, node, caller, label);
    } catch (error) {
      // A fence that is in doubt leaves no doubt about the caller's own write, which has not been sent.
      throw hasCode(error, "OUTCOME_UNKNOWN") ? unavailable(error.cause) : error;
    }
  });
}

async function fence(call: Call, node: NodeRef, caller?: NodeItem, label?: string): Promise<NodeItem | undefined> {
  const done = await commit<NodeItem, NodeItem | undefined>(call, {
    table: call.heartbeats,
    key: nodeKey(node),
    seen: { item: await readNode(call, node) },
    // A retry of the call may fence a later epoch of the same node, so each fence is a request of its own.
    request: call.runtime.randomId().slice(0, REQUEST_HASH_LENGTH),
    decide: (seen) => {
      if (seen?.item) call.memory.sawNode(seen.item);
      const item = ifNotDead(seen?.item, node.epoch);
      const now = call.now();
      if (!item || now < overdueAt(call, item) || now < fencesFrom(caller, now)) return { answer: item };
      return {
        write: fencing(node.epoch, now, call.settings.clockSkewMs, caller ? nodeRefOf(caller).nodeId : label),
        isRuledOutBy: (later) => !ifNotDead(later, node.epoch) || now < overdueAt(call, later),
      };
    },
  });
  if (!done.applied) return done.answer;
  call.memory.sawNode(done.item);
  call.report({ event: "node fenced", node: refOf(node) });
  await tryToAnnounce(call, node);
  return undefined;
}
