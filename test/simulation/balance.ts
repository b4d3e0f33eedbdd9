/** Once faults stop, a fleet must agree on who is in it, become balanced, and then go quiet. */

import { nodeName } from "./history.ts";
import { PARTITIONS } from "./partitions.ts";
import { type Server, TIMEOUT_MS } from "./server.ts";
import type { Simulation } from "./simulation.ts";

/** Longer than a round of rebalancing, and than the two heartbeats in which a move is heard of. */
const QUIET_MS = 2 * TIMEOUT_MS;

const spreadOf = (sizes: number[]) => Math.max(...sizes) - Math.min(...sizes);

export async function expectBalance(simulation: Simulation, judge: Server) {
  const { history, scheduler } = simulation;
  const servers = () => [...simulation.servers.values()];
  const uncordon = async () => {
    for (const { node } of servers()) if (node?.isCordoned) await node.uncordon();
  };
  await simulation.eventually("the fleet agrees on its view", async () => {
    await uncordon();
    const all = String(servers().map(({ node }) => nodeName(node)));
    const isWhole = (nodes = []) => String(nodes.filter(({ cordoned }) => !cordoned).map(nodeName)) === all;
    return servers().every(({ node }) => isWhole(node?.view.nodes));
  });

  // All on one server, which must then share them out. They have come from no other, so each is free to move.
  const [{ app }] = servers();
  const crowd = app ? servers().length + 4 : 0;
  for (let index = 0; index < crowd; index++) await app?.add(`s-crowd${index}`).catch(judge.expected);

  const isBalanced = () => {
    const active = servers().map(({ partitions }) => partitions?.active ?? []);
    const hasAll = servers().every(({ partitions }) => !partitions) || new Set(active.flat()).size === PARTITIONS;
    const sessions = spreadOf(servers().map((server) => server.app?.sessions.size ?? 0));
    return hasAll && spreadOf(active.map(({ length }) => length)) <= 1 && sessions <= 1;
  };
  const changes = () => history.stays.length + history.activations.length;
  await simulation.eventually("the fleet is balanced, and stays still", async () => {
    // The storm's last eviction can be heard of this late, and its node comes back cordoned.
    await uncordon();
    if (!isBalanced()) return false;
    const before = changes();
    await scheduler.sleep(QUIET_MS);
    return isBalanced() && changes() === before;
  });
}
