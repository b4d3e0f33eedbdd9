/** One node's part in one set of partitions. At its quota it makes no call: if every node is at its own, all are held. */
import { willPass } from "../../contract/errors.ts";
import type { PartitionSet } from "../../contract/fleet-fields.ts";
import { limits } from "../../contract/limits.ts";
import { chunksOf, failuresOf, mapConcurrently } from "../../runtime/concurrency.ts";
import type { Controller } from "../../runtime/controller.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { ended, onAbort } from "../../runtime/signals.ts";
import type { Membership } from "../cluster/membership.ts";
import { sampleOf } from "../cluster/peers.ts";
import type { Profile } from "../cluster/profile.ts";
import type { Roster } from "../cluster/roster.ts";
import { tending } from "../cluster/tending.ts";
import type { Context } from "../core/context.ts";
import { reservedName } from "../locks/names.ts";
import { type Duty, dutyOf } from "./quota.ts";
import { Singleton, type SingletonWorker } from "./singleton.ts";

const READS_AT_ONCE = 4;
/** Of the heartbeat timeout: long enough for a peer to hear of the refusal, and take the partition. */
const FIRST_REFUSAL_SHARE = 0.75;
const LONGEST_REFUSAL_MS = 10 * 60_000;

/** What runs on each partition. They follow the rules of a singleton's callbacks. */
export interface PartitionHooks {
  /** Starts the work and returns. Stop at once when `signal` aborts, and pass `token` to whatever you write to. */
  activate(grant: { partition: number; token: number; signal: AbortSignal }): unknown;
  /** Follows every `activate`, even a failed one. The partition is not released until it has finished. */
  deactivate(grant: { partition: number }): unknown;
}

/** What all of one node's sets share. */
export interface Host {
  readonly context: Context;
  readonly membership: Membership;
  readonly roster: Roster;
  readonly profile: Profile;
  readonly pollMs: number;
  /** Some set has something new to tell its peers. */
  advertise(): void;
}

interface Slot {
  readonly singleton: Singleton;
  readonly worker: SingletonWorker;
  state: "taking" | "held" | "leaving";
}

export class Partitioner {
  private readonly slots = new Map<number, Slot>();
  private readonly refusals = new Map<number, { failures: number; rest: Countdown }>();
  private failuresInARow = 0;
  private readonly stopped = new AbortController();
  private readonly controller: Controller;
  private nextRead: Countdown | undefined;

  constructor(
    private readonly host: Host,
    readonly name: string,
    readonly count: number,
    private readonly hooks: PartitionHooks,
  ) {
    const backoff = { firstMs: host.pollMs, everyMs: 2 * host.pollMs };
    this.controller = tending(host, this.stopped.signal, backoff, () => this.look());
  }

  get active(): number[] {
    return [...this.slots].flatMap(([at, { singleton }]) => (singleton.isActive ? at : [])).sort((a, b) => a - b);
  }

  /** What its peers need to know. */
  get advertisement(): PartitionSet {
    const { name, count } = this;
    const refused = this.refused();
    const takesNoMore = this.host.profile.isCordoned || refused.length > limits.refusedPartitions;
    return {
      name,
      count,
      levels: true,
      ...(takesNoMore && { keeps: this.inState("held").length }),
      ...(refused.length > 0 && { refuses: refused.slice(0, limits.refusedPartitions) }),
    };
  }

  start(): void {
    const { membership, roster } = this.host;
    const wake = (): void => this.controller.queue();
    for (const stop of [roster.onChange(wake), membership.onChange(wake)]) onAbort(this.stopped.signal, stop);
    wake();
  }

  /** Resolves to what failed. */
  stop(): Promise<unknown[]> {
    this.stopped.abort(ended("the partitions were stopped"));
    return failuresOf([...this.slots.keys()].map((partition) => this.drop(partition)));
  }

  private inState(...states: Slot["state"][]): number[] {
    return [...this.slots].flatMap(([partition, { state }]) => (states.includes(state) ? partition : []));
  }

  private refused(): number[] {
    return [...this.refusals].flatMap(([partition, { rest }]) => (rest.remainingMs > 0 ? partition : []));
  }

  private duty(): Duty {
    const { membership, roster, profile } = this.host;
    return dutyOf(membership.node.nodeId, this.advertisement, profile.runs.partitions ?? [], roster.peers());
  }

  private async look(): Promise<void> {
    const { context, membership, pollMs } = this.host;
    const { controller, slots } = this;
    this.host.advertise();
    if (!membership.term.isRunning) return;
    for (const partition of this.refused()) controller.queueIn(this.refusals.get(partition)?.rest.remainingMs ?? 0);
    const { quota, unwanted, rescues } = this.duty();
    const held = this.inState("held");
    const spare = held.filter((partition) => !unwanted.has(partition)).reverse();
    for (const partition of spare.slice(0, Math.max(0, held.length - quota)))
      this.drop(partition).catch(context.report);

    const refused = this.refused();
    const isShort = this.inState("taking", "held").length < quota;
    const all = isShort ? Array.from({ length: this.count }, (_, partition) => partition) : rescues;
    const candidates = all.filter((partition) => !slots.has(partition) && !refused.includes(partition));
    if (candidates.length === 0) return;
    if ((this.nextRead?.remainingMs ?? 0) <= 0) {
      this.nextRead = Countdown.start(context.runtime, pollMs);
      this.takeAmong(await this.freeAmong(candidates));
    }
    controller.queueIn(this.nextRead?.remainingMs ?? 0);
  }

  private async freeAmong(partitions: number[]): Promise<number[]> {
    const { context, membership } = this.host;
    const { cluster } = membership.node;
    const free = await mapConcurrently(chunksOf(partitions, limits.batch), READS_AT_ONCE, async (batch) => {
      const names = batch.map((partition) => this.leaseOf(partition));
      const { leases } = await context.caller.call("getLeases", { cluster, names }, { signal: this.stopped.signal });
      return batch.filter((_, index) => leases[index]?.retryAfterMs === 0);
    });
    return free.flat();
  }

  /** Each node tries its own part of the free ones first, so that they seldom race. */
  private takeAmong(free: number[]): void {
    if (this.stopped.signal.aborted) return;
    const { quota, rescues, rank, takers } = this.duty();
    const { random } = this.host.context.runtime;
    const rescued = free.filter((partition) => rescues.includes(partition));
    const room = Math.max(0, quota - this.inState("taking", "held").length - rescued.length);
    const rest = free.filter((partition) => !rescues.includes(partition));
    const own = rest.filter((_, index) => index % takers === rank).slice(0, room);
    const others = sampleOf(
      rest.filter((partition) => !own.includes(partition)),
      room - own.length,
      random,
    );
    for (const partition of [...rescued, ...own, ...others]) this.take(partition);
  }

  private leaseOf(partition: number): string {
    return reservedName("partition", `${this.name}:${partition}`);
  }

  private take(partition: number): void {
    const { context, membership, pollMs } = this.host;
    const worker: SingletonWorker = {
      activate: (grant) => this.activate(partition, grant),
      deactivate: () => this.hooks.deactivate({ partition }),
    };
    const onRetired = (): void => {
      this.slots.delete(partition);
      this.controller.queue();
    };
    const letGo = (): void => void this.drop(partition).catch(context.report);
    const singleton = new Singleton(context, membership, {
      name: this.leaseOf(partition),
      pollMs,
      onRetired,
      onStandBy: letGo,
    });
    const slot: Slot = { singleton, worker, state: "taking" };
    this.slots.set(partition, slot);
    singleton
      .add(worker, () => {})
      .then(
        () => {
          if (slot.state === "taking") slot.state = "held";
          this.controller.queue();
        },
        (error: unknown) => willPass(error) || error instanceof DOMException || context.report(error),
      );
  }

  private async activate(partition: number, grant: { token: number; signal: AbortSignal }): Promise<void> {
    const { context, membership } = this.host;
    try {
      await this.hooks.activate({ partition, ...grant });
      this.refusals.delete(partition);
      this.failuresInARow = 0;
    } catch (error) {
      if (grant.signal.aborted) throw error;
      const failures = Math.max(this.refusals.get(partition)?.failures ?? 0, Math.min(4, this.failuresInARow++));
      const restMs = membership.input.heartbeatTimeoutMs * FIRST_REFUSAL_SHARE * 2 ** failures;
      const rest = Countdown.start(context.runtime, Math.min(LONGEST_REFUSAL_MS, restMs));
      this.refusals.set(partition, { failures: failures + 1, rest });
      throw error;
    }
  }

  private async drop(partition: number): Promise<void> {
    const slot = this.slots.get(partition);
    if (!slot) return;
    slot.state = "leaving";
    await slot.singleton.remove([slot.worker]);
  }
}
