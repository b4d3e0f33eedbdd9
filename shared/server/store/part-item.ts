/** The items that a session's storage spills into. Each run has parts, and a receipt by which they can always be found. */
import { HOUR_MS } from "../../contract/limits.ts";
import { digest } from "../../runtime/digest.ts";
import { type DueEntry, dueEntry } from "./due-index.ts";
import { above, all, equals, missing, not, present, REMOVE, storedOr, type Write } from "./expression.ts";
import type { Item, Key } from "./item.ts";

/** Longer than a request can take to land, with the functions' clocks against it. */
export const RETIREMENT_MS = 40 * 60_000;

export interface RunName {
  primaryKey: string;
  run: string;
}

export interface PartItem extends Item {
  data: Uint8Array;
}

export interface ReceiptItem extends Item, DueEntry, RunName {
  /** The run has no part with this number or a higher one. */
  reserved: number;
  since: number;
  /** When it was first seen that no commit would name it. */
  retiredAt?: number;
}

function nameOf({ primaryKey, run }: RunName): string {
  return `${digest(primaryKey, 22)}${run}`;
}

export function partKey(name: RunName, number: number): Key {
  return { pk: `p#${nameOf(name)}.${number}` };
}

export function receiptKey(name: RunName): Key {
  return { pk: `g#${nameOf(name)}` };
}

export function reserving({ primaryKey, run }: RunName, reserved: number, now: number): Write<ReceiptItem> {
  const { duePk, dueSk } = dueEntry({}, receiptKey({ primaryKey, run }).pk, now + HOUR_MS);
  return {
    condition: not(above("reserved", reserved)),
    changes: { primaryKey, run, reserved, since: storedOr("since", now), duePk, dueSk: storedOr("dueSk", dueSk) },
  };
}

export function retiringRun(name: RunName, now: number): Write<ReceiptItem> {
  return {
    condition: all(present("run"), missing("retiredAt")),
    changes: { retiredAt: now, ...dueEntry({}, receiptKey(name).pk, now + RETIREMENT_MS) },
  };
}

/** For a run that is in use. It does not undo a retirement that was noted since the receipt was read. */
export function lookingAgain({ pk, dueSk = "" }: ReceiptItem, at: number): Write<ReceiptItem> {
  return { condition: equals("dueSk", dueSk), changes: { retiredAt: REMOVE, ...dueEntry({}, pk, at) } };
}
