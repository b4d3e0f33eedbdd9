/** What one node knows of its cluster's nodes. A node with no news makes no call for it. */
import { LRUCache } from "lru-cache";
import { limits } from "../../contract/limits.ts";
import type { Input } from "../../contract/operations.ts";
import type { NodeInfo } from "../../contract/shapes.ts";
import { canTakeWork, isSettled } from "../../contract/standing.ts";
import { chunksOf } from "../../runtime/concurrency.ts";
import type { Controller } from "../../runtime/controller.ts";
import { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import type { Context } from "../core/context.ts";
import { pagesOf } from "../core/paging.ts";
import type { OwnCallOptions } from "../transport/caller.ts";
import type { Membership } from "./membership.ts";
import { tending } from "./tending.ts";

/** A join draws its view ID before it writes its node. This outlasts its handler, and a cached listing. */
const SETTLING_MS = 7000;
/** So that a listing by every node costs the table the same each second, however many there are. */
const SPREAD_MS_PER_NODE = 100;
const RELIST_MS_PER_NODE = 30_000;
const SOONEST_RELIST_MS = 5 * 60_000;
/** Up to this many, a listing is as cheap as reading the log. */
const FEW_NODES = 16;
const REMEMBERED_DEAD = 10_000;
const BACKOFF = { firstMs: 1000, everyMs: 10_000 };
const FIRST_LISTING: OwnCallOptions = { attempts: 2, timeoutMs: 3000 };

type Source = "log" | "read";

export interface Entry {
  readonly info: NodeInfo;
  /** It has every change up to this view ID. */
  readonly asOf: number;
  /** This node saw for itself that it has fallen silent, or come back, and the log has yet to say so. */
  readonly isUnannounced: boolean;
}

/** All but its deadline, its load and its sweeps, which change without a new view. */
function standingOf(info: NodeInfo | undefined): string {
  return JSON.stringify([info?.epoch, info?.state, info?.evictedAt, info?.cordoned, info?.runs]);
}

export class Roster {
  /** Without the nodes that are dead and have left nothing, so that nothing done with it grows with the cluster's age. */
  readonly entries = new Map<string, Entry>();
  /** Their last epochs, so that old news cannot bring one back. */
  private readonly buried = new LRUCache<string, number>({ maxSize: REMEMBERED_DEAD, sizeCalculation: () => 1 });
  /** Every change up to this view ID has been seen. */
  viewId = 0;
  /** Whatever is read from now on has every change up to this. */
  newestViewId = 0;
  /** Resolves once the first listing has been made, or has failed. */
  readonly ready: Promise<void>;
  private clock: { now: number; since: Stopwatch };
  /** The log may never have the changes up to `viewId`. A listing that begins once `wait` is over will. */
  private gap: { viewId: number; wait: Countdown } | undefined;
  private relist: Countdown | undefined;
  private readonly listeners = new Set<() => void>();
  private readonly controller: Controller;

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
  ) {
    const signal = membership.stopSignal;
    this.clock = { now: 0, since: new Stopwatch(context.runtime) };
    this.controller = tending({ context, membership }, signal, BACKOFF, () =>
      this.ready.then(() => this.follow({ signal })),
    );
    membership.onBeat(() => membership.viewId > this.viewId && this.controller.queue());
    membership.onChange(() => this.controller.queue());
    this.ready = this.follow({ ...FIRST_LISTING, signal }).catch(() => {});
    this.controller.queue();
  }

  /** The service's time, or a little before it. */
  get now(): number {
    return this.clock.now + this.clock.since.elapsedMs;
  }

  /** About how many nodes a listing reads. */
  get listingSize(): number {
    return this.entries.size + this.buried.size;
  }

  /** This node's own entry, once it has one for this epoch. */
  get own(): NodeInfo | undefined {
    const { nodeId, epoch } = this.membership.node;
    const info = this.entries.get(nodeId)?.info;
    return info?.epoch === epoch ? info : undefined;
  }

  /** The other nodes that can be given work. */
  peers(): NodeInfo[] {
    const { nodeId } = this.membership.node;
    return [...this.entries.values()].flatMap(({ info }) => (info.nodeId !== nodeId && canTakeWork(info) ? info : []));
  }

  onChange(listener: () => void): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  /** Reads those nodes afresh, and gives the ones that exist. */
  async read(nodeIds: readonly string[], options: OwnCallOptions): Promise<NodeInfo[]> {
    for (const batch of chunksOf(nodeIds, limits.batch)) {
      const asOf = this.newestViewId;
      const { nodes } = await this.fetch({ nodeIds: batch }, options);
      const found = new Set(nodes.map(({ nodeId }) => nodeId));
      const gone = batch.filter((nodeId) => !found.has(nodeId));
      this.absorb(nodes, asOf, "read", gone);
    }
    return nodeIds.flatMap((nodeId) => this.entries.get(nodeId)?.info ?? []);
  }

  /** Takes in a node that some other call has read, with every change up to that view ID. */
  saw(info: NodeInfo, asOf: number): void {
    this.absorb([info], asOf, "read");
  }

  /** Reads the log, without waiting for a heartbeat to say that there is more of it. */
  async catchUp(options: OwnCallOptions): Promise<void> {
    for (let isFull = true; isFull; ) {
      const since = this.viewId;
      const { nodes, viewId } = await this.fetch({ since }, options);
      this.viewId = Math.max(this.viewId, viewId);
      this.absorb(nodes, viewId, "log");
      isFull = viewId - since === limits.maxPage;
    }
  }

  async list(
    options: OwnCallOptions,
    cached: boolean = this.listingSize === 0 || this.listingSize > FEW_NODES,
  ): Promise<void> {
    const { runtime } = this.context;
    const settled = this.gap && this.gap.wait.remainingMs <= 0 ? this.gap.viewId : 0;
    const { nodes, viewId } = await this.fetch({ cached }, options);
    const listed = new Set(nodes.map(({ nodeId }) => nodeId));
    const gone = [...this.entries].flatMap(([id, { info }]) => (listed.has(id) || info.state === "alive" ? [] : id));
    this.viewId = Math.max(this.viewId, settled, this.relist ? 0 : settledIn(nodes, viewId, this.now));
    if (settled > 0) this.gap = undefined;
    const periodMs = Math.max(SOONEST_RELIST_MS, nodes.length * RELIST_MS_PER_NODE) * (0.5 + runtime.random());
    this.relist = Countdown.start(runtime, periodMs);
    this.absorb(nodes, viewId, "read", gone);
  }

  private async follow(options: OwnCallOptions): Promise<void> {
    const { membership, context } = this;
    if (!membership.term.isRunning) return;
    if (!this.relist || this.relist.remainingMs <= 0 || (this.gap?.wait.remainingMs ?? 1) <= 0)
      await this.list(options);
    const { viewId } = membership;
    if (viewId > this.viewId) await this.catchUp(options);
    if (this.gap && this.gap.viewId <= this.viewId) this.gap = undefined;
    if (viewId > this.viewId && !this.gap) {
      const spreadMs = this.listingSize * SPREAD_MS_PER_NODE * context.runtime.random();
      this.gap = { viewId, wait: Countdown.start(context.runtime, SETTLING_MS + spreadMs) };
      if (this.listingSize <= FEW_NODES && viewId > this.newestViewId) await this.list(options);
    }
    for (const due of [this.relist, this.gap?.wait]) if (due) this.controller.queueIn(due.remainingMs);
  }

  private async fetch(
    query: Input<"listNodes">,
    options: OwnCallOptions,
  ): Promise<{ nodes: NodeInfo[]; viewId: number }> {
    const { caller, runtime } = this.context;
    const input = { ...query, cluster: this.membership.node.cluster, limit: limits.maxPage };
    let all: { nodes: NodeInfo[]; viewId: number } | undefined;
    for await (const page of pagesOf(caller, "listNodes", input, options)) {
      this.clock = { now: page.now, since: new Stopwatch(runtime) };
      all = all ? { ...all, nodes: all.nodes.concat(page.nodes) } : page;
    }
    return all ?? { nodes: [], viewId: 0 };
  }

  private absorb(nodes: readonly NodeInfo[], asOf: number, source: Source, gone: readonly string[] = []): void {
    this.newestViewId = Math.max(this.newestViewId, asOf);
    let hasChanged = gone.filter((nodeId) => this.entries.delete(nodeId)).length > 0;
    // Latest first, since the log can have a node more than once.
    for (const info of nodes.toReversed()) {
      const known = this.entries.get(info.nodeId);
      if (known ? !supersedes(info, asOf, source, known) : info.epoch <= (this.buried.peek(info.nodeId) ?? 0)) continue;
      if (isDead(info) && isSettled(info)) {
        this.buried.set(info.nodeId, info.epoch);
        hasChanged = this.entries.delete(info.nodeId) || hasChanged;
        continue;
      }
      this.buried.delete(info.nodeId);
      const hasTurned = known?.info.epoch === info.epoch && (known.info.state === "alive") !== (info.state === "alive");
      const isUnannounced = source === "read" && (hasTurned || known?.isUnannounced === true);
      this.entries.set(info.nodeId, { info, asOf, isUnannounced });
      hasChanged ||=
        standingOf(info) !== standingOf(known?.info) ||
        (info.state === "late" && info.expiresAt !== known?.info.expiresAt);
    }
    if (hasChanged) for (const listener of [...this.listeners]) listener();
  }
}

/** A view ID up to which a listing can have missed no join: the epoch of the last that was long enough ago. */
function settledIn(nodes: readonly NodeInfo[], viewId: number, now: number): number {
  const epochs = new Set(nodes.map(({ epoch }) => epoch));
  const old = nodes.filter(({ joinedAt }) => joinedAt <= now - SETTLING_MS);
  let settled = old.reduce((latest, { epoch }) => Math.max(latest, epoch), 0);
  while (epochs.has(settled + 1)) settled++;
  return Math.min(settled, viewId);
}

function isDead({ state }: NodeInfo): boolean {
  return state === "fenced" || state === "left";
}

function supersedes(info: NodeInfo, asOf: number, source: Source, known: Entry): boolean {
  if (info.epoch !== known.info.epoch) return info.epoch > known.info.epoch;
  // The log has a dead node as it was when it died, and so without the sweeps that it has had since.
  if (isDead(known.info)) return isDead(info) && source === "read";
  return isDead(info) || (source === "log" ? asOf > known.asOf : asOf >= known.asOf);
}
