/** How long a record lives after a write. */
import { NEVER } from "../../../contract/limits.ts";
import type { Condition } from "../../store/expression.ts";
import type { RecordItem } from "../../store/record-item.ts";
import { endsBy, hasExpiry } from "../../store/record-writes.ts";

/** The expiry that a write made at `now` gives, and the condition on which that is right. */
export type Life = (now: number) => { expiresAt: number; condition?: Condition };

export const forGood: Life = () => ({ expiresAt: NEVER });

/** For a new record, or a write whose other conditions show what it replaces. */
export function lasting(ttlMs: number): Life {
  return (now) => ({ expiresAt: now + ttlMs });
}

/** Kept: a kept record stays so. With `onlyLengthens`, any other expiry that is later stays too. */
export function renewed(stored: RecordItem | undefined, ttlMs: number, onlyLengthens: boolean = false): Life {
  return (now) => {
    const latest = onlyLengthens ? now + ttlMs : NEVER - 1;
    const { expiresAt = 0 } = stored ?? {};
    return expiresAt > latest
      ? { expiresAt, condition: hasExpiry(expiresAt) }
      : { expiresAt: now + ttlMs, condition: endsBy(latest) };
  };
}
