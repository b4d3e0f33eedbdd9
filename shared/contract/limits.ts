const KIB = 1024;
export const HOUR_MS = 3_600_000;
export const DAY_MS = 24 * HOUR_MS;

/** Kept: the `expiresAt` of a record that does not expire. It is the last second of 9999, so that it is still a date. */
export const NEVER = 253_402_300_799_000;

/** Rises whenever a node's client comes to need something new of the functions. */
export const PROTOCOL = 3;

export const limits = {
  keyBytes: 512,
  idBytes: 128,
  additionalKeys: 1000,
  additionalKeysBytes: 128 * KIB,
  attributesBytes: 128 * KIB,
  uris: 32,
  uriBytes: 1024,
  batch: 100,
  bodyBytes: 1024 * KIB,
  /** Half the exact integers, so that adding one with every write can never leave them. */
  maxSequence: 2 ** 52,
  maxTtlMs: 366 * DAY_MS,
  minHeartbeatTimeoutMs: 100,
  maxHeartbeatTimeoutMs: HOUR_MS,
  maxExpiredForMs: DAY_MS,
  maxPage: 1000,
  prefixes: 16,
  labels: 8,
  labelBytes: 64,
  maxWeight: 100,
  partitions: 1024,
  partitionSets: 16,
  refusedPartitions: 32,
  tickets: 256,
  renewedTickets: 16,
  permits: 1_000_000,
  maxTicketTtlMs: DAY_MS,
  storageBytes: 64 * KIB * KIB,
  storageNames: 250_000,
  storageDepth: 256,
  timers: 10_000,
  tailBytes: 8 * KIB,
  /** Three fit one call as base64, and each is just under 250 write units. */
  partBytes: 255_000,
  partsPerWrite: 3,
  partsPerRun: 4096,
  runs: 32,
} as const;

/** How many parts the index by due time has for each cluster. The nodes share them out. */
export const DUE_SHARDS = 4;

export const defaults = {
  cluster: "default",
  ttlMs: HOUR_MS,
  clockSkewMs: 500,
  heartbeatTimeoutMs: 10_000,
  page: 100,
} as const;

/** A handler answers within this time even if the table hangs. */
export const handlerDeadlineMs = { single: 5000, batch: 20_000 } as const;

/** No request lands 15 minutes after it was sent, and there are two hops. */
export const LATEST_LANDING_MS = 30 * 60_000;

/** A retry is recognised until this many later writes have reached its key. */
export const REMEMBERED_WRITES = 8;

/**
 * Honest outcome: a write that needed `needed` can only ever be revision `needed + 1`. While that revision is among
 * those that the item remembers, a request that is not in the history was not applied, and never will be.
 */
export function historyCovers(needed: number, current: number): boolean {
  return current > needed && current - needed <= REMEMBERED_WRITES;
}
