/**
 * One session's changes on their way to being stored. It has one commit out at a time, and sends that one again until it
 * is stored or refused. Whatever changes meanwhile goes into the next.
 */
import { isOutage, isRefusal, printable, quote, TenureError } from "../../contract/errors.ts";
import { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import { backoffMs } from "../../runtime/deadline.ts";
import { ended } from "../../runtime/signals.ts";
import type { Context } from "../core/context.ts";
import { priorities } from "../transport/retries.ts";
import { type Commit, type Committer, type Committing, partsOf, type Receipt } from "./committer.ts";
import type { Contents } from "./contents.ts";
import type { Layout, Upload } from "./layout.ts";

/** The lazy changes of all a node's sessions are stored together, this often. */
const LAZY_MS = 1000;
/** With more than this unstored, new work waits. */
const BACKLOG_BYTES = 4 * 2 ** 20;
/** A spill up to this size travels with its commit. */
const RIDING_BYTES = 65_536;
/** Output waits this long for a commit that keeps failing. */
const PATIENCE_MS = 15_000;
/** A commit is slow if it takes this long, and as long again for each MiB. */
const SLOW_MS = 2000;
const LONGEST_RETRY_MS = 5000;
const MERGE_REST_MS = 10_000;

/** Given the failure, if the changes could not be stored. */
export type OnStored = (failure?: TenureError) => void;

/** The session that a journal belongs to. */
export interface Journaled {
  readonly primaryKey: string;
  readonly token: number;
  /** Whether a commit should make its record kept. */
  readonly mustKeep: boolean;
  stored(receipt: Receipt): void;
  refused(cause: unknown): void;
  troubled(kind: "save" | "slow", cause: unknown): void;
}

interface Pending {
  readonly commit: Commit;
  /** The number of its last change. */
  readonly upTo: number;
  readonly bytes: number;
  readonly age: Stopwatch;
  upload: Upload | undefined;
  isOut: boolean;
  failures: number;
  wasReported?: true;
}

export class Journal implements Committing {
  /** Changes are numbered. These are the latest, the latest that output must wait for, and the latest that is stored. */
  private latest = 0;
  private owed = 0;
  private safe = 0;
  /** Nothing is sent once this change is stored. */
  private limit = Number.POSITIVE_INFINITY;
  private changed = new Set<string>();
  private changedBytes = 0;
  private pending: Pending | undefined;
  private waiters: { upTo: number; onStored: OnStored }[] = [];
  private loss: TenureError | undefined;
  private merging: AbortController | undefined;
  private mergeRest: Countdown | undefined;

  constructor(
    private readonly context: Pick<Context, "runtime" | "report" | "closing">,
    private readonly committer: Committer,
    private readonly session: Journaled,
    private readonly contents: Contents,
    private layout: Layout,
  ) {}

  /** Stored before sent: while this is true, no output may leave. */
  get isOwing(): boolean {
    return this.owed > this.safe;
  }

  get isSettled(): boolean {
    return this.latest === this.safe && !this.layout.merge;
  }

  get isBackedUp(): boolean {
    return this.changedBytes + (this.pending?.bytes ?? 0) > BACKLOG_BYTES;
  }

  get isMerging(): boolean {
    return this.merging !== undefined;
  }

  note(id: string, isLazy: boolean): void {
    this.changed.add(id);
    this.changedBytes += this.contents.find(id)?.bytes ?? id.length;
    this.latest++;
    if (!isLazy) this.owed = this.latest;
    this.schedule();
  }

  /** For output. Those that wait are told in the order in which they came. */
  afterOwed(onStored: OnStored): void {
    if (this.loss) onStored(this.loss);
    else this.waiters.push({ upTo: this.owed, onStored });
  }

  owedStored(): Promise<void> {
    return this.loss && this.isOwing ? Promise.reject(this.loss) : this.storedUpTo(this.owed);
  }

  flush(): Promise<void> {
    return this.loss && this.latest > this.safe ? Promise.reject(this.loss) : this.storedUpTo(this.latest);
  }

  /** Stores every change so far, and then sends nothing more until it is resumed. */
  seal(): Promise<void> {
    // A commit must say that the merge's run is given up, or its parts would be kept for as long as the token is.
    if (this.layout.merge) this.latest++;
    if (this.merging) this.abandonMerge();
    this.limit = this.latest;
    return this.storedUpTo(this.latest);
  }

  pause(): void {
    this.limit = 0;
  }

  resume(): void {
    this.limit = Number.POSITIVE_INFINITY;
    this.schedule();
  }

  /** The application has lost the session. Output that is waiting, or would have to, never leaves. */
  lose(cause: unknown): void {
    this.pause();
    if (this.merging) this.merging.abort(cause);
    this.loss ??= this.failure(cause);
    this.tell(this.loss);
  }

  /** For a record that was made anew, and so has none of it. */
  startOver(layout: Layout): void {
    this.abandonMerge();
    this.layout = layout;
    this.pending = undefined;
    this.changed = new Set(this.contents.ids());
  }

  take(): Commit | undefined {
    if (this.safe >= Math.min(this.limit, this.latest) || this.pending?.isOut) return undefined;
    this.pending ??= this.cut();
    const { pending } = this;
    pending.isOut = true;
    if (!pending.upload) return pending.commit;
    const { primaryKey, token } = pending.commit;
    this.committer.upload({ primaryKey, token }, pending.upload, priorities.upkeep, this.context.closing).then(
      () => {
        Object.assign(pending, { upload: undefined, isOut: false });
        this.committer.queueIn(0, this);
      },
      (error: unknown) => this.failed(error),
    );
  }

  stored(receipt: Receipt): void {
    const { upTo = this.safe, age, bytes = 0 } = this.pending ?? {};
    if (age && age.elapsedMs > SLOW_MS * (1 + bytes / 2 ** 20))
      this.session.troubled("slow", `a commit took ${Math.round(age.elapsedMs)} ms`);
    this.safe = upTo;
    this.pending = undefined;
    this.tell();
    this.session.stored(receipt);
    this.schedule();
    if (this.limit > this.latest && (this.mergeRest?.remainingMs ?? 0) <= 0) this.merge();
  }

  failed(error: unknown): void {
    const { pending, context } = this;
    if (!pending) return;
    pending.isOut = false;
    if (isRefusal(error)) {
      this.loss = undefined;
      this.lose(error);
      this.session.refused(error);
      return;
    }
    this.committer.queueIn(backoffMs(context.runtime, ++pending.failures, LONGEST_RETRY_MS), this);
    if (isOutage(error) && pending.age.elapsedMs < PATIENCE_MS) return;
    const failure = this.failure(error);
    this.session.troubled("save", failure);
    if (!pending.wasReported && !context.closing.aborted) context.report(failure);
    pending.wasReported = true;
    this.tell(failure);
  }

  private storedUpTo(upTo: number): Promise<void> {
    return new Promise((resolve, reject) => {
      if (upTo <= this.safe) return resolve();
      this.waiters.push({ upTo, onStored: (failure) => (failure ? reject(failure) : resolve()) });
      this.schedule();
    });
  }

  /** Those whose changes are stored, or with a failure all of them. */
  private tell(failure?: TenureError): void {
    const isReady = ({ upTo }: { upTo: number }): boolean => failure !== undefined || upTo <= this.safe;
    // One that is told can make more output, which may be ready too.
    while (this.waiters.some(isReady)) {
      const ready = this.waiters.filter(isReady);
      this.waiters = this.waiters.filter((waiter) => !isReady(waiter));
      for (const { onStored } of ready) onStored(failure);
    }
  }

  private schedule(): void {
    if (this.pending?.isOut || this.latest === this.safe) return;
    const { runtime } = this.context;
    const isAwaited = this.isOwing || this.waiters.length > 0 || this.isBackedUp;
    const calmMs = this.pending?.failures ? backoffMs(runtime, this.pending.failures, LONGEST_RETRY_MS) : 0;
    this.committer.queueIn(isAwaited ? calmMs : Math.max(calmMs, LAZY_MS - (runtime.monotonic() % LAZY_MS)), this);
  }

  /** All or nothing: this runs in a turn of its own, so it never falls between two changes with no `await` between them. */
  private cut(): Pending {
    const { primaryKey, token, mustKeep } = this.session;
    const { bytes, dueAt } = this.contents;
    const { upload, ...head } = this.layout.cut(this.changed);
    if (!this.layout.merge) this.abandonMerge();
    const rides = upload !== undefined && upload.data.length <= RIDING_BYTES;
    const spill = rides && upload.data.length > 0 ? partsOf(upload) : undefined;
    const pending = {
      commit: { primaryKey, token, ...head, bytes, dueAt, spill, keep: mustKeep || undefined },
      upload: rides ? undefined : upload,
      upTo: this.latest,
      bytes: this.changedBytes,
      age: new Stopwatch(this.context.runtime),
      isOut: false,
      failures: 0,
    };
    this.changed = new Set();
    this.changedBytes = 0;
    return pending;
  }

  private merge(): void {
    const merge = this.layout.beginMerge();
    if (!merge) return;
    const { primaryKey, token } = this.session;
    const merging = new AbortController();
    const end = (isWritten: boolean, error?: unknown): void => {
      if (this.merging !== merging) return;
      this.merging = undefined;
      if (isWritten) merge.isWritten = true;
      else {
        this.abandonMerge();
        this.mergeRest = Countdown.start(this.context.runtime, MERGE_REST_MS);
        if (!merging.signal.aborted && !isOutage(error) && !isRefusal(error)) this.context.report(this.failure(error));
      }
      // Either way the next commit has something to say of it.
      this.latest++;
      this.schedule();
    };
    this.merging = merging;
    this.committer.upload({ primaryKey, token }, merge.upload, priorities.other, merging.signal).then(
      () => end(true),
      (error: unknown) => end(false, error),
    );
  }

  private abandonMerge(): void {
    this.merging?.abort(ended("the merge was given up"));
    this.merging = undefined;
    this.layout.abandonMerge();
  }

  private failure(cause: unknown): TenureError {
    const why = printable(cause instanceof Error ? cause.message : String(cause));
    const message = `the latest changes to ${quote(this.session.primaryKey)} may not be stored: ${why}`;
    return new TenureError("OUTCOME_UNKNOWN", message, { cause });
  }
}
