import { type ErrorCode, TenureError } from "../../../shared/contract/errors.ts";
import { Failure } from "../operator/failure.ts";

/** Those that `run` gives are high, where its command's own statuses seldom are. */
export const exitCodes = {
  OK: 0,
  FAILED: 1,
  USAGE: 2,
  NOT_FOUND: 3,
  REFUSED: 4,
  INCOMPLETE: 5,
  UNAVAILABLE: 69,
  INTERNAL: 70,
  OUTCOME_UNKNOWN: 74,
  HELD: 75,
  LEASE_LOST: 76,
  FORBIDDEN: 77,
  HELD_TOO_LONG: 124,
  CANNOT_EXECUTE: 126,
  COMMAND_NOT_FOUND: 127,
} as const;

type Kind = keyof typeof exitCodes;

const kinds: Record<ErrorCode, Kind> = {
  INVALID_INPUT: "USAGE",
  UNKNOWN_OPERATION: "USAGE",
  TOO_LARGE: "USAGE",
  FORBIDDEN: "FORBIDDEN",
  RECORD_NOT_FOUND: "NOT_FOUND",
  RECORD_EXISTS: "REFUSED",
  NOT_OWNER: "REFUSED",
  SEQUENCE_MISMATCH: "REFUSED",
  SUPERSEDED: "REFUSED",
  NODE_FENCED: "REFUSED",
  LEASE_HELD: "HELD",
  QUEUE_FULL: "HELD",
  NODE_ID_IN_USE: "HELD",
  LEASE_LOST: "LEASE_LOST",
  INTERNAL: "INTERNAL",
  UNAVAILABLE: "UNAVAILABLE",
  OUTCOME_UNKNOWN: "OUTCOME_UNKNOWN",
};

export function exitCodeOf(error: unknown): number {
  if (error instanceof TenureError) return exitCodes[kinds[error.code]];
  return exitCodes[error instanceof Failure ? error.code : "FAILED"];
}
