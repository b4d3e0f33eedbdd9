import { HOUR_MS } from "../../contract/limits.ts";
import { above, type Condition, not } from "./expression.ts";

/** An item has the lowest format that can hold it, so that a rollback refuses only what it would damage. */
export const formats = { plain: 1, session: 2 } as const;
const LATEST_FORMAT = formats.session;

export interface Key {
  pk: string;
  sk?: string;
}

export interface Item extends Key {
  v: number;
  /** When DynamoDB may purge the item, in epoch seconds. */
  ttl?: number;
}

/**
 * Rising tokens: a purged key starts again from the clock, which must by then be past every revision that the key had.
 * Slow clocks and late requests can use up an hour of this margin between them.
 */
const PURGE_MARGIN_MS = 2 * HOUR_MS;

export function purgeAfter(unusedFrom: number): number {
  return Math.ceil((unusedFrom + PURGE_MARGIN_MS) / 1000);
}

/** After a rollback, an item of a later format is neither overwritten nor misread. */
export const hasKnownFormat: Condition = not(above("v", LATEST_FORMAT));

export function opened<Stored extends Item>(item: Record<string, unknown>): Stored {
  if (item.v !== formats.plain && item.v !== formats.session)
    throw new Error(`an item has format ${item.v}; this release reads up to ${LATEST_FORMAT}`);
  return item as unknown as Stored;
}

/** Text that cannot run into whatever follows it in a key. No text in a key is longer than 999 characters. */
export function delimited(text: string): string {
  return `${String(text.length).padStart(3, "0")}${text}`;
}
