import { setImmediate as nextTurn, setTimeout as wait } from "node:timers/promises";
import { type Runtime, systemRuntime } from "../../shared/runtime/runtime.ts";
import { TimerQueue } from "./timers.ts";

/** Timeouts run this much slower than they say, so that a busy machine never looks like a hung table. */
const PATIENCE = 10;
const SHORTEST_TIMEOUT_MS = 900;

/** A wall clock that moves only when it is told to. */
export class TestClock {
  now = Date.now();
  private timers?: TimerQueue;
  private skippedTo = 0;

  advance(ms: number) {
    this.now += ms;
  }

  /** The runtime of one machine, whose wall clock is `offsetMs` ahead. */
  runtime(offsetMs = 0): Runtime {
    return {
      ...systemRuntime,
      now: () => this.now + offsetMs,
      monotonic: () => (this.timers ? this.skippedTo : performance.now() / PATIENCE),
      setTimer: (delayMs, callback) => {
        const { timers } = this;
        if (!timers) {
          return systemRuntime.setTimer(delayMs < SHORTEST_TIMEOUT_MS ? delayMs : delayMs * PATIENCE, callback);
        }
        return timers.add({ dueAt: this.skippedTo + delayMs, callback });
      },
    };
  }

  /** Runs `job` in virtual time: whenever nothing else is happening, the next timer fires. */
  async skipWaits<T>(isBusy: () => boolean, job: () => Promise<T>) {
    const timers = new TimerQueue();
    this.timers = timers;
    this.skippedTo = 0;
    let done = false;
    const running = job().finally(() => {
      done = true;
    });
    running.catch(() => {});
    for (let idle = 0, turn = 0; !done && turn < 20_000; turn++) {
      await (idle % 5 === 0 ? wait(2) : nextTurn());
      idle = isBusy() ? 0 : idle + 1;
      const next = idle < 25 ? undefined : timers.takeNext();
      if (!next) continue;
      this.skippedTo = Math.max(this.skippedTo, next.dueAt);
      next.callback();
      idle = 0;
    }
    if (!done) throw new Error("the job never finished");
    this.timers = undefined;
    return { value: await running, elapsedMs: this.skippedTo, timersLeft: timers.size };
  }
}
