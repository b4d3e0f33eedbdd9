import type { Alarms } from "../../runtime/alarms.ts";
import type { Limiter, Turns } from "../../runtime/limiter.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Context } from "../core/context.ts";
import type { Life } from "../holds/basis.ts";
import type { Holds } from "../holds/holds.ts";
import type { Committer } from "../storage/committer.ts";
import type { Loader } from "../storage/loader.ts";
import type { Session, SessionHooks } from "./hooks.ts";
import type { Serial } from "./serial.ts";
import type { Troubles } from "./troubles.ts";

/** However short the grace, a save gets this long. */
export const SHORTEST_SAVE_MS = 5000;

/**
 * In "moving" and "idle" it is saved, and its record is being written. In "paused" its node is suspended, and its memory
 * is kept. In "unsent" the application has dropped it, and its last save has yet to be stored.
 */
export type State = "loading" | "running" | "quiescing" | "saving" | "moving" | "idle" | "paused" | "unsent" | "gone";

/** What `node.sessions` was given, checked and with its defaults. */
export interface Settings {
  readonly hooks: SessionHooks<unknown>;
  readonly prefix: string;
  readonly life: Life;
  readonly serial: boolean;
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
  readonly committer: Committer;
  readonly loader: Loader;
  readonly troubles: Troubles;
  readonly settings: Settings;
  readonly serial: Serial | undefined;
  /** One key's hooks run in order, so a slow `onLost` cannot drop what the next `onArrive` has loaded. */
  readonly hookTurns: Turns;
  readonly exitTurns: Turns;
  /** A call that waits takes far more memory than a place here, and all of them can save at once. */
  readonly saves: Limiter;
  readonly alarms: Alarms;
  /** How many sessions the application has. */
  size: number;
  /** The `onLost` hooks that have yet to return, and the last commits of sessions that have gone. */
  readonly lastHooks: Set<Promise<unknown>>;
  /** It has entered a state. */
  changed(member: Member): void;
  /** Has those who wait for it look again. */
  wake(member: Member): void;
  /** Waits for the condition, which is looked at whenever the session's waiters are woken. */
  until(member: Member, isDone: () => boolean, deadline?: { readonly remainingMs: number }): Promise<unknown>;
}
