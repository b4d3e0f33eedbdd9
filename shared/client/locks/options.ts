/** What the lease methods take and give, beside the rules that check it. */
import * as z from "zod/mini";
import { TenureError } from "../../contract/errors.ts";
import { flag, id, integer, key } from "../../contract/fields.ts";
import { limits } from "../../contract/limits.ts";
import { parseFields } from "../../contract/parse.ts";
import { durationMs, signal } from "../core/arguments.ts";
import type { NotAcquired } from "./acquire.ts";
import type { TicketRequest } from "./ticket.ts";

/** For a lease on a node, whose heartbeat keeps it. */
export interface NodeLeaseOptions {
  /** A label for others to see. Default: the node's ID, or else this host and process. */
  holder?: string;
  /** Ends the wait. After the grant it aborts the callback's signal, or releases a lease from `takeLease`. */
  signal?: AbortSignal;
  /** The longest gap between a waiter's reads. Default: 750. */
  pollMs?: number;
  /** Waits in a queue, and is granted in the order of arrival. Semaphores and read-write locks always do. */
  fair?: boolean;
  /** After this long the signal aborts and the grant ends, even if the callback hangs. Default: no limit. */
  maxHoldMs?: number;
}

/** For a lease on the client, which has a term of its own. */
export interface LeaseOptions extends NodeLeaseOptions {
  cluster?: string;
  /** The term, which is renewed every third of it. Default: 10,000. */
  ttlMs?: number;
  /** If it is finished with sooner than this, the lease is left to run out rather than released. */
  holdAtLeastMs?: number;
}

/** For the forms that give up. */
export interface WaitOption {
  /** How long to wait for another holder. Default: 0. */
  waitMs?: number;
}

/** The work to do under a lease. Stop when `signal` aborts, and pass `token` to whatever you write to. */
export type LeaseCallback<T> = (held: { token: number; signal: AbortSignal }) => T | Promise<T>;
/** The callback's value, or who has the lease. */
export type Tried<T> = { acquired: true; value: T } | NotAcquired;

/** All that one wait needs to know. */
export interface Wanted extends LeaseOptions, WaitOption {
  /** Given for a semaphore or a read-write lock, whose ticket is itself the grant. */
  share?: Pick<TicketRequest, "kind" | "limit" | "permits" | "write">;
  /** `holdAtLeastMs` counts only if this is true by the end. */
  wasUsed?(): boolean;
}

export const nodeLeaseFields = {
  holder: z.optional(key),
  signal,
  pollMs: z.optional(durationMs),
  fair: flag,
  maxHoldMs: z.optional(durationMs),
};
export const clientLeaseFields = {
  ...nodeLeaseFields,
  cluster: z.optional(id),
  ttlMs: z.optional(integer(limits.minHeartbeatTimeoutMs, limits.maxTtlMs)),
  holdAtLeastMs: z.optional(integer(0, limits.maxTtlMs)),
};

export function parseOptions(method: string, schema: z.ZodMiniObject, given: unknown): Wanted & { permits?: number } {
  const options: Wanted = parseFields(method, schema, given ?? {});
  if ((options.holdAtLeastMs ?? 0) > (options.maxHoldMs ?? Number.POSITIVE_INFINITY))
    throw new TenureError("INVALID_INPUT", "holdAtLeastMs must not be more than maxHoldMs");
  return options;
}
