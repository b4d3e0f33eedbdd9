/**
 * Rings: finds the idle sessions whose timers are about to fall due, and gives them out to the nodes that can ring them.
 * Those nodes share the index's shards, so a fleet of any size makes a few calls for it. They share the tidying of storage too.
 */
import { TenureError } from "../../contract/errors.ts";
import { DUE_SHARDS, limits } from "../../contract/limits.ts";
import { type Candidate, place } from "../../contract/placement.ts";
import { chunksOf, mapConcurrently } from "../../runtime/concurrency.ts";
import type { Controller } from "../../runtime/controller.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Profile } from "../cluster/profile.ts";
import type { Roster } from "../cluster/roster.ts";
import { tending } from "../cluster/tending.ts";
import type { Context } from "../core/context.ts";
import { pagesOf } from "../core/paging.ts";
import type { Reconciler } from "../failover/reconciler.ts";
import type { Settings } from "./home.ts";

const LOOK_EVERY_MS = 5000;
/** For the index to catch up, and for the session to load. */
const HEAD_START_MS = 3000;
/** A look starts this long before the last one, and so passes over entries that nobody here can act on. */
const OVERLAP_MS = 60_000;
const WHOLE_LOOK_EVERY_MS = 5 * 60_000;
/** Changes to the roster come in bursts. */
const SHARING_MS = 250;
const TIDY_EVERY_MS = 10 * 60_000;
const CALLS_AT_ONCE = 4;

type Taker = Candidate & { nodeId: string };

export interface WakerParts {
  context: Context;
  membership: Membership;
  roster: Roster;
  profile: Profile;
  reconciler: Pick<Reconciler, "look">;
  signal: AbortSignal;
}

/** A session is woken this long before its timer: the wait for the next look, and for its new node's next heartbeat. */
export function wakesAheadMs({ input }: Membership): number {
  return Math.ceil(LOOK_EVERY_MS + input.heartbeatTimeoutMs / 3 + HEAD_START_MS);
}

export class Waker {
  private readonly looks: Controller;
  private readonly tidying: Controller;
  /** By the service's clock. */
  private looked: { shards: string; at: number; wholeAt: number } | undefined;
  /** How many each node has been given, so that a trickle is spread too. */
  private given = new Map<string, number>();

  constructor(
    private readonly parts: WakerParts,
    private readonly settings: Settings,
  ) {
    const { context, membership, signal } = parts;
    this.looks = tending(parts, signal, { firstMs: LOOK_EVERY_MS / 2, everyMs: LOOK_EVERY_MS }, async () => {
      this.looks.queueIn(LOOK_EVERY_MS);
      if (membership.term.isRunning) await this.look();
    });
    this.tidying = tending(parts, signal, { firstMs: TIDY_EVERY_MS, everyMs: TIDY_EVERY_MS }, async () => {
      this.tidying.queueIn(TIDY_EVERY_MS);
      if (membership.term.isRunning) await this.tidy();
    });
    if (settings.hooks.onTimer) this.beginLooking();
    this.tidying.queueIn((TIDY_EVERY_MS * (1 + context.runtime.random())) / 2);
  }

  /** A shard that passes to this node is looked at without waiting for the next round. */
  private beginLooking(): void {
    const { roster, signal } = this.parts;
    const sharing = tending(this.parts, signal, { firstMs: SHARING_MS, everyMs: SHARING_MS }, () => {
      if (`${this.shardsAmong(this.takers(true))}` !== this.looked?.shards) this.looks.queue();
    });
    roster.onChange(() => sharing.queueIn(SHARING_MS));
    this.looks.queue();
  }

  /** The nodes that run these sessions, in an order that they agree on. */
  private takers(mustRing: boolean): Taker[] {
    const { membership, roster, profile } = this.parts;
    const { prefix } = this.settings;
    const own: Taker = {
      nodeId: membership.node.nodeId,
      state: "alive",
      runs: profile.runs,
      cordoned: profile.isCordoned,
    };
    const alike = [own, ...roster.peers()].filter(({ runs }) =>
      runs?.sessions?.some((each) => each.prefix === prefix && (each.rings || !mustRing)),
    );
    const takers = place({ kind: "session", key: prefix }, alike).map(({ node }) => node);
    return takers.sort((a, b) => (a.nodeId < b.nodeId ? -1 : 1));
  }

  private shardsAmong(takers: readonly Taker[]): number[] {
    const { nodeId } = this.parts.membership.node;
    const all = Array.from({ length: DUE_SHARDS }, (_, shard) => shard);
    return all.filter((shard) => takers[shard % takers.length]?.nodeId === nodeId);
  }

  private async look(): Promise<void> {
    const { context, membership, signal } = this.parts;
    const shards = this.shardsAmong(this.takers(true));
    const at = Math.floor(membership.time.earliest);
    const { looked } = this;
    const last = looked?.shards === `${shards}` && at - looked.wholeAt < WHOLE_LOOK_EVERY_MS ? looked : undefined;
    const due = { cluster: membership.node.cluster, prefix: this.settings.prefix, shards, limit: limits.maxPage };
    const span = { since: last ? Math.max(0, last.at - OVERLAP_MS) : 0, withinMs: wakesAheadMs(membership) };
    if (shards.length > 0)
      for await (const { primaryKeys } of pagesOf(context.caller, "listDueSessions", { ...due, ...span }, { signal }))
        if (primaryKeys.length > 0) await this.wake(primaryKeys);
    this.looked = { shards: `${shards}`, at, wholeAt: last?.wholeAt ?? at };
  }

  private async wake(keys: string[]): Promise<void> {
    const { context, membership, reconciler, signal } = this.parts;
    const takers = this.takers(true);
    // A node that is new to this starts level with the rest, rather than be given everything until it has caught up.
    if (takers.length !== this.given.size || takers.some(({ nodeId }) => !this.given.has(nodeId)))
      this.given = new Map(takers.map(({ nodeId }) => [nodeId, context.runtime.random()]));
    const loadOf = ({ nodeId }: Taker): number => this.given.get(nodeId) ?? 0;
    const shares = place({ kind: "session", key: this.settings.prefix }, takers, { amount: keys.length, loadOf });
    const batches = shares.flatMap(({ node, share }) => {
      const its = keys.splice(0, Math.ceil(share));
      this.given.set(node.nodeId, loadOf(node) + its.length);
      return chunksOf(its, limits.batch).map((primaryKeys, round) => ({ primaryKeys, toNodeId: node.nodeId, round }));
    });
    const withinMs = wakesAheadMs(membership);
    await mapConcurrently(
      batches.sort((a, b) => a.round - b.round),
      CALLS_AT_ONCE,
      async ({ primaryKeys, toNodeId }) => {
        const from = membership.node;
        const { results } = await context.caller.ownCall(
          "wakeSessions",
          { primaryKeys, toNodeId, from, withinMs },
          { signal },
        );
        // One that is not idle may have an owner that died so long ago that it has no heirs.
        for (const result of results)
          if ("woken" in result && (!result.woken || toNodeId === from.nodeId)) reconciler.look(result.primaryKey);
        // The look then counts as not made, so the next one finds the key again.
        for (const result of results)
          if ("error" in result) throw new TenureError(result.error.code, result.error.message);
      },
    );
  }

  private async tidy(): Promise<void> {
    const { context, signal } = this.parts;
    for (const shard of this.shardsAmong(this.takers(false))) {
      const { hasMore } = await context.caller.ownCall("tidyStorage", { shard }, { signal });
      if (hasMore) this.tidying.queueIn(1000);
    }
  }
}
