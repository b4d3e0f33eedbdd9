import type { ValidInput } from "../../../contract/operations.ts";
import { allFinished } from "../../../runtime/concurrency.ts";
import { heartbeatHistory } from "../../store/history.ts";
import { ifNotDead, type NodeItem, nodeInfoOf, nodeKey, noticeCountOf } from "../../store/node-item.ts";
import { beating, notingBeat } from "../../store/node-writes.ts";
import { bestEffort, type Call, type Rule } from "../call.ts";
import { commit, type Decision, type Seen } from "../commit.ts";
import { nodeFenced } from "./liveness.ts";
import { readView, tryToAnnounce, VIEW_STEP_MS } from "./view.ts";

type Input = ValidInput<"heartbeat">;

function decide(call: Call, input: Input, seen: Seen<NodeItem> | undefined): Decision<NodeItem, NodeItem> {
  const { node, heartbeatTimeoutMs: timeoutMs } = input;
  const now = call.now();
  const beat = { epoch: node.epoch, now, timeoutMs, listens: input.listens, load: input.load };
  // An answer is given only for a dead epoch, or a deadline later than this one. Neither lets this write matter.
  const isRuledOutBy = (later: NodeItem): boolean =>
    !ifNotDead(later, node.epoch) || "evictedAt" in later || later.expiresAt > now + (timeoutMs ?? later.timeoutMs);
  if (!seen) return { write: beating(beat), isRuledOutBy };

  // With `current`, the node can tell an eviction from a fence.
  if (seen.item?.epoch === node.epoch && seen.item.evictedAt !== undefined)
    throw nodeFenced(node, "was evicted", nodeInfoOf(seen.item, now));
  const item = ifNotDead(seen.item, node.epoch);
  if (!item) throw nodeFenced(node);
  if (item.expiresAt <= now) return { write: beating({ ...beat, resumedBy: call.request() }), isRuledOutBy };
  if (item.expiresAt <= now + (timeoutMs ?? item.timeoutMs)) return { write: beating(beat), isRuledOutBy };
  return item.lastHeartbeatAt < now ? { write: notingBeat(beat), isRuledOutBy } : { answer: item };
}

export const heartbeat: Rule<"heartbeat"> = async (call, input) => {
  const { node } = input;
  const [done] = await allFinished([
    commit<NodeItem, NodeItem>(call, {
      table: call.heartbeats,
      key: nodeKey(node),
      history: heartbeatHistory,
      decide: (seen) => decide(call, input, seen),
    }),
    // A stale view ID is better than a lost heartbeat.
    bestEffort(call, readView(call, node.cluster, call.deadline.within(VIEW_STEP_MS))),
  ]);
  const item = ifNotDead(done.applied ? done.item : done.answer, node.epoch);
  if (!item) throw nodeFenced(node);
  call.memory.sawNode(item);

  // The write landed at some moment before now, so the old deadline may have passed first if it has passed by now.
  const replaced = done.applied ? item.previousExpiresAt : item.expiresAt;
  const missed = item.resumedBy === call.request() || (replaced ?? 0) <= call.runtime.now();
  if (missed) call.report({ event: "heartbeat missed", node });
  for (const { kind, sessions, key: primaryKey } of input.load?.trouble ?? [])
    call.report({ event: "state trouble", kind, sessions, primaryKey, node });
  // Its watchers may have said that it was silent. A node that watches too says for itself that it is back.
  if (item.resumedBy === call.request() && item.runs?.epoch !== node.epoch) await tryToAnnounce(call, node);
  return {
    missed,
    viewId: call.memory.latestView(node.cluster),
    expiresAt: item.expiresAt,
    notices: noticeCountOf(item),
  };
};
