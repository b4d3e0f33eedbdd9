import type { Lease } from "../../contract/shapes.ts";
import { printsAs } from "../core/printing.ts";
import type { HeldGrant } from "./keeper.ts";

/** A lease that this process holds, and keeps until it is released. */
export interface HeldLease {
  readonly acquired: true;
  /** As it was granted. */
  readonly lease: Lease;
  /** The fencing token. */
  readonly token: number;
  /** Aborts before anyone else can acquire the lease. On a node that resumes, it is a new signal for the new term. */
  readonly signal: AbortSignal;
  /** Costs no request. */
  readonly isHeld: boolean;
  /** Aborts the signal, then frees the lease. Safe to repeat, and after a loss. */
  release(): Promise<void>;
}

export function heldLeaseOf(keeper: HeldGrant, release: () => Promise<void>): HeldLease {
  const { lease } = keeper;
  const held: HeldLease = {
    acquired: true,
    lease,
    token: lease.token,
    get signal() {
      return keeper.term.signal;
    },
    get isHeld() {
      return keeper.term.isRunning;
    },
    release,
  };
  return printsAs("HeldLease", held, ["acquired", "token", "isHeld", "lease"]);
}
