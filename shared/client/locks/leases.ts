import { quote, TenureError } from "../../contract/errors.ts";
import { failuresOf } from "../../runtime/concurrency.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { abortable, ended, onAbort, withAnySignal } from "../../runtime/signals.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Context } from "../core/context.ts";
import { Term } from "../terms/term.ts";
import type { NotAcquired } from "./acquire.ts";
import { type HeldLease, heldLeaseOf } from "./held-lease.ts";
import { type HeldGrant, leaseLost } from "./keeper.ts";
import { type Obtained, Obtainer } from "./obtainer.ts";
import type { LeaseCallback, Tried, Wanted } from "./options.ts";

/** Puts a lease to use in the very turn that it comes to be held, so that leaving and closing cannot miss it. */
type Begin<R> = (keeper: HeldGrant, finish: () => Promise<void>) => R;

/** The leases that one client or one node holds or waits for. */
export class HeldLeases {
  private readonly obtainer: Obtainer;
  private readonly waits = new Set<Promise<unknown>>();
  /** Each lease that is held, with the way to wind up its use. */
  private readonly uses = new Map<HeldGrant, () => Promise<void>>();
  /** Ends when no more leases may be taken. */
  private readonly open: Term;

  constructor(
    private readonly context: Context,
    private readonly membership?: Membership,
  ) {
    this.obtainer = new Obtainer(context, membership);
    this.open = new Term(context.runtime);
  }

  take(name: string, options: Wanted): Promise<HeldLease | NotAcquired> {
    return this.acquire(name, options, (keeper, finish) => this.handOver(keeper, finish, options));
  }

  /** For `tenure run`, which must know a deadline before it passes, and decides for itself whether to release. */
  keep(
    name: string,
    options: Wanted,
  ): Promise<{ acquired: true; keeper: HeldGrant; finish(): Promise<void> } | NotAcquired> {
    return this.acquire(name, options, (keeper, finish) => ({ acquired: true as const, keeper, finish }));
  }

  async runWith<T>(name: string, options: Wanted, callback: LeaseCallback<T>): Promise<Tried<T>> {
    const got = await this.acquire(name, options, (keeper, finish) => ({
      acquired: true as const,
      outcome: this.run(keeper, finish, options, callback),
    }));
    return got.acquired ? { acquired: true, value: await got.outcome } : got;
  }

  /** Asks every holder to stop, waits for them, and releases. Resolves to the releases that failed. */
  async windUp(why: string): Promise<unknown[]> {
    this.open.end(new TenureError("UNAVAILABLE", why));
    const failures = await failuresOf([...this.uses.values()].map((windUp) => windUp()));
    // A wait that was cut short may still add an orphan, which must come before the node forgets its orphans.
    await Promise.allSettled(this.waits);
    return failures;
  }

  /** Aborts every signal, and sends nothing. */
  abandon(reason: unknown): void {
    this.open.end(reason);
    for (const keeper of this.uses.keys()) keeper.giveUp(leaseLost(keeper.lease.name, reason));
  }

  private handOver(keeper: HeldGrant, finish: () => Promise<void>, { signal, maxHoldMs }: Wanted): HeldLease {
    const release = (): Promise<void> => finish().finally(forget);
    // Nobody has to release a lease that is lost for good, so nothing may be kept for it.
    const forget = (): void => {
      this.uses.delete(keeper);
      for (const stop of listeners) stop();
    };
    const listeners: (() => void)[] = [];
    this.uses.set(keeper, release);
    keeper.onTaken = forget;
    const letGo = (): void => void release().catch((error: unknown) => this.reportUnlessEnding(error));
    listeners.push(
      onAbort(signal, letGo),
      this.whenOverdue(keeper, maxHoldMs, letGo),
      this.membership?.onChange((change) => change === "fenced" && forget()) ?? onAbort(keeper.term.signal, forget),
    );
    return heldLeaseOf(keeper, release);
  }

  private async run<T>(
    keeper: HeldGrant,
    finish: () => Promise<void>,
    { signal, maxHoldMs }: Wanted,
    callback: LeaseCallback<T>,
  ): Promise<T> {
    const { term } = keeper;
    // The callback can be asked to stop while the lease is still held, and it stays held until the callback has stopped.
    const callbackTerm = term.child();
    const stopListening = onAbort(signal, (reason) => callbackTerm.end(reason));
    // It starts once the use is on record, since its first act may be to leave or to close.
    const calledBack = Promise.resolve().then(async () => {
      callbackTerm.throwIfEnded();
      const value = await callback({ token: keeper.lease.token, signal: callbackTerm.signal });
      term.throwIfEnded();
      return value;
    });
    const overdue = maxHoldMs === undefined ? undefined : new AbortController();
    const stopTiming = this.whenOverdue(keeper, maxHoldMs, (reason) => overdue?.abort(reason));
    const work = abortable(calledBack, overdue?.signal).finally(stopTiming);
    const finished = work.then(finish, finish);
    this.uses.set(keeper, () => {
      callbackTerm.end(this.open.reason);
      return finished;
    });
    await finished.catch((error: unknown) => this.reportUnlessEnding(error));
    this.uses.delete(keeper);
    stopListening();
    return work;
  }

  /** No overlap: the signal aborts before `then` can release anything. Returns the function that stops timing. */
  private whenOverdue(keeper: HeldGrant, maxHoldMs: number | undefined, then: (reason: unknown) => void): () => void {
    if (maxHoldMs === undefined) return () => {};
    const end = (): void => {
      const message = `${quote(keeper.lease.name)} was held for its maxHoldMs, ${maxHoldMs} ms`;
      const reason = new TenureError("LEASE_LOST", message);
      keeper.giveUp(reason);
      then(reason);
    };
    return this.context.runtime.setTimer(maxHoldMs, end, { background: true });
  }

  /** `leave` rejects with the releases that failed, and after `close` none is sent. */
  private reportUnlessEnding(error: unknown): void {
    if (this.open.isRunning) this.context.report(error);
  }

  private acquire<R>(name: string, options: Wanted, begin: Begin<R>): Promise<R | NotAcquired> {
    // A wait belongs to one term of its node. If that ends, the waiter is never told that it holds the lease.
    const signals = [options.signal, this.open.signal, this.membership?.term.signal];
    const request = this.obtainer.requestFor(name, options);
    for (const signal of signals) signal?.throwIfAborted();
    const wait = withAnySignal(signals, async (signal) => {
      const got = await this.obtainer.obtain(request, options, signal);
      if (!got.acquired) return got;
      // Asking each signal itself looks at the clock, where a pause has kept its timer from firing.
      if (signals.some((each) => each?.aborted)) {
        await got.giveBack().catch(() => {});
        await got.makeWay();
        throw signal.reason;
      }
      const keeper = got.keep();
      return begin(keeper, this.finisher(keeper, got, options));
    });
    this.waits.add(wait);
    return wait.finally(() => this.waits.delete(wait));
  }

  /** The way to give a lease back. The next local waiter gets its turn after that, or as soon as the lease is lost. */
  private finisher(
    keeper: HeldGrant,
    { makeWay }: Obtained,
    { holdAtLeastMs = 0, wasUsed }: Wanted,
  ): () => Promise<void> {
    const shortest = Countdown.start(this.context.runtime, holdAtLeastMs);
    const stopWatching = onAbort(keeper.term.signal, makeWay);
    return async () => {
      stopWatching();
      try {
        if (shortest.remainingMs > 0 && (wasUsed?.() ?? true)) keeper.giveUp(ended("the lease was left to run out"));
        else await keeper.release();
      } finally {
        await makeWay();
      }
    };
  }
}
