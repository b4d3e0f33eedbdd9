/** Reads a session's storage, whole or not at all. */
import { crc32 } from "node:zlib";
import { quote, TenureError } from "../../contract/errors.ts";
import { limits } from "../../contract/limits.ts";
import type { Result } from "../../contract/operations.ts";
import type { Run } from "../../contract/storage-fields.ts";
import { allFinished } from "../../runtime/concurrency.ts";
import { Limiter } from "../../runtime/limiter.ts";
import { abortable } from "../../runtime/signals.ts";
import type { Caller, CallOptions } from "../transport/caller.ts";
import { Contents } from "./contents.ts";
import { openTail, unpack } from "./format.ts";
import type { Stored } from "./layout.ts";

/** A reply holds more than this, so few parts are read and not sent. */
const PAGE_BYTES = 1_600_000;
const HEAD_READS_AT_ONCE = 4;
const PAGES_AT_ONCE = 8;

type Found = Result<"loadStorage">["results"][number];

export interface Loaded {
  token: number | undefined;
  revision: number | undefined;
  contents: Contents;
  stored: Stored;
}

function damaged(key: string, what: string): TenureError {
  return new TenureError("INTERNAL", `the storage of ${quote(key)} cannot be loaded: ${what}`);
}

export class Loader {
  private readonly headReads = new Limiter(HEAD_READS_AT_ONCE);
  private readonly pages = new Limiter(PAGES_AT_ONCE);
  private gathering: { primaryKeys: string[]; read: Promise<Result<"loadStorage">> } | undefined;

  constructor(private readonly caller: Pick<Caller, "call">) {}

  /** As of one commit. Null if there is no such record. */
  async load(key: string, options: CallOptions): Promise<Loaded | null> {
    options.signal?.throwIfAborted();
    const { exists, token, revision, head } = await abortable(this.headOf(key, options.timeoutMs), options.signal);
    const contents = new Contents();
    const stored: Stored = { version: head?.version ?? 0, runs: [], tail: new Set() };
    if (!head) return exists ? { token, revision, contents, stored } : null;
    const tail = openTail(head.runs, head.tail);
    if (!tail) throw damaged(key, "its record is damaged");
    function absorb(packed: Buffer): Set<string> {
      const ids = new Set<string>();
      for (const [id, entry] of unpack(packed)) {
        contents.apply(id, entry);
        ids.add(id);
      }
      return ids;
    }
    const runs = await allFinished(head.runs.map((run) => this.bytesOf(key, run, options)));
    stored.runs = head.runs.map((run) => ({ ...run, ids: absorb(runs.shift() as Buffer) }));
    stored.tail = absorb(tail);
    return { token, revision, contents, stored };
  }

  /** Keys that are asked for together, or while other reads are out, share a call. */
  private async headOf(key: string, timeoutMs: number | undefined): Promise<Found> {
    if (timeoutMs !== undefined)
      return (await this.caller.call("loadStorage", { primaryKeys: [key] }, { timeoutMs })).results[0] as Found;
    if (!this.gathering || this.gathering.primaryKeys.length === limits.batch) {
      const primaryKeys: string[] = [];
      const read = this.headReads.run(() => {
        if (this.gathering?.primaryKeys === primaryKeys) this.gathering = undefined;
        return this.caller.call("loadStorage", { primaryKeys });
      });
      this.gathering = { primaryKeys, read };
    }
    const place = this.gathering.primaryKeys.push(key) - 1;
    return (await this.gathering.read).results[place] as Found;
  }

  private async bytesOf(primaryKey: string, run: Run, options: CallOptions): Promise<Buffer> {
    const perPage = Math.min(limits.batch, Math.ceil((PAGE_BYTES * run.parts) / run.bytes));
    const parts: Buffer[] = Array.from({ length: run.parts });
    const readPage = async (from: number): Promise<void> => {
      for (let first = from, end = Math.min(run.parts, from + perPage); first < end; ) {
        const page = await this.caller.call(
          "readParts",
          { primaryKey, run: run.id, first, count: end - first },
          options,
        );
        for (const part of page.parts) {
          if (part === null) throw damaged(primaryKey, `part ${first} of run ${run.id} is missing`);
          parts[first++] = Buffer.from(part, "base64");
        }
      }
    };
    const pages = Array.from({ length: Math.ceil(run.parts / perPage) }, (_, page) => page * perPage);
    await allFinished(pages.map((from) => this.pages.run(() => readPage(from), options.signal)));
    const whole = Buffer.concat(parts);
    if (whole.length !== run.bytes || crc32(whole) !== run.checksum)
      throw damaged(primaryKey, `a part of run ${run.id} is damaged`);
    return whole;
  }
}
