/** Finds where a session is, for work that wants it: running here, on its way in or out, or on another node. */
import { isRefusal, quote, TenureError, willPass } from "../../contract/errors.ts";
import { isSameNode, type NodeRef, type OwnershipRecord, refOf } from "../../contract/shapes.ts";
import { Stopwatch } from "../../runtime/countdown.ts";
import { Limiter } from "../../runtime/limiter.ts";
import { inTime } from "../../runtime/signals.ts";
import { backingOff, Watcher } from "../../runtime/watcher.ts";
import type { Peers } from "../cluster/peers.ts";
import type { Profile } from "../cluster/profile.ts";
import type { HandOvers, Leaving } from "../handover/hand-overs.ts";
import { Hold } from "../holds/hold.ts";
import type { Claim, HoldOptions } from "../holds/holds.ts";
import { cachedCall } from "../records/cached-call.ts";
import { ownOptions } from "../transport/caller.ts";
import type { Directory } from "./directory.ts";
import type { Gate, Work } from "./gate.ts";
import type { Session } from "./hooks.ts";
import { Lifecycle } from "./lifecycle.ts";
import type { Turn } from "./serial.ts";

/** Longer than a hand-over's grace, and than a dead owner's timeout. */
export const DEFAULT_WAIT_MS = 15_000;
const LONGEST_POLL_MS = 500;
/** Even work that will not wait gives the service this long to say where its session is. */
const SHORTEST_SEARCH_MS = 3000;
/** Past either limit, work is refused at once, so that a flood takes bounded memory. */
const MOST_WAITING = 10_000;
const MOST_SEARCHES = 1000;
/** With no wait between them. A session that is lost as fast as it is found must not keep its work looking for ever. */
const LOOKS_IN_A_ROW = 4;

/** What a new session starts with. `true` creates it empty, and `false` means that none may be created. */
export type NewSession = Pick<HoldOptions, "additionalKeys" | "attributes" | "ownerUris" | "sequence"> | boolean;

export interface Seeking {
  /** A function is called only if the session has to be looked for. */
  create?: NewSession | (() => Promise<NewSession>);
  waitMs?: number;
  signal?: AbortSignal;
}

/** A session whose gate admits work in this turn. */
export interface Admission {
  readonly session: Session;
  readonly gate: Gate;
  enter(): Work;
}

/** The work's value, or where the session is. `record` is null if there is none, and `create` was false. */
export type RunResult<T> = { here: true; value: T } | { here: false; record: OwnershipRecord | null };

/** The session here, another node's record, or null. "again" if something has changed here, and "later" if it will. */
type Whereabouts = Lifecycle | OwnershipRecord | null | "again" | "later";

interface Search {
  readonly claim: Claim;
  readonly primaryKey: string;
  readonly content: object;
}

/** The application ended or released the session in `onArrive`. */
export class TurnedAway extends TenureError {
  /** It had never stored anything, so the application has refused the key, and another try would fare no better. */
  readonly wasRefused: boolean;

  constructor({ hold, session: { key, record } }: Lifecycle) {
    super("UNAVAILABLE", `${quote(key)} was ended as it arrived`);
    this.wasRefused = !hold.wasReleased && !record.kept && !record.storage;
  }
}

function overloaded(): TenureError {
  return new TenureError("UNAVAILABLE", "not run: too much work is waiting for sessions");
}

function unanswered(): TenureError {
  return new TenureError("UNAVAILABLE", "Tenure has not answered");
}

export class Seeker {
  private readonly waiting = new Limiter(MOST_WAITING);
  private readonly searches = new Map<string, Promise<Whereabouts>>();

  constructor(
    private readonly directory: Directory,
    private readonly handOvers: HandOvers,
    private readonly peers: Pick<Peers, "next">,
    private readonly profile: Pick<Profile, "isCordoned">,
  ) {}

  /** The session, if it admits work at this moment. It makes no call. */
  ready(key: string): Admission | undefined {
    const member = this.directory.get(key);
    return member?.gate.admits && (this.directory.serial?.isFree(key) ?? true) ? member : undefined;
  }

  /** Whether the session is on this node, ready or not. */
  has(key: string): boolean {
    return this.directory.get(key) !== undefined;
  }

  /** Finds the session, or brings it here. `enter` is called in the very turn in which it is seen to admit work. */
  async seek<T>(key: string, seeking: Seeking, enter: (admission: Admission) => T): Promise<RunResult<T>> {
    const { serial, context } = this.directory;
    const exit = this.waiting.tryEnter();
    if (!exit) throw overloaded();
    const waited = new Stopwatch(context.runtime);
    let turn: Turn | undefined;
    const admit = (member: Lifecycle): T =>
      enter({ session: member.session, gate: member.gate, enter: () => member.gate.enter(turn?.share()) });
    try {
      if (serial) turn = await serial.take(key, seeking.waitMs ?? DEFAULT_WAIT_MS, seeking.signal);
      if (turn?.elsewhere) return { here: false, record: turn.elsewhere };
      const found = await this.find(key, seeking, waited, admit);
      if (!found.here && found.record) turn?.foundElsewhere(found.record);
      return found;
    } finally {
      turn?.release();
      exit();
    }
  }

  private async find<T>(
    key: string,
    seeking: Seeking,
    waited: Stopwatch,
    admit: (member: Lifecycle) => T,
  ): Promise<RunResult<T>> {
    const { waitMs = DEFAULT_WAIT_MS, signal } = seeking;
    const { directory } = this;
    const { runtime, caller } = directory.context;
    let { create = true } = seeking;
    const deadline = { remainingMs: waitMs };
    const watcher = new Watcher(runtime, { ...backingOff(LONGEST_POLL_MS), deadline, signal });
    let awaited: Lifecycle | undefined;
    let stopWatching: (() => void) | undefined;
    let failure: unknown;

    const look = async (looksLeft: number = LOOKS_IN_A_ROW): Promise<RunResult<T> | undefined> => {
      const ready = directory.get(key);
      if (ready?.gate.admits) return { here: true, value: admit(ready) };
      // An application that ends a session in `onArrive` would only be asked to load it again.
      if (awaited?.wasTurnedAway) throw new TurnedAway(awaited);
      const member = directory.get(key);
      const move = this.handOvers.moveOf(key);
      failure = (member && directory.hurry(member)) ?? failure;
      // A session that is merely loading is not moving, so even work that will not wait gives it time.
      const loadMs = member?.state === "loading" && !failure ? DEFAULT_WAIT_MS : 0;
      deadline.remainingMs = Math.max(waitMs, loadMs) - waited.elapsedMs;
      stopWatching?.();
      if (member) {
        awaited = member;
        stopWatching = directory.watch(member, watcher);
      } else if (move) void move.then(() => watcher.wake());
      else if (typeof create === "function") {
        create = await create();
        return look(looksLeft);
      } else {
        // Work that has waited for its session to move is no part of a flood.
        if (!awaited && this.searches.size >= MOST_SEARCHES) throw overloaded();
        const limit = { limitMs: Math.max(SHORTEST_SEARCH_MS, deadline.remainingMs), signal, late: unanswered };
        const found = await inTime(runtime, limit, this.search(key, create)).catch((error: unknown) => {
          if (signal?.aborted || !caller.isOpen || !(willPass(error) || isRefusal(error))) throw error;
          failure = error;
          return "later" as const;
        });
        if (found instanceof Lifecycle) [awaited, failure] = [found, undefined];
        else if (typeof found !== "string") return { here: false, record: found };
        if (found !== "later" && looksLeft > 1) return look(looksLeft - 1);
        deadline.remainingMs = waitMs - waited.elapsedMs;
      }
    };

    try {
      const found = await watcher.until(look);
      if (found) return found;
      const why = failure instanceof Error ? `: ${failure.message}` : "";
      const message = `the session ${quote(key)} could not be reached within ${waitMs} ms${why}`;
      throw new TenureError("UNAVAILABLE", message, { cause: failure });
    } finally {
      stopWatching?.();
    }
  }

  /** Work that comes together shares one search. */
  private search(primaryKey: string, create: NewSession): Promise<Whereabouts> {
    const id = `${create ? "+" : "-"}${primaryKey}`;
    const { leaving } = this.handOvers;
    const content = { ...(typeof create === "object" && create), ttlMs: this.directory.settings.life.ttlMs };
    const search: Search = { claim: create ? "claimRecord" : "tryAdoptRecord", primaryKey, content };
    const begin = (): Promise<Whereabouts> => (leaving ? this.claimForPeer(search, leaving) : this.claim(search));
    const found = this.searches.get(id) ?? begin().finally(() => this.searches.delete(id));
    this.searches.set(id, found);
    return found;
  }

  /** A cordoned node has a peer start a session that is not its own already, if any peer can. */
  private async claim(search: Search): Promise<Whereabouts> {
    const { claim, primaryKey, content } = search;
    const { holds, membership, settings } = this.directory;
    const peer = this.profile.isCordoned ? await this.peers.next({ kind: "session", key: primaryKey }) : undefined;
    if (peer && !peer.cordoned) {
      const record = await this.claimOnBehalf(peer, search);
      if (!isSameNode(record?.owner, membership.node)) return record;
    }
    const found = await holds.hold(claim, primaryKey, content, settings.life.keep).catch((error: unknown) => {
      if (this.handOvers.leaving) return "again" as const;
      throw error;
    });
    if (found instanceof Hold) return this.directory.welcome(found) ?? "later";
    return found === "again" ? found : (found?.record ?? null);
  }

  /** The peer is told. */
  private async claimOnBehalf(peer: NodeRef, { claim, primaryKey, content }: Search): Promise<OwnershipRecord | null> {
    const input = { ...content, primaryKey, node: refOf(peer) };
    return (await cachedCall(this.directory.context, claim, input, ownOptions())).record;
  }

  /** A node that is leaving starts no session. It has a peer take it. */
  private async claimForPeer(search: Search, leaving: Leaving): Promise<Whereabouts> {
    const { claim, primaryKey } = search;
    const { context, membership } = this.directory;
    const sent = this.handOvers.whereSent(primaryKey);
    if (sent) return sent;
    const peer = await this.peers.next({ kind: "session", key: primaryKey });
    const record = peer
      ? await this.claimOnBehalf(peer, search)
      : (await cachedCall(context, "retrieveRecord", { primaryKey })).record;
    if (record ? !isSameNode(record.owner, membership.node) : claim === "tryAdoptRecord") return record;
    if (record && leaving.transfers && membership.isCurrent(record.owner)) {
      await this.handOvers.giveUp(primaryKey, leaving);
      if (!leaving.remaining.has(primaryKey)) return "again";
    }
    if (peer) return "later";
    throw new TenureError("UNAVAILABLE", `the node is leaving, and no other has taken ${quote(primaryKey)}`);
  }
}
