import { quote, TenureError, willPass } from "../../contract/errors.ts";
import { canTake, place, type Thing } from "../../contract/placement.ts";
import type { NodeInfo } from "../../contract/shapes.ts";
import { canTakeWork } from "../../contract/standing.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { Watcher } from "../../runtime/watcher.ts";
import type { Context } from "../core/context.ts";
import { ownOptions } from "../transport/caller.ts";
import { priorities } from "../transport/retries.ts";
import type { Membership } from "./membership.ts";
import { HEIRS } from "./ring.ts";
import type { Roster } from "./roster.ts";

const FRESH_MS = 1000;
/** A hand-over waits for these reads, so they must not queue behind claims. */
const READING = ownOptions({ priority: priorities.upkeep });

/** At most `count` of them, at random. */
export function sampleOf<T>(values: readonly T[], count: number, random: () => number): T[] {
  const left = [...values];
  const draw = (): T[] => left.splice(Math.floor(random() * left.length), 1);
  return left.length <= count ? left : Array.from({ length: count }, draw).flat();
}

/** Chooses the peer to give each record to: the least loaded of a few. Many hand-overs share one reading. */
export class Peers {
  private reading: { done: Promise<void>; life?: Countdown } | undefined;
  /** By epoch: the load that each had when it was first read, and what it has been given since. Its own reports lag. */
  private loads = new Map<number, number>();
  private loadsLife: Countdown | undefined;
  private chosen: NodeInfo[] = [];

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
    private readonly roster: Roster,
  ) {}

  /** In an outage it goes by what it last knew: a transfer checks its receiver anyway. */
  refresh(): Promise<void> {
    if (this.reading && (this.reading.life?.remainingMs ?? 1) > 0) return this.reading.done;
    const { runtime, report } = this.context;
    const read = async (): Promise<void> => {
      await this.choose().catch((error: unknown) => willPass(error) || report(error));
      reading.life = Countdown.start(runtime, FRESH_MS);
    };
    const reading: NonNullable<Peers["reading"]> = { done: read() };
    this.reading = reading;
    return reading.done;
  }

  /** For when a peer has turned out not to be as it was read. */
  forget(): void {
    if (this.reading?.life) this.reading = undefined;
  }

  /** Reads the node afresh. */
  async requireLive(nodeId: string): Promise<NodeInfo> {
    const node = (await this.roster.read([nodeId], READING)).find(canTakeWork);
    if (node) return node;
    throw new TenureError("NODE_FENCED", `toNodeId ${quote(nodeId)} is not a live node of the cluster, or is leaving`);
  }

  /** The named node, or else the best. A peer that has only just begun to run such things is given a moment to say so. */
  async receiverOf(thing: Thing, nodeId?: string): Promise<NodeInfo | undefined> {
    const { runtime } = this.context;
    let found: NodeInfo | undefined;
    await new Watcher(runtime, { firstMs: 50, everyMs: 400, deadline: Countdown.start(runtime, FRESH_MS) }).until(
      async () => {
        if (nodeId === undefined) this.forget();
        found = await (nodeId === undefined ? this.next(thing) : this.requireLive(nodeId));
        return found ? canTake(found, thing) : this.roster.peers().length === 0;
      },
    );
    return found;
  }

  async next(thing: Thing): Promise<NodeInfo | undefined> {
    await this.refresh();
    const { loads, chosen } = this;
    // A peer that gives no load is taken to have as much as the others.
    const given = chosen.flatMap(({ load }) => load?.records ?? []);
    const usual = given.reduce((sum, each) => sum + each, 0) / (given.length || 1);
    const loadOf = (peer: NodeInfo): number => loads.get(peer.epoch) ?? peer.load?.records ?? (peer.runs ? 0 : usual);
    const takers = place(thing, this.roster.peers(), { loadOf });
    const best = takers.find(({ node }) => chosen.some(({ epoch }) => epoch === node.epoch)) ?? takers[0];
    if (best) loads.set(best.node.epoch, best.load + 1);
    return best?.node;
  }

  private async choose(): Promise<void> {
    const { context, membership, roster } = this;
    const { runtime } = context;
    if ((this.loadsLife?.remainingMs ?? 0) <= 0) this.loads = new Map();
    this.loadsLife = Countdown.start(runtime, membership.input.heartbeatTimeoutMs);
    await (roster.listingSize <= HEIRS ? roster.list(READING, false) : roster.catchUp(READING));
    const open = roster.peers().filter(({ cordoned }) => !cordoned);
    const nodeIds = sampleOf(open, HEIRS, runtime.random).map(({ nodeId }) => nodeId);
    this.chosen = roster.listingSize <= HEIRS ? open : await roster.read(nodeIds, READING);
  }
}
