/** Group commit: carries the commits of all a node's sessions, in as few calls as keeps them prompt. */
import { TenureError } from "../../contract/errors.ts";
import { limits } from "../../contract/limits.ts";
import type { Input } from "../../contract/operations.ts";
import type { OwnershipRecord } from "../../contract/shapes.ts";
import type { NewParts } from "../../contract/storage-fields.ts";
import { mapConcurrently } from "../../runtime/concurrency.ts";
import { Controller } from "../../runtime/controller.ts";
import { Stopwatch } from "../../runtime/countdown.ts";
import { Limiter } from "../../runtime/limiter.ts";
import { inTime } from "../../runtime/signals.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Context } from "../core/context.ts";
import { ownOptions } from "../transport/caller.ts";
import { type Priority, priorities } from "../transport/retries.ts";
import type { Upload } from "./layout.ts";

/** Commits gather while a call is out, but do not wait longer than this for it. */
const GATHERING_MS = 25;
const CALLS_AT_ONCE = 8;
const UPLOADS_AT_ONCE = 4;
/** Half of what a call may carry. */
const CALL_BYTES = limits.bodyBytes / 2;
/** Replies are waiting, so an attempt that has gone silent is soon made again. */
const COMMITTING = ownOptions({ priority: priorities.upkeep, timeoutMs: 7000 });

export type Commit = Input<"commitStorage">["commits"][number];

/** The record, if the commit made it kept. */
export type Receipt = { record?: OwnershipRecord; sinceSent: Stopwatch; now: number };

export interface Committing {
  /** The commit to send now, if it has one. It is then told how that ended. */
  take(): Commit | undefined;
  stored(receipt: Receipt): void;
  failed(error: unknown): void;
}

/** The parts of an upload from one place on, as many as a call takes. */
export function partsOf({ run, first, reserve, data }: Upload, from: number = 0): NewParts {
  const parts: string[] = [];
  for (
    let at = from * limits.partBytes;
    at < data.length && parts.length < limits.partsPerWrite;
    at += limits.partBytes
  )
    parts.push(data.toString("base64", at, at + limits.partBytes));
  return { run, first: first + from, reserve, parts };
}

/** At the most. Any character of a key could need an escape. */
function bytesOf({ primaryKey, runs, dropped = [], tail, spill }: Commit): number {
  return (
    400 + 6 * primaryKey.length + 100 * (runs.length + dropped.length) + tail.length + (spill?.parts[0]?.length ?? 0)
  );
}

export class Committer {
  private readonly controller: Controller<Committing>;
  private readonly calls = new Limiter(CALLS_AT_ONCE);
  /** For each priority, so that no reply waits behind a merge. */
  private readonly uploads = new Limiter([0, UPLOADS_AT_ONCE, UPLOADS_AT_ONCE]);

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
  ) {
    this.controller = new Controller(context.runtime, {
      reconcile: (...sessions) => this.carry(sessions),
      backoff: { firstMs: GATHERING_MS, everyMs: 1000 },
      onFailure: context.report,
      batch: limits.batch,
      atOnce: 1,
      signal: membership.stopSignal,
    });
  }

  queueIn(delayMs: number, session: Committing): void {
    this.controller.queueIn(delayMs, session);
  }

  /** Writing the same parts again does no harm. */
  async upload(
    owned: { primaryKey: string; token: number },
    upload: Upload,
    priority: Priority,
    signal: AbortSignal,
  ): Promise<void> {
    const calls = Math.ceil(upload.data.length / (limits.partBytes * limits.partsPerWrite));
    const places = Array.from({ length: calls }, (_, call) => call * limits.partsPerWrite);
    let hasFailed = false;
    await mapConcurrently(places, UPLOADS_AT_ONCE, async (from) => {
      if (hasFailed) return;
      const exit = await this.uploads.enter(signal, priority);
      const input = { ...owned, ...partsOf(upload, from), from: this.membership.node };
      try {
        await this.context.caller.ownCall("writeParts", input, { priority, signal });
      } catch (error) {
        hasFailed = true;
        throw error;
      } finally {
        exit();
      }
    });
  }

  private async carry(sessions: Committing[]): Promise<void> {
    const exit = this.calls.tryEnter() ?? (await this.calls.enter());
    const calls: Map<Committing, Commit>[] = [];
    let roomBytes = 0;
    for (const session of sessions) {
      const commit = session.take();
      if (!commit) continue;
      if (bytesOf(commit) > roomBytes) {
        calls.push(new Map());
        roomBytes = CALL_BYTES;
      }
      roomBytes -= bytesOf(commit);
      calls.at(-1)?.set(session, commit);
    }
    const sent = Promise.all(calls.map((commits) => this.send(commits))).finally(exit);
    if (sessions.length < limits.batch)
      await inTime(this.context.runtime, { limitMs: GATHERING_MS }, sent).catch(() => {});
  }

  /** Never rejects. */
  private async send(commits: Map<Committing, Commit>): Promise<void> {
    const sessions = [...commits.keys()];
    const sinceSent = new Stopwatch(this.context.runtime);
    const input = { from: this.membership.node, commits: [...commits.values()] };
    await this.context.caller.call("commitStorage", input, COMMITTING).then(
      ({ results, now }) => {
        for (const [place, result] of results.entries())
          if ("error" in result) sessions[place]?.failed(new TenureError(result.error.code, result.error.message));
          else sessions[place]?.stored({ record: result.record, sinceSent, now });
      },
      (error: unknown) => {
        for (const session of sessions) session.failed(error);
      },
    );
  }
}
