/** How many partitions each node should have. Nodes that see the same view agree on it, with no leader. */
import type { PartitionSet } from "../../contract/fleet-fields.ts";
import { type Candidate, place } from "../../contract/placement.ts";

type Sharer = Candidate & { nodeId: string };

export interface Duty {
  quota: number;
  /** Those that a peer cannot run. They are never given up for the sake of balance. */
  unwanted: Set<number>;
  /** Of those, the ones that this node should take, even beyond its quota. */
  rescues: number[];
  /** Its place among those that take more, and how many they are. */
  rank: number;
  takers: number;
}

function setOf({ runs }: Sharer, { name, count }: PartitionSet): PartitionSet | undefined {
  return runs?.partitions?.find((each) => each.name === name && each.count === count);
}

/** One set's takers, in order of ID, and the partitions that they share. */
function sharingOf(set: PartitionSet, nodes: readonly Sharer[]): { takers: Sharer[]; each: number; odd: number } {
  const takers = place({ kind: "partitions", ...set }, nodes, { loadOf: () => 0 }).map(({ node }) => node);
  const keepsOf = (some: readonly Sharer[]): number =>
    some.reduce((sum, node) => sum + (setOf(node, set)?.keeps ?? 0), 0);
  const shared = Math.max(0, set.count - keepsOf(nodes) + keepsOf(takers));
  return { takers, each: Math.floor(shared / takers.length), odd: shared % takers.length };
}

/**
 * Which takers get one more than the rest. The names take turns, and each gives its odd ones to the nodes that have the
 * fewest so far. A node that gets none is never the reason for a choice, so its coming and going moves nothing.
 */
function luckyIn(own: PartitionSet, nodes: readonly Sharer[]): Sharer[] {
  const sets = new Map(nodes.flatMap(({ runs }) => runs?.partitions ?? []).map((set) => [set.name, set]));
  const loads = new Map<Sharer, number>();
  let lucky: Sharer[] = [];
  for (const name of [...sets.set(own.name, own).keys()].filter((name) => name <= own.name).sort()) {
    const set = sets.get(name) as PartitionSet;
    const { takers, each, odd } = sharingOf(set, nodes);
    const allLevel = takers.every((node) => setOf(node, set)?.levels);
    const loadOf = (node: Sharer): number => loads.get(node) ?? 0;
    const order = allLevel ? place({ kind: "partitions", ...set }, takers, { loadOf }).map(({ node }) => node) : takers;
    lucky = order.slice(0, odd);
    for (const [at, node] of order.entries()) loads.set(node, loadOf(node) + each + (at < odd ? 1 : 0));
  }
  return lucky;
}

/** `sets` are all of the node's own. */
export function dutyOf(nodeId: string, set: PartitionSet, sets: PartitionSet[], peers: readonly Sharer[]): Duty {
  const own: Sharer = { nodeId, state: "alive", runs: { partitions: [set, ...sets] } };
  const all = [own, ...peers].sort((a, b) => (a.nodeId < b.nodeId ? -1 : 1));
  const { takers, each } = sharingOf(set, all);
  const rank = takers.indexOf(own);
  const even = each + (luckyIn(set, all).includes(own) ? 1 : 0);
  const unwanted = new Set(peers.flatMap((peer) => setOf(peer, set)?.refuses ?? []));
  const rescues = [...unwanted].filter((partition) => {
    const willing = takers.filter((node) => !setOf(node, set)?.refuses?.includes(partition));
    return willing[partition % willing.length] === own;
  });
  return { quota: rank < 0 ? (set.keeps ?? 0) : even, unwanted, rescues, rank, takers: takers.length };
}
