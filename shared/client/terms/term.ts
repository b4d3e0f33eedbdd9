/** No overlap: how long this process may go on believing that it has something, judged with no help from the service. */
import { setMaxListeners } from "node:events";
import { type Alarm, Alarms, type Sleeper } from "../../runtime/alarms.ts";
import { Countdown, type Stopwatch } from "../../runtime/countdown.ts";
import type { Runtime } from "../../runtime/runtime.ts";

const LONGEST_TIMER_MARGIN_MS = 1000;
const CLOCK_DRIFT = 0.001;

/**
 * How long a promise of the service's can be relied on. `now` was read after the request's first attempt was sent, so
 * counting from then can only err early. The margin is for a timer that fires late, and for a clock that runs slow.
 */
export function relyOn(
  sinceSent: Stopwatch,
  promise: { expiresAt: number; now: number },
  skewMs: number = 0,
): Countdown {
  const promisedMs = promise.expiresAt - promise.now - skewMs;
  const marginMs = Math.min(LONGEST_TIMER_MARGIN_MS, promisedMs / 10) + promisedMs * CLOCK_DRIFT;
  return new Countdown(sinceSent, promisedMs - marginMs);
}

/** What a term asks of, and tells to, the thing that has it. A node can have very many, so this takes no closures. */
export interface Keeper {
  /** The reason to give for a deadline that passed, or for a parent that ended for `cause`. */
  lost(cause?: unknown): unknown;
  /** Nothing listens for the term's end, so it sets no timer, and ends when it is next looked at. */
  readonly isPolled?: true;
  ended?(): void;
}

const follower: Keeper = { lost: (cause) => cause };

/** A stretch of holding something. It ends once: at its deadline, with its parent, or when it is told to. */
export class Term implements Sleeper {
  /** Why it ended. */
  reason: unknown;
  private hasEnded = false;
  private deadline: Countdown | undefined;
  private readonly alarms: Alarms;
  private alarm: Alarm | undefined;
  /** By the monotonic clock. One alarm serves for this and the deadline, whichever is first. */
  private wakeAt = Number.POSITIVE_INFINITY;
  private isAlarmForWake = false;
  private controller: AbortController | undefined;
  private children: Set<Term> | undefined;

  constructor(
    protected readonly runtime: Runtime,
    protected readonly keeper: Keeper = follower,
    private readonly parent?: Term,
  ) {
    this.alarms = parent?.alarms ?? new Alarms(runtime);
    if (!parent?.isRunning) return;
    parent.children ??= new Set();
    parent.children.add(this);
  }

  child(keeper?: Keeper): Term {
    return new Term(this.runtime, keeper, this);
  }

  /** Looks at the clock, so that it is false straight after a pause, before any timer has fired. */
  get isRunning(): boolean {
    if (this.hasEnded) return false;
    if (this.parent && !this.parent.isRunning) this.end(this.keeper.lost(this.parent.reason));
    else if (this.remainingMs <= 0) this.end(this.keeper.lost());
    return !this.hasEnded;
  }

  get remainingMs(): number {
    return this.deadline?.remainingMs ?? Number.POSITIVE_INFINITY;
  }

  /** Aborts when the term ends. Reading `aborted`, or calling `throwIfAborted`, looks at the clock too. */
  get signal(): AbortSignal {
    if (this.controller) return this.controller.signal;
    const hasEnded = !this.isRunning;
    this.controller = new AbortController();
    const { signal } = this.controller;
    setMaxListeners(0, signal);
    if (hasEnded) this.controller.abort(this.reason);
    return Object.defineProperties(signal, {
      aborted: { get: () => !this.isRunning },
      throwIfAborted: { value: () => this.throwIfEnded() },
    });
  }

  throwIfEnded(): void {
    if (!this.isRunning) throw this.reason;
  }

  /** A term that is over stays over. With no deadline, it lasts as long as its parent. */
  moveTo(deadline: Countdown | undefined, wakeInMs?: number): void {
    if (!this.isRunning) return;
    this.deadline = deadline;
    if (wakeInMs === undefined) this.watch();
    else this.wakeIn(wakeInMs);
  }

  wakeIn(delayMs: number): void {
    this.wakeAt = this.runtime.monotonic() + delayMs;
    this.watch();
  }

  end(reason: unknown): void {
    if (this.hasEnded) return;
    this.hasEnded = true;
    this.reason = reason;
    this.stopWatching();
    if (this.parent?.children?.delete(this) && this.parent.children.size === 0) this.parent.children = undefined;
    this.keeper.ended?.();
    this.controller?.abort(reason);
    for (const child of this.children ?? []) child.end(child.keeper.lost(reason));
  }

  ring(): void {
    const { isAlarmForWake } = this;
    if (isAlarmForWake) this.wakeAt = Number.POSITIVE_INFINITY;
    this.watch();
    if (isAlarmForWake && this.isRunning) this.wake?.();
  }

  /** The time that was given to `wakeIn` has come, and the term is still running. */
  protected wake?(): void;

  private watch(): void {
    this.stopWatching();
    if (!this.isRunning || this.keeper.isPolled) return;
    const { remainingMs } = this;
    const wakeInMs = this.wakeAt - this.runtime.monotonic();
    this.isAlarmForWake = wakeInMs < remainingMs;
    const delayMs = Math.min(wakeInMs, remainingMs);
    if (Number.isFinite(delayMs)) this.alarm = this.alarms.set(this, delayMs);
  }

  private stopWatching(): void {
    if (this.alarm) this.alarms.clear(this, this.alarm);
    this.alarm = undefined;
  }
}
