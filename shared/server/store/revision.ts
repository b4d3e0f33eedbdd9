import { type Condition, type Expression, equals, plus, storedOr } from "./expression.ts";

/**
 * Rising tokens: one more than is stored. A key with no item starts from the clock in microseconds, which is past
 * whatever it had before it was purged, since no item takes a million writes a second.
 */
export function nextRevision(now: number): Expression {
  return plus(storedOr("revision", now * 1000), 1);
}

export function hasRevision(revision: number | undefined): Condition {
  return revision === undefined ? undefined : equals("revision", revision);
}
