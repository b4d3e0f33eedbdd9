import { hasCode, quote, TenureError } from "../../contract/errors.ts";
import type { Alarm, Alarms, Sleeper } from "../../runtime/alarms.ts";
import { Countdown } from "../../runtime/countdown.ts";
import type { Turns } from "../../runtime/limiter.ts";
import { abortable, ended, withTimeLimit } from "../../runtime/signals.ts";
import { backingOff, type Pace, Watcher } from "../../runtime/watcher.ts";
import type { Fleet } from "../fleet.ts";
import type { Hold, Tenant } from "../holds/hold.ts";
import { publishState } from "../transport/diagnostics.ts";
import type { Session, SessionHooks } from "./hooks.ts";
import type { Movable } from "./runner.ts";
import { type Connection, Traffic, type Work } from "./traffic.ts";

const ARRIVAL_RETRIES: Pace = { firstMs: 250, everyMs: 60_000, jitter: 0.5 };
/** However short the grace, a save gets this long. */
const SHORTEST_SAVE_MS = 5000;
const LONGEST_RETRY_MS = 1000;

/** What the sessions of one `node.sessions`, or of one router, share. */
export interface Home {
  readonly fleet: Fleet;
  readonly hooks: SessionHooks<unknown>;
  readonly hookTurns: Turns;
  readonly alarms: Alarms;
  readonly ttlMs?: number;
  readonly idleMs?: number;
  readonly graceMs: number;
  readonly outageGraceMs: number;
  /** Whether it runs sessions unasked. If not, a failed `onArrive` fails the requests that brought it, and is not repeated. */
  readonly isManaged: boolean;
  /** The session has entered or left the states in which the application has it. */
  counted(change: 1 | -1): void;
  onGone(session: LocalSession, lastHook: Promise<unknown> | undefined): void;
}

type State =
  /** `onArrive` is running, or is waiting to be tried again. */
  | { readonly name: "arriving" }
  | { readonly name: "running" }
  /** The node is suspended. The hold is over, but memory and sockets are kept until `grace` runs out. */
  | { readonly name: "paused"; readonly grace: Countdown }
  /** It is held again, and `onResume` is running. */
  | { readonly name: "resuming"; readonly grace: Countdown }
  /** `failure` is for the work that was waiting for it, if that must not simply look again. */
  | { readonly name: "gone"; readonly failure?: unknown };

const arriving: State = { name: "arriving" };
const running: State = { name: "running" };

/** One session on this node, from its `onArrive` to its `onLost`. */
export class LocalSession implements Tenant, Movable, Sleeper {
  readonly session: Session;
  state: State = arriving;
  private readonly traffic = new Traffic();
  /** How many hand-overs, or idle saves, are keeping work out. */
  private closures = 0;
  /** Clean hand-over: its node is leaving, and will not try to save it again. So it must not outlast an outage, and resume. */
  private hasParted = false;
  private watchers: Set<Watcher> | undefined;
  private alarm: Alarm | undefined;
  /** By the monotonic clock. */
  private usedAt = 0;

  constructor(
    private readonly home: Home,
    private hold: Hold,
  ) {
    hold.tenants = [...hold.tenants, this];
    this.session = hold.face;
    this.touch();
    this.publish();
    void this.arrive();
  }

  /** Looks at the clock. No overlap: work may begin only in the same turn as this says so. */
  get takesWork(): boolean {
    return this.hold.term.isRunning && this.state === running && this.closures === 0;
  }

  get hasSockets(): boolean {
    return this.traffic.hasConnections;
  }

  /** Whether it ended, or is paused, although nobody meant it to. */
  get wasLost(): boolean {
    return !this.hold.term.isRunning && !this.hold.wasEnded;
  }

  /** Wakes the watcher at the session's next change. */
  watchWith(watcher: Watcher): void {
    this.watchers ??= new Set();
    this.watchers.add(watcher);
  }

  unwatch(watcher: Watcher): void {
    if (this.watchers?.delete(watcher)) this.touch();
  }

  begin(work: Work): void {
    this.traffic.begin(work);
  }

  finish(work: Work): void {
    this.traffic.finish(work);
    this.touch();
    if (this.closures > 0 && !this.traffic.hasWork) this.changed();
  }

  connect(connection: Connection): void {
    this.traffic.connect(connection);
  }

  disconnect(connection: Connection): void {
    this.traffic.disconnect(connection);
    this.touch();
  }

  /** Clean hand-over: work that may be in no save is never acknowledged. */
  async perform<T>(job: (session: Session) => T | Promise<T>): Promise<T> {
    const { hold } = this;
    const work = { wasCut: false, cut: () => Object.assign(work, { wasCut: true }) };
    this.begin(work);
    try {
      const value = await job(this.session);
      if (work.wasCut || (!hold.term.isRunning && !hold.wasEnded)) {
        const message = `${quote(hold.key)} was ${work.wasCut ? "handed over" : "lost"} before the work finished`;
        throw new TenureError("OUTCOME_UNKNOWN", message, { cause: hold.term.reason });
      }
      return value;
    } finally {
      this.finish(work);
    }
  }

  async closeAndSave(insists: boolean): Promise<void> {
    const { graceMs, fleet } = this.home;
    this.closures++;
    await this.traffic.pause();
    const isQuiet = await this.waitUntil(() => !this.traffic.hasWork, graceMs);
    if (!isQuiet) {
      this.hold.interrupt(ended("the session is being handed over"));
      this.traffic.cut();
    }
    const deadline = Countdown.start(fleet.context.runtime, graceMs);
    let failure: unknown;
    const save = (): Promise<boolean> =>
      this.save(Math.max(SHORTEST_SAVE_MS, deadline.remainingMs)).then(
        () => true,
        (error: unknown) => {
          failure = error;
          return this.state.name === "gone" || !insists ? Promise.reject(error) : false;
        },
      );
    const isSaved = await this.watch({ ...backingOff(LONGEST_RETRY_MS), deadline }, save);
    this.hasParted ||= insists;
    if (this.hasParted && this.state.name === "paused") this.drop();
    if (!isSaved) throw failure;
  }

  reopen(): void {
    this.closures--;
    if (this.closures === 0) this.hold.carryOn();
    this.changed();
  }

  holdEnded(hold: Hold): void {
    const { fleet, outageGraceMs } = this.home;
    const { state } = this;
    const isSuspended = fleet.membership.isCurrent(hold.face.record.owner) && !fleet.membership.term.isRunning;
    const grace = "grace" in state ? state.grace : Countdown.start(fleet.context.runtime, outageGraceMs);
    if (state.name === "arriving" || hold.wasEnded || !isSuspended || outageGraceMs === 0 || this.hasParted)
      this.drop();
    else this.become({ name: "paused", grace });
  }

  /** The node is alive again, or its epoch is dead. */
  async resume(): Promise<void> {
    const { state, hold: earlier, home } = this;
    const { holds, membership } = home.fleet;
    if (state.name !== "paused") return;
    const holdAgain = async (): Promise<Hold | true | false> => {
      if (this.state !== state || !membership.isCurrent(earlier.face.record.owner)) return true;
      const mayWorkLater = (error: unknown): boolean =>
        !hasCode(error, "UNAVAILABLE", "OUTCOME_UNKNOWN", "SUPERSEDED") && membership.term.isRunning;
      return holds.holdOwned(earlier.face.record, home.ttlMs, earlier).catch(mayWorkLater);
    };
    const hold = await this.watch({ ...backingOff(LONGEST_RETRY_MS), deadline: state.grace }, holdAgain);
    const isResumed = typeof hold === "object" && hold.face === this.session;
    if (this.state !== state) return void (isResumed && this.hold !== hold && hold.lose());
    if (!isResumed || !hold.term.isRunning) return this.drop();
    this.hold = hold;
    hold.tenants = [this];
    const resuming: State = { name: "resuming", grace: state.grace };
    this.become(resuming);
    await this.runHook(() => home.hooks.onResume?.(this.session)).catch(home.fleet.context.report);
    if ((this.state as State) === resuming) this.become(running);
  }

  ring(): void {
    this.alarm = undefined;
    if (this.state.name === "paused" && this.state.grace.remainingMs <= 0) this.drop();
    else if (this.idleInMs <= 0) void this.goIdle();
    else this.setAlarm();
  }

  private get idleInMs(): number {
    const { idleMs = Number.POSITIVE_INFINITY, fleet } = this.home;
    const isInUse = !this.traffic.isEmpty || this.closures > 0 || this.state.name === "paused";
    return isInUse ? idleMs : this.usedAt + idleMs - fleet.context.runtime.monotonic();
  }

  private touch(): void {
    if (this.home.idleMs !== undefined) this.usedAt = this.home.fleet.context.runtime.monotonic();
  }

  private become(state: State): void {
    const isCounted = ({ name }: State): boolean => name !== "arriving" && name !== "gone";
    if (isCounted(state) !== isCounted(this.state)) this.home.counted(isCounted(state) ? 1 : -1);
    this.state = state;
    this.publish();
    this.setAlarm();
    this.changed();
  }

  private publish(): void {
    const { node } = this.home.fleet.membership;
    publishState(() => ({ kind: "session", name: this.hold.key, node, state: this.state.name }));
  }

  private changed(): void {
    if (this.state === running && this.closures === 0) this.traffic.resume();
    else void this.traffic.pause();
    const { watchers = [] } = this;
    this.watchers = undefined;
    for (const watcher of watchers) watcher.wake();
  }

  private setAlarm(): void {
    const { state } = this;
    const { alarms } = this.home;
    if (this.alarm) alarms.clear(this, this.alarm);
    const delayMs = state.name === "paused" ? state.grace.remainingMs : this.idleInMs;
    this.alarm = state.name !== "gone" && Number.isFinite(delayMs) ? alarms.set(this, Math.max(0, delayMs)) : undefined;
  }

  /** Looks at that pace, and whenever the session changes. */
  private async watch<T>(
    pace: Pace & { deadline?: Countdown },
    look: () => Promise<T | false> | T | false,
  ): Promise<T | undefined> {
    const watcher = new Watcher(this.home.fleet.context.runtime, pace);
    const found = watcher.until(() => {
      this.watchWith(watcher);
      return look();
    });
    return found.finally(() => this.watchers?.delete(watcher));
  }

  private waitUntil(isDone: () => boolean, limitMs: number): Promise<boolean | undefined> {
    const deadline = Countdown.start(this.home.fleet.context.runtime, limitMs);
    return this.watch({ everyMs: Number.POSITIVE_INFINITY, deadline }, () => this.state.name === "gone" || isDone());
  }

  private runHook<T>(hook: () => T, signal?: AbortSignal): Promise<Awaited<T>> {
    return this.home.hookTurns.for(this.hold.key).run(async (): Promise<Awaited<T>> => await hook(), signal);
  }

  private async arrive(): Promise<void> {
    const { hooks, fleet, isManaged } = this.home;
    const { hold, session } = this;
    const isGone = (): boolean => !hold.term.isRunning || this.state.name === "gone";
    const tryToArrive = async (): Promise<boolean> => {
      if (isGone()) return true;
      hold.carryOn();
      try {
        const state = await hooks.onArrive?.(session as Session<undefined>);
        if (isManaged) session.state = state;
      } catch (cause) {
        const failure = new Error("onArrive failed", { cause });
        if (isManaged) fleet.context.report(failure);
        if (isManaged) hold.interrupt(failure);
        else this.fail(failure);
        return isGone();
      }
      // Within the turn, so that a loss during `onArrive` is told before the key's next arrival.
      if (isGone()) await this.tellLoss();
      else this.become(running);
      return true;
    };
    this.setAlarm();
    const watcher = new Watcher(fleet.context.runtime, ARRIVAL_RETRIES);
    const ending: Tenant = { holdEnded: () => watcher.wake() };
    hold.tenants = [...hold.tenants, ending];
    await watcher.until(() => this.runHook(tryToArrive));
    hold.tenants = hold.tenants.filter((tenant) => tenant !== ending);
  }

  private fail(failure: unknown): void {
    if (this.state.name !== "gone") this.home.onGone(this, undefined);
    this.become({ name: "gone", failure });
    this.hold.end();
  }

  private drop(): void {
    const { state, hold, home } = this;
    if (state.name === "gone") return;
    // An application that ends a session in `onArrive` would only be asked to load it again.
    const isRefused = state === arriving && hold.wasEnded && this.closures === 0;
    const failure = isRefused
      ? new TenureError("UNAVAILABLE", `${quote(hold.key)} was ended as it arrived`)
      : undefined;
    // Nothing wakes a session that was released, until a request does.
    if (hold.wasReleased && home.isManaged) hold.restAfterwards().catch(home.fleet.context.report);
    this.become({ name: "gone", failure });
    home.onGone(this, state === arriving ? undefined : this.runHook(() => this.tellLoss()));
    this.traffic.close();
  }

  private async tellLoss(): Promise<void> {
    const { hooks, fleet } = this.home;
    await (async () => hooks.onLost?.(this.session, this.hold.term.reason))().catch(fleet.context.report);
  }

  /** A session that has not arrived has done no work, and one that was ended on purpose needs no save. */
  private async save(limitMs: number): Promise<void> {
    const { hooks, fleet } = this.home;
    const needsSave = (): boolean => {
      if (this.state === arriving || this.hold.wasEnded) return false;
      this.hold.term.throwIfEnded();
      return hooks.onSave !== undefined;
    };
    if (!needsSave()) return;
    const late = (): TenureError =>
      new TenureError("UNAVAILABLE", `onSave of ${quote(this.hold.key)} took over ${Math.ceil(limitMs)} ms`);
    await withTimeLimit(fleet.context.runtime, { limitMs, late }, (signal) =>
      abortable(
        this.runHook(() => needsSave() && hooks.onSave?.(this.session), signal),
        signal,
      ),
    );
  }

  /** If it fails, the session goes on, and is tried again after another `idleMs`. */
  private async goIdle(): Promise<void> {
    try {
      await this.closeAndSave(false);
      if (this.state.name !== "gone") await this.hold.rest();
    } catch (error) {
      this.home.fleet.context.report(error);
    } finally {
      this.touch();
      this.reopen();
      this.setAlarm();
    }
  }
}
