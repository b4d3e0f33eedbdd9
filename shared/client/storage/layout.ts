/**
 * Where a session's entries are stored: in the record's tail, or in runs. It decides what each commit writes, and what to
 * merge. Every entry is in memory, so it remembers only which IDs each run has, and a merge reads nothing.
 */
import { crc32 } from "node:zlib";
import { limits } from "../../contract/limits.ts";
import { type Head, numbersOf, type Run, runIdOf } from "../../contract/storage-fields.ts";
import type { Contents } from "./contents.ts";
import { bytesOf, CHECKSUM_BYTES, type Entry, entryOf, pack, packTail } from "./format.ts";

/** Each commit is billed for the whole record. With this much of earlier changes in it, that is usually one write unit. */
const CARRIED_BYTES = 256;
/** Storage as small as this is cheaper to write whole each time, and loads with one call. */
const WHOLE_IN_TAIL_BYTES = 1400;
/** When a run has taken this many spills, they are merged into one part, unless they are large already. */
const SPILLS_PER_RUN = 64;
const MERGED_PARTS_PER_RUN = 1024;
const SMALL_PART_BYTES = 8192;
/** Less than this of overwritten entries is not worth a merge. */
const SLACK_BYTES = 65_536;
const MERGED_FROM_RUNS = 8;

export interface KnownRun extends Run {
  readonly ids: Set<string>;
  /** Only the writer that began a run adds to it, and only one kind of part. */
  takes?: "spills" | "merges";
  /** How many parts its receipt covers. */
  reserved?: number;
}

/** Bytes that are to be written as parts of a run, before a commit names them. */
export interface Upload {
  readonly run: string;
  readonly first: number;
  readonly reserve: number | undefined;
  readonly data: Buffer;
}

export interface Merge {
  readonly upload: Upload;
  /** The runs that it stands for, and the one that it adds to, if any. */
  readonly replaces: readonly KnownRun[];
  readonly result: KnownRun;
  isWritten?: true;
}

export interface Cut extends Head {
  readonly nextRun: string;
  readonly dropped: string[];
  readonly upload?: Upload;
}

export interface Stored {
  version: number;
  runs: KnownRun[];
  tail: Set<string>;
}

/** A receipt is seldom written again, and few of the parts that it covers are never written. */
function reserveFor(parts: number): number {
  return [4, 16].find((step) => step >= parts) ?? Math.ceil(parts / SPILLS_PER_RUN) * SPILLS_PER_RUN;
}

export class Layout {
  merge: Merge | undefined;
  private serial = 0;

  constructor(
    private readonly contents: Contents,
    private readonly writer: number,
    private readonly stored: Stored = { version: 0, runs: [], tail: new Set() },
  ) {}

  /** The next version, with these IDs as they are now. It is presumed stored from here on, since nothing can follow it otherwise. */
  cut(changed: ReadonlySet<string>): Cut {
    const { stored, merge } = this;
    const before = stored.runs;
    if (merge?.isWritten) {
      this.replace(merge);
      this.merge = undefined;
    }
    const entries = this.entriesOver(stored.runs, [stored.tail, changed]);
    let carried = 0;
    for (const [id, { bytes }] of entries) if (!changed.has(id)) carried += bytes;
    const bytes = bytesOf(entries);
    const isWorthSpilling = carried > CARRIED_BYTES && (stored.runs.length > 0 || bytes > WHOLE_IN_TAIL_BYTES);
    const upload = isWorthSpilling || bytes + CHECKSUM_BYTES > limits.tailBytes ? this.spill(entries) : undefined;
    if (upload) entries.clear();
    stored.tail = new Set(entries.keys());

    const runs = stored.runs.map(({ id, parts, bytes, checksum }) => ({ id, parts, bytes, checksum }));
    const isNew = this.merge?.upload.first === 0;
    return {
      version: ++stored.version,
      runs,
      tail: packTail(runs, entries),
      nextRun: runIdOf(this.writer, isNew ? numbersOf(this.merge?.result.id ?? "").serial : this.serial),
      dropped: before.flatMap(({ id }) => (runs.some((run) => run.id === id) ? [] : id)),
      upload,
    };
  }

  /** Begins a merge, if one is called for. Commits go on beside it, and the first after it is written names it. */
  beginMerge(): Merge | undefined {
    const { runs } = this.stored;
    const [last, previous] = [runs.at(-1), runs.at(-2)];
    if (this.merge || !last) return undefined;
    const total = runs.reduce((sum, { bytes }) => sum + bytes, 0);
    if (total > 2 * this.contents.bytes + SLACK_BYTES) this.merge = this.merging(0);
    else if (last.parts >= SPILLS_PER_RUN && last.bytes < last.parts * SMALL_PART_BYTES) {
      const hasRoom = previous?.takes === "merges" && previous.parts < MERGED_PARTS_PER_RUN;
      this.merge = this.merging(runs.length - 1, hasRoom ? previous : undefined);
    } else if (runs.length > MERGED_FROM_RUNS) this.merge = this.merging(this.smallRunsFrom());
    return this.merge;
  }

  /** Gives a merge up. Nothing more is added to its run, since its parts could still land. */
  abandonMerge(): void {
    for (const run of this.merge?.replaces ?? []) run.takes = undefined;
    this.merge = undefined;
  }

  private spill(entries: Map<string, Entry>): Upload {
    const { runs, tail } = this.stored;
    const last = runs.at(-1);
    const bytes = bytesOf(entries);
    const isMostOfIt = bytes > SLACK_BYTES && 2 * bytes > this.contents.bytes;
    const hasRoom = last?.takes === "spills" && last.parts < (this.merge ? MERGED_PARTS_PER_RUN : SPILLS_PER_RUN);
    // If merges keep failing, or being given up, the list of runs is kept within its limit here.
    const mustMerge = isMostOfIt || (!hasRoom && runs.length >= limits.runs - 1);
    if (mustMerge) this.abandonMerge();
    const spilled = mustMerge
      ? this.merging(isMostOfIt ? 0 : this.smallRunsFrom(), undefined, [tail, entries.keys()])
      : this.adding(entries, hasRoom ? last : undefined, "spills");
    this.replace(spilled);
    return spilled.upload;
  }

  /** Where the newest runs begin that are of one size, more or less. Merging those rewrites an entry only as its run grows. */
  private smallRunsFrom(): number {
    const { runs } = this.stored;
    let from = runs.length - 1;
    for (let bytes = runs[from]?.bytes ?? 0; from > 0; bytes += runs[--from]?.bytes ?? 0)
      if (from < runs.length - 1 && (runs[from - 1]?.bytes ?? 0) > 2 * bytes) break;
    return from;
  }

  /** It takes each value as it is now. That is safe, since the commit that names it has every change made until then. */
  private merging(from: number, onto?: KnownRun, also: Iterable<string>[] = []): Merge {
    const merged = this.stored.runs.slice(from);
    for (const run of merged) run.takes = undefined;
    const entries = this.entriesOver(this.stored.runs.slice(0, from), [...merged.map(({ ids }) => ids), ...also]);
    const added = this.adding(entries, onto, "merges");
    return { ...added, replaces: [...added.replaces, ...merged] };
  }

  private adding(entries: Map<string, Entry>, onto: KnownRun | undefined, takes: KnownRun["takes"]): Merge {
    const run = onto ?? { id: runIdOf(this.writer, this.serial++), parts: 0, bytes: 0, checksum: 0, ids: new Set() };
    const data = pack(entries);
    const parts = run.parts + Math.ceil(data.length / limits.partBytes);
    const reserve = parts > (run.reserved ?? 0) ? reserveFor(parts) : undefined;
    // If the parts are never named, these IDs are too many. That costs a deletion's entry at worst.
    for (const id of entries.keys()) run.ids.add(id);
    const grown = { parts, bytes: run.bytes + data.length, checksum: crc32(data, run.checksum) };
    return {
      upload: { run: run.id, first: run.parts, reserve, data },
      replaces: onto ? [onto] : [],
      result: { ...run, ...(data.length > 0 && grown), takes, reserved: reserve ?? run.reserved },
    };
  }

  private replace({ replaces, result }: Merge): void {
    const { runs } = this.stored;
    const from = replaces[0] ? runs.indexOf(replaces[0]) : runs.length;
    this.stored.runs = runs.toSpliced(from, replaces.length, ...(result.parts > 0 ? [result] : []));
  }

  /** A deletion needs an entry only if one of the runs below has the ID. */
  private entriesOver(below: readonly KnownRun[], sets: readonly Iterable<string>[]): Map<string, Entry> {
    const entries = new Map<string, Entry>();
    for (const ids of sets)
      for (const id of ids) {
        const entry = this.contents.find(id);
        if (entry) entries.set(id, entry);
        else if (below.some((run) => run.ids.has(id))) entries.set(id, entryOf(id, undefined));
      }
    return entries;
  }
}
