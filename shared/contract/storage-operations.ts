import * as z from "zod/mini";
import { wireError } from "./errors.ts";
import { batchOf, cluster, content, counter, flag, id, integer, key, node, paging, prefixOf } from "./fields.ts";
import { DAY_MS, DUE_SHARDS, limits } from "./limits.ts";
import { cursor, type Definition, input, result } from "./operation.ts";
import { ownershipRecord as record } from "./shapes.ts";
import { head, newParts, partsAt, retiring, summary } from "./storage-fields.ts";

const anObject = { error: "must be an object" };
const owned = { primaryKey: key, token: counter };
const prefix = z._default(prefixOf(limits.keyBytes), "");
const shard = integer(0, DUE_SHARDS - 1);
const withinMs = z._default(integer(0, DAY_MS), 0);

function resultsWith<Fields extends z.core.$ZodLooseShape>(fields: Fields) {
  const primaryKey = z.string();
  return result({
    results: z.array(z.union([z.object({ primaryKey, error: wireError }), z.object({ primaryKey, ...fields })])),
  });
}

export const storageOperations = {
  commitStorage: {
    summary: "Store the next version of each of up to 100 sessions' storage, on condition of its token.",
    home: "records",
    access: "use",
    input() {
      const spill = z.optional(z.strictObject(newParts, anObject));
      const commit = z.strictObject({ ...owned, ...head, ...summary, ...retiring, spill, keep: flag }, anObject);
      return input({ from: node, commits: batchOf(commit) });
    },
    result: () => resultsWith({ record: z.optional(record) }),
    refusals: [],
  },
  writeParts: {
    summary: "Write parts of a session's storage, for a later commit or import to name.",
    home: "records",
    access: "use",
    input: () => input({ primaryKey: key, token: z.optional(counter), ...newParts, from: z.optional(node) }),
    result: () => result({}),
    refusals: ["RECORD_NOT_FOUND", "NOT_OWNER"],
  },
  importSession: {
    summary: "Create a whole session, kept and idle, in one write.",
    home: "records",
    access: "use",
    input() {
      const { additionalKeys, attributes, sequence } = content;
      const storage = z.optional(z.strictObject({ runs: head.runs, tail: head.tail, ...summary }, anObject));
      return input({ primaryKey: key, cluster, additionalKeys, attributes, sequence, storage, overwrite: flag });
    },
    result: () => result({ replaced: z.boolean() }),
    refusals: ["RECORD_EXISTS"],
  },
  loadStorage: {
    summary: "Read the latest commit of each of up to 100 sessions.",
    home: "records",
    access: "read",
    input: () => input({ primaryKeys: batchOf(key) }),
    result: () =>
      result({
        results: z.array(
          z.object({
            primaryKey: z.string(),
            exists: z.boolean(),
            token: z.optional(z.int()),
            revision: z.optional(z.int()),
            head: z.optional(z.object({ ...head, tail: z.string() })),
          }),
        ),
      }),
    refusals: [],
  },
  readParts: {
    summary: "Read the parts that a commit names, as many as fit the reply.",
    home: "records",
    access: "read",
    input: () => input({ primaryKey: key, ...partsAt, count: integer(1, limits.batch) }),
    result: () => result({ parts: z.array(z.nullable(z.string())) }),
    refusals: [],
  },
  listSessions: {
    summary: "List the kept sessions whose keys have a prefix, running or idle, in order of key.",
    home: "records",
    access: "read",
    input: () => input({ prefix, ...paging }),
    result: () => result({ records: z.array(record), cursor }),
    refusals: [],
  },
  listDueSessions: {
    summary: "List the keys of sessions that have a timer due, and that may not be running.",
    home: "records",
    access: "read",
    input: () =>
      input({
        cluster,
        shards: z.optional(batchOf(shard, DUE_SHARDS)),
        prefix,
        since: z._default(counter, 0),
        withinMs,
        ...paging,
      }),
    result: () => result({ primaryKeys: z.array(z.string()), cursor }),
    refusals: [],
  },
  wakeSessions: {
    summary: "Give up to 100 idle sessions that have a timer due to a live node.",
    home: "records",
    access: "use",
    batch: true,
    input: () => input({ primaryKeys: batchOf(key), from: node, toNodeId: id, withinMs }),
    result: () => resultsWith({ woken: z.boolean() }),
    refusals: ["NODE_FENCED"],
  },
  tidyStorage: {
    summary: "Delete some of the parts that no commit names any more, or ever will.",
    home: "records",
    access: "use",
    batch: true,
    input: () => input({ shard }),
    result: () => result({ deleted: z.int(), hasMore: z.boolean() }),
    refusals: [],
  },
} as const satisfies Record<string, Definition>;
