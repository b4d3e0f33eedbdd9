/** Leases that their caller keeps alive by calling `renewAllLeases`, after WebLogic's LeasingBasis. */
import { LRUCache } from "lru-cache";
import { quote, TenureError } from "../../contract/errors.ts";
import { heartbeatTimeoutMs, id, integer, ttlMs } from "../../contract/fields.ts";
import { limits } from "../../contract/limits.ts";
import type { Result } from "../../contract/operations.ts";
import { callOptionsOf, requireArgument } from "../core/arguments.ts";
import type { Context } from "../core/context.ts";
import { collect, pagesOf } from "../core/paging.ts";
import { printsAs } from "../core/printing.ts";
import { requireLeaseName } from "../locks/names.ts";
import type { CallOptions } from "../transport/caller.ts";
import { LeasingHolder } from "./leasing-holder.ts";

const MOST_OWNERS = 10_000;

/** The owner was late, so its leases may have passed to others. Its heartbeat has been recorded all the same. */
export class MissedHeartbeatError extends TenureError {
  override readonly name: string = "MissedHeartbeatError";

  constructor(readonly owner: string) {
    super("LEASE_LOST", `${quote(owner)} missed a heartbeat, so its leases may be lost`);
  }
}

/**
 * Leases whose heartbeats you send yourself.
 *
 * @example
 * const leasing = tenure.leasing();
 * if (await leasing.acquire("queue-1", "server-a", 30_000)) await leasing.renewAllLeases(30_000, "server-a");
 */
export interface Leasing {
  /** True if the lease is now this owner's, for `leaseTimeoutMs` or for as long as its heartbeats go on. */
  acquire(name: string, owner: string, leaseTimeoutMs: number, options?: CallOptions): Promise<boolean>;
  /** Does nothing unless the lease is this owner's. */
  release(name: string, owner: string, options?: CallOptions): Promise<void>;
  /** Null if there is none, or if it has missed its heartbeats. */
  findOwner(name: string, options?: CallOptions): Promise<string | null>;
  /** The last owner whose lease ended or is lost. */
  findPreviousOwner(name: string, options?: CallOptions): Promise<string | null>;
  /** One heartbeat, good for `healthCheckPeriodMs`. Resolves to the number of leases that the owner has. */
  renewAllLeases(healthCheckPeriodMs: number, owner: string, options?: CallOptions): Promise<number>;
  /** The owners whose deadline passed at least `gracePeriodMs` ago. */
  findExpiredLeases(gracePeriodMs: number, options?: CallOptions): Promise<string[]>;
}

export function createLeasing(context: Context, cluster: string): Leasing {
  const { caller } = context;
  const owners = new LRUCache<string, LeasingHolder>({
    max: MOST_OWNERS,
    memoMethod: (nodeId) => new LeasingHolder(context, { cluster, nodeId }),
  });
  const ownerOf = (nodeId: string): LeasingHolder => owners.memo(requireArgument("owner", id, nodeId));
  const read = (name: string, options?: CallOptions): Promise<Result<"getLease">> =>
    caller.call("getLease", { cluster, name }, callOptionsOf(options));

  return printsAs<Leasing>("Leasing", {
    async acquire(name, owner, leaseTimeoutMs, options) {
      requireLeaseName(name);
      requireArgument("leaseTimeoutMs", ttlMs, leaseTimeoutMs);
      return ownerOf(owner).acquire(name, leaseTimeoutMs, callOptionsOf(options));
    },
    release: async (name, owner, options) => ownerOf(owner).release(requireLeaseName(name), callOptionsOf(options)),
    async findOwner(name, options) {
      const { lease, nodeState } = await read(name, options);
      return lease && (nodeState ?? "alive") === "alive" ? lease.holder : null;
    },
    findPreviousOwner: async (name, options) => (await read(name, options)).previousHolder,
    async renewAllLeases(healthCheckPeriodMs, owner, given) {
      const options = callOptionsOf(given);
      const periodMs = requireArgument("healthCheckPeriodMs", heartbeatTimeoutMs, healthCheckPeriodMs);
      const self = ownerOf(owner);
      if (!(await self.isOnTime(periodMs, options))) throw new MissedHeartbeatError(owner);
      return self.countLeases(options);
    },
    async findExpiredLeases(gracePeriodMs, options) {
      const expiredForMs = requireArgument("gracePeriodMs", integer(0, limits.maxExpiredForMs), gracePeriodMs);
      const pages = pagesOf(caller, "listNodes", { cluster, expiredForMs }, callOptionsOf(options));
      return collect(pages, (page) => page.nodes.map((node) => node.nodeId));
    },
  });
}
