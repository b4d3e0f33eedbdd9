/** What a run leaves for the checkers of storage, timers and `serial`. */

/** A digest of each value by its name, and the time of each timer by `TIMER` and its name. */
export type Contents = Record<string, string>;

export const TIMER = "timer:";
/** Every group sets this name to something new, so a load says which group it has come to. */
export const MARK = "mark";

/** Changes made with no `await` between them. Null is a deletion. */
export interface Group {
  at: number;
  changes: Record<string, string | null>;
  /** The `inMs` of each timer that it set by a wait. */
  waits?: Record<string, number>;
}

/** A result, a reply or the end of a flush. Both numbers count the stay's groups. */
export interface Output {
  at: number;
  /** Up to the last that was not lazy. */
  owed: number;
  seen: number;
}

/** One call of `onTimer`. `after` and `doneAfter` count the stay's groups, and the second is left out unless it resolved. */
export interface Ring {
  at: number;
  name: string;
  after: number;
  doneAfter?: number;
}

/** A piece of work. What it starts has the same `root`. */
export interface Turn {
  root: string;
  at: number;
  endedAt?: number;
  /** It is known not to have been cut off, which would end its turn early. */
  isWhole?: boolean;
}

/** What one stay did with its storage. */
export interface Ledger {
  loaded: Contents;
  groups: Group[];
  outputs: Output[];
  rings: Ring[];
  turns: Turn[];
}

/** One `readStorage`. */
export interface Reading {
  key: string;
  start: number;
  end: number;
  /** Null if there was no such session. */
  contents: Contents | null;
}

/** A write or a delete of a part or a receipt. A run's parts and its receipt have one `stem`. */
export interface RunWrite {
  at: number;
  stem: string;
  /** Left out for a receipt. */
  part?: number;
  exists: boolean;
  receipt?: { key: string; run: string; reserved: number };
}
