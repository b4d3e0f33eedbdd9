/**
 * A session's whole life on one node. docs/architecture.md has it as a diagram.
 *
 *   loading → running → quiescing → saving → moving | idle → gone
 *   and, in an outage, → paused → loading, or → unsent → gone
 */
import { hasCode, isOutage, quote, TenureError } from "../../contract/errors.ts";
import type { Content } from "../../contract/fields.ts";
import type { Alarm, Sleeper } from "../../runtime/alarms.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { ended } from "../../runtime/signals.ts";
import type { Running, WayOut } from "../handover/runner.ts";
import { HoldHandle } from "../holds/held-record.ts";
import type { Hold, HoldUser } from "../holds/hold.ts";
import type { CallOptions } from "../transport/caller.ts";
import { Durable, NEEDED_MS } from "./durable.ts";
import { Gate, type Gated, type Work } from "./gate.ts";
import { type Home, SHORTEST_SAVE_MS, type State } from "./home.ts";
import { hookFailure, type LossKind, type Session, SessionLostError } from "./hooks.ts";
import { Saver, tryToSave } from "./saver.ts";
import { scope } from "./scope.ts";
import { storeUnsent } from "./unsent.ts";

export class Lifecycle implements HoldUser, Gated, Running, Sleeper {
  readonly session: Session;
  readonly gate = new Gate(this);
  state: State = "loading";
  /** The hook that must run before work may enter. */
  due: "onArrive" | "onResume" | undefined = "onArrive";
  /** The application ended it, or released it, in `onArrive`. */
  wasTurnedAway = false;
  private loss: SessionLostError | undefined;
  /** Whether it may have done work that no save has stored. */
  private isDirty = false;
  private isLeaving = false;
  private saver: Saver | undefined;
  private stored: Durable | undefined;
  private alarm: Alarm | undefined;
  /** By the monotonic clock: when it was last used, or was paused. */
  private since = 0;

  constructor(
    private readonly home: Home<Lifecycle>,
    public hold: Hold,
  ) {
    hold.user = this;
    this.session = HoldHandle.lend(hold.handle, this) as Session;
    this.used();
    this.setAlarm();
  }

  get isHeld(): boolean {
    return this.hold.term.isRunning;
  }

  get durable(): Durable {
    if (!this.hasLoaded) throw new TenureError("UNAVAILABLE", `the storage of ${quote(this.hold.key)} is not loaded`);
    this.stored ??= new Durable(this.home, this);
    return this.stored;
  }

  get journal(): Durable["journal"] | undefined {
    return this.stored?.journal;
  }

  get hasLoaded(): boolean {
    return this.stored !== undefined || this.due !== "onArrive" || !this.session.record.storage;
  }

  get isWaitingOutOutage(): boolean {
    return this.state === "paused" || this.state === "unsent";
  }

  /** Takes the step that its state calls for. If that rejects, it is called again. */
  async reconcile(): Promise<void> {
    if (this.state === "loading") await this.runHook(() => this.load());
    else if (this.state === "paused") await this.resume();
    else if (this.state === "unsent") await this.storeLastSave();
  }

  enter(): Work {
    return this.gate.enter(this.home.serial?.takeNow(this.hold.key));
  }

  /** The one way out. Clean hand-over: work stops, then the session is saved, and only then is it let go. */
  leave<T>(exit: WayOut<T>): Promise<T> {
    return this.home.exitTurns.for(this.hold.key).run(async () => {
      this.isLeaving = true;
      try {
        await this.quiesce(exit);
        await this.save(exit);
        // A drain will not try to save it again, so it must not outlast an outage, and resume.
        if (exit.kind === "move" && this.isWaitingOutOutage) this.drop("outage");
        if (exit.kind !== "outage" && this.isHeld) this.become(exit.kind === "move" ? "moving" : "idle");
        return await exit.letGo();
      } finally {
        this.isLeaving = false;
        if (this.isHeld) this.become(this.due ? "loading" : "running");
      }
    });
  }

  holdEnded(): void {
    const { hold, state } = this;
    const { membership, settings } = this.home;
    if (hold.wasEnded) {
      this.isDirty = false;
      this.wasTurnedAway = state === "loading" && this.due === "onArrive";
      this.drop(state === "moving" ? "move" : state === "idle" || hold.wasReleased ? "idle" : "end");
      return;
    }
    this.saver?.stopSending(hold.term.reason);
    const mayPause = settings.outageGraceMs > 0 && this.due !== "onArrive" && state !== "moving" && state !== "idle";
    if (membership.stopSignal.aborted) this.drop("close");
    else if (membership.term.isRunning) this.drop(hold.term.remainingMs <= 0 ? "outage" : "takeover");
    else if (!membership.isCurrent(hold.handle.record.owner)) this.dropKeepingSave("takeover");
    else if (mayPause) this.become("paused");
    else this.dropKeepingSave("outage");
    this.gate.cut();
  }

  /** Has the application drop it. `onLost` runs in the key's turn, and so after an `onArrive` that is under way. */
  drop(kind: LossKind, next: "unsent" | "gone" = "gone"): void {
    const { lastHooks, settings, context } = this.home;
    if (!this.loss) {
      const loss = new SessionLostError(kind, this.hold.key, { cause: this.hold.term.reason });
      const told = this.runHook(() => this.due === "onArrive" || settings.hooks.onLost?.(this.session, loss));
      const over = told.catch((cause: unknown) => context.report(hookFailure("onLost", loss.key, cause)));
      this.loss = loss;
      if (this.due !== "onArrive") {
        this.home.size--;
        lastHooks.add(over);
        void over.then(() => lastHooks.delete(over));
      }
      if (this.hold.wasEnded && kind !== "move") this.stored?.finish(loss);
      else this.journal?.lose(loss);
      this.gate.closeConnections(kind === "end");
    }
    if (this.state !== "gone") this.become(next);
  }

  update(content: Content, options: CallOptions): Promise<void> {
    return Saver.update(this.saver, this.hold, content, options);
  }

  used(): void {
    const { settings, context } = this.home;
    if (settings.idleMs !== undefined && this.state !== "paused") this.since = context.runtime.monotonic();
    if (this.state === "quiescing" || this.state === "gone") this.home.wake(this);
  }

  ring(): void {
    this.alarm = undefined;
    if (this.alarmInMs > 0) this.setAlarm();
    else if (this.state === "paused") this.dropKeepingSave("outage");
    else {
      // If it fails, the session goes on, and is tried again after another `idleMs`.
      const rested = this.leave({ kind: "idle", letGo: async () => this.stored?.isNeeded || this.hold.release() });
      void rested.catch(this.home.context.report).then(() => this.used());
    }
  }

  backlogChanged(): void {
    if (this.state === "running") this.become("running");
  }

  /** The one function that changes the state. */
  private become(state: State): void {
    this.state = state;
    if (state === "paused") this.since = this.home.context.runtime.monotonic();
    if (state === "running") {
      this.saver = undefined;
      this.isDirty = this.home.settings.hooks.onSave !== undefined;
    }
    const open = this.stored?.isBackedUp ? "backedUp" : "open";
    this.gate.setMode(state === "running" ? open : state === "quiescing" ? "quiescing" : "shut");
    this.stored?.follow();
    this.setAlarm();
    this.home.changed(this);
  }

  private async load(): Promise<void> {
    const { due, session, home } = this;
    if (!this.isHeld || this.state !== "loading" || !due) return;
    if (!this.hasLoaded) this.stored = await Durable.load(home, this);
    if (!this.isHeld) return;
    this.hold.carryOn();
    try {
      const state = await home.settings.hooks[due]?.(session as Session<undefined>);
      if (due === "onArrive") session.state = state;
    } catch (cause) {
      const failure = hookFailure(due, session.key, cause);
      home.context.report(failure);
      if (due === "onArrive") throw this.hold.interrupt(failure);
    }
    const isHeld = this.isHeld;
    this.due = undefined;
    if (due === "onArrive" && !this.loss) home.size++;
    if (isHeld && !this.isLeaving) this.become("running");
  }

  private async quiesce(exit: WayOut<unknown>): Promise<void> {
    const { context, membership, settings } = this.home;
    if (!this.isHeld || exit.isOff?.()) return;
    this.become("quiescing");
    const grace = Countdown.start(context.runtime, settings.graceMs);
    const deadline = {
      // Outage is no loss: some of the term is left for the save.
      get remainingMs(): number {
        return Math.min(grace.remainingMs, membership.term.remainingMs - membership.warningMs / 2);
      },
    };
    if (!this.gate.isQuiet) await this.home.until(this, () => this.gate.isQuiet || exit.isOff?.() === true, deadline);
    if (!this.gate.hasWork || exit.isOff?.()) return;
    this.gate.cut();
    if (exit.kind === "outage") return;
    this.due = "onResume";
    this.hold.interrupt(ended("the session is being handed over"));
  }

  private async save(exit: WayOut<unknown>): Promise<void> {
    const { kind, isOff } = exit;
    const { context, membership, settings } = this.home;
    const grace = Countdown.start(context.runtime, settings.graceMs);
    const requireHeld = (): void => {
      if (!this.isHeld) throw membership.term.reason ?? this.hold.term.reason;
    };
    const attempt = async (): Promise<void> => {
      if (!this.isDirty || isOff?.()) return;
      requireHeld();
      this.saver ??= new Saver(this, this.home);
      this.become("saving");
      await this.saver.attempt(Math.max(SHORTEST_SAVE_MS, grace.remainingMs), () =>
        settings.hooks.onSave?.(this.session),
      );
      this.isDirty = false;
    };
    const commit = async (): Promise<void> => {
      if (!this.stored || this.journal?.isSettled) return;
      requireHeld();
      this.become("saving");
      await this.stored.seal(grace.remainingMs);
    };
    // For an outage, it is enough that the save is remembered.
    const mayPass = (): boolean => this.state !== "gone" && !(kind === "outage" && this.saver?.unsent);
    const trying = { home: this.home, key: this.hold.key, exit, grace, mayPass };
    await tryToSave("onSave", attempt, trying);
    if (kind !== "outage") await tryToSave("the commit", commit, trying);
  }

  private dropKeepingSave(kind: LossKind): void {
    this.drop(kind, (this.isDirty && this.saver) || this.journal?.isSettled === false ? "unsent" : "gone");
  }

  private async resume(): Promise<void> {
    const { hold: earlier, session } = this;
    const { holds, membership, settings } = this.home;
    if (!membership.isCurrent(session.record.owner)) return this.dropKeepingSave("takeover");
    if (!membership.term.isRunning) return;
    const hold = await holds.holdOwned(session.record, settings.life, earlier).catch((error: unknown) => {
      if (isOutage(error) || hasCode(error, "SUPERSEDED") || !membership.term.isRunning) throw error;
    });
    if (this.state !== "paused") return void (hold?.handle === session && hold.lose());
    if (hold?.handle !== session || !hold.term.isRunning) return this.dropKeepingSave("takeover");
    this.hold = hold;
    hold.user = this;
    this.due = "onResume";
    this.become("loading");
  }

  /** Outage is no loss: what could not be sent is stored before anything else is done with the key. */
  private async storeLastSave(): Promise<void> {
    const failure = await this.saver?.outcome?.catch((error: unknown) => error);
    const unsent = { content: this.saver?.unsent, failure: this.isDirty && failure, storage: this.stored };
    const outcome = this.state === "unsent" ? await storeUnsent(this.home, this.hold, unsent) : "later";
    if (outcome === "later") return;
    this.isDirty = outcome === "lost";
    this.drop("outage");
  }

  runHook(hook: () => unknown): Promise<unknown> {
    return this.home.hookTurns.for(this.hold.key).run(async () => scope.run(undefined, hook));
  }

  private get alarmInMs(): number {
    const { idleMs = Number.POSITIVE_INFINITY, outageGraceMs } = this.home.settings;
    const waitedMs = this.home.context.runtime.monotonic() - this.since;
    if (this.state === "paused") return outageGraceMs - waitedMs;
    if (this.state !== "running" && this.state !== "loading") return Number.POSITIVE_INFINITY;
    if (this.gate.hasWork || this.gate.hasConnections) return idleMs;
    return idleMs <= waitedMs && this.stored?.isNeeded ? NEEDED_MS : idleMs - waitedMs;
  }

  private setAlarm(): void {
    const { alarms } = this.home;
    const delayMs = this.alarmInMs;
    if (this.alarm) alarms.clear(this, this.alarm);
    this.alarm = Number.isFinite(delayMs) ? alarms.set(this, Math.max(0, delayMs)) : undefined;
  }
}
