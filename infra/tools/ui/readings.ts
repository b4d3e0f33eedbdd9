/** What each view of the page shows. */
import type { Calls } from "../../../shared/client/core/paging.ts";
import type { Entry } from "../../../shared/client/storage/format.ts";
import { limits } from "../../../shared/contract/limits.ts";
import type { NodeInfo, OwnershipRecord } from "../../../shared/contract/shapes.ts";
import { holdingsOf, listHoldings } from "../operator/holdings.ts";
import { findQueue, readLease, readRecord, search } from "../operator/search.ts";
import { Surveyor } from "../operator/survey.ts";
import { inNameOrder } from "../operator/words.ts";
import type { Readings, StoredValue } from "./protocol.ts";
import { Snapshots } from "./snapshots.ts";

const ROWS_PER_PAGE = 50;
const DEAD_NODES_LOOKED_AT = 8;
/** A larger value is sent only on request. */
const SMALL_VALUE_BYTES = 4096;

/** A field that is missing is sent as it is, for the contract to refuse by name. */
export type Query = Record<"cluster" | "id" | "tab" | "q" | "key" | "name", string> &
  Partial<Record<"cursor" | "prefix" | "filter" | "page", string>>;

export type Readers = { [Name in keyof Readings]: (calls: Calls, query: Query) => Promise<Readings[Name]> };

/** A list shows no attributes, and each record can have 128 KiB of them. */
function bare(records: OwnershipRecord[]): OwnershipRecord[] {
  return records.map((record) => ({ ...record, attributes: {} }));
}

/** The owner index is in no order that people know, so records that one call can give are read whole, and sorted. */
async function recordsOf(
  calls: Calls,
  query: Query,
  node: NodeInfo | null,
): Promise<Pick<Readings["node"], "records" | "isWhole" | "cursor">> {
  const owner = { cluster: query.cluster, nodeId: query.id };
  if (query.cursor === undefined && (node?.load?.records ?? 0) <= limits.maxPage) {
    const { records, cursor } = await calls.call("retrieveRecordsByOwner", { ...owner, limit: limits.maxPage });
    if (!cursor)
      return { records: bare(records).sort((a, b) => inNameOrder(a.primaryKey, b.primaryKey)), isWhole: true };
  }
  const { records, cursor } = await calls.call("retrieveRecordsByOwner", {
    ...owner,
    cursor: query.cursor,
    limit: ROWS_PER_PAGE,
  });
  return { records: bare(records), cursor, isWhole: false };
}

function storedValueOf(name: string, { value = "" }: Entry): StoredValue {
  const bytes = Buffer.byteLength(value);
  if (typeof value !== "string") return { name, bytes, kind: "bytes" };
  return { name, bytes, kind: "json", json: bytes <= SMALL_VALUE_BYTES ? value : undefined };
}

export function createReaders(): Readers {
  const surveyor = new Surveyor(DEAD_NODES_LOOKED_AT);
  const snapshots = new Snapshots();
  return {
    fleet: (calls, { cluster }) => surveyor.survey(calls, cluster),

    async node(calls, query) {
      const { cluster, id: nodeId, tab } = query;
      const { node } = await calls.call("getNode", { cluster, nodeId, history: true });
      if (tab !== "leases" && tab !== "partitions")
        return { node, holdings: [], ...(await recordsOf(calls, query, node)) };
      // Only the whole cluster's listing has the queues.
      const all = holdingsOf(await listHoldings(calls, tab === "leases" ? { cluster } : { cluster, nodeId }));
      const holdings = all.filter(({ holders, waiters }) =>
        [...holders, ...waiters].some((each) => each.node?.nodeId === nodeId),
      );
      return { node, holdings, records: [], isWhole: true };
    },

    async sessions(calls, { prefix = "", cursor }) {
      const page = await calls.call("listSessions", { prefix, cursor, limit: ROWS_PER_PAGE });
      return { records: bare(page.records), cursor: page.cursor };
    },

    leases: async (calls, { cluster }) => ({ holdings: holdingsOf(await listHoldings(calls, { cluster })) }),

    search: async (calls, { cluster, q }) => ({ matches: (await search(calls, cluster, q)).matches }),

    record: async (calls, { key }) => ({ match: await readRecord(calls, key) }),

    async storage(calls, { key, filter = "", page }) {
      const { contents, names, readAt } = await snapshots.of(calls, key);
      const wanted = filter.trim().toLowerCase();
      const matching = names.filter((name) => name.toLowerCase().includes(wanted));
      const last = Math.ceil(matching.length / ROWS_PER_PAGE);
      const first = ROWS_PER_PAGE * Math.max(0, Math.min(last, Math.floor(Number(page)) || 1) - 1);
      const shown = matching.slice(first, first + ROWS_PER_PAGE);
      return {
        values: shown.map((name) => storedValueOf(name, contents.values.get(name) as Entry)),
        matching: matching.length,
        total: names.length,
        timers: [...contents.times()].sort(([, a], [, b]) => a - b),
        readAt,
      };
    },

    async value(calls, { key, name }) {
      const value = (await snapshots.of(calls, key)).contents.values.get(name)?.value;
      return { json: typeof value === "string" ? value : null };
    },

    async lease(calls, { cluster, name }) {
      const [match, [found]] = await Promise.all([
        readLease(calls, cluster, "lease", name),
        findQueue(calls, cluster, name),
      ]);
      return { match, queue: found?.queue ?? null };
    },
  };
}
