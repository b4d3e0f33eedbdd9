/** What the fleet needs of whatever runs sessions. */
import type { OwnershipRecord } from "../../contract/shapes.ts";

/** One session, as a hand-over sees it. */
export interface Movable {
  /** Stops new work, waits for the work in flight, and saves. If it `insists`, a save that fails is tried again. */
  closeAndSave(insists: boolean): Promise<void>;
  /** Follows each `closeAndSave`. A session that is still held takes work again. */
  reopen(): void;
}

export interface Runner {
  /** The keys that it runs without being asked. With none, it runs only those that requests bring. */
  readonly prefix: string | undefined;
  /** Its share of those keys, against its peers'. */
  readonly weight: number | undefined;
  /** How many sessions its peers should count it as having. */
  readonly load: number;
  /** Runs a record that is this node's. It does nothing if that is running already. */
  start(record: OwnershipRecord): Promise<void>;
  keys(): Iterable<string>;
  movable(key: string): Movable | undefined;
  /** Settles the sessions that it was keeping through an outage. */
  resumeOrDrop(): void;
  /** Resolves once its hooks have returned, or have had their time. */
  finished(): Promise<void>;
}

export function runnerOf(runners: readonly Runner[], key: string): Runner | undefined {
  return runners.find(({ prefix }) => prefix !== undefined && key.startsWith(prefix));
}
