/** First come: waiting in a queue, for its permits or for the turn at a lease. */
import type { TenureError } from "../../contract/errors.ts";
import type { Lease } from "../../contract/shapes.ts";
import type { Countdown } from "../../runtime/countdown.ts";
import { backoffMs } from "../../runtime/deadline.ts";
import { Turns } from "../../runtime/limiter.ts";
import { inTime, onAbort } from "../../runtime/signals.ts";
import { Watcher } from "../../runtime/watcher.ts";
import type { Context } from "../core/context.ts";
import { leaseId } from "../core/orphans.ts";
import type { Term } from "../terms/term.ts";
import { DEFAULT_POLL_MS, FRESH_STARTS, type NotAcquired, repliesAreLate } from "./acquire.ts";
import { wasRevoked } from "./keeper.ts";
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

  constructor(private readonly context: Context) {}

  async wait<Got extends { acquired: true }>(request: TicketRequest, how: Queueing<Got>): Promise<Got | NotAcquired> {
    const { signal } = how;
    for (let lateTakes = 0; lateTakes <= FRESH_STARTS; ) {
      const ticket = new Ticket(this.context, request, how.parent);
      let got: Got | NotAcquired | undefined;
      try {
        const place = await this.takes.for(leaseId(request)).run(() => ticket.take(signal), signal);
        if (place) got = await this.untilGranted(ticket, place, how);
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

function refusedBy(lease: Lease, retryAfterMs: number): NotAcquired {
  return { acquired: false, holder: lease.holder, lease, retryAfterMs };
}
