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

/** In one request. A key that is given twice is read once. */
export async function readRecords(call: Call, primaryKeys: readonly string[]): Promise<Map<string, Seen<RecordItem>>> {
  const distinct = [...new Set(primaryKeys)];
  const pks = distinct.map((primaryKey) => recordKey(primaryKey).pk);
  const read = new Map<string, Seen<RecordItem>>();
  for await (const item of call.records.getEach<RecordItem>(call.deadline, pks))
    read.set(distinct[read.size] as string, { item });
  return read;
}

/** Each succeeds or fails alone. */
export async function runEach<Entry extends { primaryKey: string }, Result extends WithRecord>(
  call: Call,
  entries: readonly Entry[],
  concurrency: number,
  run: (entry: Entry) => Promise<Result>,
): Promise<KeyResult<Result>[]> {
  const errors: unknown[] = [];
  const results = await mapConcurrently(entries, concurrency, async (entry): Promise<KeyResult<Result>> => {
    const { primaryKey } = entry;
    try {
      return { primaryKey, ...(await run(entry)) };
    } catch (error) {
      errors.push(error);
      return { primaryKey, error: wireErrorOf(error) };
    }
  });
  // Honest outcome: the whole call is refused only if no key of it was ever applied.
  for (const code of ["NODE_FENCED", "UNAVAILABLE"] as const) {
    if (errors.length > 0 && errors.filter((error) => hasCode(error, code)).length === entries.length) throw errors[0];
  }
  for (const error of new Set(errors)) call.report({ event: "failed", error });
  const budget = new ReplyBudget();
  return results.map((result) => (budget.take(result) ? result : withoutRecord(result)));
}

/** Reads the records, and then runs each key by itself. A key that is given twice is run once. */
export async function runBatch<Result extends WithRecord>(
  call: Call,
  primaryKeys: readonly string[],
  { prepare, run }: Batch<Result>,
): Promise<KeyResult<Result>[]> {
  const read = [...(await readRecords(call, primaryKeys))].map(([primaryKey, seen]) => ({ primaryKey, seen }));
  await prepare(read.flatMap(({ seen }) => ifLive(seen.item, call.now()) ?? [])).catch(() => {});
  const results = await runEach(call, read, CONCURRENT_KEYS, ({ primaryKey, seen }) => run(primaryKey, seen));
  if (results.length === primaryKeys.length) return results;
  const budget = new ReplyBudget();
  return primaryKeys
    .flatMap((key) => results.find(({ primaryKey }) => primaryKey === key) ?? [])
    .map((result) => (budget.take(result) ? result : withoutRecord(result)));
}

function withoutRecord<Result extends WithRecord>(result: KeyResult<Result>): KeyResult<Result> {
  if ("error" in result) return { ...result, error: { ...result.error, current: undefined } };
  return result.record ? { ...result, record: undefined } : result;
}
