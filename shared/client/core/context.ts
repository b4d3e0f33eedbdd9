import type { TenureError } from "../../contract/errors.ts";
import type { Result } from "../../contract/operations.ts";
import type { Countdown } from "../../runtime/countdown.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Rhythm } from "../terms/renewed-term.ts";
import type { Caller } from "../transport/caller.ts";
import type { RecordCache } from "./cache.ts";
import type { Orphans } from "./orphans.ts";

export type LeaseReading = Pick<Result<"getLease">, "lease" | "retryAfterMs">;

export interface LeaseWaiter {
  readonly cluster: string;
  readonly name: string;
  readonly pollMs: number;
  /** Another is reading for it, so it should ask now. */
  wake(): void;
}

/** What all the parts of one client share. */
export interface Context {
  readonly caller: Caller;
  readonly runtime: Runtime;
  readonly cache: RecordCache;
  readonly orphans: Orphans;
  /** When holds are renewed, and how many at once. */
  readonly holdRhythm: Rhythm;
  /** Each with the time until it is worth reading for, or the read that is being made for it. */
  readonly leaseWaiters: Map<LeaseWaiter, Countdown | Promise<LeaseReading>>;
  /** How to stop each node that has not left. */
  readonly closers: Set<(reason: TenureError) => Promise<void>>;
  /** Aborts when the client begins to close. */
  readonly closing: AbortSignal;
  /** The default for nodes and leases. */
  readonly cluster: string;
  /** Asked for once. */
  config(): Promise<Result<"getConfig">>;
  /** For a failure that no caller is waiting to hear of. It never throws. */
  report(error: unknown): void;
}
