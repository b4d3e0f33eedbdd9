import type { EventEmitter } from "node:events";
import * as z from "zod/mini";
import type { TenureError } from "../contract/errors.ts";
import { type OperationName, operations } from "../contract/operations.ts";
import { parseFields } from "../contract/parse.ts";
import type { NodeRef } from "../contract/shapes.ts";
import { failuresOf } from "../runtime/concurrency.ts";
import { LEAVING, leaveAfter } from "./cluster/departure.ts";
import type { Membership } from "./cluster/membership.ts";
import { type View, Viewer } from "./cluster/view.ts";
import { aFunction, durationMs, signal } from "./core/arguments.ts";
import type { Context } from "./core/context.ts";
import { announce, emitterWith } from "./core/emitter.ts";
import { printsAs } from "./core/printing.ts";
import type { Failover, FailoverOptions } from "./failover/failover.ts";
import { Fleet } from "./fleet.ts";
import type { Drained, DrainOptions } from "./handover/drain.ts";
import type { HeldRecord, NotHeld } from "./holds/held-record.ts";
import { Hold } from "./holds/hold.ts";
import type { HoldExistingOptions, HoldOptions } from "./holds/holds.ts";
import { HeldLeases } from "./locks/leases.ts";
import { type LeaseMethods, leaseMethods } from "./locks/methods.ts";
import { type NodeLeaseOptions, nodeLeaseFields } from "./locks/options.ts";
import { type RecordMethods, recordMethods } from "./records/methods.ts";
import type { SessionOptions, Sessions } from "./sessions/sessions.ts";
import type { PartitionHooks } from "./workers/partitioner.ts";
import { PartitionRegistry, type Partitions } from "./workers/partitions.ts";
import { SingletonRegistry, type Singletons } from "./workers/singletons.ts";

/** What a node emits. */
export interface NodeEvents {
  /** The deadline passed with no heartbeat answered. Every signal has aborted. */
  suspended: [reason: TenureError];
  /** A heartbeat was answered after all, and nothing was lost. */
  resumed: [];
  /** The epoch is dead or was evicted, and has nothing any more. The node is joining again. */
  fenced: [reason: TenureError];
  /** It has joined again, with a new epoch. */
  joined: [];
  /** A node has come, gone or been cordoned. */
  view: [view: View];
}

/** For `node.leave`. */
export interface LeaveOptions {
  /** Gives up waiting for workers. Heartbeats then stop, and what the node has passes on at its deadline. */
  signal?: AbortSignal;
}

/**
 * One server in a cluster. It is a `NodeRef` itself, and passes itself as `node` in every record operation.
 *
 * @example
 * const node = await connect().join({ nodeId: "edge-1", uris: ["http://edge-1:8080"] });
 * process.once("SIGTERM", () => node.drain());
 */
export interface TenureNode
  extends Readonly<NodeRef>,
    RecordMethods,
    LeaseMethods<NodeLeaseOptions>,
    EventEmitter<NodeEvents> {
  /** As of the last heartbeat. */
  readonly viewId: number;
  /** The cluster's live nodes, this one included. Reading it costs nothing. */
  readonly view: View;
  /** Whether it takes nothing new. An operator can cordon it too. */
  readonly isCordoned: boolean;
  /** Keeps what it has, and takes no new session, partition or singleton, unless nobody else can. */
  cordon(): Promise<void>;
  uncordon(): Promise<void>;
  /** Looks at the clock, so it is false straight after a long pause, before any timer has fired. */
  readonly isAlive: boolean;
  /** Aborts before anyone else can take what this node has. Each term has a signal of its own. */
  readonly signal: AbortSignal;
  /** True from the moment that `leave` or `drain` is called. */
  readonly isLeaving: boolean;
  /** Workers of which one in the cluster is active at most. */
  readonly singletons: Singletons;
  /**
   * Claims the record and keeps renewing it. For a record that is held already, it gives that hold, with no request.
   *
   * @example
   * const call = await node.holdRecord(callId);
   * if (!call.owned) forward(call.record.ownerUris[0]);
   */
  holdRecord(primaryKey: string, options?: HoldOptions): Promise<HeldRecord | NotHeld>;
  /** Like `holdRecord`, but it resolves to null rather than create the record. */
  holdExistingRecord(primaryKey: string, options?: HoldExistingOptions): Promise<HeldRecord | NotHeld | null>;
  /** The hold on a record, if this node has one at this moment. */
  heldRecord(primaryKey: string): HeldRecord | undefined;
  /**
   * Runs this node's sessions: it loads each one that the node claims, adopts or is given, and saves it before it moves.
   *
   * @example
   * const rooms = node.sessions({
   *   onArrive: (session) => new Room(session.record.attributes),
   *   onSave: (session) => session.update({ attributes: session.state.snapshot() }),
   *   onLost: (session) => session.state.close(),
   * });
   */
  sessions<State = undefined>(options?: SessionOptions<State>): Sessions<State>;
  /**
   * Spreads partitions 0 to `count` − 1 evenly over the nodes that register the name. Each is active on one node at most.
   *
   * @example
   * await node.partitions("orders", 256, {
   *   activate: ({ partition, signal }) => consumers.start(partition, signal),
   *   deactivate: ({ partition }) => consumers.finish(partition),
   * });
   */
  partitions(name: string, count: number, hooks: PartitionHooks): Promise<Partitions>;
  /** Adopts the records of dead nodes without waiting for their traffic. Run it on every node, so that they share the work. */
  failover(options: FailoverOptions): Failover;
  /**
   * Saves the sessions, stops the workers and lease callbacks, waits for them, releases their leases and ends the epoch, so that no
   * successor need wait. If any of that fails, it does the rest and then rejects. Do not await it inside a callback.
   */
  leave(options?: LeaveOptions): Promise<void>;
  /** Hands this node's sessions and records over to live peers, and then leaves. */
  drain(options?: DrainOptions): Promise<Drained>;
}

const failoverOptions = z.object({ onAdopt: aFunction, pollMs: z.optional(durationMs) });
const drainOptions = z.object({ beforeTransfer: z.optional(aFunction), signal });

function defaultsFor(name: OperationName, { node, viewId }: Membership): object {
  if (name === "retrieveRecordsByOwner") return { cluster: node.cluster, nodeId: node.nodeId };
  // A claim gives no view ID: one that is a heartbeat old could send a request on to an owner that is dead.
  if (name === "tryAdoptRecord" || name === "tryAdoptRecords") return { node, viewId };
  return "node" in operations[name].input.shape ? { node } : {};
}

/** Resolves once the node has had its first look at the cluster. */
export async function createNode(context: Context, membership: Membership, pollMs: number): Promise<TenureNode> {
  const leases = new HeldLeases(context, membership);
  const fleet = new Fleet(context, membership);
  const { holds, roster, profile } = fleet;
  const viewer = new Viewer(roster);
  const workers = new SingletonRegistry(context, membership, { pollMs, yields: () => profile.isCordoned });
  const partitions = new PartitionRegistry({ context, membership, roster, profile, pollMs });
  let leaving: Promise<Drained> | undefined;

  async function close(reason: TenureError): Promise<void> {
    void fleet.stop();
    leases.abandon(reason);
    membership.stop(reason);
    const failures = await Promise.all([workers.windUp(reason.message), partitions.windUp(reason.message)]);
    for (const error of failures.flat()) context.report(error);
  }

  async function depart(transfers: boolean, options: DrainOptions): Promise<Drained> {
    const { saved, drained } = fleet.leave(transfers, options.beforeTransfer?.bind(options));
    // Leases go last, since a save may need one.
    const leasesEnded = failuresOf([saved]).then(() => leases.windUp(LEAVING));
    const steps = [workers.windUp(LEAVING), partitions.windUp(LEAVING), leasesEnded];
    try {
      await leaveAfter(context, membership, [...steps, failuresOf([drained])], options.signal);
    } finally {
      context.closers.delete(close);
    }
    return drained;
  }

  async function setCordon(cordoned: boolean): Promise<void> {
    fleet.requireOpen();
    await profile.publish({}, cordoned);
  }

  async function hold(
    claim: "claimRecord" | "tryAdoptRecord",
    key: string,
    options?: HoldOptions,
  ): Promise<HeldRecord | NotHeld | null> {
    const found = await holds.hold(claim, key, options);
    return found instanceof Hold ? found.handle : found;
  }

  const node = emitterWith<TenureNode>(
    {
      ...recordMethods(context, fleet.calls, (name) => defaultsFor(name, membership)),
      ...leaseMethods(leases, context.runtime, nodeLeaseFields),
      cluster: membership.node.cluster,
      nodeId: membership.node.nodeId,
      get epoch() {
        return membership.node.epoch;
      },
      get viewId() {
        return membership.viewId;
      },
      get view() {
        return viewer.view;
      },
      get isCordoned() {
        return profile.isCordoned;
      },
      cordon: () => setCordon(true),
      uncordon: () => setCordon(false),
      partitions: (name, count, hooks) => partitions.register(name, count, hooks),
      get isAlive() {
        return membership.term.isRunning;
      },
      get signal() {
        return membership.term.signal;
      },
      get isLeaving() {
        return leaving !== undefined;
      },
      singletons: workers.handle,
      holdRecord: (primaryKey, options) => hold("claimRecord", primaryKey, options) as Promise<HeldRecord | NotHeld>,
      holdExistingRecord: (primaryKey, options) => hold("tryAdoptRecord", primaryKey, options),
      heldRecord: (primaryKey) => holds.get(primaryKey)?.handle,
      sessions: (options = {}) => fleet.addSessions(options),
      failover(options) {
        parseFields("failover", failoverOptions, options);
        return fleet.startFailover(options);
      },
      async leave(options) {
        leaving ??= depart(false, { signal: options?.signal });
        await leaving;
      },
      async drain(options = {}) {
        parseFields("drain", drainOptions, options);
        leaving ??= depart(true, options);
        return leaving;
      },
    },
    ["cluster", "nodeId", "epoch"],
  );
  membership.onChange((change, reason) => announce(node, change, reason ? [reason] : [], context.report));
  context.closers.add(close);
  await roster.ready;
  let shown: View | undefined = viewer.view;
  roster.onChange(() => {
    const view = node.listenerCount("view") > 0 ? viewer.view : undefined;
    if (view && view !== shown) announce(node, "view", [view], context.report);
    shown = view;
  });
  return printsAs("TenureNode", node, ["cluster", "nodeId", "epoch", "isAlive", "isLeaving"]);
}
