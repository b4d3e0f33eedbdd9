/**
 * A cluster's leases and queues by name. They are entered in the index of additional keys, under partition keys of their
 * own, so that listing them takes no new index. Whoever reads that index checks each item, and so passes over the other's.
 */
import type { Deadline } from "../../runtime/deadline.ts";
import { digest } from "../../runtime/digest.ts";
import { above, atLeast, type Changes, equals, REMOVE } from "./expression.ts";
import type { Hit } from "./owner-index.ts";
import type { Table } from "./table.ts";
import { byAdditionalKey } from "./tables.ts";

/** An index partition takes 1,000 writes a second, and a grant and its release make one each. */
const SHARDS = { lease: 16, queue: 4 } as const;

export type NamedKind = keyof typeof SHARDS;

export interface NameEntry {
  linkPk?: string;
  linkSk?: string;
}

export const noNameEntry: Changes<NameEntry> = { linkPk: REMOVE, linkSk: REMOVE };

/** Each kind's shards, one after another. A position begins with a place in this list. */
const parts = (["lease", "queue"] as const).flatMap((kind) =>
  Array.from({ length: SHARDS[kind] }, (_, shard) => ({ kind, shard })),
);
const PART_RADIX = 36;

function partitionOf(kind: NamedKind, cluster: string, shard: number): string {
  return `\u0000${digest([kind, cluster, shard], 16)}`;
}

export function nameEntry(kind: NamedKind, { cluster, name }: { cluster: string; name: string }): Required<NameEntry> {
  const shard = Buffer.from(digest(name, 4), "base64url").readUInt8() % SHARDS[kind];
  return { linkPk: partitionOf(kind, cluster, shard), linkSk: name };
}

export async function* hitsByName(
  table: Table,
  deadline: Deadline,
  { cluster, prefix, after = "0", limit }: { cluster: string; prefix: string; after?: string; limit: number },
): AsyncGenerator<Hit> {
  const { name: index, partitionKey, sortKey } = byAdditionalKey;
  const first = Number.parseInt(after.charAt(0), PART_RADIX);
  for (const [place, { kind, shard }] of parts.entries()) {
    if (!(place >= first)) continue;
    const resumed = place === first && after.length > 1 ? above(sortKey, after.slice(1)) : undefined;
    const range = resumed ?? (prefix === "" ? undefined : atLeast(sortKey, prefix));
    const rows = table.query<{ pk: string; linkSk: string }>(deadline, {
      index,
      key: [equals(partitionKey, partitionOf(kind, cluster, shard)), range],
      limit,
    });
    for await (const { pk, linkSk } of rows) {
      if (!linkSk.startsWith(prefix)) break;
      yield { pk, position: `${place.toString(PART_RADIX)}${linkSk}` };
    }
  }
}
