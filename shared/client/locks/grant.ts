import { quote, TenureError } from "../../contract/errors.ts";
import { limits } from "../../contract/limits.ts";
import type { Lease } from "../../contract/shapes.ts";
import { chunksOf, mapConcurrently } from "../../runtime/concurrency.ts";
import type { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import type { Context } from "../core/context.ts";
import type { LeaseRequest } from "../core/orphans.ts";
import { relyOn } from "../terms/term.ts";
import type { CallOptions } from "../transport/caller.ts";

const CHECKS_AT_ONCE = 4;

/** The end of a lease's own term. */
export function deadlineOf(sinceSent: Stopwatch, { lease, now }: { lease: Lease; now: number }): Countdown {
  return relyOn(sinceSent, { now, expiresAt: lease.expiresAt ?? now });
}

/** One acquire that succeeded, and the way to give it back. Nothing here renews it. */
export class Grant {
  readonly acquired = true;
  private released: Promise<void> | undefined;
  private isOrphaned = false;

  constructor(
    private readonly context: Context,
    private readonly request: LeaseRequest,
    readonly lease: Lease,
    /** The end of its own term. */
    readonly deadline: Countdown,
    /** The ID of the acquire, if an attempt at it could still land. */
    private strayRequestId: string | undefined,
  ) {}

  /** Safe to repeat. If it fails, it is also repeated in the background. */
  release(options?: CallOptions): Promise<void> {
    const { caller, orphans } = this.context;
    const { cluster, name, token } = this.lease;
    if (this.strayRequestId) orphans.add(this.request, { requestId: this.strayRequestId });
    this.strayRequestId = undefined;
    this.released ??= caller.ownCall("releaseLease", { cluster, name, token, from: this.request.from }, options).then(
      () => {},
      (error: unknown) => {
        this.released = undefined;
        if (!this.isOrphaned) orphans.add(this.request, { token });
        this.isOrphaned = true;
        if (!(error instanceof TenureError)) throw error;
        throw new TenureError(error.code, `could not release ${quote(name)}: ${error.message}`, { cause: error });
      },
    );
    return this.released;
  }
}

/** The names of the grants that the service counts as lost. */
export async function lostAmong(
  { caller }: Context,
  cluster: string,
  grants: readonly Grant[],
  options?: CallOptions,
): Promise<Set<string>> {
  const leases = grants.map(({ lease: { name, token } }) => ({ name, token }));
  const results = await mapConcurrently(chunksOf(leases, limits.batch), CHECKS_AT_ONCE, (leases) =>
    caller.call("checkLeases", { cluster, leases }, options),
  );
  return new Set(results.flatMap((result) => result.lost));
}
