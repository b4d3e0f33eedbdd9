/** The conditional writes to the heartbeats table. */

import type { Load, Runs } from "../../contract/fleet-fields.ts";
import { DAY_MS, limits, NEVER } from "../../contract/limits.ts";
import type { Exit } from "../../contract/shapes.ts";
import { deed, endingsAfter } from "./epoch-endings.ts";
import {
  above,
  all,
  any,
  atMost,
  below,
  type Condition,
  equals,
  minus,
  missing,
  not,
  plus,
  present,
  REMOVE,
  storedOr,
  type Write,
} from "./expression.ts";
import type { Item, Key } from "./item.ts";
import type { NodeItem } from "./node-item.ts";

type NodeWrite = Write<NodeItem>;

const KEPT_PAST_DEADLINE_MS = 7 * DAY_MS;

/** Counts from the latest deadline there could be, since a heartbeat need not say what the node's timeout is. */
function purgeTime(now: number): number {
  return Math.ceil((now + limits.maxHeartbeatTimeoutMs + KEPT_PAST_DEADLINE_MS) / 1000);
}

function isNotDead(epoch: number): Condition {
  return all(equals("epoch", epoch), missing("ended"));
}

function mayHeartbeat(epoch: number): Condition {
  return all(isNotDead(epoch), missing("evictedAt"));
}

/** Full term: past the deadline on every function's clock, not only on this one's. */
function isOverdue(now: number, clockSkewMs: number): Condition {
  return atMost("expiresAt", now - clockSkewMs);
}

export interface Run extends Pick<NodeItem, "epoch" | "uris" | "timeoutMs"> {
  listens?: boolean;
  labels?: Record<string, string>;
  runs?: Runs;
}

export function joining(
  now: number,
  clockSkewMs: number,
  { epoch, uris, timeoutMs, listens, labels, runs }: Run,
  earlier?: NodeItem,
): NodeWrite {
  const earlierRunIsOver = any(present("ended"), isOverdue(now, clockSkewMs));
  return {
    // Dead is for good: a delayed join must not put a lower epoch back.
    condition: any(missing("epoch"), all(below("epoch", epoch), earlierRunIsOver)),
    changes: {
      previousEpoch: storedOr("epoch", 0),
      epoch,
      uris,
      timeoutMs,
      joinedAt: now,
      lastHeartbeatAt: now,
      expiresAt: now + timeoutMs,
      renewsFrom: now,
      ttl: purgeTime(now),
      listening: listens ? epoch : REMOVE,
      notices: REMOVE,
      described: epoch,
      labels: labels ? JSON.stringify(labels) : REMOVE,
      runs: runs ? { epoch, turn: 0, json: JSON.stringify(runs) } : REMOVE,
      cordoned: REMOVE,
      load: REMOVE,
      swept: REMOVE,
      previousExpiresAt: REMOVE,
      resumedBy: REMOVE,
      cautiousUntil: REMOVE,
      evictedAt: REMOVE,
      ended: REMOVE,
      end: REMOVE,
      eviction: REMOVE,
      endings: earlier && endingsAfter(earlier, now),
    },
  };
}

export interface Beat {
  epoch: number;
  now: number;
  /** Default: as joined. */
  timeoutMs?: number;
  /** The request's hash, if the node is known to be late. */
  resumedBy?: string;
  listens?: boolean;
  load?: Load;
}

/** Full term: the deadline only moves forward, so a delayed heartbeat cannot shorten what a newer one promised. */
export function beating({ epoch, now, timeoutMs, resumedBy, listens, load }: Beat): NodeWrite {
  const asJoined = timeoutMs === undefined;
  const expiresAt = asJoined ? plus(now, storedOr("timeoutMs", 0)) : now + timeoutMs;
  const movesForward = asJoined ? atMost("renewsFrom", now) : atMost("expiresAt", now + timeoutMs);
  const isOnTime = resumedBy === undefined ? above("expiresAt", now) : undefined;
  return {
    condition: all(mayHeartbeat(epoch), movesForward, isOnTime),
    changes: {
      previousExpiresAt: storedOr("expiresAt", 0),
      expiresAt,
      renewsFrom: asJoined ? now : minus(now + timeoutMs, storedOr("timeoutMs", 0)),
      lastHeartbeatAt: now,
      ttl: purgeTime(now),
      listening: listens ? epoch : undefined,
      load: load && { ...load, epoch, sessions: load.sessions ?? [] },
      ...(resumedBy === undefined ? {} : { resumedBy, cautiousUntil: expiresAt }),
    },
  };
}

/** A heartbeat whose deadline is earlier than one that was promised already. */
export function notingBeat({ epoch, now }: Beat): NodeWrite {
  return {
    condition: all(mayHeartbeat(epoch), below("lastHeartbeatAt", now), above("expiresAt", now)),
    changes: { previousExpiresAt: storedOr("expiresAt", 0), lastHeartbeatAt: now },
  };
}

export function fencing(epoch: number, now: number, clockSkewMs: number, by?: string): NodeWrite {
  return {
    condition: all(isNotDead(epoch), isOverdue(now, clockSkewMs)),
    changes: { ended: "fenced", end: deed(epoch, now, by) },
  };
}

export function leaving(epoch: number, now: number, exit?: Exit): NodeWrite {
  const end = {
    ...deed(epoch, now),
    ...(exit && { exit: exit.signal ? { signal: exit.signal } : { status: exit.status ?? 0 } }),
  };
  return { condition: isNotDead(epoch), changes: { ended: "left", end } };
}

export function evicting(epoch: number, now: number, by?: string): NodeWrite {
  return { condition: mayHeartbeat(epoch), changes: { evictedAt: now, eviction: deed(epoch, now, by) } };
}

/** A delayed change to what a node runs must not undo a later one. */
export function updating(
  epoch: number,
  { cordoned, runs, turn }: { cordoned?: boolean; runs?: Runs; turn: number },
): NodeWrite {
  const isInTurn = any(missing("runs"), below("runs.epoch", epoch), atMost("runs.turn", turn));
  return {
    condition: all(isNotDead(epoch), runs && isInTurn),
    changes: {
      cordoned: cordoned === undefined ? undefined : cordoned ? epoch : REMOVE,
      runs: runs && { epoch, turn, json: JSON.stringify(runs) },
    },
  };
}

export function markingSwept(epoch: number, since: number, at: number): NodeWrite {
  return { condition: all(equals("epoch", epoch), not(equals("swept.at", NEVER))), changes: { swept: { since, at } } };
}

/** It may be counted twice, which costs the node nothing more. */
export function countingNotice(epoch: number): NodeWrite {
  return { condition: isNotDead(epoch), changes: { notices: plus(storedOr("notices", 0), 1) } };
}

/** A cluster's view counter. It has no TTL, because epochs are drawn from it and must never repeat. */
export interface ViewItem extends Item {
  viewId: number;
}

export function viewKey(cluster: string): Key {
  return { pk: cluster, sk: "#view" };
}

export const advancingView: Write<ViewItem> = {
  condition: undefined,
  changes: { viewId: plus(storedOr("viewId", 0), 1) },
};
