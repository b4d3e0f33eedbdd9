import type { Runtime, TimerOptions } from "./runtime.ts";
import { onAbort } from "./signals.ts";

/** Waits that double from `firstMs` up to `everyMs`. Each is drawn from the upper half of its range. */
export interface Backoff {
  readonly firstMs: number;
  readonly everyMs: number;
}

export interface Control<Key> extends TimerOptions {
  /** Makes the keys right, from what is true now. It is given one at a time, unless there is a `batch`. */
  reconcile(...keys: Key[]): unknown;
  /** For keys whose `reconcile` failed. */
  readonly backoff: Backoff;
  /** Told of each failure, until the signal aborts. */
  onFailure?(error: unknown): unknown;
  /** When it aborts, every key is forgotten, and no more are taken. */
  readonly signal?: AbortSignal;
  /** How many keys one `reconcile` may be given. Default: 1. */
  readonly batch?: number;
  /** How many may run together. Default: any number. */
  readonly atOnce?: number;
}

interface Entry {
  failures: number;
  isRunning: boolean;
  /** By the monotonic clock. It is infinite for a key that is running, and has not been queued again. */
  dueAt: number;
  cancel?(): void;
}

/**
 * A keyed work queue. Events only queue a key, and one function then makes that key right. A key that is queued twice
 * runs once, at the earlier time. It never runs twice at once. With one thing to look after, leave the key out.
 */
export class Controller<Key = void> {
  private readonly entries = new Map<Key, Entry>();
  private readonly due = new Set<Key>();
  private readonly runs = new Set<Promise<void>>();

  constructor(
    private readonly runtime: Runtime,
    private readonly control: Control<Key>,
  ) {
    onAbort(control.signal, () => {
      for (const key of this.entries.keys()) this.forget(key);
    });
  }

  get size(): number {
    return this.entries.size;
  }

  has(key: Key): boolean {
    return this.entries.has(key);
  }

  /** Keys that are queued in one turn can go in one batch. */
  queue(key: Key): void {
    this.queueIn(0, key);
  }

  queueIn(delayMs: number, key: Key): void {
    const entry = this.entryOf(key);
    const dueAt = this.runtime.monotonic() + Math.max(0, delayMs);
    if (this.control.signal?.aborted || this.due.has(key) || dueAt >= entry.dueAt) return;
    entry.dueAt = dueAt;
    this.entries.set(key, entry);
    if (!entry.isRunning) this.schedule(key, entry, delayMs);
  }

  /** Counts a failure, and queues the key for after its back-off. */
  retry(key: Key): void {
    const { firstMs, everyMs } = this.control.backoff;
    const { failures } = this.entryOf(key);
    this.queueIn((Math.min(everyMs, firstMs * 2 ** failures) * (1 + this.runtime.random())) / 2, key);
    this.entryOf(key).failures = failures + 1;
  }

  /** A run that is under way goes on, and can queue it again. */
  forget(key: Key): void {
    const entry = this.entryOf(key);
    entry.cancel?.();
    entry.dueAt = Number.POSITIVE_INFINITY;
    this.due.delete(key);
    if (!entry.isRunning) this.entries.delete(key);
  }

  /** Resolves once the runs that are under way have ended. */
  async settled(): Promise<void> {
    await Promise.all(this.runs);
  }

  private entryOf(key: Key): Entry {
    return this.entries.get(key) ?? { failures: 0, isRunning: false, dueAt: Number.POSITIVE_INFINITY };
  }

  private schedule(key: Key, entry: Entry, delayMs: number): void {
    const becomeDue = (): void => {
      if (this.due.add(key).size === 1) queueMicrotask(() => this.startDue());
    };
    entry.cancel?.();
    entry.cancel = delayMs > 0 ? this.runtime.setTimer(delayMs, becomeDue, this.control) : undefined;
    if (delayMs <= 0) becomeDue();
  }

  private startDue(): void {
    const { batch = 1, atOnce = Number.POSITIVE_INFINITY } = this.control;
    let keys: Key[] = [];
    for (const key of this.due) {
      if (this.runs.size >= atOnce) return;
      this.due.delete(key);
      if (keys.push(key) < batch && this.due.size > 0) continue;
      const run: Promise<void> = this.run(keys).then(() => {
        this.runs.delete(run);
        this.startDue();
      });
      this.runs.add(run);
      keys = [];
    }
  }

  private async run(keys: Key[]): Promise<void> {
    const { control, runtime } = this;
    const started = keys.map((key) => {
      const entry = Object.assign(this.entryOf(key), { isRunning: true, dueAt: Number.POSITIVE_INFINITY });
      return { key, entry, failures: entry.failures };
    });
    try {
      await control.reconcile(...keys);
    } catch (error) {
      if (!control.signal?.aborted) control.onFailure?.(error);
      for (const key of keys) this.retry(key);
    }
    for (const { key, entry, failures } of started) {
      entry.isRunning = false;
      if (entry.failures === failures) entry.failures = 0;
      if (Number.isFinite(entry.dueAt)) this.schedule(key, entry, entry.dueAt - runtime.monotonic());
      else this.entries.delete(key);
    }
  }
}
