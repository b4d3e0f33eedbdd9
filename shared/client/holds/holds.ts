import { hasCode, TenureError } from "../../contract/errors.ts";
import { type Sender, ttlMs as ttlRule } from "../../contract/fields.ts";
import type { NodeRef, OwnershipRecord } from "../../contract/shapes.ts";
import { Stopwatch } from "../../runtime/countdown.ts";
import { Turns } from "../../runtime/limiter.ts";
import { abortable } from "../../runtime/signals.ts";
import type { News } from "../cluster/inbox.ts";
import type { Membership } from "../cluster/membership.ts";
import { requireArgument, splitOptions } from "../core/arguments.ts";
import type { Context } from "../core/context.ts";
import { cachedCall } from "../records/cached-call.ts";
import type { Options } from "../records/results.ts";
import type { CallOptions } from "../transport/caller.ts";
import type { HoldBasis, Life } from "./basis.ts";
import { HoldHandle, type NotHeld } from "./held-record.ts";
import { Hold, type Writing } from "./hold.ts";

/** With this many holds, first renewals are spread over the whole wait, so that a burst of claims does not come back. */
const HOLDS_FOR_FULL_SPREAD = 1000;
/** What must be left of a record's life, after the skew, to renew it in. */
const SHORTEST_HOLD_MS = 100;
/** In this time a record can be forced away, changed and handed back, with the notice of that still unread. */
const STALE_REPLY_MS = 1000;

/** What a record starts with if the claim creates it, and how long it outlasts each renewal. */
export type HoldOptions = Options<"claimRecord", "primaryKey" | "node" | "requestId">;
/** For a record that is not to be created, and so needs no content. */
export type HoldExistingOptions = Pick<HoldOptions, "ttlMs" | keyof CallOptions>;

export type Claim = "claimRecord" | "tryAdoptRecord";

/** What the node's own calls show of what it owns. */
export interface OwnershipListener {
  /** The application has come by the record itself. */
  owned(record: OwnershipRecord): void;
  /** The record may be this node's, although nothing holds it. With "doubt", it may become so later. */
  unheld(primaryKey: string, why: "lost" | "failed" | "doubt"): void;
}

function isHalfSpent({ ttlMs, clockSkewMs }: HoldBasis, { expiresAt }: OwnershipRecord, now: number): boolean {
  return expiresAt - now - clockSkewMs < (ttlMs - clockSkewMs) / 2;
}

/** One call that adopts a batch. A record that it wins needs no second write to be held. */
export interface BatchAdoption {
  readonly from: Sender;
  readonly sinceSent: Stopwatch;
  /** From its reply. */
  won?: { revisions: ReadonlyMap<string, number>; now: number };
  end(): void;
}

/** The records that one node holds: at most one hold for each key. */
export class Holds {
  /** A key's claims and writes go one at a time. */
  readonly turns = new Turns();
  listener: OwnershipListener | undefined;
  /** While it is set, no new hold is made. Those that there are go on. */
  closedBy: TenureError | undefined;
  private readonly holds = new Map<string, Hold>();
  /** The keys of batches under way that no later write of this node's has named. */
  private readonly adoptions = new Map<string, BatchAdoption>();
  private writes = 0;
  /** The latest, which the next hold can usually share. */
  private basis: HoldBasis | undefined;

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
  ) {
    membership.onNews((news) => this.hear(news));
  }

  get(primaryKey: string): Hold | undefined {
    const hold = this.holds.get(primaryKey);
    return hold?.term.isRunning ? hold : undefined;
  }

  get size(): number {
    return this.holds.size;
  }

  keys(): Iterable<string> {
    return this.holds.keys();
  }

  /** Takes in a record that was read. A newer one with another token shows that the hold is over. */
  saw({ primaryKey, revision, owner }: OwnershipRecord): void {
    const hold = this.get(primaryKey);
    if (hold && revision > hold.handle.record.revision && owner?.token !== hold.handle.token) hold.lose();
  }

  /** No overlap: the service refuses a write whose turn is below the record's. So an abandoned write cannot land on a later hold. */
  readonly sender = (node: NodeRef, keys: readonly string[]): Sender => {
    for (const key of keys) this.adoptions.delete(key);
    return { ...node, turn: ++this.writes };
  };

  beginAdoption(keys: readonly string[]): BatchAdoption {
    const { adoptions, membership } = this;
    const end = (): void => {
      for (const key of keys) if (adoptions.get(key) === adoption) adoptions.delete(key);
    };
    const adoption = { from: this.sender(membership.node, keys), sinceSent: new Stopwatch(this.context.runtime), end };
    for (const key of keys) adoptions.set(key, adoption);
    return adoption;
  }

  /** `claimRecord` creates a record that is absent, and `tryAdoptRecord` gives null. */
  async hold(claim: Claim, primaryKey: string, given?: HoldOptions, keep?: boolean): Promise<Hold | NotHeld | null> {
    const [content, options] = splitOptions(given);
    const take = async (): Promise<Hold | NotHeld | null> =>
      this.get(primaryKey) ?? this.take(claim, { ...content, primaryKey }, options, keep);
    return this.get(primaryKey) ?? this.turns.for(primaryKey).run(take, options.signal);
  }

  /** Holds a record that was seen to be this node's, unless it is idle. Given an earlier hold, it carries that one's handle on. */
  holdOwned(record: OwnershipRecord, life: Life, earlier?: Hold): Promise<Hold> {
    return this.turns.for(record.primaryKey).run(async () => {
      const basis = await this.basisFor(life, {}, earlier);
      const held = this.get(record.primaryKey);
      if (held) return held;
      const hold = new Hold(basis, this.membership.term, "ALREADY_OWNED_BY_THIS_NODE", record);
      const start = async (): Promise<void> => {
        const early = this.earliness();
        const { won, sinceSent } = this.adoptions.get(hold.key) ?? {};
        const isFresh =
          sinceSent &&
          won &&
          won.revisions.get(hold.key) === record.revision &&
          !isHalfSpent(basis, record, won.now + sinceSent.elapsedMs);
        this.adoptions.delete(hold.key);
        if (isFresh && !earlier) hold.saw(record, sinceSent, won.now, early);
        else await this.confirm(hold, { early, sparesIdle: !earlier });
      };
      await this.begin(hold, start, earlier);
      return hold;
    });
  }

  private hear({ taken, shortened }: News): void {
    for (const { kind, key, token } of taken) {
      const hold = this.get(key);
      if (kind === "record" && hold?.handle.token === token) hold.lose();
    }
    for (const key of shortened) this.get(key)?.term.wakeIn(0);
  }

  private earliness(): number {
    return this.context.runtime.random() * Math.min(1, this.holds.size / HOLDS_FOR_FULL_SPREAD);
  }

  private async basisFor({ ttlMs: given, keep }: Life, { signal }: CallOptions, earlier?: Hold): Promise<HoldBasis> {
    const { context, membership, holds, turns, sender } = this;
    const { defaultTtlMs, clockSkewMs } = await abortable(context.config(), signal);
    const ttlMs = requireArgument("ttlMs", ttlRule, given ?? defaultTtlMs);
    const shortestMs = clockSkewMs + SHORTEST_HOLD_MS;
    if (ttlMs < shortestMs)
      throw new TenureError("INVALID_INPUT", `ttlMs must be at least ${shortestMs} to hold a record`);
    if (this.closedBy && !earlier) throw this.closedBy;
    membership.term.throwIfEnded();
    const { node } = membership;
    if (this.basis?.node !== node || this.basis.ttlMs !== ttlMs || this.basis.keep !== keep) {
      const onUnheld = (key: string, wasLost: boolean): void => this.listener?.unheld(key, wasLost ? "lost" : "failed");
      this.basis = { context, node, ttlMs, keep, clockSkewMs, holds, turns, sender, onUnheld };
    }
    return this.basis;
  }

  private async take(
    claim: Claim,
    fields: HoldOptions & { primaryKey: string },
    options: CallOptions,
    keep: boolean | undefined,
  ): Promise<Hold | NotHeld | null> {
    const basis = await this.basisFor({ ttlMs: fields.ttlMs, keep }, options);
    const { context, node, ttlMs } = basis;
    const sinceSent = new Stopwatch(context.runtime);
    const input = { ...fields, node, ttlMs, from: this.sender(node, [fields.primaryKey]) };
    const { outcome, owned, record, now } = await cachedCall(context, claim, input, options).catch((error: unknown) => {
      const mayLand = hasCode(error, "OUTCOME_UNKNOWN", "SUPERSEDED") || options.signal?.aborted;
      if (mayLand) this.listener?.unheld(fields.primaryKey, "doubt");
      throw error;
    });
    if (!record || outcome === "RECORD_DOES_NOT_EXIST") return null;
    if (!owned) return { owned, outcome, record };

    const hold = new Hold(basis, this.membership.term, outcome, record);
    const start = async (): Promise<void> => {
      // No overlap: a write of an earlier hold's may still be on its way, and a new revision and turn are what stop it.
      const mayHaveBeenHeld = outcome === "ALREADY_OWNED_BY_THIS_NODE";
      const early = this.earliness();
      const isStale = sinceSent.elapsedMs > STALE_REPLY_MS || isHalfSpent(basis, record, now + sinceSent.elapsedMs);
      if (mayHaveBeenHeld || isStale || record.idle) await this.confirm(hold, { ...options, early });
      else hold.saw(record, sinceSent, now, early);
    };
    await this.begin(hold, start).catch((error: unknown) => {
      this.listener?.unheld(fields.primaryKey, "failed");
      throw error;
    });
    return hold;
  }

  /** Writes the record, and once more if the reply was too late to show that it is still this node's. */
  private async confirm(hold: Hold, writing: Writing): Promise<void> {
    const sinceSent = new Stopwatch(this.context.runtime);
    await hold.write(undefined, writing);
    if (sinceSent.elapsedMs > STALE_REPLY_MS) await hold.write(undefined, writing);
  }

  /** Nobody is given the hold until `start` has given its term a deadline. */
  private async begin(hold: Hold, start: () => Promise<void>, earlier?: Hold): Promise<void> {
    const { key, handle } = hold;
    try {
      if (!this.membership.isCurrent(handle.record.owner)) throw hold.lose();
      await start();
      // A drain that began meanwhile has not counted this one among its holds.
      if (this.closedBy && !earlier) hold.lose(this.closedBy);
      if (this.membership.inbox.wasTaken({ kind: "record", key, token: handle.token })) hold.lose();
      hold.term.throwIfEnded();
    } catch (error) {
      hold.term.end(error);
      throw error;
    }
    if (earlier) hold.handle = HoldHandle.carryOver(earlier.handle, hold, handle.record);
    this.holds.set(key, hold);
    this.listener?.owned(handle.record);
  }
}
