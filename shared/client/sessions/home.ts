import type { Alarms } from "../../runtime/alarms.ts";
import type { Limiter, Turns } from "../../runtime/limiter.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Context } from "../core/context.ts";
import type { Life } from "../holds/basis.ts";
import type { Holds } from "../holds/holds.ts";
import type { Session, SessionHooks } from "./hooks.ts";

/** What `node.sessions` was given, checked and with its defaults. */
export interface Settings {
  readonly hooks: SessionHooks<unknown>;
  readonly prefix: string;
  readonly life: Life;
  readonly idleMs?: number;
  readonly graceMs: number;
  readonly outageGraceMs: number;
  readonly rebalance?: { weight: number; maxMovesPerSecond: number; canMove?(session: Session): boolean };
}

/** What the sessions of one `node.sessions` share, and what each tells of itself. */
export interface Home<Member> {
  readonly context: Context;
  readonly membership: Membership;
  readonly holds: Holds;
  readonly settings: Settings;
  /** One key's hooks run in order, so a slow `onLost` cannot drop what the next `onArrive` has loaded. */
  readonly hookTurns: Turns;
  readonly exitTurns: Turns;
  /** A call that waits takes far more memory than a place here, and all of them can save at once. */
  readonly saves: Limiter;
  readonly alarms: Alarms;
  /** How many sessions the application has. */
  size: number;
  /** The `onLost` hooks that have yet to return. */
  readonly lastHooks: Set<Promise<unknown>>;
  /** It has entered a state. */
  changed(member: Member): void;
  /** Has those who wait for it look again. */
  wake(member: Member): void;
  /** Waits for the condition, which is looked at whenever the session's waiters are woken. */
  until(member: Member, isDone: () => boolean, deadline?: { readonly remainingMs: number }): Promise<unknown>;
}
