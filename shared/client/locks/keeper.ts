import { hasCode, quote, TenureError } from "../../contract/errors.ts";
import type { Lease } from "../../contract/shapes.ts";
import { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import { ended } from "../../runtime/signals.ts";
import { Membership } from "../cluster/membership.ts";
import type { Context } from "../core/context.ts";
import { RenewedTerm } from "../terms/renewed-term.ts";
import type { Term } from "../terms/term.ts";
import type { OwnCallOptions } from "../transport/caller.ts";
import { deadlineOf, type Grant } from "./grant.ts";

export function leaseLost(name: string, cause?: unknown): TenureError {
  const why = wasRevoked(cause) ? "was revoked" : "is no longer held";
  return new TenureError("LEASE_LOST", `the lease ${quote(name)} ${why}`, { cause });
}

/** A lease or a ticket that this process keeps. */
export interface HeldGrant {
  readonly lease: Lease;
  readonly term: Term;
  /** Told each time that a renewal has been answered. */
  onRenewed?: (() => void) | undefined;
  /** Told if somebody else releases or revokes a lease that rides a heartbeat. */
  onTaken?: (() => void) | undefined;
  release(): Promise<void>;
  /** Stops holding and renewing it, and leaves it to run out. */
  giveUp(reason: unknown): void;
}

/** Whether the service said that the grant was revoked. Such a grant is still its holder's until its term is over. */
export function wasRevoked(lost: unknown): boolean {
  if (!(lost instanceof TenureError)) return false;
  return (lost.current as Lease | undefined)?.revokedAt !== undefined || wasRevoked(lost.cause);
}

/** `term` is the one that is running, or else the last. A suspended lease is held again if its node resumes. */
type State = { readonly name: "held" | "suspended" | "over"; readonly term: Term };

/** Keeps a grant: it rides the node's heartbeat, or else is renewed for `spanMs` at a time. */
export class LeaseKeeper implements HeldGrant {
  onRenewed: (() => void) | undefined;
  onTaken: (() => void) | undefined;
  /** The time that the holder of a revoked lease has to stop. */
  private lastCall: Term | undefined;
  private last: State;
  private stopWatching: (() => void) | undefined;

  constructor(
    private readonly context: Context,
    readonly grant: Grant,
    private readonly basis: Membership | { spanMs: number },
  ) {
    this.last = { name: "held", term: basis instanceof Membership ? this.riddenTerm(basis) : this.renewedTerm(basis) };
    if (basis instanceof Membership) this.watchForRelease(basis);
  }

  get lease(): Lease {
    return this.grant.lease;
  }

  get term(): Term {
    return this.state.term;
  }

  /** Whether it is held, or would be again if its node resumed. */
  get canResume(): boolean {
    return this.state.name !== "over";
  }

  /** Whether it may have been revoked, and then waits for this node to let go. */
  get wasTaken(): boolean {
    return this.lastCall !== undefined;
  }

  release(): Promise<void> {
    this.giveUp(ended("the lease was released"));
    const released = this.grant.release();
    this.lastCall?.end(null);
    return released;
  }

  giveUp(reason: unknown): void {
    const { term } = this.last;
    this.last = { name: "over", term };
    this.stopWatching?.();
    if (term.isRunning) term.end(reason);
  }

  /** Worked out when it is asked for, so that a node's many leases need not each listen to it. */
  private get state(): State {
    const { basis, last } = this;
    if (last.name === "over" || last.term.isRunning) return last;
    if (!(basis instanceof Membership && basis.isCurrent(this.grant.lease.node))) this.last = { ...last, name: "over" };
    // Fence first: an epoch that resumes was never fenced, so nobody else has had the lease in between.
    else
      this.last = basis.term.isRunning
        ? { name: "held", term: this.riddenTerm(basis) }
        : { ...last, name: "suspended" };
    return this.last;
  }

  /** Told: no renewal of its own would ever show it. */
  private watchForRelease(membership: Membership): void {
    const { inbox } = membership;
    const { name, token } = this.grant.lease;
    const ending = { kind: "lease", key: name, token } as const;
    const lose = (): void => {
      this.giveUp(leaseLost(name));
      this.releaseSoon(membership);
      this.onTaken?.();
    };
    this.stopWatching = inbox.onTaken(ending, lose);
    if (!inbox.wasTaken(ending)) return;
    this.giveUp(leaseLost(name));
    queueMicrotask(lose);
  }

  /** The heartbeat would keep a revoked lease for good. Its holder gets one timeout to stop, as with a term of its own. */
  private releaseSoon({ term, input }: Membership): void {
    const release = (): void => void this.grant.release().catch(() => {});
    this.lastCall = term.child({ lost: () => null, ended: release });
    this.lastCall.moveTo(Countdown.start(this.context.runtime, input.heartbeatTimeoutMs));
  }

  private riddenTerm(membership: Membership): Term {
    const { name, node } = this.grant.lease;
    const term = membership.term.child({ lost: (cause) => leaseLost(name, cause) });
    if (!membership.isCurrent(node)) term.end(leaseLost(name));
    return term;
  }

  private renewedTerm(rhythm: { spanMs: number }): Term {
    const { caller, runtime } = this.context;
    const { cluster, name, token } = this.grant.lease;
    const renew = async (options: OwnCallOptions): Promise<void> => {
      const sinceSent = new Stopwatch(runtime);
      try {
        const renewed = await caller.ownCall("renewLease", { cluster, name, token, ttlMs: rhythm.spanMs }, options);
        term.confirm(deadlineOf(sinceSent, renewed));
        this.onRenewed?.();
      } catch (error) {
        if (!hasCode(error, "LEASE_LOST", "SUPERSEDED")) throw error;
        term.end(leaseLost(name, error));
      }
    };
    const term: RenewedTerm = new RenewedTerm(runtime, {
      rhythm,
      renew,
      lost: () => leaseLost(name, term.lastFailure),
    });
    term.confirm(this.grant.deadline);
    return term;
  }
}
