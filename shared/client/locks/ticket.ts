import { hasCode, isOutage, quote, TenureError } from "../../contract/errors.ts";
import type { Input, Result } from "../../contract/operations.ts";
import { asLease, type Lease, type Ticket as Stored } from "../../contract/shapes.ts";
import { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import { ended } from "../../runtime/signals.ts";
import { backingOff, Watcher } from "../../runtime/watcher.ts";
import type { Context } from "../core/context.ts";
import { RenewedTerm } from "../terms/renewed-term.ts";
import { relyOn, type Term } from "../terms/term.ts";
import type { OwnCallOptions } from "../transport/caller.ts";
import { priorities } from "../transport/retries.ts";
import { type HeldGrant, leaseLost } from "./keeper.ts";
import type { Renewable, Renewals } from "./renewals.ts";

const LONGEST_RETRY_MS = 2000;

export type TicketRequest = Omit<Input<"takeTicket">, "ticketId" | "requestId"> & { cluster: string };
export type Place = Result<"checkTicket">;

/** One place in a queue, renewed from when it is taken until it is released. */
export class Ticket implements HeldGrant, Renewable {
  readonly term: RenewedTerm;
  /** As it was taken. */
  lease!: Lease;
  onRenewed: (() => void) | undefined;
  readonly ttlMs: number;
  readonly id: { cluster: string; name: string; ticketId: string };
  /** An attempt at taking it went unanswered, and may yet land. */
  private isInDoubt = false;
  private released: Promise<void> | undefined;

  constructor(
    private readonly context: Context,
    private readonly renewals: Renewals,
    private readonly request: TicketRequest,
    parent: Term | undefined,
  ) {
    const { cluster, name, ttlMs } = request;
    this.id = { cluster, name, ticketId: context.runtime.randomId() };
    this.ttlMs = ttlMs;
    const renewer = {
      rhythm: { spanMs: ttlMs },
      renew: (options: OwnCallOptions) => renewals.renew(this, options),
      ended: () => renewals.delete(this),
      lost: (cause?: unknown) => leaseLost(name, cause ?? this.term.lastFailure),
    };
    this.term = new RenewedTerm(context.runtime, renewer, parent);
  }

  get isForLease(): boolean {
    return this.request.kind === "lease";
  }

  /** Nothing, if it was over by the time that the reply came. */
  async take(signal: AbortSignal): Promise<Place | undefined> {
    const { caller, runtime } = this.context;
    const sinceSent = new Stopwatch(runtime);
    const onDoubt = (): void => {
      this.isInDoubt = true;
    };
    try {
      const place = await caller.call("takeTicket", { ...this.request, ...this.id }, { signal, onDoubt });
      this.lease = asLease(place.ticket);
      this.isInDoubt ||= place.mayLandAgain === true;
      this.term.confirm(relyOn(sinceSent, { ...place.ticket, now: place.now }));
      if (!this.term.isRunning) return undefined;
      this.renewals.add(this);
      return place;
    } catch (error) {
      if (!hasCode(error, "SUPERSEDED")) throw error;
      onDoubt();
      return undefined;
    }
  }

  /** With `ttlMs`, it renews the ticket too. Nothing, once the ticket is lost. */
  async check(options: OwnCallOptions, ttlMs?: number): Promise<Place | undefined> {
    const { caller, runtime } = this.context;
    const sinceSent = new Stopwatch(runtime);
    try {
      const place = await caller.ownCall("checkTicket", { ...this.id, ttlMs }, options);
      if (ttlMs !== undefined || place.ticket.token !== this.lease.token)
        this.renewed(place.ticket, sinceSent, place.now);
      return this.term.isRunning ? place : undefined;
    } catch (error) {
      // A look that asks for no more time leaves nothing in doubt.
      if (ttlMs === undefined && hasCode(error, "OUTCOME_UNKNOWN"))
        throw new TenureError("UNAVAILABLE", error.message, { cause: error });
      if (!hasCode(error, "LEASE_LOST")) throw error;
      this.term.end(leaseLost(this.id.name, error));
      return undefined;
    }
  }

  renewed(stored: Stored | null, sinceSent: Stopwatch, now: number): void {
    const { name } = this.id;
    // With another token, this one has ended, and a stray attempt has taken another under its ID.
    if (stored?.token !== this.lease.token) this.term.end(leaseLost(name));
    else if (stored.revokedAt !== undefined) {
      const revocation = new TenureError("LEASE_LOST", `the ticket for ${quote(name)} was revoked`, {
        current: asLease(stored),
      });
      this.term.end(leaseLost(name, revocation));
    } else {
      this.term.confirm(relyOn(sinceSent, { ...stored, now }));
      this.onRenewed?.();
    }
  }

  giveUp(reason: unknown): void {
    this.term.end(reason);
  }

  /** Safe to repeat. If it fails, it is repeated in the background for as long as the ticket could last. */
  release(): Promise<void> {
    this.giveUp(ended("the lock was released"));
    if (!this.lease && !this.isInDoubt) return Promise.resolve();
    this.released ??= this.send().catch((error: unknown) => {
      if (!(error instanceof TenureError)) throw error;
      if (isOutage(error)) void this.keepSending().catch(() => {});
      throw new TenureError(error.code, `could not release ${quote(this.id.name)}: ${error.message}`, { cause: error });
    });
    return this.released;
  }

  private async send(options?: OwnCallOptions): Promise<void> {
    const input = { ...this.id, inDoubt: this.isInDoubt || undefined };
    await this.context.caller.ownCall("releaseTicket", input, { priority: priorities.upkeep, ...options });
  }

  private async keepSending(): Promise<void> {
    const { runtime, closing: signal } = this.context;
    const deadline = Countdown.start(runtime, this.request.ttlMs);
    const send = (): Promise<boolean> =>
      this.send({ attempts: 1 }).then(
        () => true,
        (error: unknown) => !isOutage(error),
      );
    await new Watcher(runtime, { ...backingOff(LONGEST_RETRY_MS), deadline, signal, background: true }).waitUntil(send);
  }
}
