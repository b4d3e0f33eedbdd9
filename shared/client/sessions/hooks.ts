import { printable, quote, TenureError } from "../../contract/errors.ts";
import type { HeldRecord } from "../holds/held-record.ts";
import type { SessionStorage, SessionTimers } from "../storage/storage.ts";

/** A held record that the application is running. */
export interface Session<State = unknown> extends HeldRecord {
  /** Its primary key. */
  readonly key: string;
  /** What `onArrive` gave. */
  state: State;
  /** Loaded before `onArrive`, and kept through any crash. */
  readonly storage: SessionStorage;
  readonly timers: SessionTimers;
}

/** One key's hooks never overlap, apart from `onTimer`, which is work like any other. */
export interface SessionHooks<State> {
  /** Loads the session, and gives its `state`. Its work waits for this. If it fails, it is tried again, here or on a peer. */
  onArrive?(session: Session<undefined>): State | Promise<State>;
  /** Saves the session, usually with `session.update`, before it moves, goes idle or meets an outage. No work is running meanwhile. */
  onSave?(session: Session<State>): unknown;
  /** Drops the session. It follows each `onArrive` that succeeded, whether the session moved, was lost, went idle or ended. */
  onLost?(session: Session<State>, reason: SessionLostError): unknown;
  /** The session goes on here with a new `signal`: after an outage, or a hand-over that aborted the old one and then failed. */
  onResume?(session: Session<State>): unknown;
  /** A timer is due. When this resolves the timer is gone, unless it was set again. If it fails, it is tried again later. */
  onTimer?(session: Session<State>, name: string): unknown;
}

const losses = {
  move: "is moving to another node",
  idle: "has gone idle",
  end: "was ended",
  outage: "was dropped, since this node cannot reach Tenure",
  takeover: "was taken from this node",
  close: "was dropped, since its node has stopped",
} as const;

/** Why a session has left a node's memory. */
export type LossKind = keyof typeof losses;

/** The reason that `onLost` is given. */
export class SessionLostError extends Error {
  override readonly name: string = "SessionLostError";

  constructor(
    readonly kind: LossKind,
    readonly key: string,
    options?: ErrorOptions,
  ) {
    super(`the session ${quote(key)} ${losses[kind]}`, options);
  }
}

/** Names the key and the cause, and keeps the code of a cause that has one. */
export function hookFailure(
  hook: keyof SessionHooks<unknown> | "the commit",
  key: string,
  cause: unknown,
  timer?: string,
): Error {
  const message = `${hook}${timer === undefined ? "" : ` for ${quote(timer)}`} of ${quote(key)} failed: ${printable(cause instanceof Error ? cause.message : String(cause))}`;
  return cause instanceof TenureError ? new TenureError(cause.code, message, { cause }) : new Error(message, { cause });
}
