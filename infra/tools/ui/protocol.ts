/** What the page and its server say to each other. The page imports it, so it has only types. */
import type { NodeInfo, OwnershipRecord, Queue } from "../../../shared/contract/shapes.ts";
import type { Survey } from "../operator/health.ts";
import type { Holding } from "../operator/holdings.ts";
import type { LeaseMatch, Match, RecordMatch } from "../operator/search.ts";

export interface Settings {
  target: string;
  cluster: string;
  allowsActions: boolean;
}

/** `json` is left out of bytes, and of a value that is shown only on request. */
export interface StoredValue {
  name: string;
  bytes: number;
  kind: "json" | "bytes";
  json?: string;
}

/** Each view reads one of these, at `/api/<name>`. */
export interface Readings {
  fleet: Survey;
  /** With `isWhole`, these are all of its records, in order of key. Otherwise they are one page, in the index's order. */
  node: { node: NodeInfo | null; records: OwnershipRecord[]; isWhole: boolean; cursor?: string; holdings: Holding[] };
  sessions: { records: OwnershipRecord[]; cursor?: string };
  leases: { holdings: Holding[] };
  search: { matches: Match[] };
  record: { match: RecordMatch | null };
  /** One page of the values that match the filter. All of it is as of `readAt`. */
  storage: { values: StoredValue[]; matching: number; total: number; timers: [string, number][]; readAt: number };
  value: { json: string | null };
  lease: { match: LeaseMatch; queue: Queue | null };
}

export interface Reading<Data> {
  data: Data;
  /** The service's time as this was sent, and how long before that it was read. */
  now: number;
  ageMs: number;
  /** When it is worth asking again. */
  againInMs: number;
}

export interface Problem {
  code: string;
  message: string;
  requestId?: string;
}

/** What an action is to be done to. A move with no key is of all that `nodeId` owns. */
export type Target = { cluster: string } & (
  | { kind: "move"; key?: string; nodeId?: string }
  | { kind: "end"; key: string }
  | { kind: "cordon" | "uncordon" | "evict"; nodeId: string }
  | { kind: "revoke"; name: string; token: number; of: "lease" | "ticket" }
);

/** How the target stands. An action is done only while its `basis` is the one that the operator was shown. */
export interface Proposal {
  facts: string;
  /** Left out if there is nothing to act on. It is an epoch or a token. */
  basis?: number;
  receivers?: { nodeId: string; note: string }[];
}

/** The page chooses the ID, so an action that is sent twice is done once, and one whose reply is lost can be found. */
export type Action = Target & { id: string; title: string; basis: number; to?: string };

/** An action that has been begun. Its times are this machine's. */
export interface Deed {
  id: string;
  title: string;
  cluster: string;
  startedAt: number;
  notes: string[];
  progress?: string;
  ending?: Ending & { at: number };
}

export interface Ending {
  outcome: "done" | "failed" | "unknown";
  text: string;
  failures?: { primaryKey: string; message: string }[];
}
