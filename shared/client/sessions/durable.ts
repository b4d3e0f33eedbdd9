/** The part of a session that uses storage or timers. One that uses neither has none. */
import { quote, TenureError } from "../../contract/errors.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { inTime } from "../../runtime/signals.ts";
import type { Hold } from "../holds/hold.ts";
import type { Receipt } from "../storage/committer.ts";
import { Contents } from "../storage/contents.ts";
import { Journal, type Journaled } from "../storage/journal.ts";
import { Layout } from "../storage/layout.ts";
import type { Loaded } from "../storage/loader.ts";
import { type Backing, type Change, Storage, Timers } from "../storage/storage.ts";
import type { Gate } from "./gate.ts";
import { type Home, SHORTEST_SAVE_MS, type State } from "./home.ts";
import type { Session } from "./hooks.ts";
import { Ringer } from "./ringer.ts";
import { wakesAheadMs } from "./waker.ts";

/** Past the time at which it would be woken, so that it does not go idle only to come back. */
const STAYING_MARGIN_MS = 2000;

/** How often a session that is otherwise idle looks at whether it is still needed. */
export const NEEDED_MS = 1000;

interface Member {
  readonly session: Session;
  readonly gate: Gate;
  readonly hold: Hold;
  readonly state: State;
  /** It has come to have too much unstored, or no longer has. */
  backlogChanged(): void;
}

export class Durable implements Backing, Journaled {
  readonly contents: Contents;
  readonly journal: Journal;
  readonly storage: Storage;
  readonly timers = new Timers(this);
  token: number;
  isBackedUp = false;
  private ringer: Ringer | undefined;

  constructor(
    private readonly home: Home<Member>,
    private readonly member: Member,
    loaded?: Loaded,
  ) {
    const { record, token } = member.session;
    this.token = token;
    this.contents = loaded?.contents ?? new Contents();
    this.storage = new Storage(this);
    const layout = new Layout(this.contents, record.revision, loaded?.stored);
    this.journal = new Journal(home.context, home.committer, this, this.contents, layout);
    if (!member.hold.term.isRunning && member.state !== "paused") this.journal.lose(member.hold.term.reason);
    else this.follow();
  }

  static async load(home: Home<Member>, member: Member): Promise<Durable> {
    const { hold, session } = member;
    const loading = hold.term.child();
    const loaded = await home.loader.load(session.key, { signal: loading.signal }).finally(() => loading.end(null));
    if (loaded?.token !== session.token) throw hold.lose();
    return new Durable(home, member, loaded);
  }

  get primaryKey(): string {
    return this.member.session.key;
  }

  get mustKeep(): boolean {
    return this.home.settings.life.keep === true && !this.member.session.record.kept;
  }

  /** It should not go idle yet: a timer is about to ring, or a merge would be wasted. */
  get isNeeded(): boolean {
    const { membership, settings } = this.home;
    const soon = membership.time.latest + wakesAheadMs(membership) + STAYING_MARGIN_MS;
    return this.journal.isMerging || (settings.hooks.onTimer !== undefined && (this.contents.dueAt ?? soon) < soon);
  }

  /** A change to a session that has gone is never stored, and so no output follows it. A throw could end the process from a stray timer. */
  change(entries: readonly Change[], isLazy: boolean = false): void {
    this.contents.requireRoom(entries);
    for (const [id, entry] of entries) {
      this.contents.apply(id, entry);
      this.journal.note(id, isLazy);
      if (id.startsWith("t") && this.member.state !== "gone") this.ringing().changed(id.slice(1));
    }
    this.checkBacklog();
  }

  flush(): Promise<void> {
    return this.journal.flush();
  }

  timersNow(): number {
    if (this.home.settings.hooks.onTimer) return this.home.membership.time.latest;
    throw new TenureError(
      "INVALID_INPUT",
      `a timer of ${quote(this.primaryKey)} could not ring: give node.sessions an onTimer`,
    );
  }

  stored({ record, sinceSent, now }: Receipt): void {
    if (record) this.member.hold.saw(record, sinceSent, now);
    this.checkBacklog();
  }

  refused(cause: unknown): void {
    this.member.hold.lose(cause);
  }

  troubled(kind: "save" | "slow", cause: unknown): void {
    this.home.troubles.note(kind, this.primaryKey, cause);
  }

  /** The session has entered a state. */
  follow(): void {
    const { state } = this.member;
    if (state === "unsent" || state === "gone") this.ringer?.stop();
    else if (state === "moving" || state === "idle" || state === "paused") this.journal.pause();
    else this.journal.resume();
    if (state === "running" && this.contents.timers.size > 0) this.ringing().watchAll();
  }

  /** Stores every change so far, lazy ones too, and then nothing more until the session runs again. */
  seal(graceMs: number): Promise<void> {
    const limitMs = Math.max(SHORTEST_SAVE_MS, graceMs);
    const late = (): TenureError => new TenureError("UNAVAILABLE", `it took over ${Math.ceil(limitMs)} ms`);
    return inTime(this.home.context.runtime, { limitMs, late }, this.journal.seal());
  }

  /** The application has ended or released it. What it changed first is still stored, before anything else is done with the key. */
  finish(loss: unknown): void {
    const { journal, home, member } = this;
    const grace = Countdown.start(home.context.runtime, home.settings.graceMs);
    const store = async (): Promise<void> => {
      // `end()` is awaited by its work, and so cannot wait for that.
      if (member.hold.wasReleased && member.gate.hasWork) await home.until(member, () => !member.gate.hasWork, grace);
      if (!journal.isSettled) await this.seal(grace.remainingMs).catch(() => {});
      journal.lose(loss);
    };
    const over: Promise<unknown> = store().then(() => home.lastHooks.delete(over));
    home.lastHooks.add(over);
    void home.holds.turns.for(this.primaryKey).run(() => over);
  }

  /** For a hold that ended in an outage. `token` differs if the record had expired, and was made again. */
  storeAfterwards(): Promise<void> {
    const { revision, owner } = this.member.session.record;
    if (owner && owner.token !== this.token) {
      this.token = owner.token;
      this.journal.startOver(new Layout(this.contents, revision));
    }
    return this.journal.seal().finally(() => this.journal.pause());
  }

  private ringing(): Ringer {
    this.ringer ??= new Ringer(this.home, this.member, this.contents);
    return this.ringer;
  }

  private checkBacklog(): void {
    if (this.isBackedUp === this.journal.isBackedUp) return;
    this.isBackedUp = this.journal.isBackedUp;
    this.member.backlogChanged();
  }
}
