import type { Countdown } from "./countdown.ts";
import type { Runtime, TimerOptions } from "./runtime.ts";
import { onAbort } from "./signals.ts";

export interface Pace {
  /** The longest wait between two looks. */
  everyMs: number;
  /** The first wait, which then doubles. Default: `everyMs`. */
  firstMs?: number;
  /** The share of a wait that may be left out at random, so that watchers drift apart. Default: a tenth. */
  jitter?: number;
}

export interface Watching extends Pace, TimerOptions {
  /** When it aborts, watching rejects with its reason. */
  signal?: AbortSignal;
  /** The last look is made when this runs out. */
  deadline?: Pick<Countdown, "remainingMs">;
}

/** A look gives what it was looking for, or anything falsy to be made again. */
export type Look<T> = () => T | false | undefined | Promise<T | false | undefined>;

/** The pace for trying again after a failure. */
export function backingOff(everyMs: number): Pace {
  return { firstMs: 20, everyMs, jitter: 0.5 };
}

/** Repeats the attempt for as long as `mayPass` its failure, and rejects with the last once the deadline has passed. */
export async function retrying(
  runtime: Runtime,
  deadline: Countdown,
  attempt: () => Promise<unknown>,
  mayPass: (error: unknown) => boolean,
): Promise<void> {
  let failure: unknown;
  const tolerate = (error: unknown): false => {
    if (!mayPass(error)) throw error;
    failure = error;
    return false;
  };
  const watcher = new Watcher(runtime, { ...backingOff(1000), deadline });
  if (!(await watcher.until(() => attempt().then(() => true, tolerate)))) throw failure;
}

/** One caller's wait for something: look, wait, look again. Work that nobody waits for belongs to a `Controller`. */
export class Watcher {
  private stepMs: number;
  private soonestMs = Number.POSITIVE_INFINITY;
  private waitEndsAt = 0;
  private isWoken = false;
  private endWait: (() => void) | undefined;

  constructor(
    private readonly runtime: Runtime,
    private readonly watching: Watching,
  ) {
    this.stepMs = watching.firstMs ?? watching.everyMs;
  }

  /** Resolves to what a look found, or to nothing at the deadline. A look that throws ends it. */
  async until<T>(look: Look<T>): Promise<T | undefined> {
    for (;;) {
      this.watching.signal?.throwIfAborted();
      this.isWoken = false;
      const found = await look();
      if (found) return found;
      if (this.isWoken) continue;
      if (this.remainingMs <= 0) return undefined;
      await this.wait();
    }
  }

  /** Like `until`, but it waits before the first look. */
  async waitUntil<T>(look: Look<T>): Promise<T | undefined> {
    await this.wait();
    return this.until(look);
  }

  /** Makes the next wait no longer than this, with no jitter: for a moment at which something is known to change.
   * A longer wait that is under way ends at once. */
  lookWithin(delayMs: number): this {
    this.soonestMs = Math.min(this.soonestMs, delayMs);
    if (this.endWait && this.runtime.monotonic() + delayMs < this.waitEndsAt) this.endWait();
    return this;
  }

  /** Looks now, or straight after the look that is under way. */
  wake(): void {
    this.isWoken = true;
    this.endWait?.();
  }

  private get remainingMs(): number {
    return this.watching.deadline?.remainingMs ?? Number.POSITIVE_INFINITY;
  }

  private wait(): Promise<void> {
    const { everyMs, jitter = 0.1, signal, background } = this.watching;
    const pacedMs = Math.min(this.stepMs, everyMs) * (1 - jitter * this.runtime.random());
    const delayMs = Math.min(pacedMs, this.soonestMs, this.remainingMs);
    this.stepMs *= 2;
    this.soonestMs = Number.POSITIVE_INFINITY;
    return new Promise((resolve) => {
      if (signal?.aborted) return resolve();
      const end = (): void => {
        this.endWait = undefined;
        cancel();
        stopListening();
        resolve();
      };
      const stopListening = onAbort(signal, end);
      const cancel = this.runtime.setTimer(delayMs, end, { background });
      this.endWait = end;
      this.waitEndsAt = this.runtime.monotonic() + delayMs;
    });
  }
}
