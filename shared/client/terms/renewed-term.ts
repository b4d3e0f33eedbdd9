import type { Countdown } from "../../runtime/countdown.ts";
import { backoffMs } from "../../runtime/deadline.ts";
import type { Exit, Limiter, Waiter } from "../../runtime/limiter.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { OwnCallOptions } from "../transport/caller.ts";
import { priorities } from "../transport/retries.ts";
import { type Keeper, Term } from "./term.ts";

const LONGEST_RETRY_MS = 5000;

/**
 * A short term is renewed three times in each `spanMs`, and a renewal that hangs does not hold up the next.
 * A long one is renewed at half its life, in its turn. After an outage all of those can be due together, and a waiting
 * call takes several times a term's memory, so a renewal becomes a call only once `queue` has let it in.
 */
export type Rhythm = { readonly spanMs: number } | { readonly queue: Limiter };

export interface Renewer extends Keeper {
  readonly rhythm: Rhythm;
  /** Asks the service for more time, and passes what it gets to `confirm`. */
  renew(options: OwnCallOptions): Promise<unknown>;
}

/** A renewal gets no more time than the span that it would renew. Recovers: the next one is its retry, unless it fails quickly. */
export function renewalOptions(spanMs: number): OwnCallOptions {
  const timeoutMs = Math.min(Math.ceil(spanMs), 15_000);
  return { timeoutMs, overtakenInMs: timeoutMs / 3, attempts: 3, priority: priorities.heartbeat };
}

/** A term that keeps itself going, for as long as the service answers. */
export class RenewedTerm extends Term implements Waiter {
  /** Why the latest renewal failed, if it did. */
  lastFailure: unknown;
  private failures = 0;

  constructor(
    runtime: Runtime,
    protected override readonly keeper: Renewer,
    parent?: Term,
  ) {
    super(runtime, keeper, parent);
  }

  /** The service has promised time until `deadline`. `early` moves a long term's renewal forward by a share of its wait. */
  confirm(deadline: Countdown, early: number = 0): void {
    const { rhythm } = this.keeper;
    const isFirst = this.remainingMs === Number.POSITIVE_INFINITY;
    this.lastFailure = undefined;
    this.failures = 0;
    if ("queue" in rhythm) this.moveTo(deadline, (deadline.remainingMs / 2) * (1 - early));
    else if (isFirst) this.moveTo(deadline, Math.min(rhythm.spanMs / 3, deadline.remainingMs - rhythm.spanMs / 2));
    // The replies to a short term's renewals come out of order.
    else if (deadline.remainingMs > this.remainingMs) this.moveTo(deadline);
  }

  /** The service has promised it for good, so it needs no more renewals. */
  confirmForGood(): void {
    this.moveTo(undefined, Number.POSITIVE_INFINITY);
  }

  /** Makes one renewal, and never rejects. */
  async renew(): Promise<void> {
    const { rhythm } = this.keeper;
    // A signal of its own, since the term's would be made for this and then kept for good.
    const renewal = this.child();
    const options =
      "queue" in rhythm ? { timeoutMs: Math.min(Math.ceil(this.remainingMs), 15_000) } : renewalOptions(rhythm.spanMs);
    await this.keeper.renew({ ...options, signal: renewal.signal }).catch((error: unknown) => {
      this.lastFailure = error;
      if ("queue" in rhythm) this.wakeIn(backoffMs(this.runtime, ++this.failures, LONGEST_RETRY_MS));
    });
    renewal.end(null);
  }

  admit(exit: Exit): void {
    void this.renew().then(exit);
  }

  override end(reason: unknown): void {
    if ("queue" in this.keeper.rhythm) this.keeper.rhythm.queue.withdraw(this);
    super.end(reason);
  }

  protected override wake(): void {
    const { rhythm } = this.keeper;
    if ("queue" in rhythm) rhythm.queue.enqueue(this);
    else {
      this.wakeIn(rhythm.spanMs / 3);
      void this.renew();
    }
  }
}
