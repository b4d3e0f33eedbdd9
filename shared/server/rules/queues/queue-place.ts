/** Where a ticket stands in its queue, and when it is worth looking again. */
import { asLease, type Lease } from "../../../contract/shapes.ts";
import { type LeaseItem, leaseKey, leaseOf } from "../../store/lease-item.ts";
import { type Entry, entriesOf, type QueueItem, ticketOf } from "../../store/queue-item.ts";
import type { Answer, Call } from "../call.ts";
import { standingOf } from "../leases/lease-state.ts";

const SHORTEST_CHECK_MS = 2;
/** Until a queue has moved. */
const FIRST_PACE_MS = 40;
/** A waiter that sleeps too long slows the queue, and that must not pass for its pace, or all would sleep longer still. */
const MOST_SLOWING = 1.15;
/** A waiter sleeps for this share of the wait that it expects, so it looks a few times, and seldom too late. */
const SLEPT_SHARE = 0.6;
/** Once a move is overdue, a waiter sleeps for this share of the delay. */
const OVERDUE_SHARE = 0.25;
/** The pace includes the hand-over, so a release is due before the whole of it has passed. */
const DUE_SHARE = 0.85;

/** Full term: from this time on, the ticket is over on every function's clock. */
export function overAt(call: Call, { expiresAt }: Entry): number {
  return expiresAt + call.settings.clockSkewMs;
}

/** The tickets that must go before this one fits, if they go in order. */
export function blockersOf(item: QueueItem, own: Entry): Entry[] {
  const ahead = entriesOf(item).filter(({ token }) => token < own.token);
  let excess = ahead.reduce((sum, { permits }) => sum + permits, own.permits) - item.limit;
  return ahead.filter(({ permits }) => {
    excess -= permits;
    return excess + permits > 0;
  });
}

function standingSince(item: QueueItem, first: Entry): number {
  return Math.max(item.movedAt ?? 0, first.takenAt);
}

/** The queue's pace once this ticket has gone. It falls fast, and rises slowly. */
export function paceAfter(now: number, item: QueueItem, leaving: Entry): number | undefined {
  if (!leaving.fits || item.size === 1) return undefined;
  const gapMs = Math.max(1, now - standingSince(item, leaving));
  const { paceMs = FIRST_PACE_MS } = item;
  return Math.ceil(gapMs < paceMs ? (paceMs + gapMs) / 2 : Math.min(paceMs * MOST_SLOWING, (3 * paceMs + gapMs) / 4));
}

function checkAfterMs({ paceMs = FIRST_PACE_MS }: QueueItem, stillMs: number, moves: number): number {
  const dueInMs = paceMs * DUE_SHARE - stillMs;
  const waitMs = (moves - 1) * paceMs * SLEPT_SHARE + (dueInMs > 0 ? dueInMs * SLEPT_SHARE : -dueInMs * OVERDUE_SHARE);
  return Math.ceil(Math.max(SHORTEST_CHECK_MS, paceMs / 20, waitMs));
}

export async function placeOf(
  call: Call,
  cluster: string,
  item: QueueItem,
  own: Entry,
): Promise<Answer<"checkTicket">> {
  const ticket = ticketOf(cluster, item, own);
  const blockers = blockersOf(item, own);
  const [first = own] = blockers;
  let blocker: Lease | null = first === own ? null : asLease(ticketOf(cluster, item, first));
  let since = standingSince(item, first);
  let freeAt = first === own ? 0 : Math.min(...blockers.map((entry) => overAt(call, entry)));
  const isLease = item.kind === "lease";
  if (isLease && own.fits) {
    const held = await call.records.get<LeaseItem>(call.deadline, leaseKey(ticket));
    ({ freeAt } = await standingOf(call, cluster, held));
    blocker = held && freeAt > call.now() ? leaseOf(cluster, held) : null;
    since = blocker?.acquiredAt ?? since;
  }
  if (!blocker) return { ticket: { ...ticket, granted: true }, ahead: 0, blocker, retryAfterMs: 0, checkAfterMs: 0 };

  const now = call.now();
  const retryAfterMs = Math.max(1, freeAt - now);
  const ahead = blockers.length + (isLease ? 1 : 0);
  const waitMs = checkAfterMs(item, Math.max(0, now - since), ahead);
  return { ticket, ahead, blocker, retryAfterMs, checkAfterMs: Math.min(waitMs, retryAfterMs) };
}
