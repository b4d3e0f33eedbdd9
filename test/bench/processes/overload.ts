/** Fleets on a service of finite capacity, in virtual time. The tests run the small ones too. */
import type { TenureNode } from "../../../shared/client/index.ts";
import type { VirtualFleet } from "./virtual-fleet.ts";

export interface Trouble {
  kind: "stall" | "throttle";
  nodes: number;
  heartbeatTimeoutMs: number;
  forMs: number;
  /** On each node. Default: 1. */
  sessions?: number;
}

const range = (length: number): number[] => Array.from({ length }, (_, index) => index);

/** Each node runs sessions, and saves them as its term runs out. The service can serve twice what they ask of it at rest. */
export async function recoverFrom(
  fleet: VirtualFleet,
  { kind, nodes: count, heartbeatTimeoutMs, forMs, sessions = 1 }: Trouble,
) {
  const { scheduler, chance } = fleet;
  const { capacity } = fleet.cloud;
  const events = { suspended: 0, fenced: 0 };
  const running: { size: number }[] = [];
  const start = async (index: number): Promise<TenureNode> => {
    await scheduler.sleep((heartbeatTimeoutMs / 3) * chance.next());
    const node = await fleet.client().tenure.join({ nodeId: `node-${index}`, heartbeatTimeoutMs });
    node.on("suspended", () => events.suspended++).on("fenced", () => events.fenced++);
    const save = (session): Promise<void> => session.update({});
    const own = node.sessions({ onSave: save });
    await Promise.all(range(sessions).map((each) => own.run(`${node.nodeId}-${each}`, save)));
    running.push(own);
    return node;
  };
  const nodes = await Promise.all(range(count).map(start));
  await scheduler.sleep(10_000);
  const rateOver = async (ms: number): Promise<number> => {
    const before = capacity.total;
    await scheduler.sleep(ms);
    return ((capacity.total - before) / ms) * 1000;
  };
  const resting = await rateOver(2 * heartbeatTimeoutMs);
  capacity.perSecond = 2 * resting;
  capacity.arrivals.clear();
  if (kind === "stall") capacity.stall(forMs);
  else capacity.throttledUntil = scheduler.now + forMs;
  const during = await rateOver(forMs);
  const callsDuring = Object.fromEntries(capacity.arrivals);
  capacity.arrivals.clear();

  // The last moment at which any node was down, so that one which comes back and falls again does not count as back.
  const [endedAt, watchedMs] = [
    scheduler.now,
    2 * forMs + 3 * heartbeatTimeoutMs + (5000 * count * (sessions - 1)) / resting,
  ];
  let backInMs = 0;
  while (scheduler.now < endedAt + watchedMs) {
    if (!nodes.every(({ isAlive }) => isAlive)) backInMs = scheduler.now - endedAt;
    await scheduler.sleep(50);
  }
  return {
    ...events,
    alive: nodes.filter(({ isAlive }) => isAlive).length,
    running: running.reduce((sum, { size }) => sum + size, 0),
    backInMs,
    rateDuring: during / resting,
    rateAfter: ((capacity.total / watchedMs) * 1000) / resting,
    callsDuring,
    callsAfter: Object.fromEntries(capacity.arrivals),
  };
}
