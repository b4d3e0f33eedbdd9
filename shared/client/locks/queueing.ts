/** First come: waiting in a queue, for its permits or for the turn at a lease. */
import { hasCode, type TenureError } from "../../contract/errors.ts";
import { limits } from "../../contract/limits.ts";
import type { Lease } from "../../contract/shapes.ts";
import type { Countdown } from "../../runtime/countdown.ts";
import { backoffMs } from "../../runtime/deadline.ts";
import { type Exit, type Limiter, Turns } from "../../runtime/limiter.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { inTime, onAbort, withTimeLimit } from "../../runtime/signals.ts";
import { Watcher } from "../../runtime/watcher.ts";
import type { Context } from "../core/context.ts";
import { leaseId } from "../core/orphans.ts";
import type { Term } from "../terms/term.ts";
import { DEFAULT_POLL_MS, FRESH_STARTS, type NotAcquired, repliesAreLate } from "./acquire.ts";
import { wasRevoked } from "./keeper.ts";
import { Renewals } from "./renewals.ts";
import { type Place, Ticket, type TicketRequest } from "./ticket.ts";

/** A waiter that is far back may sleep for this many times `pollMs`. */
const MOST_POLLS_SKIPPED = 4;
/** When the lease is due to be released within this, the first in line asks for it outright a few times, which saves a read. */
const IMMINENT_MS = 10;
const EAGER_TRIES = 4;
/** How long a caller who gives up is kept waiting for its ticket's release, which then goes on in the background. */
const LEAVING_MS = 1000;

export interface Queueing<Got> {
  patience: Countdown;
  pollMs?: number;
  signal: AbortSignal;
  /** The node's term, which no ticket outlasts. */
  parent?: Term;
  /** Called when the ticket is granted. Whatever it acquires has the ticket from then on. */
  use(ticket: Ticket): Promise<Got | NotAcquired>;
}

/** One client's waits. It takes the tickets for a name one at a time, so that they are in the order of the calls. */
export class Queues {
  private readonly takes = new Turns();
  private readonly doors = new Turns();

  private readonly renewals: Renewals;

  constructor(private readonly context: Context) {
    this.renewals = new Renewals(context);
  }

  async wait<Got extends { acquired: true }>(request: TicketRequest, how: Queueing<Got>): Promise<Got | NotAcquired> {
    const { signal } = how;
    for (let lateTakes = 0; lateTakes <= FRESH_STARTS; ) {
      const ticket = new Ticket(this.context, this.renewals, request, how.parent);
      let got: Got | NotAcquired | undefined;
      try {
        const place = await this.take(ticket, how);
        if (place && "acquired" in place) got = place;
        else if (place) got = await this.untilGranted(ticket, place, how);
        else lateTakes++;
      } finally {
        if (!got?.acquired) await this.leave(ticket);
      }
      if (got) return got;
      signal.throwIfAborted();
      if (wasRevoked(ticket.term.reason)) throw ticket.term.reason as TenureError;
    }
    throw repliesAreLate();
  }

  /** While the queue is full, the first of this client's callers reads it for room, and the rest wait behind that one. */
  private async take(ticket: Ticket, how: Queueing<unknown>): Promise<Place | NotAcquired | undefined> {
    const { caller, runtime } = this.context;
    const { patience: deadline, pollMs = DEFAULT_POLL_MS, signal } = how;
    const { cluster, name } = ticket.id;
    const id = leaseId(ticket.id);
    let outcome: Place | NotAcquired | undefined;
    const isFull = async (): Promise<boolean> =>
      (await caller.call("getQueue", { cluster, name }, { signal })).queue?.tickets.length === limits.tickets;
    const look = async (): Promise<boolean> => {
      // A refused write is billed as a write, so it reads until there is room.
      if (outcome && (await isFull())) return false;
      outcome = await this.takes
        .for(id)
        .run(() => ticket.take(signal), signal)
        .catch((error: unknown) => {
          if (!hasCode(error, "QUEUE_FULL")) throw error;
          return refusedBy(error.current as Lease, error.retryAfterMs ?? 0);
        });
      return !outcome || !("acquired" in outcome);
    };
    const exit = await awaitTurn(runtime, this.doors.for(id), deadline, signal);
    await new Watcher(runtime, { everyMs: pollMs, deadline, signal }).until(look).finally(exit);
    return outcome;
  }

  /** Never rejects: a ticket that cannot be released runs out. */
  leave(ticket: Ticket): Promise<void> {
    return inTime(this.context.runtime, { limitMs: LEAVING_MS }, ticket.release()).catch(() => {});
  }

  /** Nothing, if the ticket is lost first, as after a long pause. Its waiter then goes to the back. */
  private async untilGranted<Got extends { acquired: true }>(
    ticket: Ticket,
    first: Place,
    { patience, pollMs = DEFAULT_POLL_MS, signal, use }: Queueing<Got>,
  ): Promise<Got | NotAcquired | undefined> {
    const { runtime } = this.context;
    const watcher = new Watcher(runtime, { everyMs: Number.POSITIVE_INFINITY, deadline: patience, signal });
    const stopListening = onAbort(ticket.term.signal, () => watcher.wake());
    let known: Place | undefined = first;
    let got: Got | NotAcquired | undefined;
    let refusals = 0;
    let eagerTries: number | undefined;
    const look = async (): Promise<boolean> => {
      if (eagerTries && ticket.term.isRunning) {
        eagerTries--;
        got = await use(ticket);
        watcher.lookWithin(0);
        return got.acquired;
      }
      const place = known ?? (ticket.term.isRunning ? await ticket.check({ signal }) : undefined);
      known = undefined;
      got = place && (place.blocker ? refusedBy(place.blocker, place.retryAfterMs) : await use(ticket));
      if (!place || got?.acquired !== false) return true;
      if (ticket.isForLease && place.ahead === 1 && place.checkAfterMs <= IMMINENT_MS) eagerTries ??= EAGER_TRIES;
      // The lease was free by the look of it, but a caller with no ticket was quicker, or its node cannot be fenced yet.
      if (!place.blocker) watcher.lookWithin(Math.min(got.retryAfterMs, backoffMs(runtime, ++refusals, pollMs)));
      else watcher.lookWithin(Math.min(place.checkAfterMs, pollMs * Math.min(place.ahead, MOST_POLLS_SKIPPED)));
      return false;
    };
    await watcher.until(look).finally(stopListening);
    return got;
  }
}

/** A caller that runs out of patience here still asks the service once, to learn who holds the lease. */
export async function awaitTurn(
  runtime: Runtime,
  turn: Limiter,
  patience: Countdown,
  signal: AbortSignal,
): Promise<Exit | undefined> {
  const exit = turn.tryEnter();
  if (exit || patience.remainingMs <= 0) return exit;
  const limit = { limitMs: patience.remainingMs, signal };
  return withTimeLimit(runtime, limit, (either) => turn.enter(either)).catch(() => undefined);
}

function refusedBy(lease: Lease, retryAfterMs: number): NotAcquired {
  return { acquired: false, holder: lease.holder, lease, retryAfterMs };
}
