/** Everything that one piece of text could name. */
import { type Calls, collect, pagesOf } from "../../../shared/client/core/paging.ts";
import type {
  NodeInfo,
  NodeRef,
  NodeState,
  OwnerChange,
  OwnershipRecord,
  Queue,
  Result,
} from "../../../shared/client/index.ts";
import { lockName, reservedName } from "../../../shared/client/locks/names.ts";
import type { StateTrouble } from "../../../shared/contract/fleet-fields.ts";
import { limits } from "../../../shared/contract/limits.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { inNameOrder } from "./words.ts";

const READS_AT_ONCE = 8;
const MOST_HISTORIES = 10;

/** `gone` is an epoch that a later one has replaced, or whose node is no longer stored. */
export type OwnerState = NodeState | "gone";

export interface RecordMatch {
  by: "primaryKey" | "additionalKey";
  record: OwnershipRecord;
  ownerState: OwnerState | null;
  /** What its owner reports of it. An owner names only the latest session that had each kind of trouble. */
  trouble?: StateTrouble[];
  /** Its latest changes of owner, newest first. Left out if an additional key finds very many. */
  history?: OwnerChange[];
}

export interface LeaseMatch
  extends Pick<Result<"getLease">, "lease" | "nodeState" | "previousHolder" | "previousNode"> {
  by: "lease" | "singleton" | "lock" | "partition";
  /** The lease's own name. */
  name: string;
}

export interface QueueMatch {
  by: "queue";
  queue: Queue;
}

export type Match = RecordMatch | LeaseMatch | QueueMatch;

interface Found {
  matches: Match[];
  now: number;
}

/** A key that is pasted often brings a space with it, but a key can have one too. So the exact text comes first. */
export async function search(calls: Calls, cluster: string, text: string): Promise<Found> {
  const spellings = [...new Set([text, text.trim() || text])];
  const found = await Promise.all(spellings.map((key) => searchExactly(calls, cluster, key)));
  return { matches: found.flatMap(({ matches }) => matches), now: found[0]?.now ?? 0 };
}

async function searchExactly(calls: Calls, cluster: string, key: string): Promise<Found> {
  const [{ records, now }, leases, columns, partitions, queues] = await Promise.all([
    findRecords(calls, key),
    findLeases(calls, cluster, key),
    findColumnLocks(calls, cluster, key),
    findPartitions(calls, cluster, key),
    findQueue(calls, cluster, key),
  ]);
  return { matches: [...records, ...leases, ...columns, ...partitions, ...queues], now };
}

async function findRecords(calls: Calls, key: string): Promise<{ records: RecordMatch[]; now: number }> {
  const [{ record, history, now }, linked] = await Promise.all([
    calls.call("retrieveRecord", { primaryKey: key, history: true }),
    collect(pagesOf(calls, "retrieveRecordsByAdditionalKey", { additionalKey: key }), (page) => page.records),
  ]);
  const found = [...(record ? [record] : []), ...linked.filter((each) => each.primaryKey !== record?.primaryKey)];
  const nodes = new Map<string, Promise<{ node: NodeInfo | null }>>();
  const stateOf = async (owner: NodeRef): Promise<OwnerState> => {
    const { cluster, nodeId } = owner;
    const id = JSON.stringify([cluster, nodeId]);
    const read = nodes.get(id) ?? calls.call("getNode", { cluster, nodeId });
    nodes.set(id, read);
    return stateOfEpoch(owner, (await read).node);
  };
  const historyOf = async ({ primaryKey }: OwnershipRecord): Promise<OwnerChange[] | undefined> =>
    found.length > MOST_HISTORIES
      ? undefined
      : (await calls.call("retrieveRecord", { primaryKey, history: true })).history;
  const records = await mapConcurrently(
    found,
    READS_AT_ONCE,
    async (each): Promise<RecordMatch> => ({
      by: each === record ? "primaryKey" : "additionalKey",
      record: each,
      ownerState: each.owner && (await stateOf(each.owner)),
      history: each === record ? history : await historyOf(each),
    }),
  );
  return { records, now };
}

function stateOfEpoch({ epoch }: NodeRef, node: NodeInfo | null): OwnerState {
  return node?.epoch === epoch ? node.state : "gone";
}

export async function readRecord(calls: Calls, primaryKey: string): Promise<RecordMatch | null> {
  const { record, history } = await calls.call("retrieveRecord", { primaryKey, history: true });
  if (!record) return null;
  const { owner } = record;
  const read = owner && (await calls.call("getNode", { cluster: owner.cluster, nodeId: owner.nodeId }));
  const ownerState = owner && read && stateOfEpoch(owner, read.node);
  const trouble =
    ownerState === "alive" ? read?.node?.load?.trouble?.filter(({ key }) => key === primaryKey) : undefined;
  return { by: "primaryKey", record, history, ownerState, trouble };
}

export async function readLease(
  calls: Calls,
  cluster: string,
  by: LeaseMatch["by"],
  name: string,
): Promise<LeaseMatch> {
  const { lease, nodeState, previousHolder, previousNode } = await calls.call("getLease", { cluster, name });
  return { by, name, lease, nodeState, previousHolder, previousNode };
}

async function findLeases(calls: Calls, cluster: string, key: string): Promise<LeaseMatch[]> {
  const matches = await Promise.all([
    readLease(calls, cluster, "lease", key),
    readLease(calls, cluster, "singleton", reservedName("singleton", key)),
    readLease(calls, cluster, "lock", lockName(key)),
    ...(/:\d+$/.test(key) ? [readLease(calls, cluster, "partition", reservedName("partition", key))] : []),
  ]);
  return matches.filter((match) => match.lease ?? match.previousHolder);
}

/** A Locker's locks on the columns of this key. A name so long that it was hashed cannot be found this way. */
async function findColumnLocks(calls: Calls, cluster: string, key: string): Promise<LeaseMatch[]> {
  const name = lockName([key, ""]);
  return name.endsWith('"]') ? findByPrefix(calls, cluster, "lock", name.slice(0, -2)) : [];
}

/** The active partitions of the set that has this name. */
async function findPartitions(calls: Calls, cluster: string, set: string): Promise<LeaseMatch[]> {
  const prefix = reservedName("partition", `${set}:`);
  const found = prefix.endsWith(":") ? await findByPrefix(calls, cluster, "partition", prefix) : [];
  return found
    .filter(({ name }) => /^\d+$/.test(name.slice(prefix.length)))
    .sort((a, b) => inNameOrder(a.name, b.name));
}

async function findByPrefix(
  calls: Calls,
  cluster: string,
  by: LeaseMatch["by"],
  prefix: string,
): Promise<LeaseMatch[]> {
  const leases = await collect(
    pagesOf(calls, "listLeases", { cluster, prefix, limit: limits.maxPage }),
    (page) => page.leases,
  );
  return leases.map((lease) => ({ by, name: lease.name, lease, nodeState: null, previousHolder: null }));
}

export function findQueue(calls: Calls, cluster: string, name: string): Promise<QueueMatch[]> {
  return calls.call("getQueue", { cluster, name }).then(({ queue }) => (queue ? [{ by: "queue", queue }] : []));
}
