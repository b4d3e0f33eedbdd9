import { hasCode, type WireError, wireErrorOf } from "../../contract/errors.ts";
import type { OwnershipRecord } from "../../contract/shapes.ts";
import { mapConcurrently } from "../../runtime/concurrency.ts";
import { ifLive, type RecordItem, recordKey } from "../store/record-item.ts";
import type { Call } from "./call.ts";
import type { Seen } from "./commit.ts";
import { ReplyBudget } from "./reply-budget.ts";

const CONCURRENT_KEYS = 16;

interface WithRecord {
  record?: OwnershipRecord | null;
}

export type KeyResult<Result> = { primaryKey: string } & (Result | { error: WireError });

export interface Batch<Result> {
  /** Does for all the live records at once what each would otherwise do for itself, and where each meets any failure. */
  prepare(items: RecordItem[]): Promise<void>;
  run(primaryKey: string, seen: Seen<RecordItem>): Promise<Result>;
}

/** Reads the records in one request, and then runs each key by itself. A key that is given twice is run once. */
export async function runBatch<Result extends WithRecord>(
  call: Call,
  primaryKeys: readonly string[],
  { prepare, run }: Batch<Result>,
): Promise<KeyResult<Result>[]> {
  const distinct = [...new Set(primaryKeys)];
  const pks = distinct.map((primaryKey) => recordKey(primaryKey).pk);
  const read: [string, RecordItem | undefined][] = [];
  for await (const item of call.records.getEach<RecordItem>(call.deadline, pks)) {
    read.push([distinct[read.length] as string, item]);
  }

  await prepare(read.flatMap(([, item]) => ifLive(item, call.now()) ?? [])).catch(() => {});

  const results = new Map<string, KeyResult<Result>>();
  const errors: unknown[] = [];
  await mapConcurrently(read, CONCURRENT_KEYS, async ([primaryKey, item]) => {
    try {
      results.set(primaryKey, { primaryKey, ...(await run(primaryKey, { item })) });
    } catch (error) {
      errors.push(error);
      results.set(primaryKey, { primaryKey, error: wireErrorOf(error) });
    }
  });
  // Honest outcome: the whole call is refused only if no key of it was ever applied.
  for (const code of ["NODE_FENCED", "UNAVAILABLE"] as const) {
    if (errors.length > 0 && errors.filter((error) => hasCode(error, code)).length === read.length) throw errors[0];
  }
  for (const error of new Set(errors)) call.report({ event: "failed", error });

  const budget = new ReplyBudget();
  return primaryKeys.map((primaryKey) => {
    const result = results.get(primaryKey) as KeyResult<Result>;
    return budget.take(result) ? result : withoutRecord(result);
  });
}

function withoutRecord<Result extends WithRecord>(result: KeyResult<Result>): KeyResult<Result> {
  if ("error" in result) return { ...result, error: { ...result.error, current: undefined } };
  return result.record ? { ...result, record: undefined } : result;
}
