import { hasCode, TenureError, willPass } from "../contract/errors.ts";
import { isSameNode } from "../contract/shapes.ts";
import { mapConcurrently } from "../runtime/concurrency.ts";
import { ended } from "../runtime/signals.ts";
import { LEAVING } from "./cluster/departure.ts";
import { Lookout } from "./cluster/lookout.ts";
import type { Membership } from "./cluster/membership.ts";
import { Peers } from "./cluster/peers.ts";
import { Profile } from "./cluster/profile.ts";
import { Ring } from "./cluster/ring.ts";
import { Roster } from "./cluster/roster.ts";
import type { Context } from "./core/context.ts";
import { collect } from "./core/paging.ts";
import { printsAs } from "./core/printing.ts";
import { type OnAdopt, Reconciler } from "./failover/reconciler.ts";
import { keepRecounting } from "./failover/recounter.ts";
import { Sweeper } from "./failover/sweeper.ts";
import { Mover, type Parted, type Parting } from "./handover/hand-overs.ts";
import type { HeldRecord } from "./holds/held-record.ts";
import type { HoldRegistry } from "./holds/holds.ts";
import type { OwnWrites } from "./holds/own-writes.ts";
import { listOwned } from "./records/listings.ts";
import type { Runner } from "./sessions/runner.ts";

/** The index lags, and a peer can give this node more, so what is left is listed and sent again. */
const DRAIN_ROUNDS = 3;
/** Bounds the memory of a drain. The mover has a lower limit of its own on sessions that are closed to work. */
const PARTINGS_AT_ONCE = 1000;

/** For `node.failover`. */
export interface FailoverOptions {
  /**
   * Called for each record that this node adopts or is given, and again for one whose hold it lost while the record
   * stayed its own. If it fails, it is called again later.
   */
  onAdopt: OnAdopt;
  /** The gap between looks at the node's neighbours. Default: it looks at each one's deadline. */
  pollMs?: number;
}

/** A failover that is running. */
export interface Failover {
  /** Resolves once the last `onAdopt` has returned. Leaving and closing stop it too. */
  stop(): Promise<void>;
}

/** For `node.drain`. */
export interface DrainOptions {
  /** The last chance to save a hold with `hold.update`. If it fails, that is reported and the record still moves. */
  beforeTransfer?(hold: HeldRecord): unknown;
  /** Gives up. Heartbeats then stop, and what the node still has passes on at its deadline. */
  signal?: AbortSignal;
}

/** What became of a node's records. Idle ones are left where they are, and are not counted. */
export interface Drained {
  transferred: number;
  /** Records that no peer took. Anyone can adopt them once the node has left. */
  remaining: number;
}

/** A node's part in its fleet: taking on what it is given or finds abandoned, and giving up what it has. */
export class Fleet {
  readonly runners: Runner[] = [];
  readonly reconciler: Reconciler;
  readonly mover: Mover;
  /** Set from the moment that the node begins to leave. */
  parting: Parting | undefined;
  private readonly stopped = new AbortController();
  readonly roster: Roster;
  readonly profile: Profile;
  private readonly lookout: Lookout;
  private readonly sweeper: Sweeper;
  private readonly recount: () => void;
  private failover: FailoverOptions | undefined;

  constructor(
    readonly context: Context,
    readonly membership: Membership,
    readonly holds: HoldRegistry,
    writes: OwnWrites,
  ) {
    const { runners, signal } = this;
    const roster = new Roster(context, membership);
    this.roster = roster;
    this.profile = new Profile(context, membership, roster);
    const ring = new Ring(membership, roster, this.profile);
    const reconciler = new Reconciler(context, membership, roster, holds, runners, signal);
    this.reconciler = reconciler;
    this.mover = new Mover(context, membership, holds, writes, runners, new Peers(context, membership, roster));
    this.lookout = new Lookout(context, membership, roster, ring, signal);
    this.sweeper = new Sweeper({ context, membership, roster, ring, reconciler, signal });
    this.recount = keepRecounting(context, membership, roster, reconciler, signal);
    membership.measureLoad = () => ({ records: holds.size, sessions: this.managed.map(({ load }) => load) });
    membership.onNews(({ asked }) => {
      for (const { primaryKeys, toNodeId } of this.parting ? [] : asked)
        this.doAsAsked(primaryKeys, toNodeId).catch(context.report);
    });
  }

  /** Aborts when the node begins to leave. */
  get signal(): AbortSignal {
    return this.stopped.signal;
  }

  private get managed(): Runner[] {
    return this.runners.filter(({ prefix }) => prefix !== undefined);
  }

  requireOpen(): void {
    if (this.stopped.signal.aborted) throw new TenureError("UNAVAILABLE", LEAVING);
  }

  addRunner(runner: Runner): void {
    this.runners.push(runner);
    if (runner.prefix === undefined) return;
    this.profile.set({ sessions: this.managed.map(({ prefix = "", weight }) => ({ prefix, weight })) });
    void this.wantAnew();
  }

  startFailover(options: FailoverOptions): Failover {
    this.requireOpen();
    if (this.failover) throw new TenureError("INVALID_INPUT", "failover is running on this node already");
    const failover = { ...options };
    const become = (next: FailoverOptions | undefined): Promise<void> => {
      this.failover = next;
      this.reconciler.onAdopt = next?.onAdopt;
      this.profile.set({ adopts: next && true });
      this.lookout.pollEvery(next?.pollMs);
      return this.wantAnew();
    };
    void become(failover);
    const stop = async (): Promise<void> => {
      if (this.failover === failover) await become(undefined);
      await this.reconciler.announced();
    };
    return printsAs("Failover", { stop });
  }

  /** Takes on nothing more. */
  stop(): Promise<void> {
    this.stopped.abort(ended(LEAVING));
    return this.sweeper.restart();
  }

  /** The node has stopped for good, so no session is worth keeping for it to resume. */
  abandon(): void {
    for (const runner of this.runners) runner.resumeOrDrop();
  }

  /** Saves every session and, in a drain, gives every record away. */
  async part(parting: Parting): Promise<Drained> {
    const { context, membership, holds, mover, runners } = this;
    this.parting = parting;
    holds.close(new TenureError("UNAVAILABLE", LEAVING));
    const stopped = this.stop();
    const outcomes = new Map<string, Parted>();
    const partWith = (keys: Iterable<string>): Promise<unknown> =>
      mapConcurrently([...new Set(keys)], PARTINGS_AT_ONCE, async (key) =>
        outcomes.set(key, await mover.part(key, parting)),
      );

    // The sessions first, since a listing can be throttled.
    const sessions = runners.flatMap((runner) =>
      parting.transfers || runner.prefix !== undefined ? [...runner.keys()] : [],
    );
    if (parting.transfers) void mover.peers.refresh();
    await partWith([...sessions, ...(parting.transfers ? holds.keys() : [])]);
    for (let round = 0; parting.transfers && round < DRAIN_ROUNDS && membership.isCurrent(membership.node); round++) {
      const listed = await collect(listOwned(context, membership.node), (records) =>
        records.flatMap(({ primaryKey, owner, idle }) =>
          isSameNode(owner, membership.node) && !idle ? primaryKey : [],
        ),
      ).catch((error: unknown) => (willPass(error) ? [] : Promise.reject(error)));
      const keys = listed.filter((key) => outcomes.get(key) !== "remaining");
      if (keys.length === 0) break;
      await partWith(keys);
    }
    await Promise.all([stopped, this.reconciler.announced(), ...runners.map((runner) => runner.finished())]);
    const count = (wanted: Parted): number => [...outcomes.values()].filter((outcome) => outcome === wanted).length;
    return { transferred: count("transferred"), remaining: count("remaining") };
  }

  private async doAsAsked(primaryKeys: readonly string[], toNodeId: string): Promise<void> {
    const { context, membership, mover } = this;
    if (primaryKeys.length === 0 || toNodeId === membership.node.nodeId) return;
    await mover.requireReceiver(toNodeId);
    const unlessGone = (error: unknown): unknown =>
      hasCode(error, "NOT_OWNER", "RECORD_NOT_FOUND") || context.report(error);
    for (const key of primaryKeys) mover.handOverTo(key, toNodeId).catch(unlessGone);
  }

  /** What the node takes has changed, and so has its ring. */
  private wantAnew(): Promise<void> {
    this.lookout.wake();
    this.recount();
    return this.sweeper.restart();
  }
}
