/** Recovers: how many calls a client has out at once. It is few while the service is slow, and grows with each prompt answer. */

import { TenureError } from "../../contract/errors.ts";
import { Stopwatch } from "../../runtime/countdown.ts";
import { type Exit, Limiter } from "../../runtime/limiter.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { withTimeLimit } from "../../runtime/signals.ts";
import { type Priority, priorities } from "./retries.ts";

/** For upkeep. The rest have a seventh more, counting upkeep's, so a backlog of that leaves them some room. */
const MOST_AT_ONCE = 56;
const PROMPT_MS = 250;
/** Of the time between heartbeats. */
const SLOW_SHARE = 0.3;
const SHORTEST_SILENCE_MS = 1000;

export class Congestion {
  /** A heartbeat is overdue, and nothing has been answered since. */
  isSilent = false;
  private places = MOST_AT_ONCE;
  /** The last heartbeat was slow. */
  private isBacklogged = false;
  private readonly limiter = new Limiter([0, 0]);

  constructor(private readonly runtime: Runtime) {
    this.resize(MOST_AT_ONCE);
  }

  /** A heartbeat never waits. */
  enter(priority: Priority, limitMs: number, signal: AbortSignal): Exit | Promise<Exit> {
    if (priority === priorities.heartbeat) return () => {};
    const late = (): TenureError =>
      new TenureError("UNAVAILABLE", `not sent: it waited ${limitMs} ms behind other calls`);
    const wait = (either: AbortSignal): Promise<Exit> => this.limiter.enter(either, priority - 1);
    return this.limiter.tryEnter(priority - 1) ?? withTimeLimit(this.runtime, { limitMs, signal, late }, wait);
  }

  /** Returns the function to call when the attempt has ended. A heartbeat does little, so its time is all spent in queues. */
  watch(overtakenInMs: number | undefined): (wasAnswered: boolean) => void {
    const age = new Stopwatch(this.runtime);
    const silenceMs = Math.max(SHORTEST_SILENCE_MS, overtakenInMs ?? Number.POSITIVE_INFINITY);
    const fallSilent = (): void => {
      this.isSilent = true;
      this.resize(1);
    };
    const cancel = overtakenInMs ? this.runtime.setTimer(silenceMs, fallSilent) : undefined;
    return (wasAnswered) => {
      const { elapsedMs } = age;
      cancel?.();
      if (wasAnswered) this.isSilent = false;
      const wasSlow = elapsedMs > (wasAnswered ? silenceMs * SLOW_SHARE : SHORTEST_SILENCE_MS);
      if (overtakenInMs) this.isBacklogged = wasSlow;
      if (wasSlow) this.resize(this.places / 2);
      else if (wasAnswered && elapsedMs < PROMPT_MS) this.resize(this.places + 1);
      else if (wasAnswered && !this.isBacklogged) this.resize(this.places + 1 / this.places);
    };
  }

  private resize(places: number): void {
    this.places = Math.min(MOST_AT_ONCE, Math.max(1, places));
    const whole = Math.floor(this.places);
    this.limiter.resize(whole, Math.floor((whole * 8) / 7));
  }
}
