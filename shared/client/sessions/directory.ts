/** Where each session is: running here, on its way in or out, or on another node. */
import { isRefusal, quote, TenureError, willPass } from "../../contract/errors.ts";
import { isSameNode, type NodeRef, type OwnershipRecord, refOf } from "../../contract/shapes.ts";
import { Alarms } from "../../runtime/alarms.ts";
import { Stopwatch } from "../../runtime/countdown.ts";
import { Limiter, Turns } from "../../runtime/limiter.ts";
import { abortable, inTime } from "../../runtime/signals.ts";
import { backingOff, Watcher } from "../../runtime/watcher.ts";
import type { Fleet } from "../fleet.ts";
import { DEFAULT_GRACE_MS } from "../handover/hand-overs.ts";
import { Hold } from "../holds/hold.ts";
import type { Claim, HoldOptions } from "../holds/holds.ts";
import { cachedCall } from "../records/cached-call.ts";
import { kindIndexOf } from "../records/listings.ts";
import { ownOptions } from "../transport/caller.ts";
import type { SessionHooks } from "./hooks.ts";
import { type Home, LocalSession } from "./local-session.ts";
import type { Runner } from "./runner.ts";

/** Longer than a hand-over's grace, and than a dead owner's timeout. */
export const DEFAULT_WAIT_MS = 15_000;
const LONGEST_POLL_MS = 500;
/** Past either limit, work is refused at once, so that a flood takes bounded memory. */
const MOST_WAITING = 10_000;
const MOST_SEARCHES = 1000;
/** With no wait between them. A session that is lost as fast as it is found must not keep its work looking for ever. */
const LOOKS_IN_A_ROW = 4;

/** What a new session starts with. `true` creates it empty, and `false` means that none may be created. */
export type NewSession = Pick<HoldOptions, "additionalKeys" | "attributes" | "ownerUris" | "sequence"> | boolean;

export interface Settings {
  hooks: SessionHooks<unknown>;
  /** With none, it runs only the sessions that requests bring, as `routeSessions(node)` does. */
  prefix?: string;
  ttlMs?: number;
  idleMs?: number;
  graceMs?: number;
  outageGraceMs?: number;
  weight?: number;
}

export interface Seeking {
  create?: NewSession;
  waitMs?: number;
  signal?: AbortSignal;
}

export type Found<T> = { here: true; value: T } | { here: false; record: OwnershipRecord | null };

/** The session here, another node's record, or null. "again" if something has changed here, and "later" if it will. */
type Place = LocalSession | OwnershipRecord | null | "again" | "later";

function overloaded(): TenureError {
  return new TenureError("UNAVAILABLE", "not run: too much work is waiting for sessions");
}

export class Directory implements Runner, Home {
  readonly prefix: string | undefined;
  readonly isManaged: boolean;
  readonly hooks: SessionHooks<unknown>;
  readonly ttlMs: number | undefined;
  readonly idleMs: number | undefined;
  readonly graceMs: number;
  readonly outageGraceMs: number;
  /** One key's hooks run in order, so a slow `onLost` cannot drop what the next `onArrive` has loaded. */
  readonly hookTurns = new Turns();
  readonly alarms: Alarms;
  /** A place for each piece of work that is waiting to learn where its session is. */
  private readonly waiting = new Limiter(MOST_WAITING);
  readonly weight: number | undefined;
  size = 0;
  /** Counts sessions that it has given away, and that their receivers have yet to report. */
  underWay = (): number => 0;
  private readonly locals = new Map<string, LocalSession>();
  private readonly searches = new Map<string, Promise<Place>>();
  private readonly lastHooks = new Set<Promise<unknown>>();

  constructor(
    readonly fleet: Fleet,
    settings: Settings,
  ) {
    ({
      prefix: this.prefix,
      hooks: this.hooks,
      ttlMs: this.ttlMs,
      idleMs: this.idleMs,
      weight: this.weight,
    } = settings);
    this.isManaged = this.prefix !== undefined;
    this.graceMs = settings.graceMs ?? DEFAULT_GRACE_MS;
    this.outageGraceMs = settings.outageGraceMs ?? 0;
    this.alarms = new Alarms(fleet.context.runtime);
    fleet.membership.onChange((change) => change === "suspended" || this.resumeOrDrop());
    fleet.addRunner(this);
  }

  get load(): number {
    return this.size + this.underWay();
  }

  running(): Iterable<LocalSession> {
    return this.locals.values();
  }

  /** The session, if it can take work at this moment. It makes no call. */
  ready(key: string): LocalSession | undefined {
    const local = this.locals.get(key);
    return local?.takesWork ? local : undefined;
  }

  /** Finds the session, or brings it here. `enter` is called in the very turn in which it is seen to take work. */
  async seek<T>(
    key: string,
    { create = true, waitMs = DEFAULT_WAIT_MS, signal }: Seeking,
    enter: (local: LocalSession) => T,
  ): Promise<Found<T>> {
    const { runtime } = this.fleet.context;
    const exit = this.waiting.tryEnter();
    if (!exit) throw overloaded();
    const waited = new Stopwatch(runtime);
    const deadline = { remainingMs: waitMs };
    const watcher = new Watcher(runtime, { ...backingOff(LONGEST_POLL_MS), deadline, signal });
    let awaited: LocalSession | undefined;
    let failure: unknown;

    const look = async (looksLeft: number = LOOKS_IN_A_ROW): Promise<Found<T> | undefined> => {
      if (awaited?.state.name === "gone" && awaited.state.failure) throw awaited.state.failure;
      const ready = this.ready(key);
      if (ready) return { here: true, value: enter(ready) };
      const local = this.locals.get(key);
      const move = this.fleet.mover.moveOf(key);
      // A session that is merely loading is not moving, so even work that will not wait gives it time.
      const loadMs = this.isManaged ? DEFAULT_WAIT_MS : Number.POSITIVE_INFINITY;
      deadline.remainingMs = Math.max(waitMs, local?.state.name === "arriving" ? loadMs : 0) - waited.elapsedMs;
      if (local) {
        awaited = local;
        local.watchWith(watcher);
      } else if (move) void move.then(() => watcher.wake());
      else {
        // Work that has waited for its session to move is no part of a flood.
        if (!awaited && this.searches.size >= MOST_SEARCHES) throw overloaded();
        const place = await abortable(this.search(key, create), signal).catch((error: unknown) => {
          if (signal?.aborted || !this.waitsOut(error)) throw error;
          failure = error;
          return "later" as const;
        });
        if (place instanceof LocalSession) awaited = place;
        else if (typeof place !== "string") return { here: false, record: place };
        if (place !== "later" && looksLeft > 1) return look(looksLeft - 1);
        deadline.remainingMs = waitMs - waited.elapsedMs;
      }
    };

    try {
      const found = await watcher.until(look);
      if (found) return found;
      throw new TenureError("UNAVAILABLE", `the session ${quote(key)} could not be reached within ${waitMs} ms`, {
        cause: failure,
      });
    } finally {
      awaited?.unwatch(watcher);
      exit();
    }
  }

  async start(record: OwnershipRecord): Promise<void> {
    const { primaryKey: key } = record;
    await this.fleet.mover.moveOf(key);
    if (this.locals.has(key)) return;
    if (!this.isManaged) await this.seek(key, { create: false }, () => {});
    else if (!this.welcome(await this.fleet.holds.holdOwned(record, this.ttlMs))) throw overtaken(key);
  }

  keys(): Iterable<string> {
    return this.locals.keys();
  }

  movable(key: string): LocalSession | undefined {
    return this.locals.get(key);
  }

  async finished(): Promise<void> {
    if (this.lastHooks.size === 0) return;
    await inTime(this.fleet.context.runtime, { limitMs: this.graceMs }, Promise.all(this.lastHooks)).catch(() => {});
  }

  resumeOrDrop(): void {
    if (this.outageGraceMs > 0) for (const local of this.locals.values()) void local.resume();
  }

  counted(change: 1 | -1): void {
    this.size += change;
  }

  onGone(local: LocalSession, lastHook: Promise<unknown> | undefined): void {
    const { key } = local.session;
    this.locals.delete(key);
    if (local.wasLost) this.fleet.reconciler.look(key, { runner: this });
    if (!lastHook) return;
    this.lastHooks.add(lastHook);
    void lastHook.then(() => this.lastHooks.delete(lastHook));
  }

  private waitsOut(error: unknown): boolean {
    return this.isManaged && this.fleet.context.caller.isOpen && (willPass(error) || isRefusal(error));
  }

  /** Nothing if the hold is over already, or is being handed over by a move that knows of no session to save. */
  private welcome(hold: Hold): LocalSession | undefined {
    const isWanted = !this.locals.has(hold.key) && hold.term.isRunning && !this.fleet.mover.moveOf(hold.key);
    if (isWanted) this.locals.set(hold.key, new LocalSession(this, hold));
    return this.locals.get(hold.key);
  }

  /** Work that comes together shares one search. */
  private search(key: string, create: NewSession): Promise<Place> {
    const id = `${create ? "+" : "-"}${key}`;
    const content = typeof create === "object" ? create : {};
    const claim = create ? "claimRecord" : "tryAdoptRecord";
    const begin = (): Promise<Place> =>
      this.fleet.parting ? this.claimForPeer(claim, key, content) : this.claimUnlessCordoned(claim, key, content);
    const search = this.searches.get(id) ?? begin().finally(() => this.searches.delete(id));
    this.searches.set(id, search);
    return search;
  }

  /** A cordoned node has a peer start a session that is not its own already, if any peer can. */
  private async claimUnlessCordoned(claim: Claim, primaryKey: string, content: object): Promise<Place> {
    const { membership, mover, profile } = this.fleet;
    const peer = this.isManaged && profile.isCordoned ? await mover.peers.next(primaryKey) : undefined;
    if (peer && !peer.cordoned && kindIndexOf(peer, primaryKey) >= 0) {
      const record = await this.claimOnBehalf(peer, claim, primaryKey, content);
      if (!isSameNode(record?.owner, membership.node)) return record;
    }
    return this.claim(claim, primaryKey, content);
  }

  /** The peer is told. */
  private async claimOnBehalf(
    peer: NodeRef,
    claim: Claim,
    primaryKey: string,
    content: object,
  ): Promise<OwnershipRecord | null> {
    const input = { ...content, primaryKey, node: refOf(peer), ttlMs: this.ttlMs };
    return (await cachedCall(this.fleet.context, claim, input, ownOptions())).record;
  }

  private async claim(claim: Claim, key: string, content: object): Promise<Place> {
    const found = await this.fleet.holds.hold(claim, key, { ...content, ttlMs: this.ttlMs }).catch((error: unknown) => {
      if (this.fleet.parting) return "again" as const;
      throw error;
    });
    if (found instanceof Hold) return this.welcome(found) ?? "later";
    return found === "again" ? found : (found?.record ?? null);
  }

  /** A node that is leaving starts no session. It has a peer take it. */
  private async claimForPeer(claim: Claim, primaryKey: string, content: object): Promise<Place> {
    const { context, membership, mover, parting } = this.fleet;
    const trail = mover.trailOf(primaryKey);
    if (trail) return trail;
    const peer = this.isManaged ? await mover.peers.next(primaryKey) : undefined;
    const record = peer
      ? await this.claimOnBehalf(peer, claim, primaryKey, content)
      : (await cachedCall(context, "retrieveRecord", { primaryKey })).record;
    if (record ? !isSameNode(record.owner, membership.node) : claim === "tryAdoptRecord") return record;
    const isMovable = record && parting?.transfers && membership.isCurrent(record.owner);
    if (isMovable && (await mover.part(primaryKey, parting)) !== "remaining") return "again";
    if (peer) return "later";
    throw new TenureError("UNAVAILABLE", `the node is leaving, and no other has taken ${quote(primaryKey)}`);
  }
}

function overtaken(key: string): TenureError {
  return new TenureError("NOT_OWNER", `${quote(key)} was lost or moved before it could start`);
}
