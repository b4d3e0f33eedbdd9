import { hasCode, quote, TenureError } from "../../contract/errors.ts";
import type { Content, Sender } from "../../contract/fields.ts";
import type { ClaimOutcome, NodeRef, OwnershipRecord } from "../../contract/shapes.ts";
import { Stopwatch } from "../../runtime/countdown.ts";
import { ended } from "../../runtime/signals.ts";
import { cachedCall } from "../records/cached-call.ts";
import { RenewedTerm, type Renewer, type Rhythm } from "../terms/renewed-term.ts";
import { relyOn, type Term } from "../terms/term.ts";
import { type CallOptions, type OwnCallOptions, ownOptions } from "../transport/caller.ts";
import { priorities } from "../transport/retries.ts";
import type { HoldBasis, Life } from "./basis.ts";
import { HoldHandle, type Holding } from "./held-record.ts";

/** How often a write is decided again because somebody else changed the record without taking it. */
const CONFLICTS_TOLERATED = 8;

const UPKEEP = ownOptions({ priority: priorities.upkeep });

/** The session that runs on a hold. It must stop with it, and has a say in its updates. */
export interface HoldUser {
  holdEnded(): void;
  update(content: Content, options: CallOptions): Promise<void>;
}

type Own = { primaryKey: string; expectedRevision: number; node?: NodeRef; from?: Sender };

export interface Writing extends OwnCallOptions {
  /** Moves the next renewal forward by a share of its wait. */
  early?: number;
  /** Loses the hold rather than wake a record that has gone idle. */
  sparesIdle?: boolean;
}

function saysLost(error: unknown): boolean {
  return hasCode(error, "RECORD_NOT_FOUND", "NOT_OWNER", "NODE_FENCED");
}

/** Keeps one record. The application gets its `handle`. */
export class Hold implements Renewer, Holding {
  handle: HoldHandle;
  readonly term: RenewedTerm;
  user: HoldUser | undefined;
  /** The application has let it go, and left the record as it is. */
  wasReleased = false;
  private wasDeleted = false;
  /** What the application's signal follows. It can end before the term does. */
  private interruptible: Term | undefined;

  constructor(
    private readonly basis: HoldBasis,
    nodeTerm: Term,
    outcome: ClaimOutcome,
    record: OwnershipRecord,
  ) {
    this.handle = new HoldHandle(this, outcome, record);
    this.term = new RenewedTerm(basis.context.runtime, this, nodeTerm);
  }

  get key(): string {
    return this.handle.record.primaryKey;
  }

  get rhythm(): Rhythm {
    return this.basis.context.holdRhythm;
  }

  get signal(): AbortSignal {
    this.interruptible ??= this.term.child();
    return this.interruptible.signal;
  }

  /** Whether it was ended on purpose, and not lost. */
  get wasEnded(): boolean {
    return this.term.reason instanceof DOMException;
  }

  /** Aborts the application's signal, and keeps the record. Returns the reason. */
  interrupt(reason: unknown): unknown {
    this.interruptible ??= this.term.child();
    this.interruptible.end(reason);
    return reason;
  }

  /** Gives the application a new signal, if it was interrupted. */
  carryOn(): void {
    if (this.term.isRunning && !this.interruptible?.isRunning) this.interruptible = undefined;
  }

  /** Ends the hold as lost, and returns the reason. */
  lose(cause?: unknown): unknown {
    this.term.end(this.lost(cause));
    return this.term.reason;
  }

  end(why: string = "the hold was ended"): void {
    this.term.end(ended(why));
  }

  release(): void {
    this.wasReleased ||= this.term.isRunning;
    this.end();
  }

  update(content: Content, options: CallOptions): Promise<void> {
    return this.user ? this.user.update(content, options) : this.renew(options, content);
  }

  renew(options: OwnCallOptions, content?: Content): Promise<void> {
    return this.inTurn(() => this.write(content, options), options.signal);
  }

  /** Marks the record idle, for a hold that has ended. */
  async restAfterwards(): Promise<void> {
    await this.updateAfterwards(undefined, true).catch((error: unknown) => saysLost(error) || Promise.reject(error));
  }

  /** Outage is no loss: for a hold that has ended. It is refused if anybody else has had the record since. */
  async storeAfterwards(content: Content): Promise<boolean> {
    const { context, keep, node, sender } = this.basis;
    return this.updateAfterwards(content).catch(async (error: unknown) => {
      const { primaryKey, additionalKeys, ownerUris, attributes, sequence } = this.handle.record;
      if (hasCode(error, "SUPERSEDED") || (this.wasDeleted && saysLost(error))) return true;
      // It had yet to be kept, and ran out. The create needs a live epoch, from which nobody can have adopted it first.
      if (!hasCode(error, "RECORD_NOT_FOUND") || !keep || this.term.remainingMs > 0) throw error;
      const whole = { primaryKey, additionalKeys, ownerUris, attributes, sequence: sequence + 1, ...content };
      const input = { ...whole, keep, node, from: sender(node, [primaryKey]) };
      this.handle.record = (await cachedCall(context, "createRecord", input, UPKEEP)).record;
      return true;
    });
  }

  /** No overlap: a write that gives the record this life is about to be sent, and its reply may never come. */
  expectLife(ttlMs: number): void {
    const { context, clockSkewMs } = this.basis;
    const deadline = relyOn(new Stopwatch(context.runtime), { now: 0, expiresAt: ttlMs }, clockSkewMs);
    if (deadline.remainingMs < this.term.remainingMs) this.term.confirm(deadline);
  }

  /** Takes in a write of this node's to the record. */
  saw(record: OwnershipRecord, sinceSent: Stopwatch, now: number, early?: number): void {
    if (record.revision < this.handle.record.revision) return;
    if (record.owner?.token !== this.handle.token) this.lose();
    if (!this.term.isRunning) return;
    this.handle.record = record;
    const { ttlMs, clockSkewMs, keep } = this.basis;
    // No overlap: a record is free at its expiry, with no wait for skew. And any renewal, even a lost one, cuts it to ttlMs.
    const expiresAt = Math.min(record.expiresAt, now + ttlMs);
    if (record.kept && keep !== false) this.term.confirmForGood();
    else this.term.confirm(relyOn(sinceSent, { now, expiresAt }, clockSkewMs), early);
  }

  /** Call it in the key's turn. With no content it is a renewal, which leaves the sequence alone: that is the caller's number. */
  async write(content: Content | undefined, { early, sparesIdle, ...options }: Writing): Promise<void> {
    const { context } = this.basis;
    try {
      await this.pastConflicts(async () => {
        if (sparesIdle && this.handle.record.idle) this.lose();
        if (!this.term.isRunning) throw this.lost(this.term.reason);
        const sinceSent = new Stopwatch(context.runtime);
        const update = { ...this.changing(content), ...this.own() };
        const { record, now } = await cachedCall(context, "updateRecord", update, {
          ...options,
          priority: priorities.upkeep,
        });
        this.saw(record, sinceSent, now, early);
      });
    } catch (error) {
      const refusal = hasCode(error, "OUTCOME_UNKNOWN") ? error.cause : error;
      if (saysLost(refusal) && refusal !== options.signal?.reason) this.lose(refusal);
      throw error;
    }
  }

  /** Resolves to whether the record is gone. */
  async delete(options: CallOptions): Promise<boolean> {
    const { context, onUnheld } = this.basis;
    this.wasDeleted = true;
    try {
      return await this.afterwards(
        (own) => cachedCall(context, "deleteRecord", own, ownOptions(options)),
        options.signal,
      );
    } catch (error) {
      if (hasCode(error, "RECORD_NOT_FOUND")) return true;
      if (hasCode(error, "NOT_OWNER")) return false;
      onUnheld(this.key, false);
      throw error;
    }
  }

  lost(cause?: unknown): TenureError {
    return new TenureError("NOT_OWNER", `the record ${quote(this.key)} is no longer held`, { cause });
  }

  ended(): void {
    const { holds, onUnheld } = this.basis;
    if (holds.get(this.key) !== this) return;
    holds.delete(this.key);
    if (!this.wasEnded) onUnheld(this.key, true);
    this.user?.holdEnded();
  }

  /** The content, or with none a renewal, and the life that goes with it. */
  private changing(content: Content | undefined): Content & Life {
    const { ttlMs, keep } = this.basis;
    const { sequence, kept } = this.handle.record;
    const isKept = keep !== false && (kept || (keep && content !== undefined));
    return { ...(content ?? { sequence }), ...(isKept ? { keep: true } : { ttlMs, keep: kept && keep }) };
  }

  /** No overlap: with the revision named, a write that lands late cannot shorten or delete what a later one has made. */
  private own(): Own {
    const { node, sender } = this.basis;
    return {
      primaryKey: this.key,
      expectedRevision: this.handle.record.revision,
      node,
      from: sender(node, [this.key]),
    };
  }

  private inTurn<T>(job: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    return this.basis.turns.for(this.key).run(job, signal);
  }

  private updateAfterwards(content: Content | undefined, idle?: true): Promise<boolean> {
    const { context } = this.basis;
    return this.afterwards((own) =>
      cachedCall(context, "updateRecord", { ...this.changing(content), ...own, idle }, UPKEEP),
    );
  }

  /** A write for a hold that has ended. False if it was not made, since a later hold has the key. */
  private afterwards(send: (own: Own) => Promise<unknown>, signal?: AbortSignal): Promise<boolean> {
    let fence: unknown;
    const write = (): Promise<unknown> => {
      const { node, from, ...expected } = this.own();
      // A dead epoch can no longer write as itself, but its revision still shows that nobody else has had the record.
      return send(fence ? expected : { ...expected, node, from }).catch((error: unknown) => {
        if (fence || !hasCode(error, "NODE_FENCED")) throw error;
        fence = error;
        return write();
      });
    };
    return this.inTurn(async () => {
      if (this.basis.holds.get(this.key)?.term.isRunning) return false;
      await this.pastConflicts(write).catch((error: unknown) => {
        throw hasCode(error, "NOT_OWNER") ? (fence ?? error) : error;
      });
      return true;
    }, signal);
  }

  /** Tries a write again from the newer revision, for as long as the token is this hold's. */
  private async pastConflicts(write: () => Promise<unknown>): Promise<unknown> {
    for (let conflicts = 1; ; conflicts++) {
      try {
        return await write();
      } catch (error) {
        if (!hasCode(error, "SEQUENCE_MISMATCH")) throw error;
        const current = error.current as OwnershipRecord;
        if (current.owner?.token !== this.handle.token) throw this.lost();
        this.handle.record = current;
        if (conflicts === CONFLICTS_TOLERATED) throw error;
      }
    }
  }
}
