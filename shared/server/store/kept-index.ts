/** Kept records by key. Like leases, they are entered in the index of additional keys, under partition keys of their own. */
import type { Deadline } from "../../runtime/deadline.ts";
import { digest } from "../../runtime/digest.ts";
import { above, atLeast, equals } from "./expression.ts";
import type { NameEntry } from "./name-index.ts";
import type { Hit } from "./owner-index.ts";
import type { Table } from "./table.ts";
import { byAdditionalKey } from "./tables.ts";

/** An index partition takes 1,000 writes a second. A record is entered once, when it is first kept. */
const partitions = ["\u0000kept0", "\u0000kept1", "\u0000kept2", "\u0000kept3"];

export function keptEntry(primaryKey: string): NameEntry {
  const shard = Buffer.from(digest(primaryKey, 4), "base64url").readUInt8() % partitions.length;
  return { linkPk: partitions[shard], linkSk: primaryKey };
}

type Row = { pk: string; linkSk: string };

/** In the order of the keys' bytes, across all the shards. */
export async function* hitsByKey(
  table: Table,
  deadline: Deadline,
  { prefix, after, limit }: { prefix: string; after?: string; limit: number },
): AsyncGenerator<Hit> {
  const { name: index, partitionKey, sortKey } = byAdditionalKey;
  const range = after ? above(sortKey, after) : prefix === "" ? undefined : atLeast(sortKey, prefix);
  async function frontOf(rows: AsyncGenerator<Row>): Promise<(Row & { rows: typeof rows; order: Buffer })[]> {
    const { value: row } = await rows.next();
    return row?.linkSk.startsWith(prefix) ? [{ ...row, rows, order: Buffer.from(row.linkSk) }] : [];
  }
  const shards = partitions.map((partition) =>
    table.query<Row>(deadline, { index, key: [equals(partitionKey, partition), range], limit }),
  );
  const fronts = (await Promise.all(shards.map(frontOf))).flat();
  for (;;) {
    const first = fronts.sort((a, b) => a.order.compare(b.order)).shift();
    if (!first) return;
    yield { pk: first.pk, position: first.linkSk };
    fronts.push(...(await frontOf(first.rows)));
  }
}
