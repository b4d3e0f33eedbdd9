/** Locks that belong to a transaction and expire by themselves, after JanusGraph's AbstractLocker. */
import * as z from "zod/mini";
import { TenureError } from "../../contract/errors.ts";
import { id, ttlMs } from "../../contract/fields.ts";
import { parseFields } from "../../contract/parse.ts";
import type { Clock } from "../../runtime/runtime.ts";
import { callOptionsOf } from "../core/arguments.ts";
import type { Context } from "../core/context.ts";
import { printsAs } from "../core/printing.ts";
import type { CallOptions } from "../transport/caller.ts";
import { type LockId, rethrowFor } from "./locker-errors.ts";
import { type LocalClaims, Transaction } from "./transaction.ts";

/** For `tenure.locker`. */
export interface LockerOptions {
  /** Default: the client's. */
  cluster?: string;
  /** Default: 300,000. */
  lockExpireMs?: number;
  /** The clock by which locks expire here. Default: the client's. */
  clock?: Pick<Clock, "now">;
}

/**
 * Locks that belong to a transaction, which is any object of yours.
 *
 * @example
 * await locker.writeLock("account-7", tx);
 * await locker.checkLocks(tx); // just before the commit
 * await locker.deleteLocks(tx);
 */
export interface Locker {
  /** Takes the lock, or rejects: it never waits. Resolves to the lock's fencing token. */
  writeLock(lockId: LockId, tx: object, options?: CallOptions): Promise<{ token: number }>;
  /** Asks the service afresh, and rejects naming each lock that has expired or been lost. */
  checkLocks(tx: object, options?: CallOptions): Promise<void>;
  /** Releases every lock of the transaction, going on past any failure. Calling it again retries those that failed. */
  deleteLocks(tx: object, options?: CallOptions): Promise<void>;
}

const lockerOptions = z.object({
  cluster: z.optional(id),
  lockExpireMs: z._default(ttlMs, 300_000),
  clock: z.optional(
    z.custom<Clock>((clock) => typeof (clock as Clock).now === "function", { error: "must have now()" }),
  ),
});

function checked(options: LockerOptions): z.output<typeof lockerOptions> {
  try {
    return parseFields("locker", lockerOptions, options);
  } catch (error) {
    return rethrowFor([])(error);
  }
}

export function createLocker(client: Context, claims: LocalClaims, given: LockerOptions): Locker {
  const { cluster = client.cluster, lockExpireMs, clock } = checked(given);
  const now = clock?.now.bind(clock);
  const context = now ? { ...client, runtime: { ...client.runtime, now, monotonic: now } } : client;
  const transactions = new WeakMap<object, Transaction>();

  async function within<T>(tx: object, step: (transaction: Transaction) => Promise<T>): Promise<T> {
    if (Object(tx) !== tx) throw new TenureError("INVALID_INPUT", "tx must be an object");
    const transaction = transactions.get(tx) ?? new Transaction(context, claims, cluster, lockExpireMs);
    transactions.set(tx, transaction);
    return step(transaction);
  }

  return printsAs<Locker>("Locker", {
    writeLock: (id, tx, options) =>
      within(tx, (it) => it.lock(id, callOptionsOf(options)).catch(rethrowFor([id]))).catch(rethrowFor([])),
    checkLocks: (tx, options) => within(tx, (it) => it.check(callOptionsOf(options))).catch(rethrowFor([])),
    deleteLocks: (tx, options) => within(tx, (it) => it.unlock(callOptionsOf(options))).catch(rethrowFor([])),
  });
}
