import { hasCode, quote, TenureError } from "../../contract/errors.ts";
import type { Content, Sender } from "../../contract/fields.ts";
import type { ClaimOutcome, NodeRef, OwnershipRecord } from "../../contract/shapes.ts";
import { Stopwatch } from "../../runtime/countdown.ts";
import type { Turns } from "../../runtime/limiter.ts";
import { ended } from "../../runtime/signals.ts";
import type { Context } from "../core/context.ts";
import { cachedCall } from "../records/cached-call.ts";
import { RenewedTerm, type Renewer, type Rhythm } from "../terms/renewed-term.ts";
import { relyOn, type Term } from "../terms/term.ts";
import { type CallOptions, type OwnCallOptions, ownOptions, priorities } from "../transport/caller.ts";
import { HeldFace, type Holding } from "./held-record.ts";

/** How often a write is decided again because somebody else changed the record without taking it. */
const CONFLICTS_TOLERATED = 8;

/** What the holds of one epoch and one `ttlMs` share. */
export interface HoldBasis {
  context: Context;
  node: NodeRef;
  ttlMs: number;
  clockSkewMs: number;
  holds: Map<string, Hold>;
  turns: Turns;
  /** Names the node as the sender of its next write. Call it in the key's turn. */
  sender(node: NodeRef, keys: readonly string[]): Sender;
  /** The record may still be this node's, although nothing holds it. `wasLost` if nobody meant that. */
  onAdrift(primaryKey: string, wasLost: boolean): void;
}

/** Something that runs on a hold, and must stop with it. */
export interface Tenant {
  holdEnded(hold: Hold): void;
}

export interface Writing extends OwnCallOptions {
  /** Moves the next renewal forward by a share of its wait. */
  early?: number;
  /** Loses the hold rather than wake a record that has gone idle. */
  sparesIdle?: boolean;
}

function saysLost(error: unknown): boolean {
  return hasCode(error, "RECORD_NOT_FOUND", "NOT_OWNER", "NODE_FENCED");
}

/** Keeps one record. The application gets its `face`. */
export class Hold implements Renewer, Holding {
  face: HeldFace;
  readonly term: RenewedTerm;
  tenants: readonly Tenant[] = [];
  /** The application has let it go, and left the record as it is. */
  wasReleased = false;
  /** What the application's signal follows. It can end before the term does. */
  private notice: Term | undefined;

  constructor(
    private readonly basis: HoldBasis,
    nodeTerm: Term,
    outcome: ClaimOutcome,
    record: OwnershipRecord,
  ) {
    this.face = new HeldFace(this, outcome, record);
    this.term = new RenewedTerm(basis.context.runtime, this, nodeTerm);
  }

  get key(): string {
    return this.face.record.primaryKey;
  }

  get rhythm(): Rhythm {
    return this.basis.context.holdRhythm;
  }

  get signal(): AbortSignal {
    this.notice ??= this.term.child();
    return this.notice.signal;
  }

  /** Whether it was ended on purpose, and not lost. */
  get wasEnded(): boolean {
    return this.term.reason instanceof DOMException;
  }

  /** Aborts the application's signal, and keeps the record. */
  interrupt(reason: unknown): void {
    this.notice ??= this.term.child();
    this.notice.end(reason);
  }

  /** Gives the application a new signal, if it was interrupted. */
  carryOn(): void {
    if (this.term.isRunning && !this.notice?.isRunning) this.notice = undefined;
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

  renew(options: OwnCallOptions, content?: Content): Promise<void> {
    return this.inTurn(() => this.write(content, options));
  }

  /** Marks the record idle, and ends the hold. If that fails the hold goes on, and its next renewal clears the mark. */
  rest(): Promise<void> {
    return this.inTurn(async () => {
      try {
        await this.write({ sequence: this.face.record.sequence, idle: true }, {});
        this.end("the session is idle");
      } finally {
        this.term.wakeIn(0);
      }
    });
  }

  /** Marks the record idle, for a hold that has ended. */
  restAfterwards(): Promise<unknown> {
    const { context, ttlMs } = this.basis;
    const mark = (): Promise<unknown> =>
      cachedCall(
        context,
        "updateRecord",
        { ...this.own(), sequence: this.face.record.sequence, ttlMs, idle: true },
        ownOptions(),
      );
    return this.afterwards(mark).catch((error: unknown) => saysLost(error) || Promise.reject(error));
  }

  /** No overlap: a write that gives the record this life is about to be sent, and its reply may never come. */
  expectLife(ttlMs: number): void {
    const deadline = relyOn(
      new Stopwatch(this.basis.context.runtime),
      { now: 0, expiresAt: ttlMs },
      this.basis.clockSkewMs,
    );
    if (deadline.remainingMs < this.term.remainingMs) this.term.confirm(deadline);
  }

  /** Takes in a write of this node's to the record. */
  saw(record: OwnershipRecord, sinceSent: Stopwatch, now: number, early?: number): void {
    if (record.revision < this.face.record.revision) return;
    if (record.owner?.token !== this.face.token) this.lose();
    if (!this.term.isRunning) return;
    this.face.record = record;
    const { ttlMs, clockSkewMs } = this.basis;
    // No overlap: a record is free at its expiry, with no wait for skew. And any renewal, even a lost one, cuts it to ttlMs.
    const expiresAt = Math.min(record.expiresAt, now + ttlMs);
    this.term.confirm(relyOn(sinceSent, { now, expiresAt }, clockSkewMs), early);
  }

  /** Call it in the key's turn. With no content it is a renewal, which leaves the sequence alone: that is the caller's number. */
  async write(
    content: (Content & { idle?: true }) | undefined,
    { early, sparesIdle, ...options }: Writing,
  ): Promise<void> {
    const { context, ttlMs } = this.basis;
    try {
      await this.pastConflicts(async () => {
        if (sparesIdle && this.face.record.idle) this.lose();
        if (!this.term.isRunning) throw this.lost(this.term.reason);
        const sinceSent = new Stopwatch(context.runtime);
        const update = { ...(content ?? { sequence: this.face.record.sequence }), ...this.own(), ttlMs };
        const { record, now } = await cachedCall(context, "updateRecord", update, {
          ...options,
          priority: priorities.upkeep,
        });
        this.saw(record, sinceSent, now, early);
      });
    } catch (error) {
      const refusal = hasCode(error, "OUTCOME_UNKNOWN") ? error.cause : error;
      if (saysLost(refusal)) this.lose(refusal);
      throw error;
    }
  }

  /** Resolves to whether the record is gone. */
  async delete(options: CallOptions): Promise<boolean> {
    const { context, onAdrift } = this.basis;
    let fence: unknown;
    const remove = async (): Promise<unknown> => {
      const { node, from, ...expected } = this.own();
      // A dead epoch can no longer write, but its revision still shows that nobody else has had the record.
      const input = fence ? expected : { ...expected, node, from };
      return cachedCall(context, "deleteRecord", input, ownOptions(options)).catch((error: unknown) => {
        if (fence || !hasCode(error, "NODE_FENCED")) throw error;
        fence = error;
        return remove();
      });
    };
    try {
      return await this.afterwards(remove);
    } catch (error) {
      if (hasCode(error, "RECORD_NOT_FOUND")) return true;
      if (hasCode(error, "NOT_OWNER") && !fence) return false;
      onAdrift(this.key, false);
      throw hasCode(error, "NOT_OWNER") ? fence : error;
    }
  }

  lost(cause?: unknown): TenureError {
    return new TenureError("NOT_OWNER", `the record ${quote(this.key)} is no longer held`, { cause });
  }

  ended(): void {
    const { holds, onAdrift } = this.basis;
    if (holds.get(this.key) !== this) return;
    holds.delete(this.key);
    if (!this.wasEnded) onAdrift(this.key, true);
    for (const tenant of this.tenants) tenant.holdEnded(this);
  }

  /** No overlap: with the revision named, a write that lands late cannot shorten or delete what a later one has made. */
  private own(): { primaryKey: string; expectedRevision: number; node: NodeRef; from: Sender } {
    const { node, sender } = this.basis;
    return { primaryKey: this.key, expectedRevision: this.face.record.revision, node, from: sender(node, [this.key]) };
  }

  private inTurn<T>(job: () => Promise<T>): Promise<T> {
    return this.basis.turns.for(this.key).run(job);
  }

  /** A write for a hold that has ended. False if it was not made, since a later hold has the key. */
  private afterwards(write: () => Promise<unknown>): Promise<boolean> {
    return this.inTurn(async () => {
      if (this.basis.holds.get(this.key)?.term.isRunning) return false;
      await this.pastConflicts(write);
      return true;
    });
  }

  /** Tries a write again from the newer revision, for as long as the token is this hold's. */
  private async pastConflicts(write: () => Promise<unknown>): Promise<unknown> {
    for (let conflicts = 1; ; conflicts++) {
      try {
        return await write();
      } catch (error) {
        if (!hasCode(error, "SEQUENCE_MISMATCH")) throw error;
        const current = error.current as OwnershipRecord;
        if (current.owner?.token !== this.face.token) throw this.lost();
        this.face.record = current;
        if (conflicts === CONFLICTS_TOLERATED) throw error;
      }
    }
  }
}
