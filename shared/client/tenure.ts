import { type EventEmitter, setMaxListeners } from "node:events";
import * as z from "zod/mini";
import { quote, TenureError } from "../contract/errors.ts";
import { id, integer, isObject } from "../contract/fields.ts";
import { type Input, isOperationName, type OperationName, operations, type Result } from "../contract/operations.ts";
import { parseFields } from "../contract/parse.ts";
import { Limiter } from "../runtime/limiter.ts";
import { inTime, withAnySignal } from "../runtime/signals.ts";
import { createLeasing, type Leasing } from "./adapters/leasing.ts";
import { createLocker, type Locker, type LockerOptions } from "./adapters/locker.ts";
import { localClaims } from "./adapters/transaction.ts";
import { Membership } from "./cluster/membership.ts";
import { callOptions } from "./core/arguments.ts";
import { RecordCache } from "./core/cache.ts";
import type { Context } from "./core/context.ts";
import { announce, emitterWith } from "./core/emitter.ts";
import { Orphans } from "./core/orphans.ts";
import { type Calls, type ListingName, pagesOf } from "./core/paging.ts";
import { printsAs } from "./core/printing.ts";
import { HeldLeases } from "./locks/leases.ts";
import { type LeaseMethods, leaseMethods } from "./locks/methods.ts";
import { clientLeaseFields, type LeaseOptions } from "./locks/options.ts";
import { createNode, type TenureNode } from "./node.ts";
import { type JoinOptions, joinOptions, type ValidClientOptions } from "./options.ts";
import { type BackgroundWrites, backgroundWrites } from "./records/background.ts";
import { cachedCall } from "./records/cached-call.ts";
import { type RecordMethods, recordMethods } from "./records/methods.ts";
import { type StorageMethods, storageMethods } from "./storage/methods.ts";
import { type Caller, type CallOptions, clientClosed } from "./transport/caller.ts";

/** Fewer than the caller allows for upkeep, so that a backlog of renewals leaves room for saves. */
const RENEWALS_AT_ONCE = 48;
const closeOptions = z.object({ timeoutMs: z._default(integer(0), 30_000) });
const leasingOptions = z.object({ cluster: z.optional(id) });

/** A connection to one deployment. Failures that no call can report are `error` events, or else process warnings. */
export interface Tenure
  extends RecordMethods,
    StorageMethods,
    LeaseMethods<LeaseOptions>,
    EventEmitter<{ error: [error: Error] }> {
  /** For nodes, leases and locks that name none. */
  readonly cluster: string;
  /** Writes that nobody waits for. */
  readonly background: BackgroundWrites;
  /** Joins a cluster and starts the heartbeat, which keeps the process running until the node leaves. */
  join(options?: JoinOptions): Promise<TenureNode>;
  /** Leases whose heartbeats you send yourself. Keep the result: it knows its owners' epochs. */
  leasing(options?: { cluster?: string }): Leasing;
  /** Locks that belong to a transaction. */
  locker(options?: LockerOptions): Locker;
  /** Any operation, with the wire's input and result, in the client's cluster unless it names one. Here a refusal rejects, like any other error. */
  call<Name extends OperationName>(name: Name, input: Input<Name>, options?: CallOptions): Promise<Result<Name>>;
  /** A listing, one page at a time. */
  pages<Name extends ListingName>(name: Name, input: Input<Name>, options?: CallOptions): AsyncGenerator<Result<Name>>;
  /**
   * Aborts every signal and call, deactivates workers, and waits up to `timeoutMs` (default 30,000) for them and for
   * background writes. It sends nothing else: leave each node first, or its successors will wait for its deadline.
   */
  close(options?: { timeoutMs?: number }): Promise<void>;
}

/** The command needs more than users are given: `leases` for `tenure run`, and `context` for `check` and `serve`. */
export type Client = { tenure: Tenure; leases: Pick<HeldLeases, "keep">; context: Context };

function warn(error: unknown): void {
  process.emitWarning(error instanceof Error ? error : String(error));
}

/** An input that names a node is in that node's cluster. */
function inCluster<Given>(cluster: string, name: OperationName, input: Given): Given {
  if (!isObject(input) || !("cluster" in operations[name].input.shape)) return input;
  return (input.cluster ?? input.node ?? undefined) === undefined ? { ...input, cluster } : input;
}

export const createTenure = (caller: Caller, options: ValidClientOptions): Tenure =>
  createClient(caller, options).tenure;

export function createClient(caller: Caller, { runtime, cluster, cacheSize }: ValidClientOptions): Client {
  let config: ReturnType<Context["config"]> | undefined;
  const closing = new AbortController();
  setMaxListeners(0, closing.signal);
  const context: Context = {
    caller,
    runtime,
    cluster,
    cache: new RecordCache(runtime, cacheSize),
    orphans: new Orphans(caller, runtime),
    holdRhythm: { queue: new Limiter(RENEWALS_AT_ONCE) },
    leaseWaiters: new Map(),
    closers: new Set(),
    closing: closing.signal,
    config() {
      config ??= caller.call("getConfig", {}).catch((error: unknown) => {
        config = undefined;
        throw error;
      });
      return config;
    },
    report: (error) => announce(tenure, "error", [error], warn) || warn(error),
  };
  const cached: Calls = { call: (name, input, options) => cachedCall(context, name, input, options) };
  const background = backgroundWrites(context);
  const leases = new HeldLeases(context);
  const claims = localClaims();
  let closed: Promise<void> | undefined;

  async function shutDown(limitMs: number): Promise<void> {
    const reason = clientClosed();
    caller.beginClosing();
    closing.abort(reason);
    context.orphans.forget();
    leases.abandon(reason);
    const stopped = [...context.closers].map((close) => close(reason));
    const flushed = background.flush().then(() => caller.close());
    await inTime(runtime, { limitMs }, Promise.all([...stopped, flushed])).catch(() => caller.close());
    await flushed;
  }

  const tenure: Tenure = emitterWith<Tenure>(
    {
      ...recordMethods(context, cached, (name) => (name === "retrieveRecordsByOwner" ? { cluster } : {})),
      ...storageMethods(caller),
      ...leaseMethods(leases, runtime, clientLeaseFields),
      cluster,
      background,
      async join(options = {}) {
        const { signal, waitMs, singletonPollMs, ...input } = parseFields("join", joinOptions, options);
        const membership = await withAnySignal([signal, closing.signal], (either) =>
          Membership.join(context, { cluster, ...input }, either, waitMs),
        );
        const node = closed ? undefined : await createNode(context, membership, singletonPollMs);
        if (node && !closed) return node;
        membership.stop(clientClosed());
        throw clientClosed();
      },
      leasing: (options = {}) =>
        createLeasing(context, parseFields("leasing", leasingOptions, options).cluster ?? cluster),
      locker: (options = {}) => createLocker(context, claims, options),
      async call(name, input, options) {
        if (!isOperationName(name))
          throw new TenureError("UNKNOWN_OPERATION", `there is no operation ${quote(String(name))}`);
        return cached.call(name, inCluster(cluster, name, input), parseFields("call", callOptions, options ?? {}));
      },
      pages: (name, input, options) => pagesOf(tenure, name, input, options),
      async close(options = {}) {
        const { timeoutMs } = parseFields("close", closeOptions, options);
        closed ??= shutDown(timeoutMs);
        return closed;
      },
    },
    ["cluster"],
  );
  return { tenure: printsAs("Tenure", tenure, ["cluster"]), leases, context };
}
