/** A cluster's view ID rises with each change to its nodes, and the change log says what each rise was for. */
import type { NodeInfo } from "../../../contract/shapes.ts";
import type { Deadline } from "../../../runtime/deadline.ts";
import { changeKey, changesAfter, logging } from "../../store/change-item.ts";
import { type NodeItem, type NodeName, nodeInfoOf, nodeKey } from "../../store/node-item.ts";
import { advancingView, type ViewItem, viewKey } from "../../store/node-writes.ts";
import { bestEffort, type Call } from "../call.ts";
import { writeSurely } from "../commit.ts";
import { ReplyBudget } from "../reply-budget.ts";

/** How long a step that only keeps the view fresh may hold up its call. */
export const VIEW_STEP_MS = 1000;

export async function readView(call: Call, cluster: string, deadline: Deadline = call.deadline): Promise<number> {
  const item = await call.heartbeats.get<ViewItem>(deadline, viewKey(cluster));
  if (item) call.memory.sawView(cluster, item.viewId);
  return item?.viewId ?? 0;
}

/** A view ID that is skipped, or never logged, costs each node a listing, and nothing worse. */
export async function advanceView(call: Call, cluster: string, deadline: Deadline = call.deadline): Promise<number> {
  const item = await writeSurely(call.heartbeats, deadline, viewKey(cluster), advancingView);
  if (!item) throw new Error("the view counter has a format that this release does not read");
  call.memory.sawView(cluster, item.viewId);
  return item.viewId;
}

/** The node must be read after the view ID was drawn, so that the last entry for a node has all its changes. */
export function logChange(call: Call, name: NodeName, viewId: number, known?: NodeItem): Promise<void> {
  const deadline = call.deadline.within(VIEW_STEP_MS);
  const log = async (): Promise<void> => {
    const item = known ?? (await call.heartbeats.get<NodeItem>(deadline, nodeKey(name)));
    const now = call.runtime.now();
    const entry = logging(item ? nodeInfoOf(item, now) : null, now);
    await writeSurely(call.heartbeats, deadline, changeKey(name.cluster, viewId), entry);
  };
  return bestEffort(call, log());
}

export async function announce(call: Call, name: NodeName, deadline: Deadline = call.deadline): Promise<number> {
  const viewId = await advanceView(call, name.cluster, deadline);
  await logChange(call, name, viewId);
  return viewId;
}

/** If it fails, the node's watchers find the change for themselves. */
export function tryToAnnounce(call: Call, name: NodeName): Promise<void> {
  return bestEffort(call, announce(call, name, call.deadline.within(VIEW_STEP_MS)));
}

/** Each entry after `since`, as far as the log has no gap. Nodes that start together all read the same ones. */
async function* entriesAfter(call: Call, cluster: string, since: number, limit: number): AsyncGenerator<string> {
  const { changes } = call.memory;
  let viewId = since;
  const next = (): string => `${viewId + 1} ${cluster}`;
  for (let known = changes.get(next()); known !== undefined; known = changes.get(next())) {
    viewId++;
    yield known;
  }
  for await (const { sk, node } of changesAfter(call.heartbeats, call.deadline, { cluster, viewId, limit })) {
    if (sk !== changeKey(cluster, viewId + 1).sk) return;
    changes.set(next(), node);
    viewId++;
    yield node;
  }
}

export async function readChanges(
  call: Call,
  { cluster, since, limit }: { cluster: string; since: number; limit: number },
): Promise<{ nodes: NodeInfo[]; viewId: number }> {
  const nodes: NodeInfo[] = [];
  const budget = new ReplyBudget();
  let viewId = since;
  for await (const entry of entriesAfter(call, cluster, since, limit)) {
    const node: NodeInfo | null = JSON.parse(entry);
    if (!budget.take(node)) break;
    if (node) nodes.push(node);
    if (++viewId === since + limit) break;
  }
  return { nodes, viewId };
}
