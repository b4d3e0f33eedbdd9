/** Puts together a node's part in its fleet: taking on what it is given or finds abandoned, and giving up what it has. */
import { setMaxListeners } from "node:events";
import { TenureError } from "../contract/errors.ts";
import type { Result } from "../contract/operations.ts";
import { parseInput } from "../contract/parse.ts";
import { isSameNode } from "../contract/shapes.ts";
import { allFinished } from "../runtime/concurrency.ts";
import { abortable, ended } from "../runtime/signals.ts";
import { LEAVING } from "./cluster/departure.ts";
import type { Membership } from "./cluster/membership.ts";
import { Peers } from "./cluster/peers.ts";
import { Profile } from "./cluster/profile.ts";
import { Roster } from "./cluster/roster.ts";
import type { Context } from "./core/context.ts";
import type { Calls } from "./core/paging.ts";
import { type Failover, type FailoverOptions, Failovers } from "./failover/failover.ts";
import { Reconciler } from "./failover/reconciler.ts";
import { Drain, type Drained, type DrainOptions } from "./handover/drain.ts";
import { HandOvers } from "./handover/hand-overs.ts";
import { runnerOf } from "./handover/runner.ts";
import { Holds } from "./holds/holds.ts";
import { OwnWrites } from "./holds/own-writes.ts";
import { Directory } from "./sessions/directory.ts";
import { Rebalancer } from "./sessions/rebalancer.ts";
import { Seeker } from "./sessions/seeker.ts";
import { type SessionOptions, type Sessions, sessionsOf, settingsOf } from "./sessions/sessions.ts";
import { Troubles } from "./sessions/troubles.ts";
import { Waker } from "./sessions/waker.ts";
import { Committer } from "./storage/committer.ts";
import { Loader } from "./storage/loader.ts";
import type { CallOptions } from "./transport/caller.ts";

export class Fleet {
  readonly holds: Holds;
  readonly roster: Roster;
  readonly profile: Profile;
  private readonly directories: Directory[] = [];
  private readonly writes: OwnWrites;
  private readonly committer: Committer;
  private readonly loader: Loader;
  private readonly troubles: Troubles;
  private readonly peers: Peers;
  private readonly handOvers: HandOvers;
  private readonly reconciler: Reconciler;
  private readonly failovers: Failovers;
  /** Aborts when the node begins to leave. */
  private readonly stopped = new AbortController();

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
  ) {
    const { directories } = this;
    const { signal } = this.stopped;
    setMaxListeners(0, signal);
    this.holds = new Holds(context, membership);
    this.writes = new OwnWrites(context, membership, this.holds);
    this.committer = new Committer(context, membership);
    this.loader = new Loader(context.caller);
    this.troubles = new Troubles(context.runtime);
    this.roster = new Roster(context, membership);
    this.profile = new Profile(context, membership, this.roster);
    this.peers = new Peers(context, membership, this.roster);
    this.handOvers = new HandOvers(context, membership, this.holds, this.writes, directories, this.peers);
    this.reconciler = new Reconciler(context, membership, this.roster, this.holds, directories, signal);
    this.failovers = new Failovers(context, membership, this.roster, this.profile, this.reconciler, signal);
    membership.measureLoad = () => ({
      records: this.holds.size,
      sessions: directories.map(({ load }) => load),
      trouble: this.troubles.report(),
    });
    membership.onEvicted = () => this.drain(true, Promise.resolve()).drained;
    membership.onChange((change) => {
      if (change !== "joined" || signal.aborted) return;
      this.handOvers.leaving = undefined;
      this.holds.closedBy = undefined;
    });
  }

  /** The node's own calls on records. */
  readonly calls: Calls = {
    call: (name, input, options) =>
      name === "transferRecords" ? (this.transfer(input, options) as never) : this.writes.call(name, input, options),
  };

  requireOpen(): void {
    if (this.stopped.signal.aborted) throw new TenureError("UNAVAILABLE", LEAVING);
  }

  addSessions<State>(options: SessionOptions<State>): Sessions<State> {
    const { context, membership, holds, handOvers, peers, roster, profile, reconciler, directories } = this;
    const prefixes = directories.map(({ prefix }) => prefix);
    const settings = settingsOf(options as SessionOptions<never>, prefixes, membership.input.heartbeatTimeoutMs);
    this.requireOpen();
    const directory = new Directory(
      context,
      membership,
      holds,
      this.committer,
      this.loader,
      this.troubles,
      handOvers,
      reconciler,
      settings,
    );
    directories.push(directory);
    profile.set({
      sessions: directories.map(({ prefix, settings }) => ({
        prefix,
        weight: settings.rebalance?.weight,
        rings: settings.hooks.onTimer && true,
      })),
    });
    void this.failovers.wantAnew();
    const parts = { context, membership, roster, profile, handOvers, signal: this.stopped.signal };
    new Waker({ ...parts, reconciler }, settings);
    if (settings.rebalance) directory.givenAway = new Rebalancer(parts, directory, settings.rebalance);
    return sessionsOf(directory, new Seeker(directory, handOvers, peers, profile), handOvers);
  }

  startFailover(options: FailoverOptions): Failover {
    this.requireOpen();
    return this.failovers.startFailover(options);
  }

  /** Takes on nothing more. */
  stop(): Promise<void> {
    this.stopped.abort(ended(LEAVING));
    return this.failovers.wantAnew();
  }

  /** Saves every session and, if it `transfers`, gives every record away. `saved` settles first, when no save is left to make. */
  leave(transfers: boolean, beforeTransfer?: DrainOptions["beforeTransfer"]): ReturnType<Fleet["drain"]> {
    const stopped = this.stop();
    const { saved, drained } = this.drain(transfers, this.profile.withdraw(transfers), beforeTransfer);
    const finished = (): Promise<unknown> =>
      Promise.all([stopped, this.reconciler.announced(), ...this.directories.map((each) => each.finished())]);
    return { saved, drained: drained.finally(finished) };
  }

  private drain(
    transfers: boolean,
    announced: Promise<void>,
    beforeTransfer?: DrainOptions["beforeTransfer"],
  ): { saved: Promise<void>; drained: Promise<Drained> } {
    const { context, membership, holds, handOvers } = this;
    const drain = new Drain({ context, membership, handOvers }, transfers, announced, beforeTransfer);
    handOvers.leaving = drain;
    holds.closedBy = new TenureError("UNAVAILABLE", LEAVING);
    this.peers.forget();
    // What it holds goes first, since a listing can be throttled.
    const keys = new Set([...this.directories.flatMap((each) => [...each.keys()]), ...(transfers ? holds.keys() : [])]);
    const saved = drain.giveUp([...keys].map((primaryKey) => ({ primaryKey })));
    return { saved, drained: saved.then(() => drain.giveUpListed()).then(() => drain.result) };
  }

  /** Clean hand-over: a session that is running here is saved first, however its move was asked for. */
  private async transfer(given: unknown, options?: CallOptions): Promise<Pick<Result<"transferRecords">, "results">> {
    const input = parseInput("transferRecords", given);
    const isOwn = isSameNode(input.node, this.membership.node);
    const sessions = new Set(input.primaryKeys.filter((key) => isOwn && runnerOf(this.directories, key)));
    if (sessions.size === 0) return this.writes.call("transferRecords", input, options);
    options?.signal?.throwIfAborted();
    const primaryKeys = input.primaryKeys.filter((key) => !sessions.has(key));
    const [handedOver, others] = await allFinished([
      abortable(this.handOvers.transfer({ ...input, primaryKeys: [...sessions] }), options?.signal),
      primaryKeys.length > 0 ? this.writes.call("transferRecords", { ...input, primaryKeys }, options) : undefined,
    ]);
    const results = new Map([...handedOver, ...(others?.results ?? [])].map((result) => [result.primaryKey, result]));
    return { results: input.primaryKeys.flatMap((key) => results.get(key) ?? []) };
  }
}
