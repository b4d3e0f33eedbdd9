/** Reading a cluster's nodes, and what an operator can do to one. */
import { hostname, userInfo } from "node:os";
import { type Calls, pagesOf } from "../../../shared/client/core/paging.ts";
import type { NodeInfo, Result } from "../../../shared/client/index.ts";
import { hasCode, quote } from "../../../shared/contract/errors.ts";
import { refOf } from "../../../shared/contract/shapes.ts";
import { Failure, noSuchNode } from "./failure.ts";
import { type Audience, settle } from "./outcomes.ts";
import { inNameOrder } from "./words.ts";

export type View = Omit<Result<"listNodes">, "cursor">;
export type NodeName = { cluster: string; nodeId: string; epoch?: number };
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

async function requireNode(calls: Calls, { cluster, nodeId }: NodeName): Promise<Changed> {
  const { node, now } = await calls.call("getNode", { cluster, nodeId, history: true });
  if (!node) throw noSuchNode(cluster, nodeId);
  return { node, now };
}

/** The epoch that was named, or else the latest. A later one is never acted on in its place. */
async function requireEpoch(calls: Calls, name: NodeName): Promise<NodeInfo> {
  const { node } = await requireNode(calls, name);
  if (node.epoch === (name.epoch ?? node.epoch)) return node;
  throw new Failure("REFUSED", `${quote(name.nodeId)} has joined again since, as epoch ${node.epoch}`);
}

/** `node` is a later epoch if the one that was evicted has already drained, and joined again. */
export async function evict(calls: Calls, name: NodeName, audience: Audience): Promise<Changed> {
  const { cluster, nodeId, epoch } = await requireEpoch(calls, name);
  async function look(reads: Calls): Promise<Changed | false> {
    const found = await requireNode(reads, name);
    return found.node.history?.some((each) => each.epoch === epoch && each.evictedAt !== undefined) === true && found;
  }
  async function write(): Promise<Changed> {
    try {
      const { node, now } = await calls.call("evictNode", { cluster, nodeId, epoch, by: operatorLabel() });
      if (node) return { node, now };
    } catch (error) {
      return (hasCode(error, "SUPERSEDED") && (await look(calls))) || Promise.reject(error);
    }
    throw noSuchNode(cluster, nodeId);
  }
  return settle(calls, audience, write, look);
}

export async function setCordon(calls: Calls, name: NodeName, cordoned: boolean, audience: Audience): Promise<Changed> {
  const found = await requireEpoch(calls, name);
  if (found.state === "fenced" || found.state === "left")
    throw new Failure("REFUSED", `${quote(name.nodeId)} is dead: ${found.state}`);
  const { node, now } = await settle<Changed>(
    calls,
    audience,
    () => calls.call("updateNode", { node: refOf(found), cordoned }),
    async (reads) => {
      const after = await requireNode(reads, name);
      return after.node.epoch === found.epoch && Boolean(after.node.cordoned) === cordoned && after;
    },
  );
  return { node, now };
}
