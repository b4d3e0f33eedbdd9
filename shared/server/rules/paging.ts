import { TenureError } from "../../contract/errors.ts";
import type { Paging } from "../../contract/fields.ts";
import { limits } from "../../contract/limits.ts";
import { digest } from "../../runtime/digest.ts";
import { KEYS_PER_READ } from "../store/table.ts";
import type { Call } from "./call.ts";
import { ReplyBudget } from "./reply-budget.ts";

/** Bounds the cost of one call when most rows are stale. The caller goes on from the cursor. */
const MAX_ROWS_PASSED_OVER = 1000;
const CHECKSUM_LENGTH = 8;
/** A key, and the shard that it is in. */
const MAX_POSITION_BYTES = limits.keyBytes + 1;

export interface Listing<Row, Entry> {
  /** What is being listed. A cursor works only for the listing that gave it. */
  scope: readonly unknown[];
  rows(after: string | undefined, limit: number): AsyncIterator<Row>;
  positionOf(row: Row): string;
  /** For each row in turn, its entry, or `undefined` if it does not belong in the listing. */
  entriesOf(rows: Row[]): AsyncIterable<Entry | undefined> | Iterable<Entry | undefined>;
}

export interface Page<Entry> {
  entries: Entry[];
  cursor?: string;
}

function cursorAt(scope: readonly unknown[], position: string): string {
  return `${digest([scope, position], CHECKSUM_LENGTH)}${Buffer.from(position).toString("base64url")}`;
}

function positionIn(scope: readonly unknown[], cursor: string): string {
  const position = Buffer.from(cursor.slice(CHECKSUM_LENGTH), "base64url").toString();
  // The checksum is no secret, and a position goes into a key condition, where DynamoDB limits its size.
  if (cursorAt(scope, position) === cursor && Buffer.byteLength(position) <= MAX_POSITION_BYTES) return position;
  throw new TenureError("INVALID_INPUT", "cursor must be one that this same listing returned");
}

export async function readPage<Row, Entry>(
  call: Call,
  { limit, cursor }: Paging,
  listing: Listing<Row, Entry>,
): Promise<Page<Entry>> {
  let position = cursor === undefined ? undefined : positionIn(listing.scope, cursor);
  // One row more than is wanted shows whether the page is the last, which saves the caller an empty one.
  const source = listing.rows(position, limit + 1);
  const waiting: Row[] = [];
  const entries: Entry[] = [];
  const budget = new ReplyBudget();
  const cutShort = (): Page<Entry> => ({ entries, cursor: cursorAt(listing.scope, position ?? "") });

  for (let passedOver = 0; ; ) {
    // Once rows have turned out stale, read them in bulk, however few entries are still wanted.
    const size = Math.min(KEYS_PER_READ, Math.max(limit - entries.length, passedOver));
    await fill(waiting, source, size + 1);
    const rows = waiting.splice(0, size);
    let index = 0;
    for await (const entry of listing.entriesOf(rows)) {
      if (entry === undefined) passedOver++;
      else if (entries.length < limit && budget.take(entry)) entries.push(entry);
      else return cutShort();
      position = listing.positionOf(rows[index++] as Row);
    }
    if (waiting.length === 0) return { entries };
    const isSlow = call.deadline.remainingMs < call.deadline.totalMs / 2;
    if (entries.length === limit || passedOver >= MAX_ROWS_PASSED_OVER || isSlow) return cutShort();
  }
}

async function fill<Row>(rows: Row[], source: AsyncIterator<Row>, length: number): Promise<void> {
  while (rows.length < length) {
    const next = await source.next();
    if (next.done) return;
    rows.push(next.value);
  }
}
