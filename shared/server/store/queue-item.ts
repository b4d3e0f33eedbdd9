/** A queue of tickets as it is stored, and how to read it. */
import { hash } from "node:crypto";
import type { NodeRef, Queue, QueueKind, Ticket } from "../../contract/shapes.ts";
import { delimited, type Item, type Key } from "./item.ts";
import type { LeaseName } from "./lease-item.ts";
import type { NameEntry } from "./name-index.ts";

const PREFIX = "q#";
/** 80 bits. */
const SLOT_LENGTH = 20;

export interface StoredTicket {
  holder: string;
  permits: number;
  takenAt: number;
  expiresAt: number;
  node?: NodeRef;
  revokedAt?: number;
}

/**
 * Each ticket has attributes of its own, named for its slot, and its token gives its order. So callers who come or go
 * together never make each other's writes fail, as they would with one list.
 */
export interface QueueItem extends Item, NameEntry {
  revision: number;
  kind: QueueKind;
  limit: number;
  /** How many tickets it has, the expired ones too. */
  size?: number;
  /** When the queue last moved, and the usual time between two moves. They only tell a waiter when to look. */
  movedAt?: number;
  paceMs?: number;
  [ticket: `t_${string}`]: StoredTicket | undefined;
  [token: `n_${string}`]: number | undefined;
  /** Until when no ticket may take this slot. */
  [bar: `x_${string}`]: number | undefined;
}

export interface Entry extends StoredTicket {
  slot: string;
  token: number;
  /** First come: its permits, and those of every ticket ahead of it, fit the limit. Only removals change that. */
  fits: boolean;
}

export function queueKey({ cluster, name }: LeaseName): Key {
  return { pk: `${PREFIX}${delimited(cluster)}${name}` };
}

export function isQueueOf(cluster: string, item: Item): item is QueueItem {
  return item.pk.startsWith(queueKey({ cluster, name: "" }).pk);
}

/** A hash, since it becomes part of an attribute's name. */
export function slotOf(ticketId: string): string {
  return hash("sha256", ticketId).slice(0, SLOT_LENGTH);
}

export function slotsWith(prefix: "t_" | "x_", item: QueueItem | undefined): string[] {
  return Object.keys(item ?? {}).flatMap((name) => (name.startsWith(prefix) ? name.slice(prefix.length) : []));
}

/** In order. A ticket that has run out keeps its place until a write has removed it, since a renewal may be on its way. */
export function entriesOf(item: QueueItem | undefined): Entry[] {
  if (!item) return [];
  let permits = 0;
  return slotsWith("t_", item)
    .map((slot) => ({ ...(item[`t_${slot}`] as StoredTicket), slot, token: item[`n_${slot}`] as number }))
    .sort((a, b) => a.token - b.token)
    .map((entry) => {
      permits += entry.permits;
      return { ...entry, fits: permits <= item.limit };
    });
}

/** A lease's ticket is never granted by the queue alone, since the lease must be free too. */
export function ticketOf(cluster: string, item: QueueItem, entry: Entry): Ticket {
  const { holder, token, node = null, takenAt: acquiredAt, expiresAt, revokedAt, permits } = entry;
  const name = item.pk.slice(queueKey({ cluster, name: "" }).pk.length);
  const granted = entry.fits && item.kind !== "lease";
  return { cluster, name, holder, token, node, acquiredAt, expiresAt, revokedAt, permits, granted };
}

/** Expired is absent. */
export function liveQueueOf(cluster: string, item: QueueItem | undefined, now: number): Queue | null {
  if (!item) return null;
  const tickets = entriesOf(item).flatMap((entry) => (entry.expiresAt > now ? ticketOf(cluster, item, entry) : []));
  return tickets[0] ? { cluster, name: tickets[0].name, kind: item.kind, limit: item.limit, tickets } : null;
}
