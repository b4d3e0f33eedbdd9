/** What a run leaves for the checkers. It is plain data, and every time in it is true time. */
import type { Ledger, Reading, RunWrite } from "./storage-history.ts";

export * from "./storage-history.ts";

// biome-ignore lint/suspicious/noExplicitAny: the wire's JSON, typed here without the product's help
export type Json = any;

/** One call of the client's, with all its retries. */
export interface Call {
  id: number;
  client: string;
  operation: string;
  input: Json;
  start: number;
  /** Infinity if it never returned. */
  end: number;
  result?: Json;
  error?: Json;
  /** Made by a part of the client that handles doubt itself, and an attempt went unanswered. */
  inDoubt?: boolean;
}

/** An item, in the words of the API. `owner` is a record's owner or a lease's node, as `nodeId/epoch`. */
export interface Snapshot {
  revision?: number;
  token?: number;
  owner?: string;
  expiresAt?: number;
  keys?: string[];
  epoch?: number;
  ended?: string;
  idle?: boolean;
  /** Of a record's storage, if it has any. */
  version?: number;
  runs?: { id: string; parts: number }[];
  /** A lease's node does not keep it. */
  termOnly?: boolean;
  /** A queue's, in no order. */
  tickets?: { token: number; permits: number }[];
}

export type Kind = "record" | "lease" | "node" | "queue";

/** A write that the table applied. A purge has no call, and nothing after it. */
export interface Effect {
  at: number;
  kind: Kind;
  key: string;
  call?: number;
  before?: Snapshot;
  after?: Snapshot;
}

/** A stretch in which a client's signal said that it had a record or a lease. */
export interface Belief {
  client: string;
  kind: Kind;
  key: string;
  token: number;
  from: number;
  until: number;
  /** If it waited in a queue. A writer's permits are as many as the limit. */
  turn?: { ticket: number; permits: number; limit: number };
}

export interface Stored {
  at: number;
  count: number;
}

export interface Work {
  at: number;
  count: number;
  isAcknowledged: boolean;
  /** Left out while it is half done. */
  doneAt?: number;
  /** More work that it asked of its own session, and waited for. */
  nested?: { askedAt: number; beganAt?: number };
}

/** One session's time in one server's memory, from the start of its `onArrive`. */
export interface Stay {
  node: string;
  key: string;
  token: number;
  /** Tells a session from an earlier one that had the same key. */
  life: string;
  at: number;
  loaded: number;
  count: number;
  /** Tells one run of a server from the next. */
  process: number;
  work: Work[];
  /** Each call of `onSave`. `asked` is the count that it went on to give to `update`. */
  saves: { at: number; asked?: Stored; endedAt?: number; done?: Stored }[];
  /** The updates that work made itself. */
  updates: Stored[];
  /** The application ended it. */
  wasEnded?: boolean;
  /** Its process was paused at some time, and so may have had no chance to act. */
  wasPaused?: boolean;
  left?: { at: number; kind: string; inDrain: boolean };
  storage?: Ledger;
}

export interface History {
  calls: Call[];
  effects: Effect[];
  /** The writes that changed a record's storage and not its revision. They are not among the effects. */
  commits: Effect[];
  runWrites: RunWrite[];
  readings: Reading[];
  /** The message of each load that failed for a missing or damaged item. */
  damagedLoads: string[];
  /** When the final tidying began, if the run came that far. */
  tidiedAt?: number;
  isSerial?: boolean;
  beliefs: Belief[];
  stays: Stay[];
  /** When each partition was activated. */
  activations: number[];
  /** The keys that are run as sessions. */
  sessionKeys: string[];
  /** The session keys that a node ID does not run, if there are any. */
  strangers: Record<string, string[]>;
  /** When each node began to leave, or crashed. */
  departures: { node?: string; at: number }[];
  /** What each drain that finished said that it could not save. */
  drains: { node?: string; at: number; unsaved: string[] }[];
  /** Whether the sessions have no `ttlMs`. */
  areKept: boolean;
  graceMs: number;
  /** Requests that failed while a node drained, with no fault about. */
  failedRequests: { key: string; message: string }[];
  /** No function's clock was further than this from true time. */
  clockErrorMs: number;
  /** Whether the functions' clocks stayed within the skew that they were told to allow. */
  isSkewInBound: boolean;
  indexLagMs: number;
}

export interface Violation {
  promise: string;
  kind?: Kind;
  key?: string;
  message: string;
}

export function emptyHistory(): History {
  const lists = {
    calls: [],
    effects: [],
    commits: [],
    runWrites: [],
    readings: [],
    damagedLoads: [],
    beliefs: [],
    stays: [],
    activations: [],
    sessionKeys: [],
    departures: [],
    drains: [],
    failedRequests: [],
  };
  return { ...lists, strangers: {}, areKept: false, graceMs: 0, clockErrorMs: 0, isSkewInBound: true, indexLagMs: 0 };
}

export function nodeName(node: Json): string | undefined {
  return node ? `${node.nodeId}/${node.epoch}` : undefined;
}

/** The keys that a call names or shows. */
export function keysOf({ input, result }: Call): string[] {
  const listed = (result?.records ?? input.commits ?? []).map((record: Json) => record.primaryKey);
  const named = input.primaryKeys ?? [input.primaryKey ?? input.name ?? input.nodeId ?? input.node?.nodeId];
  return [...named, ...listed];
}

/** All that happened to one key, or to everything, in order of time. */
export function readable(history: History, origin: number, key?: string): string {
  const time = (at: number) => (Number.isFinite(at) ? (at - origin).toFixed(1) : "never");
  const brief = (value: unknown) =>
    JSON.stringify(value, (name, each) => {
      if (["cluster", "message", "retryable", "ownerUris", "viewId", "since", "updatedAt"].includes(name))
        return undefined;
      if (typeof each === "string" && each.length > 100) return `${each.length} characters`;
      return /^(now|\w+At)$/.test(name) && each ? each - origin : each;
    });
  const isWanted = (...keys: string[]) => key === undefined || keys.includes(key);
  const lines: [number, string][] = [];
  for (const call of history.calls.filter((each) => isWanted(...keysOf(each)))) {
    const ending = `${call.inDoubt ? "(in doubt) " : ""}${brief(call.result ?? call.error ?? null)}`;
    lines.push([
      call.start,
      `#${call.id} ${call.client} ${call.operation} ${brief(call.input)}\n    → at ${time(call.end)} ${ending}`,
    ]);
  }
  for (const { at, kind, key, call, after } of [...history.effects, ...history.commits].filter((each) =>
    isWanted(each.key),
  )) {
    lines.push([at, after ? `table: #${call} writes ${kind} ${key} ${brief(after)}` : `table: purges ${kind} ${key}`]);
  }
  for (const { client, key, token, from, until } of history.beliefs.filter((each) => isWanted(each.key))) {
    lines.push([from, `${client} believes that it has ${key} with token ${token}, until ${time(until)}`]);
  }
  for (const { node, key, at, ...rest } of history.stays.filter((each) => isWanted(each.key))) {
    const times = (name: string, each: unknown) => (/^at$|At$/.test(name) ? time(each as number) : each);
    lines.push([at, `${node} loads ${key} ${JSON.stringify(rest, times)}`]);
  }
  for (const [place, { key, start, end, contents }] of history.readings.entries())
    if (isWanted(key)) lines.push([start, `reading ${place} of ${key} → at ${time(end)} ${JSON.stringify(contents)}`]);
  return lines
    .sort(([a], [b]) => a - b)
    .map(([at, line]) => `${time(at)} ${line}`)
    .join("\n");
}
