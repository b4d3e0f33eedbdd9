/** Hands sessions over while this node has more than its share. It compares itself with a few peers, chosen afresh each time. */
import { isRefusal, willPass } from "../../contract/errors.ts";
import { type Candidate, place } from "../../contract/placement.ts";
import { isSameNode, type NodeInfo } from "../../contract/shapes.ts";
import { Controller } from "../../runtime/controller.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { sleep } from "../../runtime/runtime.ts";
import type { Membership } from "../cluster/membership.ts";
import { sampleOf } from "../cluster/peers.ts";
import type { Profile } from "../cluster/profile.ts";
import type { Roster } from "../cluster/roster.ts";
import type { Context } from "../core/context.ts";
import type { HandOvers } from "../handover/hand-overs.ts";
import type { Directory } from "./directory.ts";
import type { Session } from "./hooks.ts";
import type { Lifecycle } from "./lifecycle.ts";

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
  /** What it would have if all were even, by their weights. */
  share: number;
}

interface Parts {
  readonly context: Context;
  readonly membership: Membership;
  readonly roster: Roster;
  readonly profile: Pick<Profile, "isCordoned">;
  readonly handOvers: Pick<HandOvers, "handOverTo">;
  /** Aborts when the node begins to leave. */
  readonly signal: AbortSignal;
}

/**
 * How many to give to each peer. Each node above the mean gives its part of each shortfall, so several that
 * see the same loads do not overfill a peer between them.
 */
export function movesFor(own: Standing, peers: readonly Standing[], random: () => number): number[] {
  const surplusOf = ({ count, share }: Standing): number => Math.max(0, count - share);
  const part = surplusOf(own) / ([own, ...peers].reduce((total, each) => total + surplusOf(each), 0) || 1);
  const isWorthIt = peers.some(({ count, share }) => own.count / own.share - count / share > TOLERANCE);
  let left = own.count;
  return peers.map(({ count, share }) => {
    let moves = isWorthIt ? Math.floor(part * Math.max(0, share - count) + random()) : 0;
    // No move may leave the peer with more than this node, or it would be undone.
    while (moves > 0 && (count + moves) / share > (left - moves) / own.share) moves--;
    left -= moves;
    return moves;
  });
}

export class Rebalancer {
  /** Handed over so lately that their receivers may not have reported them. Until then this node counts them as its own. */
  private given: Countdown[] = [];
  private readonly controller: Controller;

  constructor(
    private readonly parts: Parts,
    private readonly directory: Pick<Directory, "prefix" | "size" | "values">,
    private readonly options: RebalanceOptions & { weight: number; maxMovesPerSecond: number },
  ) {
    const { context, signal } = parts;
    this.controller = new Controller(context.runtime, {
      reconcile: async () =>
        this.controller.queueIn((await this.round()) ?? this.roundMs * (1 + context.runtime.random() / 9)),
      backoff: { firstMs: 2 * this.roundMs, everyMs: 2 * this.roundMs },
      onFailure: this.report,
      signal,
      background: true,
    });
    this.controller.queueIn(this.roundMs * context.runtime.random());
  }

  get size(): number {
    this.given = this.given.filter(({ remainingMs }) => remainingMs > 0);
    return this.given.length;
  }

  private get roundMs(): number {
    return this.parts.membership.input.heartbeatTimeoutMs * ROUND_SHARE;
  }

  /** Those that run the same prefix, and would be given more of it. */
  private takers(nodes: readonly NodeInfo[]): NodeInfo[] {
    const alike = nodes.filter((node) => !node.cordoned && this.indexOn(node) >= 0);
    return place({ kind: "session", key: this.directory.prefix }, alike).map(({ node }) => node);
  }

  private indexOn({ runs }: NodeInfo): number {
    return runs?.sessions?.findIndex(({ prefix }) => prefix === this.directory.prefix) ?? -1;
  }

  /** Resolves to the wait before the next, if that should be shorter than usual. */
  private async round(): Promise<number | undefined> {
    const { prefix, size } = this.directory;
    const { context, membership, roster, profile, signal } = this.parts;
    const { random } = context.runtime;
    if (!membership.term.isRunning || profile.isCordoned || size === 0) return;
    const sample = sampleOf(this.takers(roster.peers()), PEERS_COMPARED, random).map(({ nodeId }) => nodeId);
    const peers = this.takers(await roster.read(sample, { signal }));
    // A peer that has only just joined may have sessions that it has yet to report.
    if (peers.some(({ load, runs }) => load?.sessions?.length !== runs?.sessions?.length)) return this.roundMs / 3;
    const own: Candidate = { state: "alive", runs: { sessions: [{ prefix, weight: this.options.weight }] } };
    const counts = new Map<Candidate, number>(
      peers.map((peer) => [peer, peer.load?.sessions?.[this.indexOn(peer)] ?? 0]),
    );
    counts.set(own, this.directory.size);
    const amount = [...counts.values()].reduce((total, count) => total + count);
    const even = place({ kind: "session", key: prefix }, [...counts.keys()], { amount, loadOf: () => 0 });
    const standingOf = (of: Candidate): Standing => ({
      count: counts.get(of) ?? 0,
      share: even.find(({ node }) => node === of)?.share ?? 0,
    });
    const moves = movesFor(standingOf(own), peers.map(standingOf), random);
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
    const { context, membership, handOvers, profile, signal } = this.parts;
    const { runtime } = context;
    const locals = [...this.directory.values()];
    const candidates = new Set([...locals.filter((local) => !local.gate.hasConnections), ...locals]);
    const round = Countdown.start(runtime, 2 * this.roundMs);
    const moving: Promise<unknown>[] = [];
    let hasFailed = false;
    for (const peer of receivers) {
      if (hasFailed || round.remainingMs <= 0 || profile.isCordoned || !membership.term.isRunning) break;
      const key = this.takeFor(peer, candidates)?.session.key;
      if (key === undefined) continue;
      const moved = handOvers.handOverTo(key, peer, "rebalanced").then(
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

  private takeFor(peer: NodeInfo, candidates: Set<Lifecycle>): Lifecycle | undefined {
    const { now } = this.parts.roster;
    for (const local of candidates) {
      const { owner, previousOwner } = local.session.record;
      if (isSameNode(previousOwner, peer) && now - (owner?.since ?? 0) < SETTLING_MS) continue;
      candidates.delete(local);
      if (local.gate.admits && this.canMove(local.session)) return local;
    }
    return undefined;
  }

  private canMove(session: Session): boolean {
    try {
      return this.options.canMove?.(session) ?? true;
    } catch (error) {
      this.parts.context.report(error);
      return false;
    }
  }

  private readonly report = (error: unknown): void => {
    const { context, signal } = this.parts;
    if (!signal.aborted && !willPass(error) && !isRefusal(error)) context.report(error);
  };
}
