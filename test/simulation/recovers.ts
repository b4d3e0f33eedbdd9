/** Recovers: a fleet at rest meets a stall or a throttle, on a service that has room for twice its calls. */

import { TIMEOUT_MS } from "./server.ts";
import type { Simulation } from "./simulation.ts";

export const RECOVERS = "the service's backlog";
/** By now the storm's doubts are looked into only rarely. */
const SETTLING_MS = 10_000;

export async function expectRecovery({ chance, scheduler, cloud, servers, stalls, weather }: Simulation) {
  const { capacity } = cloud;
  const callsIn = async (ms: number) => {
    const before = capacity.total;
    await scheduler.sleep(ms);
    return capacity.total - before;
  };
  const forMs = 2 * TIMEOUT_MS;
  await scheduler.sleep(SETTLING_MS);
  const resting = await callsIn(forMs);
  const isStall = chance.odds(0.7);
  weather.count(isStall ? "a stall at rest" : "a throttle at rest");
  const { perSecond } = capacity;
  capacity.perSecond = (2 * resting * 1000) / forMs;
  if (isStall) capacity.stall(forMs);
  else capacity.throttledUntil = scheduler.now + forMs;
  capacity.arrivals.clear();
  const during = await callsIn(forMs);
  const kinds = [...capacity.arrivals].map(([operation, count]) => `${count} ${operation}`).join(", ");
  if (isStall && during > 1.25 * resting)
    stalls.push(`${RECOVERS} grew by ${during} calls (${kinds}), against ${resting} at rest`);
  await scheduler.sleep(forMs + TIMEOUT_MS);
  const down = [...servers.values()].filter(({ node }) => !node?.isAlive).map(({ nodeId }) => nodeId);
  if (down.length > 0) stalls.push(`${RECOVERS} cleared in time for ${down}`);
  capacity.perSecond = perSecond;
}
