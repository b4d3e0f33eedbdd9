import { limits } from "../../contract/limits.ts";
import type { Input } from "../../contract/operations.ts";
import type { NodeInfo, OwnershipRecord } from "../../contract/shapes.ts";
import type { Context } from "../core/context.ts";

/** A node's records, a page at a time. `limit` is for the first page, and the rest are as large as they can be. */
export async function* listOwned(
  { caller }: Context,
  { cluster, nodeId, maxEpoch, share, limit = limits.maxPage }: Input<"retrieveRecordsByOwner">,
  signal?: AbortSignal,
): AsyncGenerator<OwnershipRecord[]> {
  let cursor: string | undefined;
  do {
    const input = { cluster, nodeId, maxEpoch, share, cursor, limit: cursor ? limits.maxPage : limit };
    const page = await caller.call("retrieveRecordsByOwner", input, { signal });
    yield page.records;
    ({ cursor } = page);
  } while (cursor !== undefined);
}

/** Which of the node's kinds of session the key belongs to, or -1. */
export function kindIndexOf({ runs }: NodeInfo, key: string): number {
  return runs?.sessions?.findIndex(({ prefix }) => key.startsWith(prefix)) ?? -1;
}

/** Those that say that they run such a session, or else all. A cordoned node is one only if nobody else is. */
export function takersOf(key: string, peers: readonly NodeInfo[]): readonly NodeInfo[] {
  const prefer = (nodes: readonly NodeInfo[], suits: (node: NodeInfo) => boolean): readonly NodeInfo[] =>
    nodes.some(suits) ? nodes.filter(suits) : nodes;
  return prefer(
    prefer(peers, (peer) => kindIndexOf(peer, key) >= 0),
    ({ cordoned }) => !cordoned,
  );
}
