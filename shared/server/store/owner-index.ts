/** The `byOwner` index. Its keys are hashes, which keeps items small. Every hit is checked against its item anyway. */
import { type Share, SLICES } from "../../contract/fleet-fields.ts";
import type { NodeRef } from "../../contract/shapes.ts";
import type { Deadline } from "../../runtime/deadline.ts";
import { digest } from "../../runtime/digest.ts";
import { between, type Changes, equals, REMOVE } from "./expression.ts";
import type { Table } from "./table.ts";
import { byOwner } from "./tables.ts";

/** A failover moves all of a node's entries at once, and one index partition takes 1,000 writes a second. */
const SHARDS = 4;
const HASH_LENGTH = 16;
const EPOCH_DIGITS = 16;
/** A hash's characters, in the order in which they sort. Its first two give its slice. */
const SORTED = "-0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZ_abcdefghijklmnopqrstuvwxyz";

export type OwnedKind = "record" | "lease";

export interface OwnerEntry {
  ownerPk?: string;
  /** The epoch, so that a listing of earlier epochs skips the current one's entries, and then the item's hash. */
  ownerSk?: string;
}

/** A row of an index. `position` says where a later query should go on from. */
export interface Hit {
  pk: string;
  position: string;
}

export const noOwnerEntry: Changes<OwnerEntry> = { ownerPk: REMOVE, ownerSk: REMOVE };

function partitionOf(kind: OwnedKind, { cluster, nodeId }: Omit<NodeRef, "epoch">, shard: number): string {
  return `${digest([kind, cluster, nodeId], HASH_LENGTH)}${shard}`;
}

function epochPrefix(epoch: number): string {
  return String(epoch).padStart(EPOCH_DIGITS, "0");
}

export function ownerEntry(kind: OwnedKind, pk: string, node: NodeRef): Required<OwnerEntry> {
  const itemHash = digest(pk, HASH_LENGTH);
  const shard = Buffer.from(itemHash, "base64url").readUInt8() % SHARDS;
  return { ownerPk: partitionOf(kind, node, shard), ownerSk: `${epochPrefix(node.epoch)}${itemHash}` };
}

/** True lookups: a lagging index can list one item under two epochs of a node, and only the current entry counts. */
export function isCurrentEntry(hit: Hit, item: OwnerEntry): boolean {
  return hit.position.slice(1) === item.ownerSk;
}

export interface OwnerQuery extends Omit<NodeRef, "epoch"> {
  kind: OwnedKind;
  maxEpoch?: number;
  /** Of the records of `maxEpoch`. Those of earlier epochs go with the first slice. */
  share?: Share;
  after?: string;
  limit: number;
}

/** "!" sorts before every character of a key, and "~" after. */
function startOf(epoch: number, slice: number): string {
  if (slice === 0) return "!";
  return `${epochPrefix(epoch)}${slice === SLICES ? "~" : `${SORTED[slice >> 6]}${SORTED[slice & 63]}`}`;
}

export async function* hitsByOwner(table: Table, deadline: Deadline, query: OwnerQuery): AsyncGenerator<Hit> {
  const { from = 0, to = SLICES } = query.share ?? {};
  // Each heir starts at a shard of its own, so that they do not all empty the same one at once.
  const homeShard = Math.floor((from * SHARDS) / SLICES) % SHARDS;
  const { kind, maxEpoch = Number.MAX_SAFE_INTEGER, after = String(homeShard), limit } = query;
  const firstShard = Number(after[0]);
  const order = Array.from({ length: SHARDS }, (_, step) => (homeShard + step) % SHARDS);
  const [start, high] = [startOf(maxEpoch, from), startOf(maxEpoch, to)];
  for (const shard of order.slice(order.indexOf(firstShard))) {
    const resumed = `${after.slice(1)}!`;
    const low = shard === firstShard && resumed > start ? resumed : start;
    if (low >= high) continue;
    const rows = table.query<{ pk: string; ownerSk: string }>(deadline, {
      index: byOwner.name,
      key: [equals(byOwner.partitionKey, partitionOf(kind, query, shard)), between(byOwner.sortKey, low, high)],
      limit,
    });
    for await (const row of rows) yield { pk: row.pk, position: `${shard}${row.ownerSk}` };
  }
}
