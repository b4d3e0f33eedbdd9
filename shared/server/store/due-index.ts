/** The `byDueTime` index: sessions by the time of their earliest timer, and receipts by the time of their next look. */
import { DUE_SHARDS } from "../../contract/limits.ts";
import type { Deadline } from "../../runtime/deadline.ts";
import { digest } from "../../runtime/digest.ts";
import { between, type Changes, equals, REMOVE } from "./expression.ts";
import type { Hit } from "./owner-index.ts";
import type { Table } from "./table.ts";
import { byDueTime } from "./tables.ts";

const TIME_DIGITS = 15;
const HASH_LENGTH = 8;

export interface DueEntry {
  duePk?: string;
  dueSk?: string;
}

/** A cluster's sessions, or with no cluster the receipts of all. */
type Agenda = { cluster?: string };

export const noDueEntry: Changes<DueEntry> = { duePk: REMOVE, dueSk: REMOVE };

function partitionOf({ cluster }: Agenda, shard: number): string {
  return `${cluster === undefined ? "" : digest(cluster, 2 * HASH_LENGTH)}${shard}`;
}

function timePrefix(at: number): string {
  return String(at).padStart(TIME_DIGITS, "0");
}

export function dueEntry(agenda: Agenda, pk: string, at: number): Required<DueEntry> {
  const hash = digest(pk, HASH_LENGTH);
  const shard = Buffer.from(hash, "base64url").readUInt8() % DUE_SHARDS;
  return { duePk: partitionOf(agenda, shard), dueSk: `${timePrefix(at)}${hash}` };
}

export function dueAtOf({ position }: Hit): number {
  return Number(position.slice(1, 1 + TIME_DIGITS));
}

export interface DueQuery extends Agenda {
  shards: readonly number[];
  since: number;
  until: number;
  after?: string;
  limit: number;
}

/** One shard after another, and in each the earliest first. */
export async function* hitsByDueTime(table: Table, deadline: Deadline, query: DueQuery): AsyncGenerator<Hit> {
  const { since, until, after = "", limit } = query;
  for (const shard of [...new Set(query.shards)].sort()) {
    // "!" sorts before every character of a hash, and "~" after.
    const [start, high] = [`${shard}${timePrefix(since)}`, `${shard}${timePrefix(until)}~`];
    const low = `${after}!` > start ? `${after}!` : start;
    if (low > high) continue;
    const rows = table.query<{ pk: string; dueSk: string }>(deadline, {
      index: byDueTime.name,
      key: [
        equals(byDueTime.partitionKey, partitionOf(query, shard)),
        between(byDueTime.sortKey, low.slice(1), high.slice(1)),
      ],
      limit,
    });
    for await (const { pk, dueSk } of rows) yield { pk, position: `${shard}${dueSk}` };
  }
}
