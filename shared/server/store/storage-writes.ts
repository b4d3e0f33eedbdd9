/** A session's storage, as far as it is in the record: its head, and its entry in the index by due time. */
import { type Head, numbersOf, type Run } from "../../contract/storage-fields.ts";
import { dueEntry, noDueEntry } from "./due-index.ts";
import { above, all, any, type Changes, type Condition, equals, missing, REMOVE, type Write } from "./expression.ts";
import { formats } from "./item.ts";
import { ifLive, type RecordItem } from "./record-item.ts";

const MINUTE_MS = 60_000;

type Moment = { pk: string; now: number };
export type Commit = Head & { token: number; nextRun: string; bytes: number; dueAt?: number };

export const noStorage: Changes<RecordItem> = {
  version: REMOVE,
  runs: REMOVE,
  tail: REMOVE,
  nextRun: REMOVE,
  bytes: REMOVE,
  dueAt: REMOVE,
  leastV: REMOVE,
  ...noDueEntry,
};

/** As short as it can be, since each commit is billed by the size of the whole record. */
function textOf({ id, parts, bytes, checksum }: Run): string {
  return [id, ...[parts, bytes, checksum].map((number) => number.toString(36))].join(":");
}

export function runsIn(text: string | undefined): Run[] {
  return (text?.match(/\S+/g) ?? []).map((each) => {
    const [id = "", ...numbers] = each.split(":");
    const [parts = 0, bytes = 0, checksum = 0] = numbers.map((digits) => Number.parseInt(digits, 36));
    return { id, parts, bytes, checksum };
  });
}

export function headOf({ version, runs, tail = new Uint8Array() }: RecordItem): Head | undefined {
  return version === undefined
    ? undefined
    : { version, runs: runsIn(runs), tail: Buffer.from(tail).toString("base64") };
}

/**
 * Rings: a running session's timers are its owner's to ring, so its entry is only for when no heir ever comes. It is a
 * minute or two late, so that nobody reads it in the usual case, and a timer that is put off again and again seldom moves it.
 */
function timersEntry({ pk, now }: Moment, cluster: string, dueAt: number, isIdle: boolean): Changes<RecordItem> {
  const soonest = Math.max(dueAt, now);
  return dueEntry({ cluster }, pk, isIdle ? soonest : (Math.ceil(soonest / MINUTE_MS) + 1) * MINUTE_MS);
}

/** For a write that wakes a record, makes it idle or may change its cluster. With nothing seen, it is presumed to have no timers. */
export function listingTimers(
  at: Moment,
  seen: RecordItem | undefined,
  cluster: string | undefined,
  isIdle: boolean,
): Write<RecordItem> {
  if (seen?.dueAt === undefined) return { condition: missing("dueAt"), changes: {} };
  const changes = cluster === undefined ? noDueEntry : timersEntry(at, cluster, seen.dueAt, isIdle);
  return { condition: equals("dueAt", seen.dueAt), changes };
}

/** Expired is absent: a record that is written over an expired one must not come by its storage. */
export function hasNoExpiredStorage(now: number): Condition {
  return any(above("expiresAt", now), missing("version"));
}

export function withHead(
  at: Moment,
  cluster: string,
  commit: Omit<Commit, "token">,
  isIdle: boolean,
): Changes<RecordItem> {
  const { version, nextRun, bytes, dueAt } = commit;
  return {
    v: formats.session,
    leastV: formats.session,
    version,
    runs: commit.runs.map(textOf).join(" "),
    tail: Buffer.from(commit.tail, "base64"),
    nextRun,
    bytes,
    updatedAt: at.now,
    dueAt: dueAt ?? REMOVE,
    ...(dueAt === undefined ? noDueEntry : timersEntry(at, cluster, dueAt, isIdle)),
  };
}

/** All or nothing: a former owner stores nothing, and nor does a writer that has missed a version. */
export function committing(at: Moment, cluster: string, commit: Commit): Write<RecordItem> {
  const follows = commit.version === 1 ? missing("version") : equals("version", commit.version - 1);
  return {
    condition: all(above("expiresAt", at.now), equals("token", commit.token), follows),
    changes: withHead(at, cluster, commit, false),
  };
}

/** A writer has one content for each version, so that version's being there shows that the commit was applied. */
export function shows({ version, nextRun = "" }: RecordItem, commit: Commit): boolean {
  return version === commit.version && numbersOf(nextRun).writer === numbersOf(commit.nextRun).writer;
}

export function namesRun(item: RecordItem | undefined, runId: string): boolean {
  return runsIn(item?.runs).some(({ id }) => id === runId);
}

/** Whether the record does not name the run, and never can: its writer has given it up, or can no longer commit. */
export function hasRetired(stored: RecordItem | undefined, runId: string, now: number): boolean {
  const item = ifLive(stored, now);
  if (namesRun(item, runId)) return false;
  const { writer, serial } = numbersOf(runId);
  const next = numbersOf(item?.nextRun ?? "");
  if (item?.token === undefined || item.token > writer) return true;
  return next.writer > writer || (next.writer === writer && next.serial > serial);
}
