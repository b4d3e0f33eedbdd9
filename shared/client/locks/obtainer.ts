/** From wanting a lease, a turn or some permits to keeping them. */
import { TenureError } from "../../contract/errors.ts";
import { defaults, limits } from "../../contract/limits.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { Turns } from "../../runtime/limiter.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Context } from "../core/context.ts";
import { type LeaseRequest, leaseId } from "../core/orphans.ts";
import { acquire, type NotAcquired } from "./acquire.ts";
import type { Grant } from "./grant.ts";
import { type HeldGrant, LeaseKeeper } from "./keeper.ts";
import { processLabel, requireLeaseName } from "./names.ts";
import type { Wanted } from "./options.ts";
import { awaitTurn, Queues } from "./queueing.ts";
import type { Ticket } from "./ticket.ts";

/** So that one busy process cannot fill a queue. The rest of its callers wait here, in order. */
const WAITING_TICKETS = 16;
/** However long the lease, a waiter that dies holds up the rest for no longer than this. */
const LONGEST_TURN_MS = 30_000;

/** Something that has been granted. Call one of `keep` and `giveBack`. */
export interface Obtained {
  acquired: true;
  keep(): HeldGrant;
  giveBack(): Promise<void>;
  /** Lets the next waiter in this process go on, and resolves when no ticket is left. Safe to repeat. */
  makeWay(): Promise<void> | undefined;
}

export class Obtainer {
  /** Waiters for a plain lease queue here, so that only the first of them reads from the service. */
  private readonly turns = new Turns();
  private readonly ticketPlaces = new Turns(WAITING_TICKETS);
  private readonly queues: Queues;

  constructor(
    private readonly context: Context,
    private readonly membership?: Membership,
  ) {
    this.queues = new Queues(context);
  }

  requestFor(name: string, wanted: Wanted): LeaseRequest {
    const node = this.membership?.node;
    const longest = (["ttlMs", "holdAtLeastMs"] as const).find((field) => (wanted[field] ?? 0) > limits.maxTicketTtlMs);
    if (wanted.share && longest)
      throw new TenureError("INVALID_INPUT", `${longest} may be a day at most, for a semaphore or a read-write lock`);
    return {
      cluster: node?.cluster ?? wanted.cluster ?? this.context.cluster,
      name: requireLeaseName(name),
      holder: wanted.holder ?? node?.nodeId ?? processLabel(),
      ...(node ? { node, from: node } : { ttlMs: Math.max(this.spanOf(wanted), wanted.holdAtLeastMs ?? 0) }),
    };
  }

  async obtain(request: LeaseRequest, wanted: Wanted, signal: AbortSignal): Promise<Obtained | NotAcquired> {
    const patience = Countdown.start(this.context.runtime, wanted.waitMs ?? 0);
    if (wanted.fair || wanted.share) {
      const exit = await awaitTurn(this.context.runtime, this.ticketPlaces.for(leaseId(request)), patience, signal);
      return this.inQueue(request, wanted, patience, signal).finally(exit);
    }
    const exit = await awaitTurn(this.context.runtime, this.turns.for(leaseId(request)), patience, signal);
    let got: Grant | NotAcquired | undefined;
    try {
      got = await acquire(this.context, request, { patience, pollMs: wanted.pollMs, signal });
      return got.acquired ? this.leaseFrom(got, wanted, () => void exit?.()) : got;
    } finally {
      if (!got?.acquired) exit?.();
    }
  }

  private inQueue(
    request: LeaseRequest,
    wanted: Wanted,
    patience: Countdown,
    signal: AbortSignal,
  ): Promise<Obtained | NotAcquired> {
    const { cluster, name, holder, node } = request;
    const { share, pollMs, holdAtLeastMs = 0 } = wanted;
    const spanMs = this.spanOf(wanted);
    const terms = share
      ? { ...share, ttlMs: spanMs }
      : { kind: "lease" as const, ttlMs: Math.min(spanMs, LONGEST_TURN_MS) };

    // The ticket is only the right to ask next. So a fair lease is a lease like any other, to its holder and to every release.
    const acquireLease = async (ticket: Ticket): Promise<Obtained | NotAcquired> => {
      const got = await acquire(this.context, request, { signal });
      if (!got.acquired) return got;
      const left = this.queues.leave(ticket);
      return this.leaseFrom(got, wanted, () => left);
    };
    const keepTicket = async (ticket: Ticket): Promise<Obtained> => {
      if (holdAtLeastMs > 0) await ticket.check({ signal }, holdAtLeastMs);
      return { acquired: true, keep: () => ticket, giveBack: () => ticket.release(), makeWay: () => undefined };
    };
    const how = { patience, pollMs, signal, parent: this.membership?.term, use: share ? keepTicket : acquireLease };
    return this.queues.wait({ cluster, name, holder, node, ...terms }, how);
  }

  private leaseFrom(grant: Grant, wanted: Wanted, makeWay: Obtained["makeWay"]): Obtained {
    const keep = (): HeldGrant =>
      new LeaseKeeper(this.context, grant, this.membership ?? { spanMs: this.spanOf(wanted) });
    return { acquired: true, keep, giveBack: () => grant.release(), makeWay };
  }

  private spanOf({ ttlMs }: Wanted): number {
    return ttlMs ?? this.membership?.input.heartbeatTimeoutMs ?? defaults.heartbeatTimeoutMs;
  }
}
