import { limits } from "../../contract/limits.ts";
import type { Input } from "../../contract/operations.ts";
import type { OwnershipRecord } from "../../contract/shapes.ts";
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
