import * as z from "zod/mini";
import { wireError } from "./errors.ts";
import { batchOf, cluster, content, counter, expected, flag, id, key, node, paging, sentBy } from "./fields.ts";
import { share } from "./fleet-fields.ts";
import { cursor, type Definition, input, result } from "./operation.ts";
import { adoptionOutcome, claimOutcome, ownerChange, ownershipRecord as record, transferReason } from "./shapes.ts";

const write = { primaryKey: key, ...content, node: z.optional(node), ...sentBy };
const keptOrExpiring = z.refine<{ keep?: boolean; ttlMs?: number }>(({ keep, ttlMs }) => !keep || ttlMs === undefined, {
  path: ["ttlMs"],
  error: "cannot be given with keep, since a kept record does not expire",
});
const reason = z.optional(
  z.enum(transferReason.options, { error: `must be one of ${transferReason.options.join(", ")}` }),
);
const viewId = z.optional(counter);
const page = result({ records: z.array(record), cursor });
const failedKey = z.object({ primaryKey: z.string(), error: wireError });

export const recordOperations = {
  createRecord: {
    summary: "Create a record, only if it is absent.",
    home: "records",
    access: "use",
    input: () => input({ ...write, keep: flag }).check(keptOrExpiring),
    result: () => result({ record }),
    refusals: ["RECORD_EXISTS", "NODE_FENCED", "SUPERSEDED"],
  },
  storeRecord: {
    summary: "Write a record, replacing whatever is there and overriding any owner.",
    home: "records",
    access: "use",
    input: () => input(write),
    result: () => result({ record }),
    refusals: ["NODE_FENCED", "NOT_OWNER", "SUPERSEDED"],
  },
  updateRecord: {
    summary: "Change a record, on condition of its sequence, its revision or its owner.",
    home: "records",
    access: "use",
    input: () =>
      input({ ...write, ...expected, idle: flag, keep: flag }).check(
        keptOrExpiring,
        z.refine((update) => (update.expectedSequence ?? update.expectedRevision ?? update.node) !== undefined, {
          error: "updateRecord needs expectedSequence, expectedRevision or node; storeRecord writes with no condition",
        }),
        z.refine(
          ({ sequence, expectedSequence, expectedRevision }) =>
            sequence === undefined || sequence !== expectedSequence || expectedRevision !== undefined,
          {
            path: ["sequence"],
            error: "must differ from expectedSequence unless expectedRevision is given, or two writers could both win",
          },
        ),
      ),
    result: () => result({ record }),
    refusals: ["RECORD_NOT_FOUND", "NOT_OWNER", "SEQUENCE_MISMATCH", "NODE_FENCED", "SUPERSEDED"],
  },
  deleteRecord: {
    summary: "Delete a record and all its additional keys, with or without a condition.",
    home: "records",
    access: "use",
    input: () => input({ primaryKey: key, ...expected, node: z.optional(node), ...sentBy }),
    result: () => result({ deleted: z.boolean(), revision: z.optional(z.int()) }),
    refusals: ["RECORD_NOT_FOUND", "NOT_OWNER", "SEQUENCE_MISMATCH", "NODE_FENCED"],
  },
  retrieveRecord: {
    summary: "Read a record by its primary key.",
    home: "records",
    access: "read",
    input: () => input({ primaryKey: key, history: flag }),
    result: () => result({ record: z.nullable(record), history: z.optional(z.array(ownerChange)) }),
    refusals: [],
  },
  retrieveRecordsByAdditionalKey: {
    summary: "List the records that have an additional key.",
    home: "records",
    access: "read",
    input: () => input({ additionalKey: key, ...paging }),
    result: () => page,
    refusals: [],
  },
  retrieveRecordsByOwner: {
    summary: "List the records that a node owns.",
    home: "records",
    access: "read",
    input: () => input({ cluster, nodeId: id, maxEpoch: z.optional(counter), share: z.optional(share), ...paging }),
    result: () => page,
    refusals: [],
  },
  claimRecord: {
    summary: "Create a record if it is absent, adopt it if its owner is dead, or else learn its owner.",
    home: "records",
    access: "use",
    input: () => input({ ...write, node, viewId }),
    result: () => result({ outcome: claimOutcome, owned: z.boolean(), record }),
    refusals: ["NODE_FENCED", "SUPERSEDED"],
  },
  tryAdoptRecord: {
    summary: "Take over a record whose owner is dead.",
    home: "records",
    access: "use",
    input: () => input({ primaryKey: key, node, viewId, ...expected, ttlMs: content.ttlMs, ...sentBy }),
    result: () => result({ outcome: adoptionOutcome, owned: z.boolean(), record: z.nullable(record) }),
    refusals: ["NODE_FENCED", "SUPERSEDED"],
  },
  tryAdoptRecords: {
    summary: "Try to adopt each of up to 100 records.",
    home: "records",
    access: "use",
    batch: true,
    input: () => input({ primaryKeys: batchOf(key), node, viewId, ...sentBy }),
    result: () =>
      result({
        results: z.array(
          z.union([
            z.object({
              primaryKey: z.string(),
              outcome: adoptionOutcome,
              owned: z.boolean(),
              record: z.optional(z.nullable(record)),
            }),
            failedKey,
          ]),
        ),
      }),
    refusals: ["NODE_FENCED"],
  },
  transferRecords: {
    summary: "Hand up to 100 of one's own records to a live node of the same cluster.",
    home: "records",
    access: "use",
    batch: true,
    input: () => input({ primaryKeys: batchOf(key), node, toNodeId: id, reason, ...sentBy }),
    result: () =>
      result({
        results: z.array(z.union([failedKey, z.object({ primaryKey: z.string(), record: z.optional(record) })])),
      }),
    refusals: ["NODE_FENCED"],
  },
  getConfig: {
    summary: "Read the deployment's settings and limits.",
    home: "records",
    access: "read",
    input: () => input({}),
    result: () => result({ defaultTtlMs: z.int(), clockSkewMs: z.int(), limits: z.record(z.string(), z.int()) }),
    refusals: [],
  },
} as const satisfies Record<string, Definition>;
