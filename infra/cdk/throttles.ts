/**
 * Each route has a token bucket of its own, but all of them draw on one quota for the account and Region.
 * Heartbeats are safe from a flood on the other routes only while all the routes together fit that quota.
 */
import { type OperationName, operationNames } from "../../shared/contract/operations.ts";

export interface Throttle {
  /** Requests a second, sustained. */
  readonly rateLimit: number;
  /** Requests at once: the size of the bucket. */
  readonly burstLimit: number;
}

export type RouteThrottles = Readonly<Partial<Record<OperationName, Throttle>>>;

/** API Gateway's default in most Regions. Lambda's default concurrency of 1,000 admits the same rate. */
export const accountQuota: Throttle = { rateLimit: 10_000, burstLimit: 5000 };

export const defaultThrottle: Throttle = { rateLimit: 350, burstLimit: 175 };
const heartbeatThrottle: Throttle = { rateLimit: 1000, burstLimit: 500 };

/** Each route's limit, as a multiple of the default. `heartbeat` has none, so that a lower default cannot starve it. */
const shares: Record<Exclude<OperationName, "heartbeat">, number> = {
  // A drain saves every session within seconds, and transfers them in batches.
  updateRecord: 4,
  transferRecords: 2,

  // Each carries many sessions, or up to 750 KB of one. A node that writes all the time makes about 50 commits a second.
  commitStorage: 2.5,
  readParts: 0.5,
  loadStorage: 0.4,
  writeParts: 0.25,

  // Once or more in the life of each session or lease.
  createRecord: 1,
  claimRecord: 1,
  tryAdoptRecord: 1,
  retrieveRecord: 1,
  deleteRecord: 1,
  acquireLease: 1,
  renewLease: 1,
  releaseLease: 1,
  storeRecord: 0.5,
  retrieveRecordsByAdditionalKey: 0.5,
  takeTicket: 0.3,
  releaseTicket: 0.3,

  // Polled by each node or waiter.
  listNodes: 1,
  getLease: 0.7,
  checkTicket: 0.4,
  renewTickets: 0.3,
  getNode: 0.5,
  checkLeases: 0.5,
  getLeases: 0.45,
  readNotices: 0.4,
  listDueSessions: 0.1,
  wakeSessions: 0.15,
  tidyStorage: 0.05,

  // When a node starts, stops or dies. Those that read or move records take 100 at a time.
  retrieveRecordsByOwner: 0.3,
  tryAdoptRecords: 0.2,
  sweepNode: 0.2,
  getConfig: 0.15,
  joinCluster: 0.15,
  updateNode: 0.15,
  leaveCluster: 0.15,
  askNode: 0.05,

  // By operators.
  importSession: 0.2,
  listSessions: 0.06,
  listLeases: 0.06,
  getQueue: 0.06,
  evictNode: 0.03,
  revokeLease: 0.03,
};

/** Every route's limit: the one that was chosen for it, or else its share of `base`. */
export function throttlesOf(chosen: RouteThrottles, base: Throttle = defaultThrottle): Map<OperationName, Throttle> {
  function byNeed(name: OperationName): Throttle {
    if (name === "heartbeat") return heartbeatThrottle;
    return {
      rateLimit: Math.ceil(base.rateLimit * shares[name]),
      burstLimit: Math.ceil(base.burstLimit * shares[name]),
    };
  }
  return new Map(operationNames.map((name) => [name, chosen[name] ?? byNeed(name)]));
}

/** Says so if a flood on every route would exhaust the account's quota. */
export function quotaWarning(throttles: Map<OperationName, Throttle>): string | undefined {
  const total = (limit: keyof Throttle): number => [...throttles.values()].reduce((sum, each) => sum + each[limit], 0);
  const [rate, burst] = [total("rateLimit"), total("burstLimit")];
  if (rate <= accountQuota.rateLimit && burst <= accountQuota.burstLimit) return undefined;
  return (
    `The route throttles add up to ${rate} requests a second with a burst of ${burst}, and API Gateway's default ` +
    `quota is ${accountQuota.rateLimit} with ${accountQuota.burstLimit}. Unless this account's is higher, ` +
    "a flood of other calls can starve heartbeats."
  );
}
