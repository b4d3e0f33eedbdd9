/** Virtual time and seeded chance. One event runs at a time, so a seed replays a run exactly. */
import { setImmediate as nextTurn } from "node:timers/promises";
import type { Runtime } from "../../shared/runtime/runtime.ts";
import { TimerQueue } from "../support/timers.ts";

export const START = Date.UTC(2030, 0, 1);

export class Chance {
  private state: number;

  constructor(seed: number) {
    this.state = Math.imul(seed, 0x9e3779b1) ^ 0x5bd1e995;
  }

  next = () => {
    this.state = (this.state + 0x6d2b79f5) | 0;
    let mixed = Math.imul(this.state ^ (this.state >>> 15), this.state | 1);
    mixed ^= mixed + Math.imul(mixed ^ (mixed >>> 7), mixed | 61);
    return ((mixed ^ (mixed >>> 14)) >>> 0) / 2 ** 32;
  };

  odds = (probability: number) => this.next() < probability;
  between = (low: number, high: number) => low + Math.floor(this.next() * (high - low + 1));
  pick = <T>(values: readonly T[]) => values[this.between(0, values.length - 1)] as T;
  id = () => Buffer.from(Array.from({ length: 12 }, () => this.between(0, 255))).toString("base64url");
}

export class Scheduler {
  now = START;
  private readonly events = new TimerQueue();

  after(delayMs: number, callback: () => unknown) {
    const dueAt = this.now + Math.max(0, delayMs);
    // A timer that never fires must not keep a stuck run going.
    return Number.isFinite(dueAt) ? this.events.add({ dueAt, callback }) : () => {};
  }

  sleep(delayMs: number) {
    return new Promise<void>((resolve) => this.after(delayMs, resolve));
  }

  /** Runs events until the job is done. A job that never is fails the run. */
  async drive(job: Promise<unknown>, mostEvents = 500_000) {
    let isDone = false;
    const finished = job.finally(() => {
      isDone = true;
    });
    finished.catch(() => {});
    await nextTurn();
    for (let count = 0; !isDone; count++) {
      const event = this.events.takeNext();
      if (!event || count > mostEvents) throw new Error(event ? "the run never ended" : "the run is stuck");
      this.now = event.dueAt;
      await event.callback();
      await nextTurn();
    }
    await finished;
  }
}

/** One process: a client or a function instance. It can be paused or crashed, and its clocks can be wrong. */
export class Machine {
  wallOffsetMs = 0;
  isDead = false;
  /** Timers that would keep the process from exiting. */
  timers = 0;
  private lostMs = 0;
  private stoppedUntil = 0;
  private pausedUntil = 0;
  readonly runtime: Runtime;

  constructor(
    private readonly scheduler: Scheduler,
    chance: Chance,
  ) {
    this.runtime = {
      now: () => Math.floor(scheduler.now + this.wallOffsetMs),
      monotonic: () => Math.max(scheduler.now, this.stoppedUntil) - START - this.lostMs,
      random: chance.next,
      randomId: chance.id,
      setTimer: (delayMs, callback, options) => {
        let isArmed = true;
        const disarm = () => {
          if (isArmed && !options?.background) this.timers--;
          isArmed = false;
        };
        if (!options?.background) this.timers++;
        const cancel = this.after(Math.max(1, delayMs), () => {
          if (!isArmed) return;
          disarm();
          callback();
        });
        return () => {
          disarm();
          cancel();
        };
      },
    };
  }

  get isPaused() {
    return this.pausedUntil > this.scheduler.now;
  }

  /** With `stopsMonotonic` it is a suspend of the machine, which the monotonic clock does not count. */
  pause(durationMs: number, stopsMonotonic = false) {
    const from = Math.max(this.pausedUntil, this.scheduler.now);
    this.pausedUntil = Math.max(from, this.scheduler.now + durationMs);
    if (!stopsMonotonic) return;
    this.lostMs += this.pausedUntil - from;
    this.stoppedUntil = this.pausedUntil;
  }

  /** Runs on this machine: not before a pause is over, and never after a crash. */
  after(delayMs: number, run: () => void): () => void {
    let cancel = this.scheduler.after(delayMs, () => {
      if (this.isPaused) cancel = this.after(this.pausedUntil - this.scheduler.now, run);
      else if (!this.isDead) run();
    });
    return () => cancel();
  }

  sleep(delayMs: number) {
    return new Promise<void>((resolve) => this.after(delayMs, resolve));
  }
}
