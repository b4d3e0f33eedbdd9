import { hasCode, quote, TenureError } from "../../contract/errors.ts";
import { limits } from "../../contract/limits.ts";
import type { Input } from "../../contract/operations.ts";
import type { NodeRef } from "../../contract/shapes.ts";
import { mapConcurrently } from "../../runtime/concurrency.ts";
import { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import { Limiter, Turns } from "../../runtime/limiter.ts";
import { join } from "../cluster/join.ts";
import type { Context } from "../core/context.ts";
import { acquire } from "../locks/acquire.ts";
import { type Grant, lostAmong } from "../locks/grant.ts";
import { type Keeper, Term } from "../terms/term.ts";
import type { CallOptions } from "../transport/caller.ts";
import { priorities } from "../transport/retries.ts";

const RENEWALS_AT_ONCE = 16;

/** The caller renews this term by hand, and asks whether it was late. */
const byHand: Keeper = { lost: () => null, isPolled: true };

/** One of `Leasing`'s owners: a node ID, and the epoch under which it has its leases. */
export class LeasingHolder {
  private readonly grants = new Map<string, Grant>();
  private readonly names = new Turns();
  private readonly joining = new Limiter(1);
  private node: NodeRef | undefined;
  private term: Term | undefined;
  /** The deadline that an acquire gave the node, and no heartbeat asked for. The service never moves a deadline back. */
  private granted: Countdown | undefined;
  private heartbeat: Countdown | undefined;
  /** Grants that the node does not keep, since that deadline would keep them past their own timeouts. */
  private readonly termOnly = new WeakSet<Grant>();
  /** Set when leases may have been lost, until `isOnTime` has said so. */
  private hasMissed = false;
  /** Kept, so that a join whose reply was lost does not count as an earlier run. */
  private joinInDoubt: Input<"joinCluster"> | undefined;

  constructor(
    private readonly context: Context,
    private readonly name: Omit<NodeRef, "epoch">,
  ) {}

  acquire(name: string, ttlMs: number, options: CallOptions): Promise<boolean> {
    const { cluster, nodeId: holder } = this.name;
    const timeoutMs = Math.min(limits.maxHeartbeatTimeoutMs, Math.max(limits.minHeartbeatTimeoutMs, ttlMs));
    const step = async (node: NodeRef): Promise<boolean> => {
      if (await this.renew(name, node, ttlMs, options)) return true;
      // An owner that went quiet with nothing to lose starts afresh, or its new lease would show no owner.
      if (this.isLate && this.grants.size === 0) {
        this.granted = Countdown.start(this.context.runtime, timeoutMs);
        await this.beat(node, timeoutMs, options);
      }
      const dueMs = Math.ceil(Math.max(ttlMs, this.heartbeat?.remainingMs ?? 0));
      const term = this.wouldOutlast(dueMs) ? { ttlMs: dueMs, termOnly: true } : { ttlMs };
      const got = await acquire(this.context, { cluster, name, holder, node, ...term }, options);
      if (got.acquired) this.grants.set(name, got);
      if (got.acquired && term.termOnly) this.termOnly.add(got);
      if (got.acquired || got.lease.node?.nodeId !== holder) return got.acquired;
      // It is not another's, and Full term forbids taking it: that run may still be relying on it.
      const message = `the lease ${quote(name)} is held by an earlier run of ${quote(holder)}`;
      throw new TenureError("LEASE_HELD", message, { current: got.lease, retryAfterMs: got.retryAfterMs });
    };
    return this.names.for(name).run(() => this.asNode(timeoutMs, options, step), options.signal);
  }

  release(name: string, options: CallOptions): Promise<void> {
    const { caller } = this.context;
    const { cluster, nodeId } = this.name;
    return this.names.for(name).run(async () => {
      const grant = this.grants.get(name);
      if (grant && this.grants.delete(name)) return grant.release(options);
      const { lease } = await caller.call("getLease", { cluster, name }, options);
      if (lease?.node?.nodeId === nodeId)
        await caller.ownCall("releaseLease", { cluster, name, token: lease.token }, options);
    }, options.signal);
  }

  /** Sends a heartbeat. False if this or an earlier one came too late. */
  async isOnTime(periodMs: number, options: CallOptions): Promise<boolean> {
    const period = Countdown.start(this.context.runtime, periodMs);
    if (await this.asNode(periodMs, options, (node) => this.beat(node, periodMs, options))) this.hasMissed = true;
    if (period.remainingMs > (this.heartbeat?.remainingMs ?? 0)) this.heartbeat = period;
    const apart = [...this.grants.values()].filter((grant) => this.termOnly.has(grant));
    await mapConcurrently(apart, RENEWALS_AT_ONCE, (grant) => this.renewApart(grant, periodMs, options));
    const wasLate = this.hasMissed;
    this.hasMissed = false;
    return !wasLate;
  }

  /** By token and not from the index, which lags. A dead epoch's leases are no longer renewed, so they do not count. */
  async countLeases(options: CallOptions): Promise<number> {
    const grants = [...this.grants.values()];
    const lost = await lostAmong(this.context, this.name.cluster, grants, options);
    const isCurrent = ({ lease }: Grant): boolean => lease.node?.epoch === this.node?.epoch;
    // A grant is kept for as long as it could stand in the owner's way: a late owner's comes back with a heartbeat.
    for (const grant of grants) {
      const { name } = grant.lease;
      const isOver = lost.has(name) && !(this.isLate && isCurrent(grant));
      if (isOver && this.grants.get(name) === grant) this.grants.delete(name);
    }
    return grants.filter((grant) => isCurrent(grant) && !lost.has(grant.lease.name)).length;
  }

  private get isLate(): boolean {
    return this.term?.isRunning === false;
  }

  private wouldOutlast(spanMs: number): boolean {
    return (this.granted?.remainingMs ?? 0) > spanMs;
  }

  /** Renews a lease that the heartbeat does not keep, and leaves it to the heartbeat as soon as that is no longer. */
  private async renewApart(grant: Grant, ttlMs: number, options: CallOptions): Promise<void> {
    const { cluster, name, token, node } = grant.lease;
    if (node?.epoch !== this.node?.epoch) return;
    const bind = !this.wouldOutlast(ttlMs);
    try {
      await this.context.caller.ownCall("renewLease", { cluster, name, token, ttlMs, bind }, options);
      if (bind) this.termOnly.delete(grant);
    } catch (error) {
      if (!hasCode(error, "LEASE_LOST", "SUPERSEDED")) throw error;
      if (this.grants.get(name) !== grant) return;
      this.grants.delete(name);
      this.hasMissed = true;
      await grant.release(options).catch(() => {});
    }
  }

  private startTerm(sinceSent: Stopwatch, spanMs: number): void {
    this.term = new Term(this.context.runtime, byHand);
    this.term.moveTo(new Countdown(sinceSent, spanMs));
  }

  /** True if the owner has the lease already. A grant that is lost, or is an earlier epoch's, is given back first. */
  private async renew(name: string, node: NodeRef, ttlMs: number, options: CallOptions): Promise<boolean> {
    const grant = this.grants.get(name);
    if (!grant) return false;
    const { cluster, token, node: boundTo } = grant.lease;
    try {
      if (boundTo?.epoch === node.epoch) {
        await this.context.caller.ownCall("renewLease", { cluster, name, token, ttlMs }, options);
        return true;
      }
    } catch (error) {
      if (!hasCode(error, "LEASE_LOST", "SUPERSEDED")) throw error;
    }
    this.grants.delete(name);
    await grant.release(options);
    return false;
  }

  private joined(heartbeatTimeoutMs: number, options: CallOptions): Promise<NodeRef> {
    return this.joining.run(async () => {
      if (this.node) return this.node;
      const request = this.joinInDoubt ?? { ...this.name, heartbeatTimeoutMs };
      const onDoubt = (): void => {
        this.joinInDoubt = request;
      };
      const { node, sinceSent, expiresAt, now } = await join(this.context, request, { ...options, onDoubt }, 0);
      this.startTerm(sinceSent, expiresAt - now);
      this.granted = new Countdown(sinceSent, expiresAt - now);
      this.heartbeat = undefined;
      this.node = node;
      this.joinInDoubt = undefined;
      return node;
    }, options.signal);
  }

  /** True if it was late by either side's count. */
  private async beat(node: NodeRef, heartbeatTimeoutMs: number, options: CallOptions): Promise<boolean> {
    const sinceSent = new Stopwatch(this.context.runtime);
    const urgently = { ...options, priority: priorities.heartbeat };
    const { missed } = await this.context.caller.ownCall("heartbeat", { node, heartbeatTimeoutMs }, urgently);
    const wasLate = missed || this.isLate;
    // The service may still be keeping to a longer, earlier promise. The caller's own count is of this period.
    this.startTerm(sinceSent, heartbeatTimeoutMs);
    return wasLate;
  }

  /** Runs `step` under the current epoch, and once more under a new one if that turns out to be dead. */
  private async asNode<T>(timeoutMs: number, options: CallOptions, step: (node: NodeRef) => Promise<T>): Promise<T> {
    const node = await this.joined(timeoutMs, options);
    try {
      return await step(node);
    } catch (error) {
      if (!hasCode(error, "NODE_FENCED")) throw error;
      if (this.node === node) {
        this.node = undefined;
        this.hasMissed = true;
      }
      return step(await this.joined(timeoutMs, options));
    }
  }
}
