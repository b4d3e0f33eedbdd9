/** Writing and reading the parts that storage spills into, and the heads that name them. */
import { TenureError } from "../../../contract/errors.ts";
import { type NewParts, numbersOf } from "../../../contract/storage-fields.ts";
import { type PartItem, partKey, receiptKey, reserving } from "../../store/part-item.ts";
import { ifLive, type LiveRecordItem, type RecordItem, recordKey } from "../../store/record-item.ts";
import { hasRetired, headOf } from "../../store/storage-writes.ts";
import type { Answer, Call, Rule } from "../call.ts";
import { writeSurely } from "../commit.ts";
import { readRecord } from "../records/lookups.ts";
import { requireRecord } from "../records/ownership.ts";
import { ReplyBudget } from "../reply-budget.ts";

/** With the time that a request can take to land, this is over well before a receipt's first look has run its course. */
const IMPORT_MS = 30 * 60_000;
const CLOCKS_DIFFER_MS = 60_000;

/** For a run that no owner is writing. Its writer is the service's time, in microseconds, when its import began. */
export function requireRecent(call: Call, run: string): void {
  const ageMs = call.now() - numbersOf(run).writer / 1000;
  if (ageMs > IMPORT_MS || ageMs < -CLOCKS_DIFFER_MS)
    throw new TenureError("INVALID_INPUT", `the run ${run} must have been begun in the last 30 minutes`);
}

export function requireToken(call: Call, stored: RecordItem | undefined, token: number): LiveRecordItem {
  const item = requireRecord(call, stored, {});
  if (item.token !== token) throw new TenureError("NOT_OWNER", "the record has had another owner since that token");
  return item;
}

/**
 * `item` was read in this call. So no part lands later than `RETIREMENT_MS` after its run has retired, and none is
 * written that its receipt does not cover.
 */
export async function putParts(call: Call, primaryKey: string, item: RecordItem, spill: NewParts): Promise<void> {
  if (hasRetired(item, spill.run, call.now()))
    throw new TenureError("NOT_OWNER", `the run ${spill.run} has been given up`);
  await put(call, primaryKey, spill);
}

async function put(call: Call, primaryKey: string, spill: NewParts): Promise<void> {
  const { records, deadline } = call;
  const name = { primaryKey, run: spill.run };
  if (spill.reserve !== undefined)
    await writeSurely(records, deadline, receiptKey(name), reserving(name, spill.reserve, call.now()));
  const items = spill.parts.map((data, place) => ({
    ...partKey(name, spill.first + place),
    data: Buffer.from(data, "base64"),
  }));
  await records.putAll(deadline, items);
}

export const writeParts: Rule<"writeParts"> = async (call, input) => {
  const { primaryKey, token } = input;
  if (token === undefined) {
    requireRecent(call, input.run);
    await put(call, primaryKey, input);
  } else await putParts(call, primaryKey, requireToken(call, (await readRecord(call, primaryKey)).item, token), input);
  return {};
};

export const readParts: Rule<"readParts"> = async (call, { first, count, ...name }) => {
  const pks = Array.from({ length: count }, (_, place) => partKey(name, first + place).pk);
  const budget = new ReplyBudget();
  const parts: (string | null)[] = [];
  for await (const item of call.records.getEach<PartItem>(call.deadline, pks)) {
    const part = item?.data instanceof Uint8Array ? Buffer.from(item.data).toString("base64") : null;
    if (!budget.take(part)) break;
    parts.push(part);
  }
  if (parts.includes(null)) call.report({ event: "part missing", primaryKey: name.primaryKey, run: name.run });
  return { parts };
};

/** A hundred of the largest heads fit one reply. */
export const loadStorage: Rule<"loadStorage"> = async (call, { primaryKeys }) => {
  const results: Answer<"loadStorage">["results"] = [];
  const pks = primaryKeys.map((primaryKey) => recordKey(primaryKey).pk);
  for await (const stored of call.records.getEach<RecordItem>(call.deadline, pks)) {
    const item = ifLive(stored, call.now());
    const primaryKey = primaryKeys[results.length] as string;
    results.push({
      primaryKey,
      exists: item !== undefined,
      token: item?.token,
      revision: item?.revision,
      head: item && headOf(item),
    });
  }
  return { results };
};
