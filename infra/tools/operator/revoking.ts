import type { Calls } from "../../../shared/client/core/paging.ts";
import type { Lease, Result } from "../../../shared/client/index.ts";
import { hasCode, isOutage } from "../../../shared/contract/errors.ts";
import { Countdown } from "../../../shared/runtime/countdown.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { Watcher } from "../../../shared/runtime/watcher.ts";
import { evict } from "./nodes.ts";
import { type Audience, settle } from "./outcomes.ts";

const POLL_MS = 1000;

export interface Revocation {
  cluster: string;
  name: string;
  token?: number;
  /** Evicts a holder's node that cannot be told. Otherwise that is refused with `LEASE_HELD`. */
  evict?: boolean;
}

export function grantsIn({ lease, tickets }: Pick<Result<"revokeLease">, "lease" | "tickets">): Lease[] {
  return lease ? [lease, ...tickets] : tickets;
}

/** The lease of this name, and the tickets of its queue. */
export async function grantsOf(
  calls: Calls,
  { cluster, name }: Pick<Lease, "cluster" | "name">,
): Promise<Result<"revokeLease">> {
  const [{ lease, retryAfterMs, now }, { queue }] = await Promise.all([
    calls.call("getLease", { cluster, name }),
    calls.call("getQueue", { cluster, name }),
  ]);
  return { lease, tickets: queue?.tickets ?? [], retryAfterMs, now };
}

export async function revoke(
  calls: Calls,
  { evict: evicts, ...input }: Revocation,
  audience: Audience,
): Promise<Result<"revokeLease">> {
  const all = await grantsOf(calls, input);
  const isMeant = ({ token, granted = true }: Lease & { granted?: boolean }): boolean =>
    input.token === undefined ? granted : token === input.token;
  const meant = { lease: all.lease && isMeant(all.lease) ? all.lease : null, tickets: all.tickets.filter(isMeant) };
  const tokens = new Set(grantsIn(meant).map(({ token }) => token));
  async function look(reads: Calls): Promise<Result<"revokeLease"> | false> {
    const after = await grantsOf(reads, input);
    const isDone = grantsIn(after).every(({ token, revokedAt }) => !tokens.has(token) || revokedAt !== undefined);
    return isDone && { ...after, ...meant };
  }
  const write = (token: number | undefined): Promise<Result<"revokeLease">> =>
    settle(calls, audience, () => calls.call("revokeLease", { ...input, token }), look);
  try {
    return await write(input.token);
  } catch (error) {
    const lease = hasCode(error, "LEASE_HELD") ? (error.current as Lease) : undefined;
    if (!lease?.node || !evicts) throw error;
    await evict(calls, lease.node, audience);
    return write(lease.token);
  }
}

/** Whether all of these grants of one name are over in time. */
export async function endsWithin(calls: Calls, grants: Lease[], waitMs: number): Promise<boolean> {
  const tokens = new Set(grants.map(({ token }) => token));
  const look = (): Promise<boolean> =>
    grantsOf(calls, grants[0] as Lease).then(
      (found) => !grantsIn(found).some(({ token }) => tokens.has(token)),
      // They have been revoked all the same.
      (error: unknown) => !isOutage(error) && Promise.reject(error),
    );
  const deadline = Countdown.start(systemRuntime, waitMs);
  return (await new Watcher(systemRuntime, { everyMs: POLL_MS, deadline }).until(look)) ?? false;
}
