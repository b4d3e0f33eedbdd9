/** Hands sessions over while this node has more than its share. It compares itself with a few peers, chosen afresh each time. */
import { isRefusal, willPass } from "../../contract/errors.ts";
import { isSameNode, type NodeInfo } from "../../contract/shapes.ts";
import { canTakeWork } from "../../contract/standing.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { sleep } from "../../runtime/runtime.ts";
import { Watcher } from "../../runtime/watcher.ts";
import { sampleOf } from "../cluster/peers.ts";
import type { Directory } from "./directory.ts";
import type { Session } from "./hooks.ts";
import type { LocalSession } from "./local-session.ts";

const PEERS_COMPARED = 4;
/** A gap up to this share of the mean is left alone, so that a balanced fleet moves nothing. */
const TOLERANCE = 0.08;
/** A session does not go back to the node that it came from for this long. */
const SETTLING_MS = 5 * 60_000;
/** Of the heartbeat timeout. A receiver hears at one heartbeat, and reports its new load at the next. */
const ROUND_SHARE = 0.75;

/** For `rebalance`. */
export interface RebalanceOptions<State = unknown> {
  /** This node's share, against its peers' weights. From 0.01 to 100. Default: 1. */
  weight?: number;
  /** Default: 20. */
  maxMovesPerSecond?: number;
  /** False keeps a session here. A drain still moves it. */
  canMove?(session: Session<State>): boolean;
}

interface Standing {
  count: number;
  weight: number;
}

/**
 * How many to give to each peer. Each node above the mean gives its part of each shortfall, so several that
 * see the same loads do not overfill a peer between them.
 */
export function movesFor(own: Standing, peers: readonly Standing[], random: () => number): number[] {
  const all = [own, ...peers];
  const sum = (of: (each: Standing) => number): number => all.reduce((total, each) => total + of(each), 0);
  const level = sum(({ count }) => count) / sum(({ weight }) => weight);
  const surplusOf = ({ count, weight }: Standing): number => Math.max(0, count - level * weight);
  const part = surplusOf(own) / (sum(surplusOf) || 1);
  const isWorthIt = peers.some(({ count, weight }) => own.count / own.weight - count / weight > TOLERANCE * level);
  let left = own.count;
  return peers.map(({ count, weight }) => {
    let moves = isWorthIt ? Math.floor(part * Math.max(0, level * weight - count) + random()) : 0;
    // No move may leave the peer with more than this node, or it would be undone.
    while (moves > 0 && (count + moves) / weight > (left - moves) / own.weight) moves--;
    left -= moves;
    return moves;
  });
}

export class Rebalancer {
  /** Handed over so lately that their receivers may not have reported them. Until then this node counts them as its own. */
  private given: Countdown[] = [];
  private readonly watcher: Watcher;

  constructor(
    private readonly directory: Directory,
    private readonly options: RebalanceOptions & { weight: number; maxMovesPerSecond: number },
  ) {
    const { context, signal } = directory.fleet;
    this.watcher = new Watcher(context.runtime, { everyMs: this.roundMs / 0.9, signal, background: true });
    void sleep(context.runtime, this.roundMs * context.runtime.random(), signal)
      .then(() => this.watcher.keepLooking(() => this.round(), this.report))
      .catch(() => {});
  }

  get underWay(): number {
    this.given = this.given.filter(({ remainingMs }) => remainingMs > 0);
    return this.given.length;
  }

  private get roundMs(): number {
    return this.directory.fleet.membership.input.heartbeatTimeoutMs * ROUND_SHARE;
  }

  private standingOf(peer: NodeInfo): Standing | undefined {
    const index = peer.runs?.sessions?.findIndex(({ prefix }) => prefix === this.directory.prefix) ?? -1;
    if (index < 0 || peer.cordoned || !canTakeWork(peer)) return undefined;
    return { count: peer.load?.sessions?.[index] ?? 0, weight: peer.runs?.sessions?.[index]?.weight ?? 1 };
  }

  private async round(): Promise<void> {
    const { directory, options } = this;
    const { context, membership, roster, profile, signal } = directory.fleet;
    const { random } = context.runtime;
    if (!membership.term.isRunning || profile.isCordoned || directory.size === 0) return;
    const sample = sampleOf(
      roster.peers().filter((peer) => this.standingOf(peer)),
      PEERS_COMPARED,
      random,
    );
    const read = await roster.read(
      sample.map(({ nodeId }) => nodeId),
      { signal },
    );
    const peers = read.filter((peer) => this.standingOf(peer));
    // A peer that has only just joined may have sessions that it has yet to report.
    if (peers.some(({ load, runs }) => load?.sessions?.length !== runs?.sessions?.length))
      return void this.watcher.lookWithin(this.roundMs / 3);
    const standings = peers.flatMap((peer) => this.standingOf(peer) ?? []);
    const moves = movesFor({ count: directory.size, weight: options.weight }, standings, random);
    // In turns, so that a round which is cut short has still been even.
    const receivers = peers
      .flatMap((peer, at) =>
        Array.from({ length: moves[at] ?? 0 }, (_, turn) => ({ peer, turn: turn / (moves[at] ?? 1) })),
      )
      .sort((a, b) => a.turn - b.turn);
    if (receivers.length > 0) await this.give(receivers.map(({ peer }) => peer));
  }

  /** A round is bounded, since what it knows of the peers' loads goes stale. */
  private async give(receivers: readonly NodeInfo[]): Promise<void> {
    const { context, membership, mover, profile, signal } = this.directory.fleet;
    const { runtime } = context;
    const locals = [...this.directory.running()];
    const candidates = new Set([...locals.filter((local) => !local.hasSockets), ...locals]);
    const round = Countdown.start(runtime, 2 * this.roundMs);
    const moving: Promise<unknown>[] = [];
    let hasFailed = false;
    for (const peer of receivers) {
      if (hasFailed || round.remainingMs <= 0 || profile.isCordoned || !membership.term.isRunning) break;
      const key = this.takeFor(peer, candidates)?.session.key;
      if (key === undefined) continue;
      const moved = mover.handOverTo(key, peer.nodeId, "rebalanced").then(
        () => this.given.push(Countdown.start(runtime, this.roundMs * 0.9)),
        (error: unknown) => {
          hasFailed ||= willPass(error);
          this.report(error);
        },
      );
      moving.push(moved);
      await sleep(runtime, 1000 / this.options.maxMovesPerSecond, signal);
    }
    await Promise.all(moving);
  }

  private takeFor(peer: NodeInfo, candidates: Set<LocalSession>): LocalSession | undefined {
    const { now } = this.directory.fleet.roster;
    for (const local of candidates) {
      const { owner, previousOwner } = local.session.record;
      if (isSameNode(previousOwner, peer) && now - (owner?.since ?? 0) < SETTLING_MS) continue;
      candidates.delete(local);
      if (local.takesWork && this.canMove(local.session)) return local;
    }
    return undefined;
  }

  private canMove(session: Session): boolean {
    try {
      return this.options.canMove?.(session) ?? true;
    } catch (error) {
      this.directory.fleet.context.report(error);
      return false;
    }
  }

  private readonly report = (error: unknown): void => {
    const { context, signal } = this.directory.fleet;
    if (!signal.aborted && !willPass(error) && !isRefusal(error)) context.report(error);
  };
}
