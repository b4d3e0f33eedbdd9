/** What the page and its server say to each other. The page imports it, so it has only types. */
import type { Lease, NodeInfo, OwnershipRecord, Queue } from "../../../shared/contract/shapes.ts";
import type { Holdings } from "../operator/holdings.ts";
import type { LeaseMatch, Match, RecordMatch } from "../operator/search.ts";

export interface Settings {
  target: string;
  cluster: string;
  allowsActions: boolean;
}

/** Each view reads one of these, at `/api/<name>`. */
export interface Readings {
  fleet: { nodes: NodeInfo[] };
  node: { node: NodeInfo | null; records: OwnershipRecord[]; cursor?: string; leases: Lease[] };
  leases: Omit<Holdings, "now">;
  search: { matches: Match[] };
  record: { match: RecordMatch | null };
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

export type Action = { cluster: string } & (
  | { kind: "move"; keys: string[]; from?: string; to: string }
  | { kind: "cordon" | "uncordon" | "evict"; nodeId: string }
  | { kind: "revoke"; name: string; token?: number }
);

/** One line of an action's reply. The last has `outcome`. */
export interface Step {
  text: string;
  outcome?: "done" | "failed";
}
