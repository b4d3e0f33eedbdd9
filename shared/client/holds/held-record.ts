import { TenureError } from "../../contract/errors.ts";
import type { Content } from "../../contract/fields.ts";
import type { ClaimOutcome, OwnershipRecord } from "../../contract/shapes.ts";
import { callOptionsOf, splitOptions } from "../core/arguments.ts";
import { printsAs } from "../core/printing.ts";
import type { Term } from "../terms/term.ts";
import type { CallOptions } from "../transport/caller.ts";

/** What `update` writes. A field that is given replaces the stored one whole. */
export type HoldChanges = Omit<Content, "ttlMs"> & CallOptions;

/** A record that this node owns and keeps renewing. */
export interface HeldRecord {
  readonly owned: true;
  /** How the node came by it. */
  readonly outcome: ClaimOutcome;
  /** As this hold last wrote or saw it. */
  readonly record: OwnershipRecord;
  /** The fencing token. */
  readonly token: number;
  /** Aborts before another node can claim the record. The hold is then over; the node may claim it again. */
  readonly signal: AbortSignal;
  /** Costs no request. */
  readonly isHeld: boolean;
  /** Changes the record, and renews it. Rejects with `NOT_OWNER` once the hold is lost. */
  update(changes: HoldChanges): Promise<OwnershipRecord>;
  /**
   * Ends the hold and deletes the record. It resolves to false if somebody else has the record by now, and rejects with
   * `NODE_FENCED` if that is because this node was fenced.
   */
  end(options?: CallOptions): Promise<boolean>;
  /** Ends the hold and leaves the record, which stays this node's until it expires. */
  release(): void;
}

/** Somebody else's record. `record.ownerUris` is where to send the request. */
export interface NotHeld {
  owned: false;
  outcome: ClaimOutcome;
  record: OwnershipRecord;
}

/** What a `HoldHandle` needs of its hold. */
export interface Holding {
  readonly term: Term;
  readonly signal: AbortSignal;
  update(content: Content, options: CallOptions): Promise<void>;
  delete(options: CallOptions): Promise<boolean>;
  end(): void;
  release(): void;
}

/** What a session has beyond a hold. */
export interface Extras {
  readonly storage: unknown;
  readonly timers: unknown;
}

/** A hold as the application has it. It is the session too, so that the two are one object in a `Map`. */
export class HoldHandle implements HeldRecord {
  readonly owned = true;
  readonly token: number;
  state: unknown;
  #hold: Holding;
  #session: { readonly durable: Extras } | undefined;

  /** Makes it the session's. */
  static lend(handle: HoldHandle, session: { readonly durable: Extras }): HoldHandle {
    handle.#session = session;
    return handle;
  }

  /** For a hold that takes the place of an earlier one, with the same token. */
  static carryOver(handle: HoldHandle, hold: Holding, record: OwnershipRecord): HoldHandle {
    handle.#hold = hold;
    handle.record = record;
    return handle;
  }

  constructor(
    hold: Holding,
    readonly outcome: ClaimOutcome,
    public record: OwnershipRecord,
  ) {
    this.#hold = hold;
    this.token = record.owner?.token ?? 0;
  }

  get key(): string {
    return this.record.primaryKey;
  }

  get storage(): unknown {
    return this.#session?.durable.storage;
  }

  get timers(): unknown {
    return this.#session?.durable.timers;
  }

  get signal(): AbortSignal {
    return this.#hold.signal;
  }

  get isHeld(): boolean {
    return this.#hold.term.isRunning;
  }

  async update(changes: HoldChanges): Promise<OwnershipRecord> {
    const [content, options] = splitOptions(changes);
    if ("ttlMs" in content) throw new TenureError("INVALID_INPUT", "ttlMs is fixed for the life of a hold");
    await this.#hold.update(content, options);
    return this.record;
  }

  async end(given?: CallOptions): Promise<boolean> {
    const options = callOptionsOf(given);
    this.#hold.end();
    return this.#hold.delete(options);
  }

  release(): void {
    this.#hold.release();
  }
}

printsAs("HeldRecord", HoldHandle.prototype, ["owned", "outcome", "token", "isHeld", "record"]);
