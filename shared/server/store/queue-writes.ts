/** The conditional writes to a queue. */
import { LATEST_LANDING_MS, limits } from "../../contract/limits.ts";
import type { QueueKind } from "../../contract/shapes.ts";
import {
  above,
  all,
  atLeast,
  atMost,
  below,
  type Changes,
  type Condition,
  equals,
  minus,
  missing,
  not,
  plus,
  REMOVE,
  storedOr,
  type Write,
} from "./expression.ts";
import { purgeAfter } from "./item.ts";
import type { LeaseName } from "./lease-item.ts";
import { nameEntry, noNameEntry } from "./name-index.ts";
import { type Entry, type QueueItem, type StoredTicket, slotsWith } from "./queue-item.ts";
import { nextRevision } from "./revision.ts";

/** Keeps an expression well within DynamoDB's 4 KB. */
export const SLOTS_PER_WRITE = 16;
const MOST_BARS = 512;
/** A take can land this long after it was sent, and two functions' clocks differ by 20 minutes at most. */
const BAR_MS = LATEST_LANDING_MS + 20 * 60_000;

export interface Terms {
  kind: QueueKind;
  limit: number;
}

/** The item outlasts the longest ticket, so that no write need know which one that is. */
function touching(now: number): Changes<QueueItem> {
  return { revision: nextRevision(now), ttl: purgeAfter(now + limits.maxTicketTtlMs) };
}

function without(names: readonly string[]): Changes<QueueItem> {
  return Object.fromEntries(names.map((name) => [name, REMOVE]));
}

/** Without an OR, whose parentheses dynalite is slow to parse. */
function missingOr(path: string, value: string | number): Condition {
  return all(not(below(path, value)), not(above(path, value)));
}

/** First come: the token is this write's revision. An empty queue takes the terms of whoever comes first. */
export function taking(
  queue: LeaseName & Terms,
  slot: string,
  ticket: StoredTicket,
  seen?: QueueItem,
): Write<QueueItem> {
  const { kind, limit } = queue;
  const isEmpty = seen?.size === 0 && (seen.kind !== kind || seen.limit !== limit);
  const agrees = isEmpty ? equals("size", 0) : all(missingOr("kind", kind), missingOr("limit", limit));
  return {
    condition: all(missing(`t_${slot}`), missing(`x_${slot}`), agrees, not(atLeast("size", limits.tickets))),
    changes: {
      kind,
      limit,
      size: plus(storedOr("size", 0), 1),
      [`t_${slot}`]: ticket,
      [`n_${slot}`]: nextRevision(ticket.takenAt),
      ...touching(ticket.takenAt),
      ...nameEntry("queue", queue),
    },
  };
}

/** Full term: it never shortens a term, and never revives one that has run out. */
export function renewingTickets(now: number, slots: readonly string[], expiresAt: number): Write<QueueItem> {
  const pathOf = (slot: string): string => `t_${slot}.expiresAt`;
  const mayRenew = (slot: string): Condition =>
    all(above(pathOf(slot), now), atMost(pathOf(slot), expiresAt), missing(`t_${slot}.revokedAt`));
  return {
    condition: all(...slots.map(mayRenew)),
    changes: { ...Object.fromEntries(slots.map((slot) => [pathOf(slot), expiresAt])), ...touching(now) },
  };
}

export function revokingTickets(now: number, entries: readonly Entry[]): Write<QueueItem> {
  return {
    condition: all(...entries.map(({ slot, token }) => equals(`n_${slot}`, token))),
    changes: { ...Object.fromEntries(entries.map(({ slot }) => [`t_${slot}.revokedAt`, now])), ...touching(now) },
  };
}

function removing(now: number, item: QueueItem, entries: readonly Entry[]): Write<QueueItem> {
  const names = entries.flatMap(({ slot }) => [`t_${slot}`, `n_${slot}`]);
  const isLast = item.size === entries.length;
  return {
    condition: isLast ? equals("size", entries.length) : undefined,
    changes: {
      ...without(names),
      size: minus(storedOr("size", 0), entries.length),
      movedAt: entries.some(({ fits }) => fits) ? now : undefined,
      ...touching(now),
      ...(isLast && { ...noNameEntry, ttl: purgeAfter(now) }),
    },
  };
}

export function releasingTicket(now: number, item: QueueItem, entry: Entry, paceMs?: number): Write<QueueItem> {
  const { condition, changes } = removing(now, item, [entry]);
  return {
    condition: all(equals(`n_${entry.slot}`, entry.token), condition),
    changes: { ...changes, paceMs, ...without(spentBars(now, item)) },
  };
}

/** Full term: each must still have the term that was seen to be over, so this and a renewal cannot both win. */
export function dropping(now: number, item: QueueItem, entries: readonly Entry[]): Write<QueueItem> {
  const { condition, changes } = removing(now, item, entries);
  const unrenewed = entries.map(({ slot, expiresAt }) => equals(`t_${slot}.expiresAt`, expiresAt));
  return { condition: all(...unrenewed, condition), changes };
}

/** Past the limit, the oldest go early. A take that then lands leaves a ticket for one term. */
function spentBars(now: number, item: QueueItem | undefined): string[] {
  const untilOf = (slot: string): number => item?.[`x_${slot}`] ?? 0;
  const slots = slotsWith("x_", item).sort((a, b) => untilOf(a) - untilOf(b));
  const spent = slots.filter((slot, index) => untilOf(slot) <= now || index < slots.length - MOST_BARS);
  return spent.slice(0, SLOTS_PER_WRITE).map((slot) => `x_${slot}`);
}

/** Keeps out a take that was given up on, and may still be on its way. */
export function barring(now: number, item: QueueItem | undefined, slot: string): Write<QueueItem> {
  return {
    condition: undefined,
    changes: { ...without(spentBars(now, item)), [`x_${slot}`]: now + BAR_MS, ...touching(now) },
  };
}
