/** The items that storage spills into. They go by what the table did, so a gap shows even if no crash falls in it. */
import type { Effect, History, RunWrite } from "../history.ts";
import type { Finding } from "./outcomes.ts";

interface Run {
  receipt?: RunWrite["receipt"];
  parts: Set<number>;
  /** The record's, when the receipt was first written. */
  token?: number;
}

/** The table as far as storage goes, after each write to it. Writes at one time keep no order between the lists. */
function* replay({ runWrites, effects, commits }: History) {
  const runs = new Map<string, Run>();
  const records = new Map<string, Effect["after"]>();
  const writes = [...runWrites, ...effects.filter(({ kind }) => kind === "record"), ...commits];
  for (const write of writes.sort((a, b) => a.at - b.at)) {
    if ("stem" in write) {
      const run = runs.get(write.stem) ?? { parts: new Set() };
      runs.set(write.stem, run);
      if (write.receipt && !run.receipt) run.token = records.get(write.receipt.key)?.token;
      if (write.part === undefined) run.receipt = write.receipt;
      else if (write.exists) run.parts.add(write.part);
      else run.parts.delete(write.part);
    } else records.set(write.key, write.after);
    yield { write, runs, records };
  }
}

const subjectOf = (key = "") => ({ kind: "record" as const, key });

/** All or nothing: at no moment does a live record name a part that is not there. */
export function* namedPartsExist(history: History): Iterable<Finding> {
  for (const { write, runs, records } of replay(history))
    for (const [key, { runs: named = [], expiresAt = 0 } = {}] of records)
      for (const { id, parts } of expiresAt > write.at + history.clockErrorMs ? named : []) {
        const run = [...runs.values()].find(({ receipt }) => receipt?.key === key && receipt.run === id);
        const missing = Array.from({ length: parts }, (_, part) => part).find((part) => !run?.parts.has(part));
        if (missing !== undefined)
          return yield [subjectOf(key), `it named part ${missing} of ${id}, which was not there`];
      }
}

/**
 * A part can be found only by its receipt. Once all is tidied, each run that is left is one that a live record names.
 * The exception is Outage is no loss: an owner that was running the session, and has had no successor, may yet name its run.
 */
export function* nothingLeftBehind(history: History): Iterable<Finding> {
  const { tidiedAt } = history;
  let last: { runs: Map<string, Run>; records: Map<string, Effect["after"]> } | undefined;
  for (const { write, ...table } of replay(history)) {
    last = table;
    if (!("stem" in write)) continue;
    const { receipt, parts } = table.runs.get(write.stem) as Run;
    const stray = [...parts].find((part) => part >= (receipt?.reserved ?? 0));
    if (stray !== undefined)
      return yield [subjectOf(receipt?.key), `no receipt covered part ${stray} of ${write.stem}`];
  }
  if (!last || tidiedAt === undefined) return;
  for (const { receipt, token } of last.runs.values()) {
    const { runs = [], expiresAt = 0, ...record } = last.records.get(receipt?.key ?? "") ?? {};
    const mayBeNamed = token !== undefined && token === record.token && !record.idle;
    if (receipt && !(expiresAt > tidiedAt && (mayBeNamed || runs.some(({ id }) => id === receipt.run))))
      yield [subjectOf(receipt.key), `run ${receipt.run} outlasted the tidying, although no live record names it`];
  }
}
