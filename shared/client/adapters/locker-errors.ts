import { hasCode, TenureError } from "../../contract/errors.ts";

/** A name, or a key and a column. */
export type LockId = string | { key: string; column: string };

/** What a `Locker` rejects with: either temporary or permanent. */
export class LockingError extends TenureError {
  constructor(
    /** The locks that it is about. */
    readonly lockIds: readonly LockId[],
    cause: TenureError,
    message: string = cause.message,
  ) {
    super(cause.code, message, { cause, current: cause.current, retryAfterMs: cause.retryAfterMs });
  }
}

/** Contention (`LEASE_HELD`), an expiry (`LEASE_LOST`) or an outage. The transaction may work if it is run again. */
export class TemporaryLockingError extends LockingError {
  override readonly name: string = "TemporaryLockingError";
}

/** Bad input, denied access or a broken deployment. */
export class PermanentLockingError extends LockingError {
  override readonly name: string = "PermanentLockingError";
}

/** Anything but a `TenureError`, such as the reason of the caller's own signal, is passed on as it is. */
export function rethrowFor(lockIds: readonly LockId[], message?: string): (error: unknown) => never {
  return (error) => {
    if (!(error instanceof TenureError) || error instanceof LockingError) throw error;
    const isTemporary = error.retryable || hasCode(error, "LEASE_LOST");
    throw new (isTemporary ? TemporaryLockingError : PermanentLockingError)(lockIds, error, message);
  };
}
