/** Reads all that is needed to say what is wrong with a fleet. What cannot be read is named, and never taken to be well. */
import { LRUCache } from "lru-cache";
import type { Calls } from "../../../shared/client/core/paging.ts";
import type { NodeInfo } from "../../../shared/contract/shapes.ts";
import { departureOf, sweptAt } from "../../../shared/contract/standing.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import type { Some, Survey } from "./health.ts";
import { readView } from "./nodes.ts";
import { inFull } from "./outcomes.ts";
import { count } from "./words.ts";

const MOST_COUNTED = 100;
const READS_AT_ONCE = 4;
/** By this long after a node's end, the index has all that it owned. */
const INDEX_LAG_MS = 60_000;
const REMEMBERED_NODES = 100_000;

interface Look {
  left: Some;
  at: number;
}

export class Surveyor {
  private readonly looks = new LRUCache<string, Look>({ maxSize: REMEMBERED_NODES, sizeCalculation: () => 1 });

  /** Each survey looks at this many dead nodes. One that is found to have nothing is not looked at again. */
  constructor(private readonly looksAtOnce: number) {}

  async survey(calls: Calls, cluster: string): Promise<Survey & { viewId: number; now: number }> {
    const view = await readView(calls, cluster);
    const unknowns = new Set<string>();
    const tolerate =
      (what: string) =>
      (error: unknown): undefined =>
        void unknowns.add(`${what} could not be read: ${inFull(error)}`);
    const idOf = (node: NodeInfo): string => JSON.stringify([cluster, node.nodeId, departureOf(node).maxEpoch]);
    const lookOf = (node: NodeInfo): Look | undefined => this.looks.get(idOf(node));
    const suspects = view.nodes.filter((node) => {
      const { maxEpoch, since } = departureOf(node);
      const look = lookOf(node);
      const isEmpty = look?.left.keys.length === 0 && look.at > since + INDEX_LAG_MS;
      return (
        maxEpoch > 0 && sweptAt(node) === undefined && !isEmpty && (node.state !== "alive" || node.history?.length)
      );
    });
    const due = suspects.toSorted((a, b) => (lookOf(a)?.at ?? 0) - (lookOf(b)?.at ?? 0) || b.expiresAt - a.expiresAt);
    const [timers] = await Promise.all([
      calls.call("listDueSessions", { cluster, limit: MOST_COUNTED }).catch(tolerate("The timers")),
      mapConcurrently(due.slice(0, this.looksAtOnce), READS_AT_ONCE, async (node) =>
        this.looks.set(idOf(node), await lookAt(calls, node).catch(tolerate("What dead nodes still own"))),
      ),
    ]);
    const unseen = suspects.filter((node) => !lookOf(node)).length;
    if (unseen > 0) unknowns.add(`It is not known whether ${count(unseen, "dead node")} left anything behind.`);
    return {
      ...view,
      leftovers: suspects.flatMap((node) => {
        const left = lookOf(node)?.left;
        return left?.keys.length ? { nodeId: node.nodeId, ...left } : [];
      }),
      overdue: { keys: timers?.primaryKeys ?? [], isMore: timers?.cursor !== undefined },
      unknowns: [...unknowns],
    };
  }
}

async function lookAt(calls: Calls, node: NodeInfo): Promise<Look> {
  const { cluster, nodeId } = node;
  const input = { cluster, nodeId, maxEpoch: departureOf(node).maxEpoch, limit: MOST_COUNTED };
  const { records, cursor, now } = await calls.call("retrieveRecordsByOwner", input);
  const keys = records.filter(({ idle }) => !idle).map(({ primaryKey }) => primaryKey);
  return { left: { keys, isMore: cursor !== undefined }, at: now };
}
