/**
 * Nothing stranded: closes the difference between what a node owns and what it runs. Whatever happens to a key only
 * puts it in the queue. The record then decides, and the key stays queued until it runs or is somebody else's.
 */
import { isRefusal, willPass } from "../../contract/errors.ts";
import { LATEST_LANDING_MS, limits } from "../../contract/limits.ts";
import { place, thingOf } from "../../contract/placement.ts";
import { isSameNode, type NodeInfo, type OwnershipRecord } from "../../contract/shapes.ts";
import { chunksOf } from "../../runtime/concurrency.ts";
import { Controller } from "../../runtime/controller.ts";
import { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import { inTime } from "../../runtime/signals.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Roster } from "../cluster/roster.ts";
import type { Context } from "../core/context.ts";
import { type Runner, runnerOf } from "../handover/runner.ts";
import type { BatchAdoption, Holds, OwnershipListener } from "../holds/holds.ts";
import { cachedCall } from "../records/cached-call.ts";
import { listOwned } from "../records/listings.ts";

const BACKOFF = { firstMs: 320, everyMs: 60_000 };
/** How long one batch's slow hooks may hold up the next batch. */
const BATCH_PATIENCE_MS = 1000;
/** Beyond this, a claim in doubt is left to the next recount. */
const MOST_DOUBTS = 10_000;
/** Longer than an index lags. */
const NEWLY_OWNED_MS = 60_000;

export type OnAdopt = (record: OwnershipRecord) => unknown;

/** Why a key is looked at. */
interface Reason {
  /** `onAdopt` hears of a record once, unless its hold was lost since, or `onAdopt` itself failed. */
  again?: "lost" | "failed";
  /** Until this runs out, a write in doubt may yet make the record this node's. */
  doubt?: Countdown;
}

export class Reconciler implements OwnershipListener {
  onAdopt: OnAdopt | undefined;
  private readonly pending = new Map<string, Reason>();
  /** The ownerships that the application knows of, among those that came from another node. */
  private readonly known = new Map<string, { token: number; since: Stopwatch }>();
  private readonly announcements = new Set<Promise<unknown>>();
  private readonly controller: Controller<string>;
  private peersWithSessions: NodeInfo[] | undefined;

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
    private readonly roster: Roster,
    private readonly holds: Holds,
    private readonly runners: readonly Runner[],
    private readonly signal: AbortSignal,
  ) {
    holds.listener = this;
    this.controller = new Controller(context.runtime, {
      reconcile: (...keys) => this.reconcile(keys),
      backoff: BACKOFF,
      batch: limits.batch,
      atOnce: 1,
      signal,
    });
    roster.onChange(() => {
      this.peersWithSessions = undefined;
    });
    membership.onChange(() => {
      for (const key of this.pending.keys()) this.controller.queue(key);
    });
    membership.onNews(({ given }) => {
      for (const key of given) this.look(key);
    });
  }

  wants(key: string): boolean {
    return this.onAdopt !== undefined || runnerOf(this.runners, key) !== undefined;
  }

  get wantsAny(): boolean {
    return this.onAdopt !== undefined || this.runners.length > 0;
  }

  /** A failover leaves a session to the nodes that run it, even if there are none yet. */
  adopts(record: OwnershipRecord, owner?: NodeInfo): boolean {
    const { primaryKey: key } = record;
    if (record.idle) return false;
    if (runnerOf(this.runners, key)) return true;
    if (!this.onAdopt || thingOf(record, owner).kind === "session") return false;
    this.peersWithSessions ??= this.roster.peers().filter(({ runs }) => runs?.sessions?.length);
    return place({ kind: "session", key }, this.peersWithSessions).length === 0;
  }

  owned(record: OwnershipRecord): void {
    this.remember(record);
    if (!this.holds.get(record.primaryKey) && runnerOf(this.runners, record.primaryKey)) void this.run(record, {});
  }

  unheld(key: string, why: "lost" | "failed" | "doubt"): void {
    if (why === "lost") this.look(key, { again: why });
    else if (why === "failed") this.retry(key, {});
    else if (this.pending.size < MOST_DOUBTS) this.retry(key, { doubt: this.newDoubt() });
  }

  look(key: string, reason: Reason = {}): void {
    if (this.note(key, reason)) this.controller.queue(key);
  }

  /** Adopts those of the keys whose owners are dead, and runs all that are then this node's. */
  async adopt(keys: readonly string[], signal: AbortSignal): Promise<void> {
    for (const batch of chunksOf(keys, limits.batch)) await this.settle(new Map(batch.map((key) => [key, {}])), signal);
  }

  /** Runs whatever the index says that this node owns. With `alsoEarlier`, it adopts what its ID's earlier epochs still have. */
  async recount(signal: AbortSignal, alsoEarlier: boolean): Promise<void> {
    const { node } = this.membership;
    const unlisted = new Set(this.known.keys());
    for await (const page of listOwned(this.context, node, signal)) {
      for (const { primaryKey } of page) unlisted.delete(primaryKey);
      const earlier = page.flatMap((record) =>
        (record.owner?.epoch ?? 0) < node.epoch && this.adopts(record) ? record.primaryKey : [],
      );
      if (alsoEarlier) await this.adopt(earlier, signal);
      const waiting = page.filter(({ primaryKey }) => !this.holds.get(primaryKey) && !this.pending.has(primaryKey));
      for (const records of chunksOf(waiting, limits.batch))
        await this.pace(records.map((record) => this.run(record, {})));
    }
    for (const key of unlisted)
      if ((this.known.get(key)?.since.elapsedMs ?? 0) > NEWLY_OWNED_MS) this.known.delete(key);
  }

  /** Resolves once every `onAdopt` so far has returned. */
  async announced(): Promise<void> {
    await Promise.allSettled(this.announcements);
  }

  private note(key: string, reason: Reason): boolean {
    const isWanted = !this.signal.aborted && this.wants(key);
    if (isWanted) this.pending.set(key, { ...this.pending.get(key), ...reason });
    return isWanted;
  }

  /** A node that is not alive leaves the keys where they are, until it is. */
  private async reconcile(keys: string[]): Promise<void> {
    if (!this.membership.term.isRunning || this.membership.isEvicted) return;
    const reasons = new Map(keys.flatMap((key) => (this.wants(key) ? [[key, this.pending.get(key) ?? {}]] : [])));
    for (const key of keys) this.pending.delete(key);
    await this.settle(reasons, this.signal).catch(this.report);
  }

  private async settle(reasons: Map<string, Reason>, signal: AbortSignal): Promise<void> {
    // Outage is no loss: an adoption would change the token that its last save needs. It is queued again afterwards.
    for (const key of reasons.keys())
      if (runnerOf(this.runners, key)?.get(key)?.isWaitingOutOutage) reasons.delete(key);
    if (reasons.size === 0) return;
    const adoption = this.holds.beginAdoption([...reasons.keys()]);
    await this.adoptAndRun(reasons, adoption, signal).finally(adoption.end);
  }

  private async adoptAndRun(reasons: Map<string, Reason>, adoption: BatchAdoption, signal: AbortSignal): Promise<void> {
    const { node } = this.membership;
    const onDoubt = (): void => {
      for (const reason of reasons.values()) reason.doubt = this.newDoubt();
    };
    const input = { primaryKeys: [...reasons.keys()], node, from: adoption.from };
    const { results, now } = await cachedCall(this.context, "tryAdoptRecords", input, { signal, onDoubt }).catch(
      (error) => {
        for (const [key, reason] of reasons) this.retry(key, reason);
        throw error;
      },
    );
    const won = results.flatMap(
      (result) => ("outcome" in result && result.outcome === "RACE_WON_BY_THIS_NODE" && result.record) || [],
    );
    adoption.won = { revisions: new Map(won.map(({ primaryKey, revision }) => [primaryKey, revision])), now };
    const runs = results.map(async ({ primaryKey, ...result }) => {
      const reason = reasons.get(primaryKey) ?? {};
      if ("record" in result && result.record) this.holds.saw(result.record);
      if ("error" in result) this.retry(primaryKey, { ...reason, doubt: this.newDoubt() });
      else if (!result.owned) (reason.doubt?.remainingMs ?? 0) > 0 && this.retry(primaryKey, reason);
      // A record that did not fit the reply comes with the next look.
      else if (result.record) await this.run(result.record, reason);
      else this.look(primaryKey, reason);
    });
    await this.pace(runs);
  }

  /** Never rejects: a failure puts the key back in the queue. */
  private async run(record: OwnershipRecord, reason: Reason): Promise<void> {
    const { primaryKey: key } = record;
    if (record.idle || this.signal.aborted || !isSameNode(record.owner, this.membership.node)) return;
    const runner = runnerOf(this.runners, key);
    try {
      await (runner ? runner.start(record) : this.announce(record, reason));
    } catch (error) {
      if (runner) this.report(error);
      else this.context.report(error);
      this.retry(key, { ...reason, again: "failed" });
    }
  }

  private async announce(record: OwnershipRecord, { again }: Reason): Promise<void> {
    const isNews = record.previousOwner !== null && this.known.get(record.primaryKey)?.token !== record.owner?.token;
    if (again !== "failed" && (this.holds.get(record.primaryKey) || !(again || isNews))) return;
    this.remember(record);
    const announcement = (async () => this.onAdopt?.(record))();
    this.announcements.add(announcement);
    await announcement.finally(() => this.announcements.delete(announcement));
  }

  private remember({ primaryKey, owner, previousOwner }: OwnershipRecord): void {
    if (!this.onAdopt || !owner || !previousOwner) return;
    this.known.set(primaryKey, { token: owner.token, since: new Stopwatch(this.context.runtime) });
  }

  private retry(key: string, reason: Reason): void {
    if (this.note(key, reason)) this.controller.retry(key);
  }

  private newDoubt(): Countdown {
    return Countdown.start(this.context.runtime, LATEST_LANDING_MS);
  }

  private async pace(runs: Promise<void>[]): Promise<void> {
    const limit = { limitMs: BATCH_PATIENCE_MS, signal: this.signal };
    await inTime(this.context.runtime, limit, Promise.all(runs)).catch(() => {});
  }

  private readonly report = (error: unknown): void => {
    if (!this.signal.aborted && !willPass(error) && !isRefusal(error)) this.context.report(error);
  };
}
