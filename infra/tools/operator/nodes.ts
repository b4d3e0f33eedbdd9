/** Reading a cluster's nodes, and what an operator can do to one. */
import { hostname, userInfo } from "node:os";
import { type Calls, pagesOf } from "../../../shared/client/core/paging.ts";
import type { NodeInfo, Result } from "../../../shared/client/index.ts";
import { quote } from "../../../shared/contract/errors.ts";
import { Failure, noSuchNode } from "./failure.ts";
import { inNameOrder } from "./words.ts";

export type View = Omit<Result<"listNodes">, "cursor">;
export type NodeName = { cluster: string; nodeId: string };
export type Changed = { node: NodeInfo; now: number };

export async function readView(calls: Calls, cluster: string): Promise<View> {
  const view: View = { nodes: [], viewId: 0, now: 0 };
  for await (const { nodes, viewId, now } of pagesOf(calls, "listNodes", { cluster, limit: 1000, history: true })) {
    view.nodes.push(...nodes);
    Object.assign(view, { viewId, now });
  }
  view.nodes.sort((a, b) => inNameOrder(a.nodeId, b.nodeId));
  return view;
}

/** A container's user need not have a name. */
function operatorLabel(): string {
  try {
    return `${userInfo().username}@${hostname()}`.slice(0, 64);
  } catch {
    return hostname().slice(0, 64);
  }
}

export async function evict(calls: Calls, { cluster, nodeId }: NodeName): Promise<Changed> {
  const { node, now } = await calls.call("evictNode", { cluster, nodeId, by: operatorLabel() });
  if (!node) throw noSuchNode(cluster, nodeId);
  return { node, now };
}

export async function setCordon(calls: Calls, { cluster, nodeId }: NodeName, cordoned: boolean): Promise<Changed> {
  const found = (await calls.call("getNode", { cluster, nodeId })).node;
  if (!found) throw noSuchNode(cluster, nodeId);
  if (found.state === "fenced" || found.state === "left")
    throw new Failure("REFUSED", `${quote(nodeId)} is dead: ${found.state}`);
  const { node, now } = await calls.call("updateNode", { node: found, cordoned });
  return { node, now };
}
