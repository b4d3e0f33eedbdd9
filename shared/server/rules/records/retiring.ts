import { mapConcurrently } from "../../../runtime/concurrency.ts";
import { receiptKey, retiringRun } from "../../store/part-item.ts";
import type { RecordItem } from "../../store/record-item.ts";
import { hasRetired } from "../../store/storage-writes.ts";
import { bestEffort, type Call } from "../call.ts";

const CONCURRENT_RUNS = 8;

/** Has those of the runs that the record has done with deleted soon. If this fails, their receipts' next look finds them. */
export async function retireRuns(call: Call, primaryKey: string, runs: string[], item: RecordItem): Promise<void> {
  const now = call.runtime.now();
  const names = runs.flatMap((run) => (hasRetired(item, run, now) ? { primaryKey, run } : []));
  await mapConcurrently(names, CONCURRENT_RUNS, (name) =>
    bestEffort(call, call.records.update(call.deadline, receiptKey(name), retiringRun(name, now))),
  );
}
