import * as z from "zod/mini";
import { attributes } from "./fields.ts";
import { labels, load, runs } from "./fleet-fields.ts";

// Shared, since every schema that is built adds to a function's start.
const text = z.string();
const texts = z.array(text);
const maybeText = z.optional(text);
const int = z.int();
const maybeInt = z.optional(int);

export const nodeRef = z.object({ cluster: text, nodeId: text, epoch: int });
/** One epoch of one node. Any object with these fields will do, a `TenureNode` too. */
export type NodeRef = z.output<typeof nodeRef>;

export const nodeState = z.enum(["alive", "late", "fenced", "left"]);
/** A late node is past its deadline, but can resume until somebody fences it. */
export type NodeState = z.output<typeof nodeState>;

export const exit = z.object({ status: maybeInt, signal: maybeText });
/** How a process ended, as its parent saw it. */
export type Exit = z.output<typeof exit>;

export const epochEnding = z.object({
  epoch: int,
  joinedAt: int,
  how: z.enum(["left", "exited", "fenced", "replaced", "evicted"]),
  exit: z.optional(exit),
  at: maybeInt,
  by: maybeText,
  evictedAt: maybeInt,
  evictedBy: maybeText,
});
/** How one epoch ended. It is `replaced` if its ID joined again before anyone had fenced it, and `evicted` until it has ended. */
export type EpochEnding = z.output<typeof epochEnding>;

export const nodeInfo = z.object({
  ...nodeRef.shape,
  uris: texts,
  state: nodeState,
  joinedAt: int,
  lastHeartbeatAt: int,
  expiresAt: int,
  evictedAt: maybeInt,
  exit: z.optional(exit),
  labels: z.optional(labels),
  cordoned: z.optional(z.boolean()),
  runs: z.optional(runs),
  load: z.optional(load),
  previousEpoch: maybeInt,
  swept: z.optional(z.object({ since: int, at: int })),
  history: z.optional(z.array(epochEnding)),
});
/** A node's latest epoch, as the service sees it. Times are the service's, in epoch milliseconds. */
export type NodeInfo = z.output<typeof nodeInfo>;

export const ownershipRecord = z.object({
  primaryKey: text,
  additionalKeys: texts,
  sequence: int,
  revision: int,
  owner: z.nullable(z.object({ ...nodeRef.shape, token: int, viewId: int, since: int })),
  previousOwner: z.nullable(nodeRef),
  ownerUris: texts,
  attributes,
  updatedAt: int,
  expiresAt: int,
  idle: z.optional(z.boolean()),
  kept: z.optional(z.boolean()),
  storage: z.optional(z.object({ bytes: int, dueAt: maybeInt })),
});
/** A key, its owner and its content. `owner.token` is the fencing token. */
export type OwnershipRecord = z.output<typeof ownershipRecord>;

export const transferReason = z.enum(["drained", "moved", "rebalanced", "refused", "overridden"]);
const party = z.nullable(z.object({ nodeId: text, epoch: int }));

export const ownerChange = z.object({
  at: int,
  from: party,
  to: party,
  why: z.enum(["adopted", "woken", ...transferReason.options]),
});
/** One change of a record's owner. */
export type OwnerChange = z.output<typeof ownerChange>;
export type TransferReason = z.output<typeof transferReason>;

export const lease = z.object({
  cluster: text,
  name: text,
  holder: text,
  token: int,
  node: z.nullable(nodeRef),
  acquiredAt: int,
  expiresAt: z.nullable(int),
  revokedAt: maybeInt,
});
/** One grant of a lease. `expiresAt` is null if only its node keeps it. */
export type Lease = z.output<typeof lease>;

export const queueKind = z.enum(["lease", "semaphore", "readWriteLock"]);
/** What a queue's tickets are for: the turn at a lease, a semaphore's permits, or a read-write lock. */
export type QueueKind = z.output<typeof queueKind>;

export const ticket = z.object({ ...lease.shape, expiresAt: int, permits: int, granted: z.boolean() });
/** A place in a queue. `acquiredAt` is when it was taken, and `token` gives its order. */
export type Ticket = z.output<typeof ticket>;

export const queue = z.object({
  cluster: text,
  name: text,
  kind: queueKind,
  limit: int,
  tickets: z.array(ticket),
});
/** Those who hold or wait for a fair lock, in order. */
export type Queue = z.output<typeof queue>;

export const adoptionOutcome = z.enum([
  "RECORD_DOES_NOT_EXIST",
  "RECORD_NOT_APPROPRIATE",
  "RECORD_NOT_SAME_CLUSTER",
  "ALREADY_OWNED_BY_THIS_NODE",
  "ALREADY_OWNED_BY_OTHER_NODE",
  "RECORD_VIEW_ID_NEWER",
  "RACE_WON_BY_OTHER_NODE",
  "RACE_WON_BY_THIS_NODE",
]);
/** Why an adoption did or did not take the record. */
export type AdoptionOutcome = z.output<typeof adoptionOutcome>;

export const claimOutcome = z.enum([
  "CREATED",
  ...adoptionOutcome.options.filter((outcome) => outcome !== "RECORD_DOES_NOT_EXIST"),
]);
/** An adoption's outcome, or `CREATED` if there was no record. */
export type ClaimOutcome = z.output<typeof claimOutcome>;

export function refOf({ cluster, nodeId, epoch }: NodeRef): NodeRef {
  return { cluster, nodeId, epoch };
}

/** A ticket is shown as a lease wherever it stands in a caller's way, or is lost. */
export function asLease({ permits: _permits, granted: _granted, ...lease }: Ticket): Lease & { expiresAt: number } {
  return lease;
}

export function isSameNode(a: NodeRef | null | undefined, b: NodeRef): boolean {
  return a?.epoch === b.epoch && a.nodeId === b.nodeId && a.cluster === b.cluster;
}
