/**
 * What one dead or silent node has left behind, as one of its heirs sees it. Each heir takes its own share, so the records
 * are read once. The first few heirs then see that the rest have gone too, and take any whose heir makes no headway.
 */
import { type Share, SLICES } from "../../contract/fleet-fields.ts";
import { HOUR_MS, limits } from "../../contract/limits.ts";
import type { Input, Result } from "../../contract/operations.ts";
import type { NodeInfo, OwnershipRecord } from "../../contract/shapes.ts";
import { departureOf, isSettled, sweptAt } from "../../contract/standing.ts";
import type { Controller } from "../../runtime/controller.ts";
import { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import type { Limiter } from "../../runtime/limiter.ts";
import { ended } from "../../runtime/signals.ts";
import type { Membership } from "../cluster/membership.ts";
import { type Ring, WATCHERS } from "../cluster/ring.ts";
import type { Roster } from "../cluster/roster.ts";
import type { Context } from "../core/context.ts";
import { listOwned } from "../records/listings.ts";
import type { Reconciler } from "./reconciler.ts";

/** How long the other heirs get to make headway, once they have heard. */
const PATIENCE_MS = 1000;
const LONGEST_WAIT_MS = 6 * HOUR_MS;
const FRUITLESS_REST_MS = 500;
const PROBED_RECORDS = 4;

/** What all of one node's sweeps share. */
export interface Heir {
  readonly context: Context;
  readonly membership: Membership;
  readonly roster: Roster;
  readonly ring: Ring;
  readonly reconciler: Reconciler;
  readonly places: Limiter;
  readonly controller: Pick<Controller<Sweep>, "queueIn">;
}

export class Sweep {
  readonly stopped = new AbortController();
  private readonly age: Stopwatch;
  private hasTakenShare = false;
  private hasAnnounced = false;
  private hasFoundAny = false;
  /** By the service's clock. */
  private checkedAt: number | undefined;
  /** The first record that was still there at the last check, and since when. */
  private stuck: { key: string; since: Stopwatch } | undefined;
  private rest: Countdown | undefined;

  constructor(
    private readonly heir: Heir,
    private readonly nodeId: string,
  ) {
    this.age = new Stopwatch(heir.context.runtime);
  }

  stop(): void {
    this.stopped.abort(ended("the sweep was stopped"));
  }

  /** Heirs that are not watchers hear of a death at their next heartbeat. */
  private get patienceMs(): number {
    const { ring, membership } = this.heir;
    return PATIENCE_MS + (ring.heirsOf(this.nodeId).length > WATCHERS ? membership.input.heartbeatTimeoutMs / 3 : 0);
  }

  private isDue(inMs: number): boolean {
    if (inMs > 0 && !this.stopped.signal.aborted) this.heir.controller.queueIn(inMs, this);
    return inMs <= 0;
  }

  async look(): Promise<void> {
    const { context, membership, roster, ring, reconciler } = this.heir;
    if (this.stopped.signal.aborted || !membership.term.isRunning || !this.isDue(this.rest?.remainingMs ?? 0)) return;
    const { clockSkewMs } = await context.config();
    const { info, isUnannounced } = roster.entries.get(this.nodeId) ?? {};
    const rank = ring.ranks.get(this.nodeId);
    if (!info || rank === undefined) return;
    const overdueInMs = Math.max(info.expiresAt + clockSkewMs - roster.now, membership.caution?.remainingMs ?? 0);
    if (info.state === "late" && !this.isDue(overdueInMs)) return;

    // The first watcher says so at once. Each of the others waits, to see whether the log has it by then.
    const mustAnnounce = isUnannounced && rank < WATCHERS && !this.hasAnnounced;
    if (mustAnnounce && this.isDue(rank * membership.input.heartbeatTimeoutMs * 0.5 - this.age.elapsedMs)) {
      await this.step({ step: "announce" });
      this.hasAnnounced = true;
    }
    if (isSettled(info)) return;
    if (!this.hasTakenShare && reconciler.wantsAny && ring.mayTake && sweptAt(info) === undefined) {
      await this.inPlace(info, () => this.takeShare(info));
      this.hasTakenShare = true;
      this.rest = Countdown.start(context.runtime, PATIENCE_MS);
    } else if (rank < WATCHERS && this.isDue(this.checkInMs(info, rank)))
      await this.inPlace(info, () => this.check(rank));
    else return;
    this.heir.controller.queueIn(0, this);
  }

  /** Even a clean sweep is repeated, at doubling intervals: the index lags, and a dead node's last write may land late. */
  private checkInMs(info: NodeInfo, rank: number): number {
    const lastAt = Math.max(this.checkedAt ?? 0, sweptAt(info) ?? 0);
    const turnMs = rank * (this.patienceMs + PATIENCE_MS);
    if (this.stuck) return 0;
    if (lastAt === 0) return PATIENCE_MS + turnMs - this.age.elapsedMs;
    const waitMs = Math.min(LONGEST_WAIT_MS, Math.max(PATIENCE_MS, lastAt - departureOf(info).since));
    // By a clock that was wrong, the last check can be in the future.
    return Math.min(lastAt - this.heir.roster.now, 0) + waitMs + turnMs;
  }

  /** However many nodes have gone with nothing, one that had something never waits for them, and they take little of the service. */
  private async inPlace(info: NodeInfo, job: () => Promise<void>): Promise<void> {
    const { places, context } = this.heir;
    const isRepeat = this.checkedAt !== undefined || sweptAt(info) !== undefined;
    // A node that leaves is marked as swept at once, unless it has left something.
    const hadAny = this.hasFoundAny || info.state === "left" || info.state === "alive" || Boolean(info.load?.records);
    const urgency = isRepeat ? 2 : hadAny ? 0 : 1;
    const exit = await places.enter(this.stopped.signal, urgency);
    await job().finally(() =>
      urgency === 0 || this.hasFoundAny
        ? exit()
        : context.runtime.setTimer(FRUITLESS_REST_MS, exit, { background: true }),
    );
  }

  private async takeShare(info: NodeInfo): Promise<void> {
    const { ring } = this.heir;
    if (ring.heirsOf(this.nodeId).length === 1 && (await this.adoptAlone(info))) return;
    const { share } = await this.step({ step: "share", heirs: ring.heirsOf(this.nodeId), kind: ring.kind });
    if (!share || share.from < share.to) await this.adopt(info, share);
  }

  /**
   * Servers that start together have not heard of one another, so each would race for everything. With more than a batch
   * to take, this looks for other heirs after the first batch, and resolves to false if there are any.
   */
  private async adoptAlone(info: NodeInfo): Promise<boolean> {
    const { reconciler, ring, roster } = this.heir;
    const { signal } = this.stopped;
    for await (const keys of this.wantedKeys(info)) {
      if (keys.length > limits.batch) {
        await reconciler.adopt(keys.splice(0, limits.batch), signal);
        await roster.catchUp({ signal });
        if (ring.heirsOf(this.nodeId).length > 1) return false;
      }
      await reconciler.adopt(keys, signal);
    }
    return true;
  }

  private async adopt(info: NodeInfo, share?: Share): Promise<void> {
    for await (const keys of this.wantedKeys(info, share)) await this.heir.reconciler.adopt(keys, this.stopped.signal);
  }

  private async *wantedKeys(info: NodeInfo, share?: Share): AsyncGenerator<string[]> {
    for await (const records of this.list(info, { share, limit: limits.maxPage }))
      yield records.flatMap((record) => (this.heir.reconciler.adopts(record, info) ? record.primaryKey : []));
  }

  private async check(rank: number): Promise<void> {
    const { context, roster } = this.heir;
    const [info] = await roster.read([this.nodeId], { signal: this.stopped.signal });
    // It may have resumed, or another watcher may have seen to it.
    if (!info || this.stopped.signal.aborted || isSettled(info) || this.checkInMs(info, rank) > 0) return;
    const { first, isClean } = await this.probe(info);
    this.rest = Countdown.start(context.runtime, PATIENCE_MS);
    if (first === undefined) {
      const asOf = roster.newestViewId;
      const tidied = await this.step({ step: "tidy", cleanAsOf: isClean ? departureOf(info).since : undefined });
      this.stuck = undefined;
      this.checkedAt = roster.now;
      if (tidied.node) roster.saw(tidied.node, asOf);
    } else if (this.stuck?.key !== first) this.stuck = { key: first, since: new Stopwatch(context.runtime) };
    else if (this.stuck.since.elapsedMs >= this.patienceMs) {
      // From a place of its own, so that two watchers who both step in seldom race for the same record.
      const from = Math.floor((SLICES * rank) / WATCHERS);
      await this.adopt(info, from > 0 ? { from, to: SLICES } : undefined);
      if (from > 0) await this.adopt(info, { from: 0, to: from });
    }
  }

  /** Reads only as far as the first record that this node would take. */
  private async probe(info: NodeInfo): Promise<{ first?: string; isClean: boolean }> {
    const takesAny = this.heir.reconciler.wantsAny && this.heir.ring.mayTake;
    let isClean = true;
    for await (const records of this.list(info, { limit: PROBED_RECORDS })) {
      isClean &&= records.every(({ idle }) => idle);
      const first = takesAny
        ? records.find((record) => this.heir.reconciler.adopts(record, info))?.primaryKey
        : undefined;
      if (first !== undefined || !(takesAny || isClean)) return { first, isClean };
    }
    return { isClean };
  }

  private async *list(info: NodeInfo, query: { share?: Share; limit: number }): AsyncGenerator<OwnershipRecord[]> {
    const { cluster, nodeId } = info;
    const { maxEpoch } = departureOf(info);
    for await (const records of listOwned(
      this.heir.context,
      { cluster, nodeId, maxEpoch, ...query },
      this.stopped.signal,
    )) {
      this.hasFoundAny ||= records.length > 0;
      yield records;
    }
  }

  private step(step: Omit<Input<"sweepNode">, "node" | "nodeId">): Promise<Result<"sweepNode">> {
    const { context, membership } = this.heir;
    const input = { ...step, node: membership.node, nodeId: this.nodeId };
    return context.caller.ownCall("sweepNode", input, { signal: this.stopped.signal });
  }
}
