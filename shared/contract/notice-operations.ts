import * as z from "zod/mini";
import { batchOf, id, key, node, paging } from "./fields.ts";
import { cursor, type Definition, input, result } from "./operation.ts";

const keys = z.array(z.string());

export const noticeOperations = {
  readNotices: {
    summary: "Learn what was given to a node, taken from it or asked of it.",
    home: "records",
    access: "use",
    batch: true,
    input: () => input({ node, done: z._default(batchOf(id), []), cursor: paging.cursor }),
    result: () =>
      result({
        given: keys,
        taken: z.array(z.object({ kind: z.enum(["record", "lease"]), key: z.string(), token: z.int() })),
        shortened: keys,
        asked: z.array(z.object({ primaryKeys: keys, toNodeId: z.string() })),
        settled: z.array(z.string()),
        pending: z.int(),
        cursor,
      }),
    refusals: [],
  },
  askNode: {
    summary: "Ask a node to hand up to 100 of its records over cleanly.",
    home: "records",
    access: "use",
    batch: true,
    input: () => input({ node, primaryKeys: batchOf(key), toNodeId: id }),
    result: () => result({ asked: z.boolean() }),
    refusals: ["NODE_FENCED"],
  },
} as const satisfies Record<string, Definition>;
