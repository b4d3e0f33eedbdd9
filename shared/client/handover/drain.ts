/** Gives up everything that a node has: when it drains, leaves or is evicted. */
import { willPass } from "../../contract/errors.ts";
import { isSameNode, type OwnershipRecord } from "../../contract/shapes.ts";
import { mapConcurrently } from "../../runtime/concurrency.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Context } from "../core/context.ts";
import { collect } from "../core/paging.ts";
import type { HeldRecord } from "../holds/held-record.ts";
import { listOwned } from "../records/listings.ts";
import type { HandOvers, Leaving } from "./hand-overs.ts";

/** The index lags, and a peer can give this node more, so what is left is listed and sent again. */
const ROUNDS = 3;
/** Bounds the memory of a drain. Hand-overs have a lower limit of their own on sessions that are closed to work. */
const RECORDS_AT_ONCE = 1000;

/** For `node.drain`. */
export interface DrainOptions {
  /** The last chance to save a hold with `hold.update`. If it fails, the key is among `unsaved`, and the record still moves. */
  beforeTransfer?(hold: HeldRecord): unknown;
  /** Gives up. Heartbeats then stop, and what the node still has passes on at its deadline. */
  signal?: AbortSignal;
}

/** What became of a node's records. Idle ones are left where they are, and are not counted. */
export interface Drained {
  transferred: number;
  /** Records that no peer took. A node that can run them adopts them once this one has left. */
  remaining: number;
  /** The keys whose save failed. They go on from what was stored before, and each cause is an `error` event. */
  unsaved: string[];
}

export class Drain implements Leaving {
  readonly transferred = new Set<string>();
  readonly remaining = new Set<string>();
  readonly unsaved = new Set<string>();

  constructor(
    private readonly parts: { context: Context; membership: Membership; handOvers: HandOvers },
    readonly transfers: boolean,
    readonly announced: Promise<void>,
    readonly beforeTransfer?: DrainOptions["beforeTransfer"],
  ) {}

  get result(): Drained {
    return { transferred: this.transferred.size, remaining: this.remaining.size, unsaved: [...this.unsaved].sort() };
  }

  async giveUp(records: readonly Pick<OwnershipRecord, "primaryKey" | "kept">[]): Promise<void> {
    await mapConcurrently(records, RECORDS_AT_ONCE, ({ primaryKey, kept }) =>
      this.parts.handOvers.giveUp(primaryKey, this, kept),
    );
  }

  /** Whatever else the index says that the node owns. */
  async giveUpListed(): Promise<void> {
    const { context, membership } = this.parts;
    const { node } = membership;
    for (let round = 0; this.transfers && round < ROUNDS && membership.isCurrent(node); round++) {
      const listed = await collect(listOwned(context, node), (records) =>
        records.flatMap(({ primaryKey, owner, idle, kept }) =>
          isSameNode(owner, node) && !idle && !this.remaining.has(primaryKey) ? { primaryKey, kept } : [],
        ),
      ).catch((error: unknown) => (willPass(error) ? [] : Promise.reject(error)));
      if (listed.length === 0) return;
      await this.giveUp(listed);
    }
  }
}
