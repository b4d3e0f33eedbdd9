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

export function dutyOf(nodeId: string, set: PartitionSet, peers: readonly Sharer[]): Duty {
  const { name, count } = set;
  const setOf = ({ runs }: Sharer): PartitionSet | undefined =>
    runs?.partitions?.find((each) => each.name === name && each.count === count);
  const own: Sharer = { nodeId, state: "alive", runs: { partitions: [set] } };
  const all = [own, ...peers].sort((a, b) => (a.nodeId < b.nodeId ? -1 : 1));
  const takers = place({ kind: "partitions", name, count }, all, { loadOf: () => 0 }).map(({ node }) => node);
  const keepsOf = (nodes: Sharer[]): number => nodes.reduce((sum, node) => sum + (setOf(node)?.keeps ?? 0), 0);
  const shared = Math.max(0, count - keepsOf(all) + keepsOf(takers));
  const rank = takers.indexOf(own);
  const even = Math.floor(shared / takers.length) + (rank < shared % takers.length ? 1 : 0);
  const unwanted = new Set(peers.flatMap((peer) => setOf(peer)?.refuses ?? []));
  const rescues = [...unwanted].filter((partition) => {
    const willing = takers.filter((node) => !setOf(node)?.refuses?.includes(partition));
    return willing[partition % willing.length] === own;
  });
  return { quota: rank < 0 ? (set.keeps ?? 0) : even, unwanted, rescues, rank, takers: takers.length };
}
