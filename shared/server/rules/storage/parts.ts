/** Writing and reading the parts that storage spills into, and the heads that name them. */
import { TenureError } from "../../../contract/errors.ts";
import type { NewParts } from "../../../contract/storage-fields.ts";
import { type PartItem, partKey, receiptKey, reserving } from "../../store/part-item.ts";
import { ifLive, type LiveRecordItem, type RecordItem, recordKey } from "../../store/record-item.ts";
import { hasRetired, headOf } from "../../store/storage-writes.ts";
import type { Answer, Call, Rule } from "../call.ts";
import { writeSurely } from "../commit.ts";
import { readRecord } from "../records/lookups.ts";
import { requireRecord } from "../records/ownership.ts";
import { ReplyBudget } from "../reply-budget.ts";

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
  const { records, deadline } = call;
  const name = { primaryKey, run: spill.run };
  if (hasRetired(item, spill.run, call.now()))
    throw new TenureError("NOT_OWNER", `the run ${spill.run} has been given up`);
  if (spill.reserve !== undefined)
    await writeSurely(records, deadline, receiptKey(name), reserving(name, spill.reserve, call.now()));
  const items = spill.parts.map((data, place) => ({
    ...partKey(name, spill.first + place),
    data: Buffer.from(data, "base64"),
  }));
  await records.putAll(deadline, items);
}

export const writeParts: Rule<"writeParts"> = async (call, input) => {
  const { item } = await readRecord(call, input.primaryKey);
  await putParts(call, input.primaryKey, requireToken(call, item, input.token), input);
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
    results.push({ primaryKey, exists: item !== undefined, token: item?.token, head: item && headOf(item) });
  }
  return { results };
};
