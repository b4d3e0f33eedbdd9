/** The sessions of one `node.sessions` that are on this node. It starts them, and keeps each one's life moving. */
import { LRUCache } from "lru-cache";
import { isRefusal, quote, TenureError, willPass } from "../../contract/errors.ts";
import type { OwnershipRecord } from "../../contract/shapes.ts";
import { Alarms } from "../../runtime/alarms.ts";
import { Controller } from "../../runtime/controller.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { Limiter, Turns } from "../../runtime/limiter.ts";
import { sleep } from "../../runtime/runtime.ts";
import { inTime, onAbort } from "../../runtime/signals.ts";
import { Watcher } from "../../runtime/watcher.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Context } from "../core/context.ts";
import type { Reconciler } from "../failover/reconciler.ts";
import type { HandOvers } from "../handover/hand-overs.ts";
import type { Runner } from "../handover/runner.ts";
import type { Hold } from "../holds/hold.ts";
import type { Holds } from "../holds/holds.ts";
import type { Committer } from "../storage/committer.ts";
import type { Loader } from "../storage/loader.ts";
import { publishState } from "../transport/diagnostics.ts";
import { heldTurns } from "./gate.ts";
import type { Home, Settings } from "./home.ts";
import { Lifecycle } from "./lifecycle.ts";
import { Serial } from "./serial.ts";
import type { Troubles } from "./troubles.ts";

/** As many as the caller allows for upkeep. */
const SAVES_AT_ONCE = 56;
/** However many requests come, a step that has failed is not taken again sooner than this. */
const SOONEST_RETRY_MS = 250;
const BACKOFF = { firstMs: SOONEST_RETRY_MS, everyMs: 60_000 };
/** Between turns, a heartbeat's reply can be heard, and make the rest needless. */
const LAST_SAVES_IN_A_TURN = 500;
/** How long `onArrive` fails before a peer is given the session. It doubles each time that the session comes back. */
const FIRST_PATIENCE_MS = 3000;
const LONGEST_PATIENCE_MS = 10 * 60_000;
const REMEMBERED_OFFERS = 100_000;

/** Of the steps that a session has taken since it entered its state. */
interface Failure {
  readonly error: unknown;
  readonly rest: Countdown;
  readonly patience: Countdown;
}

export class Directory implements Runner, Home<Lifecycle> {
  readonly prefix: string;
  readonly hookTurns = new Turns();
  readonly exitTurns = new Turns();
  readonly saves = new Limiter(SAVES_AT_ONCE);
  readonly alarms: Alarms;
  readonly serial: Serial | undefined;
  readonly lastHooks = new Set<Promise<unknown>>();
  size = 0;
  /** Counts sessions that it has given away, and that their receivers have yet to report. */
  givenAway: { readonly size: number } | undefined;
  private readonly members = new Map<string, Lifecycle>();
  private readonly waiters = new Map<Lifecycle, Set<Watcher>>();
  private readonly failures = new Map<Lifecycle, Failure>();
  private readonly offers = new LRUCache<string, number>({ maxSize: REMEMBERED_OFFERS, sizeCalculation: () => 1 });
  private readonly controller: Controller<Lifecycle>;
  private readonly lastSaves: Controller<Lifecycle>;

  constructor(
    readonly context: Context,
    readonly membership: Membership,
    readonly holds: Holds,
    readonly committer: Committer,
    readonly loader: Loader,
    readonly troubles: Troubles,
    private readonly handOvers: Pick<HandOvers, "moveOf" | "handOver">,
    private readonly reconciler: Pick<Reconciler, "look">,
    readonly settings: Settings,
  ) {
    this.prefix = settings.prefix;
    this.alarms = new Alarms(context.runtime);
    this.serial = settings.serial ? new Serial(context.runtime, heldTurns) : undefined;
    this.controller = new Controller(context.runtime, {
      reconcile: (member) => this.reconcile(member),
      backoff: BACKOFF,
      signal: membership.stopSignal,
    });
    this.lastSaves = new Controller(context.runtime, {
      reconcile: (...members) => {
        for (const member of members) this.saveForOutage(member);
        return sleep(context.runtime, 0);
      },
      backoff: BACKOFF,
      batch: LAST_SAVES_IN_A_TURN,
      atOnce: 1,
    });
    const away = (): Lifecycle[] => [...this.members.values()].filter((member) => member.isWaitingOutOutage);
    membership.onChange(() => away().map((member) => this.controller.queue(member)));
    onAbort(membership.stopSignal, () => away().map((member) => member.drop("close")));
    membership.onFading(() => {
      for (const member of this.members.values()) this.carryOn(member);
    });
  }

  get load(): number {
    return this.size + (this.givenAway?.size ?? 0);
  }

  get(key: string): Lifecycle | undefined {
    return this.members.get(key);
  }

  keys(): Iterable<string> {
    return this.members.keys();
  }

  values(): Iterable<Lifecycle> {
    return this.members.values();
  }

  async start(record: OwnershipRecord): Promise<void> {
    const { primaryKey: key } = record;
    await this.handOvers.moveOf(key);
    if (this.members.has(key) || this.welcome(await this.holds.holdOwned(record, this.settings.life))) return;
    throw new TenureError("NOT_OWNER", `${quote(key)} was lost or moved before it could start`);
  }

  /** Nothing if the hold is over already, or is being handed over by a move that knows of no session to save. */
  welcome(hold: Hold): Lifecycle | undefined {
    if (!this.members.has(hold.key) && hold.term.isRunning && !this.handOvers.moveOf(hold.key)) {
      const member = new Lifecycle(this, hold);
      this.members.set(hold.key, member);
      this.changed(member);
    }
    return this.members.get(hold.key);
  }

  /** Somebody is waiting for it. If its last step failed, that is taken again soon, and this gives the failure. */
  hurry(member: Lifecycle): unknown {
    const failure = this.failures.get(member);
    if (member.state === "loading") member.used();
    if (failure) this.controller.queueIn(failure.rest.remainingMs, member);
    return failure?.error;
  }

  changed(member: Lifecycle): void {
    const { state, hold } = member;
    publishState(() => ({ kind: "session", name: hold.key, node: this.membership.node, state }));
    if (state === "running") this.offers.delete(hold.key);
    if (state === "running" || state === "gone") this.failures.delete(member);
    if (state === "loading" || member.isWaitingOutOutage) this.controller.queue(member);
    else this.controller.forget(member);
    if (state === "gone") {
      this.members.delete(hold.key);
      if (!hold.wasEnded) this.reconciler.look(hold.key);
      if (hold.wasReleased) void this.rest(hold);
    }
    this.carryOn(member);
  }

  /** No overlap: its hold has ended first, since a timer's waking can give an idle session to another node. */
  private async rest(hold: Hold): Promise<void> {
    await hold.restAfterwards().catch((error: unknown) => {
      if (!willPass(error)) this.context.report(error);
      // Nothing stranded: until it is marked idle, it is this node's to run.
      this.reconciler.look(hold.key);
    });
  }

  wake(member: Lifecycle): void {
    for (const watcher of this.waiters.get(member) ?? []) watcher.wake();
  }

  /** Returns the function that stops watching. */
  watch(member: Lifecycle, watcher: Watcher): () => void {
    const watchers = this.waiters.get(member) ?? new Set();
    this.waiters.set(member, watchers.add(watcher));
    return () => watchers.delete(watcher) && watchers.size === 0 && this.waiters.delete(member);
  }

  until(member: Lifecycle, isDone: () => boolean, deadline?: { readonly remainingMs: number }): Promise<unknown> {
    const watcher = new Watcher(this.context.runtime, { everyMs: Number.POSITIVE_INFINITY, deadline });
    const stopWatching = this.watch(member, watcher);
    return watcher.until(isDone).finally(stopWatching);
  }

  async finished(): Promise<void> {
    const limit = { limitMs: this.settings.graceMs };
    if (this.lastHooks.size > 0) await inTime(this.context.runtime, limit, Promise.all(this.lastHooks)).catch(() => {});
  }

  private carryOn(member: Lifecycle): void {
    this.wake(member);
    if (this.membership.isFading && member.state === "running" && this.settings.hooks.onSave)
      this.lastSaves.queue(member);
  }

  /** Outage is no loss: as the term runs out the session is saved, and it takes no work until the term is safe again. */
  private saveForOutage(member: Lifecycle): void {
    const { membership } = this;
    const isOff = (): boolean => !member.isHeld || !membership.isFading;
    if (isOff()) return;
    void member.leave({ kind: "outage", isOff, onUnsaved: () => {}, letGo: () => this.until(member, isOff) });
  }

  private async reconcile(member: Lifecycle): Promise<void> {
    const { runtime } = this.context;
    const { key } = member.hold;
    await member.reconcile().catch((error: unknown) => {
      if (member.state === "gone") return;
      // A hook's failure has been reported already.
      const isNews = member.isWaitingOutOutage || !member.hasLoaded;
      if (isNews && !willPass(error) && !isRefusal(error)) this.context.report(error);
      if (member.state !== "paused") this.troubles.note(member.state === "unsent" ? "save" : "load", key, error);
      const offers = this.offers.get(key) ?? 0;
      const patienceMs = Math.min(LONGEST_PATIENCE_MS, FIRST_PATIENCE_MS * 2 ** offers);
      const known = this.failures.get(member)?.patience;
      const mustOffer = known && known.remainingMs <= 0 && member.due === "onArrive";
      const patience = known && !mustOffer ? known : Countdown.start(runtime, patienceMs);
      this.failures.set(member, { error, patience, rest: Countdown.start(runtime, SOONEST_RETRY_MS) });
      // Whatever `hurry` asked for meanwhile was for the step that has just been taken.
      this.controller.forget(member);
      this.wake(member);
      if (mustOffer) {
        this.offers.set(key, offers + 1);
        this.handOvers.handOver(key, undefined, "refused").catch(() => {});
      }
      throw error;
    });
  }
}
