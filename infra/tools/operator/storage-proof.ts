/** The steps of `tenure check` for storage and timers. The second goes on from the first. */
import { randomBytes } from "node:crypto";
import type { Calls } from "../../../shared/client/core/paging.ts";
import type { Input, NodeRef } from "../../../shared/client/index.ts";
import { type Commit, partsOf } from "../../../shared/client/storage/committer.ts";
import { Contents, timerId, valueId } from "../../../shared/client/storage/contents.ts";
import { Layout } from "../../../shared/client/storage/layout.ts";
import { Loader } from "../../../shared/client/storage/loader.ts";
import { DUE_SHARDS, limits } from "../../../shared/contract/limits.ts";
import { INDEX_PATIENCE_MS, insist, requireRefusal, within } from "./insisting.ts";

interface Subject {
  primaryKey: string;
  node: NodeRef;
  ttlMs: number;
}

export async function proveStorage(calls: Calls, { primaryKey, node, ttlMs }: Subject): Promise<string> {
  const { record, now } = await calls.call("createRecord", { primaryKey, node, ttlMs });
  const owned = { primaryKey, token: record.owner?.token ?? 0 };
  const contents = new Contents();
  const layout = new Layout(contents, record.revision);
  const value = randomBytes(limits.tailBytes);
  async function commit(next: Commit): Promise<string | undefined> {
    const [result] = (await calls.call("commitStorage", { from: node, commits: [next] })).results;
    return result && "error" in result ? result.error.code : undefined;
  }
  function cut(id: string, encoded: string | Uint8Array): Commit & { parts?: Input<"writeParts"> } {
    contents.set(id, encoded);
    const { upload, ...head } = layout.cut(new Set([id]));
    return {
      ...owned,
      ...head,
      bytes: contents.bytes,
      dueAt: contents.dueAt,
      parts: upload && { ...owned, ...partsOf(upload) },
    };
  }

  const { parts, ...first } = cut(valueId("large"), value);
  if (parts) await calls.call("writeParts", parts);
  insist((await commit({ ...first, keep: true })) === undefined, "a commit was refused");
  const isListed = async (): Promise<boolean> => {
    const { records } = await calls.call("listSessions", { prefix: primaryKey });
    return records.length === 1;
  };
  const renewed = await calls.call("updateRecord", { primaryKey, node, ttlMs });
  insist(renewed.record.kept, "an update gave a kept session an expiry");
  // Kept for as short a time as can be, since a run that is killed then leaves it for good.
  const wasListed = await within(INDEX_PATIENCE_MS, isListed).finally(() =>
    calls.call("updateRecord", { primaryKey, node, keep: false, ttlMs }),
  );
  insist(wasListed, `an index did not show the session within ${INDEX_PATIENCE_MS} ms`);
  const { parts: _, ...second } = cut(timerId("check"), String(now));
  insist((await commit({ ...second, token: owned.token - 1 })) === "NOT_OWNER", "a former owner's commit was stored");
  insist((await commit(second)) === undefined, "a second commit was refused");
  const loaded = await new Loader(calls).load(primaryKey, {});
  insist(value.equals(loaded?.contents.get("large") as Uint8Array), "a value did not come back the same");
  for (let shard = 0; shard < DUE_SHARDS; shard++) await calls.call("tidyStorage", { shard });
  return "a large value was stored and read back, and a former owner stored nothing";
}

export async function proveTimers(
  calls: Calls,
  { primaryKey, node, ttlMs }: Subject,
  importedKey: string,
): Promise<string> {
  const withinMs = 60_000;
  await calls.call("updateRecord", { primaryKey, node, ttlMs, idle: true });
  const isDue = async (): Promise<boolean> => {
    const { primaryKeys } = await calls.call("listDueSessions", {
      cluster: node.cluster,
      prefix: primaryKey,
      withinMs,
    });
    return primaryKeys.length > 0;
  };
  insist(await within(INDEX_PATIENCE_MS, isDue), `an index did not show the timer within ${INDEX_PATIENCE_MS} ms`);
  const waking = { primaryKeys: [primaryKey], from: node, toNodeId: node.nodeId, withinMs };
  const [result] = (await calls.call("wakeSessions", waking)).results;
  insist(result && "woken" in result && result.woken, "an idle session was not woken");
  await requireRefusal(calls.call("importSession", { primaryKey, cluster: node.cluster }), "RECORD_EXISTS");
  // An imported session is kept, so it goes at once.
  await calls.call("importSession", { primaryKey: importedKey, cluster: node.cluster });
  await calls.call("deleteRecord", { primaryKey: importedKey });
  return "an idle session was found by its timer, and woken, and an import did not overwrite it";
}
