/**
 * Nothing stranded: closes the difference between what a node owns and what it runs. Whatever happens to a key only
 * puts it in the queue. The record then decides, and the key stays queued until it runs or is somebody else's.
 */
import { isRefusal, willPass } from "../../contract/errors.ts";
import { LATEST_LANDING_MS, limits } from "../../contract/limits.ts";
import { isSameNode, type NodeInfo, type OwnershipRecord } from "../../contract/shapes.ts";
import { chunksOf } from "../../runtime/concurrency.ts";
import { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import { backoffMs } from "../../runtime/deadline.ts";
import { inTime } from "../../runtime/signals.ts";
import { Watcher } from "../../runtime/watcher.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Roster } from "../cluster/roster.ts";
import type { Context } from "../core/context.ts";
import type { BatchAdoption, HoldRegistry, OwnershipListener } from "../holds/holds.ts";
import { cachedCall } from "../records/cached-call.ts";
import { kindIndexOf, listOwned } from "../records/listings.ts";
import { type Runner, runnerOf } from "../sessions/runner.ts";

/** The first wait is about a third of a second. */
const FIRST_STEP = 5;
const LONGEST_WAIT_MS = 60_000;
/** How long one batch's slow hooks may hold up the next batch. */
const BATCH_PATIENCE_MS = 1000;
/** Beyond this, a claim in doubt is left to the next recount. */
const MOST_DOUBTS = 10_000;
/** Longer than an index lags. */
const NEWLY_OWNED_MS = 60_000;

export type OnAdopt = (record: OwnershipRecord) => unknown;

/** Why a key is looked at. */
interface Errand {
  /** `onAdopt` hears of a record once, unless its hold was lost since, or `onAdopt` itself failed. */
  again?: "lost" | "failed";
  /** One that was running it, although it takes no key unasked. */
  runner?: Runner;
  /** Until this runs out, a write in doubt may yet make the record this node's. */
  doubt?: Countdown;
  failures?: number;
  due?: Countdown;
}

export class Reconciler implements OwnershipListener {
  onAdopt: OnAdopt | undefined;
  private readonly queue = new Map<string, Errand>();
  /** The ownerships that the application knows of, among those that came from another node. */
  private readonly known = new Map<string, { token: number; since: Stopwatch }>();
  private readonly announcements = new Set<Promise<unknown>>();
  private watcher: Watcher | undefined;
  private peersWithSessions: NodeInfo[] | undefined;

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
    private readonly roster: Roster,
    private readonly holds: HoldRegistry,
    private readonly runners: readonly Runner[],
    private readonly signal: AbortSignal,
  ) {
    holds.listener = this;
    roster.onChange(() => {
      this.peersWithSessions = undefined;
    });
    membership.onChange(() => this.watcher?.wake());
    membership.onNews(({ given }) => {
      for (const key of given) this.look(key, {});
    });
  }

  wants(key: string): boolean {
    return this.onAdopt !== undefined || runnerOf(this.runners, key) !== undefined;
  }

  get wantsAny(): boolean {
    return this.onAdopt !== undefined || this.runners.some(({ prefix }) => prefix !== undefined);
  }

  /** A failover leaves a session to the peers that say that they run it. */
  adopts(key: string): boolean {
    if (runnerOf(this.runners, key)) return true;
    this.peersWithSessions ??= this.roster.peers().filter(({ runs }) => runs?.sessions?.length);
    return this.onAdopt !== undefined && !this.peersWithSessions.some((peer) => kindIndexOf(peer, key) >= 0);
  }

  owned(record: OwnershipRecord): void {
    this.remember(record);
    if (!this.holds.get(record.primaryKey) && runnerOf(this.runners, record.primaryKey)) void this.run(record, {});
  }

  adrift(key: string, why: "lost" | "failed" | "doubt"): void {
    if (why === "lost") this.look(key, { again: why });
    else if (why === "failed") this.retry(key, {});
    else if (this.queue.size < MOST_DOUBTS) this.retry(key, { doubt: this.newDoubt() });
  }

  look(key: string, errand: Errand): void {
    if (this.signal.aborted || !(errand.runner || this.wants(key))) return;
    this.queue.set(key, { ...this.queue.get(key), due: undefined, ...errand });
    if (!this.watcher) void this.work();
    else if (errand.due) this.watcher.lookWithin(errand.due.remainingMs);
    else this.watcher.wake();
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
      const earlier = page.filter(
        ({ primaryKey, owner, idle }) => (owner?.epoch ?? 0) < node.epoch && !idle && this.adopts(primaryKey),
      );
      if (alsoEarlier)
        await this.adopt(
          earlier.map(({ primaryKey }) => primaryKey),
          signal,
        );
      const unheld = page.filter(({ primaryKey }) => !this.holds.get(primaryKey) && !this.queue.has(primaryKey));
      for (const records of chunksOf(unheld, limits.batch))
        await this.pace(records.map((record) => this.run(record, {})));
    }
    for (const key of unlisted)
      if ((this.known.get(key)?.since.elapsedMs ?? 0) > NEWLY_OWNED_MS) this.known.delete(key);
  }

  /** Resolves once every `onAdopt` so far has returned. */
  async announced(): Promise<void> {
    await Promise.allSettled(this.announcements);
  }

  private async work(): Promise<void> {
    const { context, membership, queue, signal } = this;
    const watcher = new Watcher(context.runtime, { everyMs: LONGEST_WAIT_MS, signal });
    this.watcher = watcher;
    // So that all the keys of one event go in one batch.
    await Promise.resolve();
    await watcher
      .until(async () => {
        const due = membership.term.isRunning ? [...queue].filter(([, { due }]) => (due?.remainingMs ?? 0) <= 0) : [];
        for (const [key] of due) queue.delete(key);
        const wanted = due.filter(([key, { runner }]) => runner || this.wants(key));
        for (const batch of chunksOf(wanted, limits.batch))
          await this.settle(new Map(batch), signal).catch(this.report);
        if (membership.term.isRunning) for (const { due } of queue.values()) watcher.lookWithin(due?.remainingMs ?? 0);
        if (queue.size === 0) this.watcher = undefined;
        return queue.size === 0;
      })
      .catch(() => {});
  }

  private async settle(errands: Map<string, Errand>, signal: AbortSignal): Promise<void> {
    const adoption = this.holds.beginAdoption([...errands.keys()]);
    await this.adoptAndRun(errands, adoption, signal).finally(adoption.end);
  }

  private async adoptAndRun(errands: Map<string, Errand>, adoption: BatchAdoption, signal: AbortSignal): Promise<void> {
    const { node } = this.membership;
    const onDoubt = (): void => {
      for (const errand of errands.values()) errand.doubt = this.newDoubt();
    };
    const input = { primaryKeys: [...errands.keys()], node, from: adoption.from };
    const { results, now } = await cachedCall(this.context, "tryAdoptRecords", input, { signal, onDoubt }).catch(
      (error) => {
        for (const [key, errand] of errands) this.retry(key, errand);
        throw error;
      },
    );
    const won = results.flatMap(
      (result) => ("outcome" in result && result.outcome === "RACE_WON_BY_THIS_NODE" && result.record) || [],
    );
    adoption.won = { revisions: new Map(won.map(({ primaryKey, revision }) => [primaryKey, revision])), now };
    const runs = results.map(async ({ primaryKey, ...result }) => {
      const errand = errands.get(primaryKey) ?? {};
      if ("error" in result) this.retry(primaryKey, { ...errand, doubt: this.newDoubt() });
      else if (!result.owned) (errand.doubt?.remainingMs ?? 0) > 0 && this.retry(primaryKey, errand);
      // A record that did not fit the reply comes with the next look.
      else if (result.record) await this.run(result.record, errand);
      else this.look(primaryKey, errand);
    });
    await this.pace(runs);
  }

  /** Never rejects: a failure puts the key back in the queue. */
  private async run(record: OwnershipRecord, errand: Errand): Promise<void> {
    const { primaryKey: key } = record;
    if (record.idle || this.signal.aborted || !isSameNode(record.owner, this.membership.node)) return;
    const runner = errand.runner ?? runnerOf(this.runners, key);
    try {
      await (runner ? runner.start(record) : this.announce(record, errand));
    } catch (error) {
      if (runner) this.report(error);
      else this.context.report(error);
      this.retry(key, { ...errand, again: "failed" });
    }
  }

  private async announce(record: OwnershipRecord, { again }: Errand): Promise<void> {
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

  private retry(key: string, errand: Errand): void {
    const { runtime } = this.context;
    const { failures = 0 } = errand;
    const due = Countdown.start(runtime, backoffMs(runtime, FIRST_STEP + failures, LONGEST_WAIT_MS));
    this.look(key, { ...errand, failures: failures + 1, due });
  }

  private newDoubt(): Countdown {
    return Countdown.start(this.context.runtime, LATEST_LANDING_MS);
  }

  private async pace(runs: Promise<void>[]): Promise<void> {
    await inTime(this.context.runtime, { limitMs: BATCH_PATIENCE_MS, signal: this.signal }, Promise.all(runs)).catch(
      () => {},
    );
  }

  private readonly report = (error: unknown): void => {
    if (!this.signal.aborted && !willPass(error) && !isRefusal(error)) this.context.report(error);
  };
}
