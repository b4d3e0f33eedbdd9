/** Joining, evicting, and changing what a node says of itself. */
import { TenureError } from "../../../contract/errors.ts";
import { ifNotDead, type NodeItem, nodeInfoOf, nodeKey, nodeRefOf, noticeCountOf } from "../../store/node-item.ts";
import { evicting, joining, updating } from "../../store/node-writes.ts";
import type { Call, Rule } from "../call.ts";
import { commit, commitWrite, superseded, writeSurely } from "../commit.ts";
import { describeNode, nodeFenced, overdueAt, readNode } from "./liveness.ts";
import { advanceView, announce, logChange } from "./view.ts";

function requireIdFree(call: Call, earlier: NodeItem | undefined): void {
  const now = call.now();
  if (!earlier || earlier.ended || now >= overdueAt(call, earlier)) return;
  throw new TenureError("NODE_ID_IN_USE", `${describeNode(nodeRefOf(earlier))} still has that ID`, {
    current: nodeInfoOf(earlier, now),
    retryAfterMs: overdueAt(call, earlier) - now,
  });
}

export const joinCluster: Rule<"joinCluster"> = async (call, input) => {
  const { item, laterWrites, byThisCall } = await commitWrite<NodeItem>(call, {
    table: call.heartbeats,
    key: nodeKey(input),
    // Reading first keeps a node that waits for its ID from advancing the view with every try.
    seen: { item: await readNode(call, input) },
    decide: async (seen) => {
      requireIdFree(call, seen?.item);
      const epoch = await advanceView(call, input.cluster);
      return {
        write: joining(
          call.now(),
          call.settings.clockSkewMs,
          { ...input, epoch, timeoutMs: input.heartbeatTimeoutMs },
          seen?.item,
        ),
        onApplied: (joined) => logChange(call, input, epoch, joined),
        onRefused: () => logChange(call, input, epoch),
      };
    },
  });
  if (laterWrites > 0) throw superseded(nodeInfoOf(item, call.now()));
  const node = nodeRefOf(item);
  call.memory.sawNode(item);
  if (byThisCall) call.report({ event: "node joined", node });
  return {
    node,
    joinedAt: item.joinedAt,
    viewId: call.memory.latestView(node.cluster),
    expiresAt: item.expiresAt,
    notices: noticeCountOf(item),
  };
};

export const evictNode: Rule<"evictNode"> = async (call, name) => {
  const done = await commit<NodeItem, NodeItem | undefined>(call, {
    table: call.heartbeats,
    key: nodeKey(name),
    seen: { item: await readNode(call, name) },
    decide: (seen) => {
      const item = seen?.item;
      if (item && item.epoch !== (name.epoch ?? item.epoch)) throw superseded(nodeInfoOf(item, call.now()));
      if (!item || item.ended || item.evictedAt !== undefined) return { answer: item };
      return { write: evicting(item.epoch, call.now(), call.identity ?? name.by) };
    },
  });
  const item = done.applied ? done.item : done.answer;
  const node = item ? nodeInfoOf(item, call.now()) : null;
  if (done.applied && done.item.evictedAt === undefined) throw superseded(node);
  if (done.applied && done.byThisCall) call.report({ event: "node evicted", node: nodeRefOf(done.item) });
  return { node };
};

export const updateNode: Rule<"updateNode"> = async (call, { node, ...changes }) => {
  // An attempt that goes unanswered is simply repeated, so any fault may follow one that was applied.
  call.hasWritten();
  const written = await writeSurely(call.heartbeats, call.deadline, nodeKey(node), updating(node.epoch, changes));
  const item = ifNotDead(written ?? (await readNode(call, node)), node.epoch);
  if (!item) throw nodeFenced(node);
  return { node: nodeInfoOf(item, call.now()), viewId: await announce(call, node) };
};
