/** A node as it is stored, and how to read it. */
import type { Load } from "../../contract/fleet-fields.ts";
import type { Exit, NodeInfo, NodeRef, NodeState } from "../../contract/shapes.ts";
import type { Deadline } from "../../runtime/deadline.ts";
import { above, equals } from "./expression.ts";
import type { Item, Key } from "./item.ts";
import type { Table } from "./table.ts";

/** Sorts after the cluster's view counter. */
const PREFIX = "n#";

/** Who did something to one epoch, and when. */
export interface Deed {
  epoch: number;
  at: number;
  by?: string;
  /** For an epoch that was ended by the parent of its process. */
  exit?: Exit;
}

export interface NodeItem extends Item {
  sk: string;
  epoch: number;
  uris: string[];
  timeoutMs: number;
  joinedAt: number;
  lastHeartbeatAt: number;
  expiresAt: number;
  /** `expiresAt - timeoutMs`, kept because a condition cannot do arithmetic. */
  renewsFrom: number;
  /** The deadline that the latest heartbeat replaced. */
  previousExpiresAt?: number;
  /** The request that last found the node late, and the time until which the node then fences nobody. */
  resumedBy?: string;
  cautiousUntil?: number;
  evictedAt?: number;
  /** The epoch that reads notices. An older release's join leaves all from here on as they are, so each names its epoch. */
  listening?: number;
  notices?: number;
  /** The epoch whose join wrote the next two. */
  described?: number;
  previousEpoch?: number;
  /** JSON, since a map cannot hold every name. */
  labels?: string;
  /** The epoch that is cordoned. */
  cordoned?: number;
  runs?: { epoch: number; turn: number; json: string };
  load?: Load & { epoch: number };
  /** When the departure that began at `since` was last found to have left nothing behind. */
  swept?: { since: number; at: number };
  ended?: "fenced" | "left";
  end?: Deed;
  eviction?: Deed;
  /** The earlier epochs' `EpochEnding`s, as JSON. */
  endings?: string;
}

export type NodeName = Omit<NodeRef, "epoch">;

export function nodeKey({ cluster, nodeId }: NodeName): Key {
  return { pk: cluster, sk: `${PREFIX}${nodeId}` };
}

export function nodeRefOf(item: NodeItem): NodeRef {
  return { cluster: item.pk, nodeId: item.sk.slice(PREFIX.length), epoch: item.epoch };
}

export function stateOf(item: NodeItem, now: number): NodeState {
  return item.ended ?? (item.expiresAt > now ? "alive" : "late");
}

/** The item, unless that epoch is dead: fenced, or with its item missing or showing another epoch. */
export function ifNotDead(item: NodeItem | undefined, epoch: number): NodeItem | undefined {
  return item?.epoch === epoch && !item.ended ? item : undefined;
}

export function listens(item: NodeItem): boolean {
  return item.listening === item.epoch;
}

export function noticeCountOf(item: NodeItem): number | undefined {
  return listens(item) ? (item.notices ?? 0) : undefined;
}

export function nodeInfoOf(item: NodeItem, now: number): NodeInfo {
  const { epoch, uris, joinedAt, lastHeartbeatAt, expiresAt, evictedAt, labels, runs, previousEpoch, swept } = item;
  const { epoch: loadEpoch, ...load } = item.load ?? { epoch: 0, records: 0 };
  const isDescribed = item.described === epoch;
  return {
    ...nodeRefOf(item),
    uris,
    state: stateOf(item, now),
    joinedAt,
    lastHeartbeatAt,
    expiresAt,
    ...(evictedAt !== undefined && { evictedAt }),
    ...(item.end?.epoch === epoch && item.end.exit && { exit: item.end.exit }),
    ...(isDescribed && labels !== undefined && { labels: JSON.parse(labels) }),
    ...(item.cordoned === epoch && { cordoned: true }),
    ...(runs?.epoch === epoch && { runs: JSON.parse(runs.json) }),
    ...(loadEpoch === epoch && { load }),
    ...(isDescribed && { previousEpoch }),
    ...(swept && { swept }),
  };
}

export function nodesOf(
  table: Table,
  deadline: Deadline,
  { cluster, after = "", limit }: { cluster: string; after?: string; limit: number },
): AsyncGenerator<NodeItem> {
  return table.query<NodeItem>(deadline, { key: [equals("pk", cluster), above("sk", `${PREFIX}${after}`)], limit });
}
