/** How many partitions each node should have. Nodes that see the same view agree on it, with no leader. */
import type { PartitionSet } from "../../contract/fleet-fields.ts";

export interface Sharer extends PartitionSet {
  nodeId: string;
}

export interface Duty {
  quota: number;
  /** Those that a peer cannot run. They are never given up for the sake of balance. */
  unwanted: Set<number>;
  /** Of those, the ones that this node should take, even beyond its quota. */
  rescues: number[];
  /** Its place among those that take more, and how many they are. */
  place: number;
  takers: number;
}

export function dutyOf(own: Sharer, peers: readonly Sharer[]): Duty {
  const all = [own, ...peers].sort((a, b) => (a.nodeId < b.nodeId ? -1 : 1));
  // A node that takes no more still must, if nobody else can.
  const takers = all.some(({ keeps }) => keeps === undefined) ? all.filter(({ keeps }) => keeps === undefined) : all;
  const kept = takers === all ? 0 : all.reduce((sum, { keeps = 0 }) => sum + keeps, 0);
  const shared = Math.max(0, own.count - kept);
  const place = takers.indexOf(own);
  const even = Math.floor(shared / takers.length) + (place < shared % takers.length ? 1 : 0);
  const unwanted = new Set(peers.flatMap(({ refuses = [] }) => refuses));
  const rescues = [...unwanted].filter((partition) => {
    const willing = takers.filter(({ refuses }) => !refuses?.includes(partition));
    return willing[partition % willing.length] === own;
  });
  return { quota: place < 0 ? (own.keeps ?? 0) : even, unwanted, rescues, place, takers: takers.length };
}
