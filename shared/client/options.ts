/** The options of the client and of its methods, each beside the rule that checks it. */
import { hostname } from "node:os";
import * as z from "zod/mini";
import { id, integer } from "../contract/fields.ts";
import { defaults } from "../contract/limits.ts";
import { nodeOperations } from "../contract/node-operations.ts";
import { type Runtime, systemRuntime } from "../runtime/runtime.ts";
import { durationMs, signal, waitMs } from "./core/arguments.ts";
import { DEFAULT_CACHED_RECORDS } from "./core/cache.ts";
import { DEFAULT_POLL_MS } from "./locks/acquire.ts";

/** What `connect` takes, whichever way it reaches the service. */
export interface ClientOptions {
  /** For nodes, leases and locks that name none. Default: `"default"`. */
  cluster?: string;
  /** For each call, retries included. Default: 15 s, and 60 s for a batch. */
  timeoutMs?: number;
  /** How many records the local cache keeps. Default: 10,000. */
  cacheSize?: number;
  /** The clocks, timers and randomness, for tests. */
  runtime?: Runtime;
}

export const clientOptionRules = {
  cluster: z._default(id, defaults.cluster),
  timeoutMs: z.optional(durationMs),
  cacheSize: z._default(integer(1, 10_000_000), DEFAULT_CACHED_RECORDS),
  runtime: z._default(z.custom<Runtime>(), () => systemRuntime),
};

export type ValidClientOptions = z.output<z.ZodMiniObject<typeof clientOptionRules>>;

/** For `tenure.join`. */
export interface JoinOptions {
  /** Default: this machine's host name. */
  nodeId?: string;
  /** Default: the client's. */
  cluster?: string;
  /** Where others should send requests for this node's records. */
  uris?: string[];
  /** Up to 8 short strings for peers to see, such as a zone and a version. */
  labels?: Record<string, string>;
  /** Default: 10,000. */
  heartbeatTimeoutMs?: number;
  /** How long to wait for an earlier run to give up the ID. Default: until its deadline, and a minute more. */
  waitMs?: number;
  /** The longest gap between a standby singleton's reads. Only a hand-over after a release waits for it. Default: 750. */
  singletonPollMs?: number;
  /** Ends the wait for the ID. */
  signal?: AbortSignal;
}

const {
  requestId: _,
  listens: _listens,
  runs: _runs,
  protocol: _protocol,
  ...joinFields
} = nodeOperations.joinCluster.input().shape;
export const joinOptions = z.object({
  ...joinFields,
  cluster: z.optional(id),
  nodeId: z._default(id, hostname),
  waitMs: z.optional(waitMs),
  singletonPollMs: z._default(durationMs, DEFAULT_POLL_MS),
  signal,
});
