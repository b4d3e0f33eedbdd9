import type { TenureError } from "../../contract/errors.ts";
import type { Result } from "../../contract/operations.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Rhythm } from "../terms/renewed-term.ts";
import type { Caller } from "../transport/caller.ts";
import type { RecordCache } from "./cache.ts";
import type { Orphans } from "./orphans.ts";

/** What all the parts of one client share. */
export interface Context {
  readonly caller: Caller;
  readonly runtime: Runtime;
  readonly cache: RecordCache;
  readonly orphans: Orphans;
  /** When holds are renewed, and how many at once. */
  readonly holdRhythm: Rhythm;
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
