import { LRUCache } from "lru-cache";
import { printable, quote, TenureError } from "../../contract/errors.ts";
import { isObject, key } from "../../contract/fields.ts";
import { failuresOf } from "../../runtime/concurrency.ts";
import { abortable } from "../../runtime/signals.ts";
import { requireArgument } from "../core/arguments.ts";
import type { Context } from "../core/context.ts";
import { leaseId } from "../core/orphans.ts";
import { acquire } from "../locks/acquire.ts";
import { type Grant, lostAmong } from "../locks/grant.ts";
import { lockName, processLabel } from "../locks/names.ts";
import type { CallOptions } from "../transport/caller.ts";
import { type LockId, rethrowFor } from "./locker-errors.ts";

const REMEMBERED_CLAIMS = 100_000;

interface Lock {
  id: LockId;
  name: string;
  holder: string;
  taken: Promise<Grant>;
  /** Set once `taken` has resolved. */
  grant?: Grant;
}

/** Who has each lock in this process. A claim that is forgotten only costs the request that it would have saved. */
export type LocalClaims = LRUCache<string, Lock>;

export function localClaims(): LocalClaims {
  return new LRUCache({ maxSize: REMEMBERED_CLAIMS, sizeCalculation: () => 1 });
}

function leaseNameOf(lockId: LockId): string {
  if (!isObject(lockId)) return lockName(requireArgument("lockId", key, lockId));
  const column = lockId.column === "" ? "" : requireArgument("lockId.column", key, lockId.column);
  return lockName([requireArgument("lockId.key", key, lockId.key), column]);
}

function describe(ids: readonly LockId[]): string {
  return printable(ids.map((id) => JSON.stringify(id)).join(", "));
}

function idsOf(locks: readonly Lock[]): LockId[] {
  return locks.map(({ id }) => id);
}

/** One that is still being taken has not. */
function hasExpired({ grant }: Lock): boolean {
  return grant !== undefined && grant.deadline.remainingMs <= 0;
}

/** The locks of one transaction. */
export class Transaction {
  private readonly holder: string;
  private readonly locks = new Map<string, Lock>();
  /** Locks whose release failed. They no longer count as held. */
  private readonly undeleted = new Set<Lock>();

  constructor(
    private readonly context: Context,
    private readonly claims: LocalClaims,
    private readonly cluster: string,
    private readonly ttlMs: number,
  ) {
    this.holder = `${processLabel()} tx ${context.runtime.randomId()}`;
  }

  async lock(id: LockId, options: CallOptions): Promise<{ token: number }> {
    const name = leaseNameOf(id);
    const earlier = this.locks.get(name);
    const lock = earlier ?? this.claim(id, name, options);
    // The first call's signal is in the request itself, so that it rejects only once its local claim is gone.
    const { lease } = await abortable(lock.taken, earlier && options.signal);
    if (this.locks.get(name) === lock) return { token: lease.token };
    throw new TenureError("LEASE_LOST", `deleted while it was being taken: ${describe([lock.id])}`);
  }

  async check(options: CallOptions): Promise<void> {
    const asked = [...this.locks.values()];
    const [failure] = await abortable(failuresOf(asked.map((lock) => lock.taken)), options.signal);
    const taken = asked.filter((lock) => lock.grant);
    const missing = idsOf(asked.filter((lock) => !lock.grant));
    if (missing.length > 0) {
      const cause = failure instanceof TenureError ? failure : new TenureError("LEASE_LOST", "it was given up on");
      rethrowFor(missing, `not taken: ${describe(missing)}: ${cause.message}`)(cause);
    }
    const unexpired = taken.flatMap((lock) => (lock.grant && !hasExpired(lock) ? lock.grant : []));
    const lost = await lostAmong(this.context, this.cluster, unexpired, options).catch(rethrowFor(idsOf(taken)));
    // The answer took time to come, in which a lock may have expired or been deleted.
    const ids = idsOf(
      taken.filter((lock) => lost.has(lock.name) || hasExpired(lock) || this.locks.get(lock.name) !== lock),
    );
    if (ids.length > 0) rethrowFor(ids)(new TenureError("LEASE_LOST", `expired or lost: ${describe(ids)}`));
  }

  async unlock(options: CallOptions): Promise<void> {
    const releasing = [...this.undeleted, ...this.locks.values()];
    this.locks.clear();
    const failures = await failuresOf(releasing.map((lock) => this.release(lock, options)));
    const ids = idsOf(releasing.filter((lock) => this.undeleted.has(lock)));
    if (failures.length > 0) rethrowFor(ids, `not released: ${describe(ids)}`)(failures[0]);
  }

  private async release(lock: Lock, options: CallOptions): Promise<void> {
    this.undeleted.add(lock);
    const grant = await lock.taken.catch(() => undefined);
    await grant?.release(options).finally(() => this.unclaim(lock));
    this.undeleted.delete(lock);
  }

  private claim(id: LockId, name: string, options: CallOptions): Lock {
    const { cluster, holder, ttlMs } = this;
    const heldBy = (other: string): string => `the lock ${describe([id])} is held by ${quote(other)}`;
    const rival = this.claims.get(leaseId({ cluster, name }));
    if (rival && !hasExpired(rival))
      throw new TenureError("LEASE_HELD", heldBy(rival.holder), { current: rival.grant?.lease });

    const take = async (): Promise<Grant> => {
      const got = await acquire(this.context, { cluster, name, holder, ttlMs }, options);
      if (!got.acquired) {
        throw new TenureError("LEASE_HELD", heldBy(got.holder), { current: got.lease, retryAfterMs: got.retryAfterMs });
      }
      lock.grant = got;
      return got;
    };
    const taken = take().catch((error: unknown) => {
      this.unclaim(lock);
      if (this.locks.get(name) === lock) this.locks.delete(name);
      throw error;
    });
    const lock: Lock = { id: isObject(id) ? { key: id.key, column: id.column } : id, name, holder, taken };
    this.claims.set(leaseId({ cluster, name }), lock);
    this.locks.set(name, lock);
    return lock;
  }

  /** Never ends a successor's claim. */
  private unclaim(lock: Lock): void {
    const id = leaseId({ cluster: this.cluster, name: lock.name });
    if (this.claims.peek(id) === lock) this.claims.delete(id);
  }
}
