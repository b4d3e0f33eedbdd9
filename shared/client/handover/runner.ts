/** What hand-overs and failover need of whatever runs sessions. */
import type { OwnershipRecord } from "../../contract/shapes.ts";

/** A reason for a session to stop and be saved, and what is then to become of it. */
export interface WayOut<T> {
  readonly kind: "move" | "idle" | "outage";
  /** Whether the reason has gone away. */
  isOff?(): boolean;
  /** With this, a failed save is tried again for `graceMs`, and the session then goes unsaved. Without, it stays. */
  onUnsaved?(error: unknown): void;
  /** Called once it is saved. A session that is still held afterwards takes work again. */
  letGo(): Promise<T>;
}

export interface Running {
  /** Its hold ended in an outage, and it has state that is not stored. Nothing else may start or adopt its key. */
  readonly isWaitingOutOutage: boolean;
  leave<T>(exit: WayOut<T>): Promise<T>;
}

export interface Runner {
  readonly prefix: string;
  /** Runs a record that is this node's. It does nothing if that is running already. */
  start(record: OwnershipRecord): Promise<void>;
  keys(): Iterable<string>;
  get(key: string): Running | undefined;
  /** Resolves once its hooks have returned, or have had their time. */
  finished(): Promise<void>;
}

export function runnerOf(runners: readonly Runner[], key: string): Runner | undefined {
  return runners.find(({ prefix }) => key.startsWith(prefix));
}
