import type { Clock } from "./runtime.ts";

/**
 * Time since a moment, by whichever clock says more: the monotonic one can stop in a suspend, and the wall clock can
 * be set back. Neither's absolute value matters.
 */
export class Stopwatch {
  private readonly wall: number;
  private readonly monotonic: number;

  constructor(private readonly clock: Clock) {
    this.wall = clock.now();
    this.monotonic = clock.monotonic();
  }

  get elapsedMs(): number {
    return Math.max(this.clock.now() - this.wall, this.clock.monotonic() - this.monotonic);
  }
}

export class Countdown {
  static start(clock: Clock, totalMs: number): Countdown {
    return new Countdown(new Stopwatch(clock), totalMs);
  }

  constructor(
    private readonly since: Stopwatch,
    private readonly totalMs: number,
  ) {}

  get remainingMs(): number {
    return this.totalMs - this.since.elapsedMs;
  }
}
