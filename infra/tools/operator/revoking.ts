import type { Calls } from "../../../shared/client/core/paging.ts";
import type { Lease, Result } from "../../../shared/client/index.ts";
import { hasCode } from "../../../shared/contract/errors.ts";
import { Countdown } from "../../../shared/runtime/countdown.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { Watcher } from "../../../shared/runtime/watcher.ts";
import { evict } from "./nodes.ts";

const POLL_MS = 1000;

export interface Revocation {
  cluster: string;
  name: string;
  token?: number;
  /** Evicts a holder's node that cannot be told. Otherwise that is refused with `LEASE_HELD`. */
  evict?: boolean;
}

export function grantsIn({ lease, tickets }: Result<"revokeLease">): Lease[] {
  return lease ? [lease, ...tickets] : tickets;
}

export async function revoke(calls: Calls, { evict: evicts, ...input }: Revocation): Promise<Result<"revokeLease">> {
  try {
    return await calls.call("revokeLease", input);
  } catch (error) {
    const lease = hasCode(error, "LEASE_HELD") ? (error.current as Lease) : undefined;
    if (!lease?.node || !evicts) throw error;
    await evict(calls, lease.node);
    return calls.call("revokeLease", { ...input, token: lease.token });
  }
}

/** Whether all of these grants of one name are over in time. */
export async function endsWithin(calls: Calls, grants: Lease[], waitMs: number): Promise<boolean> {
  const { cluster, name } = grants[0] as Lease;
  const tokens = new Set(grants.map(({ token }) => token));
  const look = async (): Promise<boolean> => {
    const [{ lease }, { queue }] = await Promise.all([
      calls.call("getLease", { cluster, name }),
      calls.call("getQueue", { cluster, name }),
    ]);
    return ![lease, ...(queue?.tickets ?? [])].some((grant) => grant && tokens.has(grant.token));
  };
  const deadline = Countdown.start(systemRuntime, waitMs);
  return (await new Watcher(systemRuntime, { everyMs: POLL_MS, deadline }).until(look)) ?? false;
}
