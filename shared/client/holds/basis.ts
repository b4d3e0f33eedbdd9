import type { Sender } from "../../contract/fields.ts";
import type { NodeRef } from "../../contract/shapes.ts";
import type { Turns } from "../../runtime/limiter.ts";
import type { Context } from "../core/context.ts";
import type { Term } from "../terms/term.ts";

/** How long a hold's record is to live. */
export interface Life {
  /** Default: the deployment's. */
  ttlMs?: number;
  /** True keeps it from its first update on, and false has even a kept record expire. Left out, it stays as it is. */
  keep?: boolean;
}

/** What the holds of one epoch and one life share. */
export interface HoldBasis extends Life {
  context: Context;
  node: NodeRef;
  ttlMs: number;
  clockSkewMs: number;
  holds: Map<string, { readonly term: Term }>;
  turns: Turns;
  /** Names the node as the sender of its next write. Call it in the key's turn. */
  sender(node: NodeRef, keys: readonly string[]): Sender;
  /** The record may still be this node's, although nothing holds it. `wasLost` if nobody meant that. */
  onUnheld(primaryKey: string, wasLost: boolean): void;
}
