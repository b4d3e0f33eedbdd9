/**
 * Frees the parts that no commit names. Every run has a receipt, which is written before its parts and deleted after them,
 * and is looked at for as long as it exists. So no crash leaves a part that nothing will find.
 */
import { HOUR_MS } from "../../../contract/limits.ts";
import { mapConcurrently } from "../../../runtime/concurrency.ts";
import { hitsByDueTime } from "../../store/due-index.ts";
import { lookingAgain, partKey, RETIREMENT_MS, type ReceiptItem, retiringRun } from "../../store/part-item.ts";
import { type RecordItem, recordKey } from "../../store/record-item.ts";
import { renewingToken } from "../../store/record-writes.ts";
import { hasRetired, namesRun } from "../../store/storage-writes.ts";
import { readRecords } from "../batch.ts";
import type { Call, Rule } from "../call.ts";
import { commit, needing } from "../commit.ts";
import { lookUp } from "../records/lookups.ts";

const RECEIPTS_PER_CALL = 100;
const CONCURRENT_RUNS = 4;

/**
 * A session can go idle with a run that its last commit never came to name, and may never commit or move again.
 * A new token retires that run. Resolves to the record as it then is.
 */
async function shutOutWriter(
  call: Call,
  { primaryKey, run }: ReceiptItem,
  first: RecordItem | undefined,
): Promise<RecordItem | undefined> {
  const key = recordKey(primaryKey);
  const done = await commit<RecordItem, RecordItem | undefined>(call, {
    table: call.records,
    key,
    seen: { item: first },
    decide: (seen) => {
      const [item, now] = [seen?.item, call.now()];
      if (!item?.idle || namesRun(item, run) || hasRetired(item, run, now)) return { answer: item };
      return needing(item.revision, { write: renewingToken({ pk: key.pk, now }, item.revision) });
    },
  });
  return done.applied ? done.item : done.answer;
}

/** Resolves to the number of items that it deleted. */
async function look(call: Call, receipt: ReceiptItem, first: RecordItem | undefined): Promise<number> {
  const record = await shutOutWriter(call, receipt, first);
  const { records, deadline } = call;
  const { pk, run, reserved, since, retiredAt } = receipt;
  const now = call.now();
  if (!hasRetired(record, run, now)) {
    // Each wait is as long as the run has lasted, so one that is kept for years is looked at some fifteen times.
    const waitMs = Math.min(now - since, (record?.expiresAt ?? now) - now);
    await records.update(deadline, { pk }, lookingAgain(receipt, now + Math.max(HOUR_MS, waitMs)));
  } else if (retiredAt === undefined) await records.update(deadline, { pk }, retiringRun(receipt, now));
  else if (retiredAt + RETIREMENT_MS <= now) {
    const parts = Array.from({ length: reserved }, (_, number) => partKey(receipt, number));
    await records.deleteAll(deadline, parts);
    await records.deleteAll(deadline, [{ pk }]);
    return reserved + 1;
  }
  return 0;
}

export const tidyStorage: Rule<"tidyStorage"> = async (call, { shard }) => {
  const { records, deadline } = call;
  const due = { shards: [shard], since: 0, until: call.now() };
  const { entries, cursor } = await lookUp<ReceiptItem, ReceiptItem>(
    call,
    { limit: RECEIPTS_PER_CALL },
    {
      scope: [],
      rows: (after, limit) => hitsByDueTime(records, deadline, { ...due, after, limit }),
      check: (receipt, hit) => (hit.position.slice(1) === receipt.dueSk ? receipt : undefined),
    },
  );
  const read = await readRecords(
    call,
    entries.map(({ primaryKey }) => primaryKey),
  );
  const counts = await mapConcurrently(entries, CONCURRENT_RUNS, async (receipt) =>
    deadline.remainingMs > deadline.totalMs / 2 ? look(call, receipt, read.get(receipt.primaryKey)?.item) : undefined,
  );
  const deleted = counts.reduce((sum: number, count = 0) => sum + count, 0);
  return { deleted, hasMore: cursor !== undefined || counts.includes(undefined) };
};
