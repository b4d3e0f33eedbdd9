/** Getting a lease from the service, and waiting for it. Whatever is left in doubt goes to the orphans. */
import { hasCode, TenureError } from "../../contract/errors.ts";
import type { Lease } from "../../contract/shapes.ts";
import { type Countdown, Stopwatch } from "../../runtime/countdown.ts";
import { Watcher } from "../../runtime/watcher.ts";
import type { Context } from "../core/context.ts";
import { couldBeFrom, type LeaseRequest } from "../core/orphans.ts";
import type { CallOptions } from "../transport/caller.ts";
import { deadlineOf, Grant } from "./grant.ts";
import { LeaseReads } from "./lease-reads.ts";

/** Short enough that a lease passes on within a second of its release. */
export const DEFAULT_POLL_MS = 750;
const FIRST_POLL_MS = 25;
const JITTER = 0.1;
/** How often one acquire starts again because of its own lost replies. */
export const FRESH_STARTS = 5;

/** Somebody else has the lease. For a fair lock, `lease` can be the first ticket that is in the way. */
export interface NotAcquired {
  acquired: false;
  holder: string;
  lease: Lease;
  /** How long until it could be free, if it is neither renewed nor released. */
  retryAfterMs: number;
}

export interface Waiting extends CallOptions {
  /** Default: one try. */
  patience?: Countdown;
  pollMs?: number;
}

export function repliesAreLate(): TenureError {
  return new TenureError("UNAVAILABLE", "the lease was granted, but each reply came after its term; raise ttlMs");
}

export async function acquire(
  context: Context,
  request: LeaseRequest,
  waiting: Waiting = {},
): Promise<Grant | NotAcquired> {
  const { caller, runtime, orphans } = context;
  const { patience, pollMs, ...options } = waiting;
  orphans.requireRoom();
  // One ID through the whole wait: if an unanswered attempt lands meanwhile, the next one is recognised as its retry.
  let requestId = runtime.randomId();
  let inDoubt = false;
  const onDoubt = (): void => {
    inDoubt = true;
  };
  const startAfresh = (): void => {
    if (inDoubt) orphans.add(request, { requestId });
    requestId = runtime.randomId();
    inDoubt = false;
  };

  try {
    for (let freshStarts = 0; freshStarts <= FRESH_STARTS; ) {
      const sinceSent = new Stopwatch(runtime);
      try {
        const granted = await caller.call("acquireLease", { ...request, requestId }, { ...options, onDoubt });
        const { lease, mayLandAgain } = granted;
        const deadline = deadlineOf(sinceSent, granted);
        const grant = new Grant(context, request, lease, deadline, inDoubt || mayLandAgain ? requestId : undefined);
        inDoubt = false;
        if (request.node || deadline.remainingMs > 0) return grant;
        await grant.release(options);
      } catch (error) {
        if (hasCode(error, "LEASE_HELD")) {
          const { current, retryAfterMs = 0 } = error;
          const lease = current as Lease;
          // The grant that has just refused this request is not its own, whatever its label.
          const mayBeOurs = (seen: Lease): boolean =>
            inDoubt && seen.token !== lease.token && couldBeFrom(seen, request);
          if (await orphans.clear(lease, options)) freshStarts++;
          else if (patience && patience.remainingMs > 0)
            await untilFree(context, request, waiting, retryAfterMs, mayBeOurs);
          else return { acquired: false, holder: lease.holder, lease, retryAfterMs };
          continue;
        }
        if (!hasCode(error, "SUPERSEDED")) throw error;
        onDoubt();
      }
      freshStarts++;
      startAfresh();
    }
    throw repliesAreLate();
  } finally {
    startAfresh();
  }
}

/** Reads until the lease is worth a write, waking at its holder's deadline. It always waits at least once. */
export async function untilFree(
  context: Context,
  { cluster, name }: Pick<Lease, "cluster" | "name">,
  { patience, pollMs = DEFAULT_POLL_MS, ...options }: Waiting,
  freeInMs: number,
  mayBeOurs?: (lease: Lease) => boolean,
): Promise<void> {
  const pace = { firstMs: FIRST_POLL_MS, everyMs: pollMs, deadline: patience, jitter: JITTER, ...options };
  const watcher = new Watcher(context.runtime, pace);
  const reads = new LeaseReads(context, { cluster, name, pollMs, wake: () => watcher.wake() });
  const look = async (): Promise<boolean> => {
    if (patience && patience.remainingMs <= 0) return true;
    // Only the one that reads for the rest drifts, or the earliest of them all would set the pace.
    pace.jitter = reads.isFollowing ? 0 : JITTER;
    const { lease, retryAfterMs } = await reads.read(options);
    reads.rest();
    watcher.lookWithin(retryAfterMs);
    return retryAfterMs === 0 || (lease !== null && (mayBeOurs?.(lease) || context.orphans.isKnown(lease)));
  };
  await watcher
    .lookWithin(freeInMs)
    .waitUntil(look)
    .finally(() => reads.close());
}
