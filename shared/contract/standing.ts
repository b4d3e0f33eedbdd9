/** What follows from a node's state. The dashboard's page imports this, so it brings no schema with it. */
import { LATEST_LANDING_MS } from "./limits.ts";
import type { NodeInfo } from "./shapes.ts";

/** Whether a node can be given work. One that was evicted, or is leaving, is still alive, but is certain to go. */
export function canTakeWork({ state, evictedAt, runs }: Pick<NodeInfo, "state" | "evictedAt" | "runs">): boolean {
  return state === "alive" && evictedAt === undefined && !runs?.leaving;
}

/** The epochs of one node ID that are dead or silent, and from when. */
export interface Departure {
  /** 0 if there are none. */
  maxEpoch: number;
  since: number;
}

/** For a node that is alive, these are its earlier epochs. */
export function departureOf(node: NodeInfo): Departure {
  if (node.state === "alive") return { maxEpoch: node.previousEpoch ?? node.epoch - 1, since: node.joinedAt };
  return { maxEpoch: node.epoch, since: node.state === "left" ? node.lastHeartbeatAt + 1 : node.expiresAt };
}

/** When its latest departure was last found to have left nothing behind. */
export function sweptAt(node: NodeInfo): number | undefined {
  return node.swept?.since === departureOf(node).since ? node.swept.at : undefined;
}

/** Nothing is left of its dead epochs, and no write of theirs can land any more. */
export function isSettled(node: NodeInfo): boolean {
  const lastWriteAt = node.state === "alive" ? node.joinedAt : node.expiresAt;
  return departureOf(node).maxEpoch === 0 || (sweptAt(node) ?? 0) > lastWriteAt + LATEST_LANDING_MS;
}
