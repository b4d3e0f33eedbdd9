/** Reading a cluster's nodes: one, some, all, or those that have changed. */
import type { ValidInput } from "../../../contract/operations.ts";
import type { NodeInfo } from "../../../contract/shapes.ts";
import { allFinished, mapConcurrently } from "../../../runtime/concurrency.ts";
import { endingsOf } from "../../store/epoch-endings.ts";
import { type NodeItem, nodeInfoOf, nodeRefOf, nodesOf, stateOf } from "../../store/node-item.ts";
import type { Answer, Call, Rule } from "../call.ts";
import { readPage } from "../paging.ts";
import { readNode } from "./liveness.ts";
import { readChanges, readView } from "./view.ts";

const CONCURRENT_READS = 16;

function describe(item: NodeItem, now: number, { history }: { history?: boolean }): NodeInfo {
  return history ? { ...nodeInfoOf(item, now), history: endingsOf(item) } : nodeInfoOf(item, now);
}

export const getNode: Rule<"getNode"> = async (call, name) => {
  const item = await readNode(call, name);
  return { node: item ? describe(item, call.now(), name) : null };
};

/** Those that exist. */
export async function readNodes(call: Call, cluster: string, nodeIds: readonly string[]): Promise<NodeItem[]> {
  const items = await mapConcurrently(nodeIds, CONCURRENT_READS, (nodeId) => readNode(call, { cluster, nodeId }));
  return items.filter((item) => item !== undefined);
}

function isExpiredFor(item: NodeItem, expiredForMs: number, now: number): boolean {
  return stateOf(item, now) !== "left" && item.expiresAt + expiredForMs <= now;
}

async function listAll(
  call: Call,
  { cluster, expiredForMs, ...paging }: ValidInput<"listNodes">,
): Promise<Answer<"listNodes">> {
  const viewId = readView(call, cluster);
  const page = async (): ReturnType<typeof readPage<NodeItem, Answer<"listNodes">["nodes"][number]>> => {
    // For a reader that goes on from the view ID, the nodes must be at least as new as that.
    if (paging.cached !== undefined) await viewId;
    return readPage(call, paging, {
      scope: ["nodes", cluster],
      rows: (after, limit) => nodesOf(call.heartbeats, call.deadline, { cluster, after, limit }),
      positionOf: (item) => nodeRefOf(item).nodeId,
      entriesOf: (items) => {
        const now = call.now();
        return items.map((item) =>
          expiredForMs === undefined || isExpiredFor(item, expiredForMs, now) ? describe(item, now, paging) : undefined,
        );
      },
    });
  };
  const [read, { entries, cursor }] = await allFinished([viewId, page()]);
  return { nodes: entries, viewId: read, cursor };
}

export const listNodes: Rule<"listNodes"> = async (call, input) => {
  const { cluster, since, nodeIds, limit, cursor, expiredForMs } = input;
  if (since !== undefined) return { ...(await readChanges(call, { cluster, since, limit })), isPartial: true };
  if (nodeIds) {
    const items = await readNodes(call, cluster, [...new Set(nodeIds)]);
    const now = call.now();
    const nodes = items.map((item) => describe(item, now, input));
    return { nodes, viewId: call.memory.latestView(cluster), isPartial: true };
  }
  // Only a first page, since a later one must be no older than the first.
  if (!input.cached || cursor !== undefined) return listAll(call, input);
  return call.memory.listing(JSON.stringify([cluster, limit, expiredForMs, input.history]), call.now(), () =>
    listAll(call, input),
  );
};
