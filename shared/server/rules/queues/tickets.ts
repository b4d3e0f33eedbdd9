/** Taking, keeping and giving up a place in a queue. A grant takes no write: it follows from the tickets that are there. */
import { quote, TenureError } from "../../../contract/errors.ts";
import { defaults, limits } from "../../../contract/limits.ts";
import type { ValidInput } from "../../../contract/operations.ts";
import { asLease, refOf } from "../../../contract/shapes.ts";
import { requestHistory } from "../../store/history.ts";
import type { LeaseName } from "../../store/lease-item.ts";
import {
  type Entry,
  entriesOf,
  liveQueueOf,
  type QueueItem,
  queueKey,
  slotOf,
  ticketOf,
} from "../../store/queue-item.ts";
import {
  barring,
  dropping,
  releasingTicket,
  renewingTickets,
  SLOTS_PER_WRITE,
  type Terms,
  taking,
} from "../../store/queue-writes.ts";
import type { Call, Rule } from "../call.ts";
import { commit, commitWrite, writeSurely } from "../commit.ts";
import { overAt, paceAfter, placeOf } from "./queue-place.ts";

export function readQueue(call: Call, name: LeaseName): Promise<QueueItem | undefined> {
  return call.records.get<QueueItem>(call.deadline, queueKey(name));
}

function entryIn(item: QueueItem | undefined, slot: string): Entry | undefined {
  return entriesOf(item).find((entry) => entry.slot === slot);
}

/** The queue once its dead tickets are gone. */
async function cleared(call: Call, name: LeaseName, seen: QueueItem | undefined): Promise<QueueItem | undefined> {
  let item = seen;
  for (let round = 0; item && round < limits.tickets / SLOTS_PER_WRITE; round++) {
    const now = call.now();
    const dead = entriesOf(item).filter((entry) => overAt(call, entry) <= now);
    if (dead.length === 0) break;
    const write = dropping(now, item, dead.slice(0, SLOTS_PER_WRITE));
    item = (await writeSurely(call.records, call.deadline, queueKey(name), write)) ?? (await readQueue(call, name));
  }
  return item;
}

/** A reader is one permit, and a writer is as many as the queue has places. */
function termsOf({ kind, limit = 1, permits = 1, write }: ValidInput<"takeTicket">): Terms & { permits: number } {
  if (kind !== "readWriteLock") return { kind, limit, permits };
  return { kind, limit: limits.tickets, permits: write ? limits.tickets : 1 };
}

function describe({ kind, limit }: Terms): string {
  return { lease: "a fair lease", semaphore: `a semaphore with limit ${limit}`, readWriteLock: "a read-write lock" }[
    kind
  ];
}

function requireRoom(call: Call, { cluster, name }: LeaseName, item: QueueItem | undefined, terms: Terms): void {
  if (!item?.size) return;
  if (item.kind !== terms.kind || item.limit !== terms.limit) {
    const message = `${quote(name)} is in use as ${describe(item)}, so it cannot be used as ${describe(terms)}`;
    throw new TenureError("INVALID_INPUT", message);
  }
  if (item.size < limits.tickets) return;
  const retryAfterMs = Math.max(1, Math.min(...entriesOf(item).map((entry) => overAt(call, entry))) - call.now());
  const current = asLease(ticketOf(cluster, item, entriesOf(item)[0] as Entry));
  throw new TenureError("QUEUE_FULL", `${quote(name)} has ${item.size} tickets, the most it may`, {
    retryAfterMs,
    current,
  });
}

export const takeTicket: Rule<"takeTicket"> = async (call, given) => {
  const input = { ...given, cluster: given.node?.cluster ?? given.cluster ?? defaults.cluster };
  const { cluster, name, holder, node } = input;
  const { permits, ...terms } = termsOf(input);
  const slot = slotOf(input.ticketId);
  const done = await commitWrite<QueueItem>(call, {
    table: call.records,
    key: queueKey(input),
    // A busy queue soon forgets a request, but its ticket shows for as long as it lasts that it was applied.
    history: {
      once: (request, write) => requestHistory.once(request, write),
      writesSince: (request, item) => (`t_${slot}` in item ? 0 : requestHistory.writesSince(request, item)),
    },
    decide: async (seen) => {
      const item = await cleared(call, input, seen?.item);
      if (item?.[`x_${slot}`]) throw new TenureError("INVALID_INPUT", "ticketId has been given up; use a new one");
      requireRoom(call, input, item, terms);
      const now = call.now();
      const ticket = {
        holder,
        permits,
        takenAt: now,
        expiresAt: now + input.ttlMs,
        ...(node && { node: refOf(node) }),
      };
      return { write: taking({ cluster, name, ...terms }, slot, ticket, item) };
    },
  });
  const item = (await cleared(call, input, done.item)) as QueueItem;
  const own = entryIn(item, slot);
  if (!own || own.expiresAt <= call.now())
    throw new TenureError("SUPERSEDED", "this ticket was taken earlier, and has since ended", { current: null });
  if (own.holder !== holder || own.permits !== permits)
    throw new TenureError("INVALID_INPUT", "ticketId is another ticket's; draw a new one at random for each");
  if (done.byThisCall) call.report({ event: "ticket taken", cluster, name, holder, token: own.token });
  return { ...(await placeOf(call, cluster, item, own)), mayLandAgain: done.mayLandAgain || undefined };
};

function requireLive(call: Call, { cluster, name }: LeaseName, item: QueueItem | undefined, slot: string): Entry {
  const own = entryIn(item, slot);
  if (!item || !own || own.expiresAt <= call.now())
    throw new TenureError("LEASE_LOST", `the ticket for ${quote(name)} has run out, or was released`);
  if (own.revokedAt === undefined) return own;
  const current = asLease(ticketOf(cluster, item, own));
  throw new TenureError("LEASE_LOST", `the ticket for ${quote(name)} was revoked`, { current });
}

/** The queue once each of those tickets that can be renewed has been. */
async function renewed(call: Call, name: LeaseName, slots: string[], ttlMs: number): Promise<QueueItem | undefined> {
  const done = await commit<QueueItem, QueueItem | undefined>(call, {
    table: call.records,
    key: queueKey(name),
    decide: (seen) => {
      const now = call.now();
      const expiresAt = now + ttlMs;
      const due = slots.filter((slot) => {
        const own = seen?.item?.[`t_${slot}`];
        return !seen || (own && own.revokedAt === undefined && own.expiresAt > now && own.expiresAt <= expiresAt);
      });
      if (due.length === 0) return { answer: seen?.item };
      const isRuledOutBy = (later: QueueItem): boolean =>
        due.some((slot) => (later[`t_${slot}`]?.expiresAt ?? 0) > expiresAt);
      return { write: renewingTickets(now, due, expiresAt), isRuledOutBy };
    },
  });
  return done.applied ? done.item : done.answer;
}

export const renewTickets: Rule<"renewTickets"> = async (call, input) => {
  const slots = input.ticketIds.map(slotOf);
  const item = await renewed(call, input, [...new Set(slots)], input.ttlMs);
  const now = call.now();
  const live = new Map(entriesOf(item).flatMap((entry) => (entry.expiresAt > now ? [[entry.slot, entry]] : [])));
  const tickets = slots.map((slot) => live.get(slot));
  return { tickets: tickets.map((entry) => (item && entry ? ticketOf(input.cluster, item, entry) : null)) };
};

export const checkTicket: Rule<"checkTicket"> = async (call, input) => {
  const { cluster, ttlMs } = input;
  const seen = await (ttlMs === undefined
    ? readQueue(call, input)
    : renewed(call, input, [slotOf(input.ticketId)], ttlMs));
  const item = await cleared(call, input, seen);
  return placeOf(call, cluster, item as QueueItem, requireLive(call, input, item, slotOf(input.ticketId)));
};

export const releaseTicket: Rule<"releaseTicket"> = async (call, input) => {
  const { cluster, name } = input;
  const [key, slot] = [queueKey(input), slotOf(input.ticketId)];
  let item = await readQueue(call, input);
  if (input.inDoubt && !item?.[`x_${slot}`])
    item = await writeSurely(call.records, call.deadline, key, barring(call.now(), item, slot));
  const token = entryIn(item, slot)?.token;
  const done = await commit<QueueItem, false>(call, {
    table: call.records,
    key,
    seen: { item },
    decide: (seen) => {
      const now = call.now();
      const own = entryIn(seen?.item, slot);
      if (!seen?.item || !own || own.expiresAt <= now) return { answer: false };
      return { write: releasingTicket(now, seen.item, own, paceAfter(now, seen.item, own)) };
    },
  });
  if (done.applied && done.byThisCall && token) call.report({ event: "ticket released", cluster, name, token });
  return { released: done.applied };
};

export const getQueue: Rule<"getQueue"> = async (call, input) => ({
  queue: liveQueueOf(input.cluster, await readQueue(call, input), call.now()),
});
