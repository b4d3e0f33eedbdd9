import type { Scheduler } from "./scheduler.ts";

/** A service that serves so many calls a second, first come first served, whether or not their callers still wait. */
export class Capacity {
  perSecond = Number.POSITIVE_INFINITY;
  /** Until then, every call is turned away with a 429. */
  throttledUntil = 0;
  /** How many of each operation have arrived. */
  readonly arrivals = new Map<string, number>();
  private freeAt = 0;

  constructor(private readonly scheduler: Scheduler) {}

  get total() {
    return [...this.arrivals.values()].reduce((sum, count) => sum + count, 0);
  }

  get backlogMs() {
    return Math.max(0, this.freeAt - this.scheduler.now);
  }

  /** It serves nothing for that long, and calls queue meanwhile. */
  stall(durationMs: number) {
    this.freeAt = this.scheduler.now + this.backlogMs + durationMs;
  }

  /** False if the call is throttled. */
  admit(operation: string, serve: () => void) {
    const { scheduler } = this;
    this.arrivals.set(operation, (this.arrivals.get(operation) ?? 0) + 1);
    if (scheduler.now < this.throttledUntil) return false;
    this.freeAt = scheduler.now + this.backlogMs + 1000 / this.perSecond;
    if (this.backlogMs > 0) scheduler.after(this.backlogMs, serve);
    else serve();
    return true;
  }
}
