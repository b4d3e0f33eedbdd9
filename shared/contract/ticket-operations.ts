import * as z from "zod/mini";
import { batchOf, cluster, flag, id, inNodesCluster, integer, key, node } from "./fields.ts";
import { limits } from "./limits.ts";
import { type Definition, input, result } from "./operation.ts";
import { lease, queue, queueKind, ticket } from "./shapes.ts";

export const permits = integer(1, limits.permits);
export const ticketTtlMs = integer(1, limits.maxTicketTtlMs);
const named = { cluster, name: key, ticketId: id };

/** Where a ticket stands. `blocker` is the lease or the first ticket that is in its way, and `ahead` counts those that must go. */
const place = { ticket, ahead: z.int(), blocker: z.nullable(lease), retryAfterMs: z.int(), checkAfterMs: z.int() };

export const ticketOperations = {
  takeTicket: {
    summary: "Join the queue for a fair lease, a semaphore or a read-write lock.",
    home: "leases",
    access: "use",
    input: () =>
      input({
        ...named,
        cluster: z.optional(id),
        kind: z.enum(queueKind.options, { error: `must be one of ${queueKind.options.join(", ")}` }),
        holder: key,
        ttlMs: ticketTtlMs,
        limit: z.optional(permits),
        permits: z.optional(permits),
        write: flag,
        node: z.optional(node),
      }).check(
        z.refine(({ kind, limit }) => (kind === "semaphore") === (limit !== undefined), {
          path: ["limit"],
          error: "must be given for a semaphore, and for no other kind",
        }),
        z.refine(({ limit, permits }) => permits === undefined || permits <= (limit ?? 0), {
          path: ["permits"],
          error: "is for a semaphore, and must not be more than its limit",
        }),
        z.refine(({ kind, write }) => write === undefined || kind === "readWriteLock", {
          path: ["write"],
          error: "is only for a readWriteLock",
        }),
        inNodesCluster,
      ),
    result: () => result({ ...place, mayLandAgain: z.optional(z.boolean()) }),
    refusals: ["QUEUE_FULL", "SUPERSEDED"],
  },
  checkTicket: {
    summary: "Learn whether a ticket has been granted, and with ttlMs, lengthen its term.",
    home: "leases",
    access: "use",
    input: () => input({ ...named, ttlMs: z.optional(ticketTtlMs) }),
    result: () => result(place),
    refusals: ["LEASE_LOST"],
  },
  renewTickets: {
    summary: "Lengthen the terms of several tickets of one queue, with one write.",
    home: "leases",
    access: "use",
    input: () => input({ cluster, name: key, ticketIds: batchOf(id, limits.renewedTickets), ttlMs: ticketTtlMs }),
    result: () => result({ tickets: z.array(z.nullable(ticket)) }),
    refusals: [],
  },
  releaseTicket: {
    summary: "Give up a ticket, whether it is granted or waiting.",
    home: "leases",
    access: "use",
    input: () => input({ ...named, inDoubt: flag }),
    result: () => result({ released: z.boolean() }),
    refusals: [],
  },
  getQueue: {
    summary: "Read who holds a fair lock, and who is waiting for it.",
    home: "leases",
    access: "read",
    input: () => input({ cluster, name: key }),
    result: () => result({ queue: z.nullable(queue) }),
    refusals: [],
  },
} as const satisfies Record<string, Definition>;
