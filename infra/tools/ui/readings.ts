/** What each view of the page shows. */
import type { Calls } from "../../../shared/client/core/paging.ts";
import { listHoldings } from "../operator/holdings.ts";
import { readView } from "../operator/nodes.ts";
import { findQueue, readLease, readRecord, search } from "../operator/search.ts";
import type { Readings } from "./protocol.ts";

const RECORDS_PER_PAGE = 50;

/** A field that is missing is sent as it is, for the contract to refuse by name. */
export type Query = Record<"cluster" | "id" | "tab" | "q" | "key" | "name", string> & { cursor?: string };

export const readers: { [Name in keyof Readings]: (calls: Calls, query: Query) => Promise<Readings[Name]> } = {
  fleet: async (calls, { cluster }) => ({ nodes: (await readView(calls, cluster)).nodes }),

  async node(calls, { cluster, id: nodeId, tab, cursor: from }) {
    const { node } = await calls.call("getNode", { cluster, nodeId, history: true });
    if (tab === "leases" || tab === "partitions")
      return { node, records: [], leases: (await listHoldings(calls, { cluster, nodeId })).leases };
    const page = await calls.call("retrieveRecordsByOwner", { cluster, nodeId, cursor: from, limit: RECORDS_PER_PAGE });
    // A list shows no attributes, and each record can have 128 KiB of them.
    const records = page.records.map((record) => ({ ...record, attributes: {} }));
    return { node, records, cursor: page.cursor, leases: [] };
  },

  async leases(calls, { cluster }) {
    const { leases, queues } = await listHoldings(calls, { cluster });
    return { leases, queues };
  },

  search: async (calls, { cluster, q }) => ({ matches: (await search(calls, cluster, q)).matches }),

  record: async (calls, { key }) => ({ match: await readRecord(calls, key) }),

  async lease(calls, { cluster, name }) {
    const [match, [found]] = await Promise.all([
      readLease(calls, cluster, "lease", name),
      findQueue(calls, cluster, name),
    ]);
    return { match, queue: found?.queue ?? null };
  },
};
