/** Listing the leases of one node, or the leases and queues of a whole cluster. */
import type { ValidInput } from "../../../contract/operations.ts";
import type { Lease, Queue } from "../../../contract/shapes.ts";
import type { Item } from "../../store/item.ts";
import { isLeaseOf, type LeaseItem } from "../../store/lease-item.ts";
import { hitsByName } from "../../store/name-index.ts";
import { hitsByOwner, isCurrentEntry } from "../../store/owner-index.ts";
import { isQueueOf, liveQueueOf } from "../../store/queue-item.ts";
import type { Answer, Call, Rule } from "../call.ts";
import { lookUp } from "../records/lookups.ts";
import { standingOf } from "./lease-state.ts";

type Listing = ValidInput<"listLeases">;

async function listOfNode(call: Call, input: Listing, nodeId: string): Promise<Answer<"listLeases">> {
  const { cluster, prefix = "" } = input;
  const { entries, cursor } = await lookUp<LeaseItem, Lease>(call, input, {
    scope: ["leases", cluster, nodeId],
    rows: (after, limit) => hitsByOwner(call.records, call.deadline, { kind: "lease", cluster, nodeId, after, limit }),
    check: async (item, hit) => {
      const matches = item.node?.cluster === cluster && item.node.nodeId === nodeId && isCurrentEntry(hit, item);
      const lease = matches ? (await standingOf(call, cluster, item)).lease : null;
      return lease?.name.startsWith(prefix) ? lease : undefined;
    },
  });
  return { leases: entries, cursor };
}

async function listOfCluster(call: Call, input: Listing): Promise<Answer<"listLeases">> {
  const { cluster, prefix = "" } = input;
  const { entries, cursor } = await lookUp<Item, Lease | Queue>(call, input, {
    scope: ["names", cluster, prefix],
    rows: (after, limit) => hitsByName(call.records, call.deadline, { cluster, prefix, after, limit }),
    check: async (item) => {
      if (isLeaseOf(cluster, item)) return (await standingOf(call, cluster, item)).lease ?? undefined;
      return (isQueueOf(cluster, item) && liveQueueOf(cluster, item, call.now())) || undefined;
    },
  });
  return {
    leases: entries.filter((entry) => "holder" in entry),
    queues: entries.filter((entry) => "tickets" in entry),
    cursor,
  };
}

export const listLeases: Rule<"listLeases"> = (call, input) =>
  input.nodeId === undefined ? listOfCluster(call, input) : listOfNode(call, input, input.nodeId);
