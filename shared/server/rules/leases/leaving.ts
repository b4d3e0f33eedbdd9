/** A node that leaves is looked over at once, so that its peers need not each find that it left nothing. */
import { LATEST_LANDING_MS, NEVER } from "../../../contract/limits.ts";
import { departureOf } from "../../../contract/standing.ts";
import { allFinished } from "../../../runtime/concurrency.ts";
import type { Item } from "../../store/item.ts";
import { ifNotDead, type NodeItem, nodeInfoOf, nodeKey, nodeRefOf, noticeCountOf } from "../../store/node-item.ts";
import { leaving, markingSwept } from "../../store/node-writes.ts";
import { hitsByOwner, isCurrentEntry, type OwnedKind, type OwnerEntry } from "../../store/owner-index.ts";
import { bestEffort, type Call, type Rule } from "../call.ts";
import { commit, writeSurely } from "../commit.ts";
import { tryToAnnounce, VIEW_STEP_MS } from "../nodes/view.ts";
import { lookUp } from "../records/lookups.ts";

async function hasNone(call: Call, item: NodeItem, kind: OwnedKind): Promise<boolean> {
  const { epoch: maxEpoch, ...name } = nodeRefOf(item);
  const { entries, cursor } = await lookUp<Item & OwnerEntry, true>(
    call,
    { limit: 1 },
    {
      scope: [],
      rows: (after, limit) => hitsByOwner(call.records, call.deadline, { kind, ...name, maxEpoch, after, limit }),
      check: (owned, hit) => isCurrentEntry(hit, owned) || undefined,
    },
  );
  return entries.length === 0 && cursor === undefined;
}

/**
 * Nothing stranded: the index lags, and a write can land late, so a clean look is usually repeated by a watcher. It is final
 * if the node vouches for its own writes and for every gift that it was told of, and no earlier epoch can still write.
 */
async function lookOver(call: Call, item: NodeItem, settledNotices: number | undefined): Promise<void> {
  if ((await allFinished([hasNone(call, item, "record"), hasNone(call, item, "lease")])).includes(false)) return;
  const now = call.now();
  const hasNoPast = item.previousEpoch === 0 || now > item.joinedAt + LATEST_LANDING_MS;
  const isFinal = hasNoPast && settledNotices !== undefined && settledNotices === noticeCountOf(item);
  const swept = markingSwept(item.epoch, departureOf(nodeInfoOf(item, now)).since, isFinal ? NEVER : now);
  await writeSurely(call.heartbeats, call.deadline, nodeKey(nodeRefOf(item)), swept);
}

export const leaveCluster: Rule<"leaveCluster"> = async (call, { node, settledNotices, exit }) => {
  const done = await commit<NodeItem, false>(call, {
    table: call.heartbeats,
    key: nodeKey(node),
    decide: (seen) =>
      seen && !ifNotDead(seen.item, node.epoch)
        ? { answer: false }
        : {
            write: leaving(node.epoch, call.now(), exit),
            isRuledOutBy: (later) => later.epoch === node.epoch && "ended" in later,
          },
  });
  if (done.applied && done.byThisCall) {
    call.memory.sawNode(done.item);
    call.report({ event: "node left", node, exit });
    await bestEffort(
      call,
      lookOver({ ...call, deadline: call.deadline.within(VIEW_STEP_MS) }, done.item, settledNotices),
    );
    await tryToAnnounce(call, node);
  }
  return { left: done.applied };
};
