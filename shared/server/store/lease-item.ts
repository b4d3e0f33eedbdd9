/** A lease as it is stored, how to read it, and the conditional writes to it. */
import { isSameNode, type Lease, type NodeRef, refOf } from "../../contract/shapes.ts";
import {
  above,
  all,
  atMost,
  type Condition,
  equals,
  missing,
  not,
  REMOVE,
  storedOr,
  type Write,
} from "./expression.ts";
import { delimited, type Item, type Key, purgeAfter } from "./item.ts";
import { type NameEntry, nameEntry, noNameEntry } from "./name-index.ts";
import { noOwnerEntry, type OwnerEntry, ownerEntry } from "./owner-index.ts";
import { hasRevision, nextRevision } from "./revision.ts";

const PREFIX = "l#";

/** A tombstone has no `token`. It keeps `holder`, which is then the previous holder. */
export interface LeaseItem extends Item, OwnerEntry, NameEntry {
  revision: number;
  holder: string;
  previous: string | null;
  token?: number;
  acquiredAt?: number;
  expiresAt?: number;
  /** `listens` if the node acquired it itself, and so can be told. `termOnly` while its heartbeats do not keep the lease. */
  node?: NodeRef & { listens?: true; termOnly?: true };
  /** It names the grant, since the first release's acquire leaves it in place. */
  revoked?: { token: number; at: number };
  /** How long the item alone shows it to be held: to the end of its term, or for good if it has a node. */
  heldUntil?: number;
}

export type LeaseName = Pick<Lease, "cluster" | "name">;

export function leaseKey({ cluster, name }: LeaseName): Key {
  return { pk: `${PREFIX}${delimited(cluster)}${name}` };
}

export function isLeaseOf(cluster: string, item: Item): item is LeaseItem {
  return item.pk.startsWith(leaseKey({ cluster, name: "" }).pk);
}

export function revokedAt({ revoked, token }: LeaseItem): number | undefined {
  return revoked?.token === token ? revoked?.at : undefined;
}

/** The node whose heartbeats keep the lease, if there is one. */
export function keepingNode({ node }: LeaseItem): LeaseItem["node"] {
  return node?.termOnly ? undefined : node;
}

/** For any item but a tombstone. */
export function leaseOf(cluster: string, item: LeaseItem): Lease {
  const { holder, token, acquiredAt } = item as Required<LeaseItem>;
  const name = item.pk.slice(leaseKey({ cluster, name: "" }).pk.length);
  const node = item.node ? refOf(item.node) : null;
  const lease = { cluster, name, holder, token, node, acquiredAt, expiresAt: item.expiresAt ?? null };
  return revokedAt(item) === undefined ? lease : { ...lease, revokedAt: revokedAt(item) };
}

export function isInTerm(item: LeaseItem, now: number): boolean {
  return item.expiresAt !== undefined && item.expiresAt > now;
}

function isHeldAt(now: number): Condition {
  return above("heldUntil", now);
}

export interface NewGrant extends LeaseName {
  holder: string;
  ttlMs?: number;
  node?: NodeRef;
  from?: NodeRef;
  termOnly?: boolean;
}

/**
 * One owner: with no revision, it takes only what is free by the item alone. Whether a node is dead is not in the
 * item, so a takeover from one is a compare-and-set. That is on the revision, since a renewal keeps the token.
 */
export function acquiring(now: number, clockSkewMs: number, grant: NewGrant, revision?: number): Write<LeaseItem> {
  const { holder, ttlMs, node } = grant;
  return {
    condition: hasRevision(revision) ?? not(isHeldAt(now - clockSkewMs)),
    changes: {
      previous: storedOr("holder", null),
      holder,
      token: nextRevision(now),
      revision: nextRevision(now),
      acquiredAt: now,
      ...nameEntry("lease", grant),
      expiresAt: ttlMs === undefined ? REMOVE : now + ttlMs,
      heldUntil: node ? Number.MAX_SAFE_INTEGER : now + (ttlMs ?? 0),
      // Nobody knows how long a node will live, so a lease that is bound to one must never be purged.
      ...(node
        ? {
            node: {
              ...refOf(node),
              ...(isSameNode(grant.from, node) && { listens: true }),
              ...(grant.termOnly && { termOnly: true }),
            },
            ...ownerEntry("lease", leaseKey(grant).pk, node),
            ttl: REMOVE,
          }
        : { node: REMOVE, ...noOwnerEntry, ttl: purgeAfter(now + (ttlMs ?? 0)) }),
    },
  };
}

export interface Renewal extends LeaseName {
  token: number;
  expiresAt: number;
}

/** Full term: a renewal never shortens a term, and never revives one that has run out. */
export function renewingTerm(now: number, renewal: Renewal): Write<LeaseItem> {
  const { token, expiresAt } = renewal;
  const isNotRevoked = not(equals("revoked.token", token));
  return {
    condition: all(equals("token", token), isHeldAt(now), atMost("heldUntil", expiresAt), isNotRevoked),
    changes: {
      expiresAt,
      heldUntil: expiresAt,
      ttl: purgeAfter(expiresAt),
      revision: nextRevision(now),
      ...nameEntry("lease", renewal),
    },
  };
}

/** For a lease that has a node, and was found to be held as `item` shows it. With `bind`, the node keeps it from now on. */
export function renewingBound(now: number, item: LeaseItem, renewal: Renewal & { bind?: boolean }): Write<LeaseItem> {
  const { termOnly, ...node } = item.node as NonNullable<LeaseItem["node"]>;
  return {
    condition: hasRevision(item.revision),
    changes: {
      expiresAt: Math.max(renewal.expiresAt, item.expiresAt ?? 0),
      node: termOnly && renewal.bind ? node : undefined,
      revision: nextRevision(now),
      ttl: REMOVE,
      ...nameEntry("lease", renewal),
    },
  };
}

/** Full term: it ends nothing. The grant goes on until it is released or runs out. */
export function revoking(now: number, token: number): Write<LeaseItem> {
  return { condition: equals("token", token), changes: { revoked: { token, at: now }, revision: nextRevision(now) } };
}

/** For a lease whose node is dead, and whose own term is over. Nothing that a caller can see changes. */
export function expiring(now: number, revision: number): Write<LeaseItem> {
  return { condition: hasRevision(revision), changes: { ttl: purgeAfter(now) } };
}

export const hasNoListener: Condition = missing("node.listens");

/** A lease whose node is only late must be released all the same, or it would come back when the node resumes. */
export function releasing(now: number, token: number): Write<LeaseItem> {
  return {
    condition: all(equals("token", token), isHeldAt(now)),
    changes: {
      token: REMOVE,
      acquiredAt: REMOVE,
      expiresAt: REMOVE,
      heldUntil: REMOVE,
      node: REMOVE,
      ...noOwnerEntry,
      ...noNameEntry,
      ttl: purgeAfter(now),
      revision: nextRevision(now),
    },
  };
}
