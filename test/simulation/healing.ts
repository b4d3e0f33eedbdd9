/** The healed phase: once the faults have stopped, the fleet must make progress. */
import { expectBalance } from "./balance.ts";
import { calmDeploy, expectNothingStranded, lookAfterIdleDays, RUNS_ONCE } from "./healed-sessions.ts";
import { ALL_RUNG, expectAllRung, returnAfterAbsence } from "./healed-storage.ts";
import { nodeName } from "./history.ts";
import { FORMS, queueUp } from "./locks.ts";
import { expectRecovery, RECOVERS } from "./recovers.ts";
import { Server } from "./server.ts";
import type { Simulation } from "./simulation.ts";
import { ADDITIONAL_KEYS, FREE_RECORDS, HELD_LEASES, HELD_RECORDS } from "./workload.ts";

/** In virtual time. Generous, since the question is whether it recovers at all. */
export const RECOVERY_MS = 60_000;
export const SINGLETON = "worker";
const ALL_SERVED = "every waiter is served";

/** Whatever the storm has left in the queues, every live waiter must have its turn. */
async function expectAllServed(simulation: Simulation) {
  const servers = [...simulation.servers.values()];
  const waits = servers.slice(0, 3).flatMap((server) =>
    FORMS.map((form) => {
      const wait = { isServed: false };
      const queue = (): unknown =>
        queueUp(server, simulation.chance, form, { waitMs: Infinity }, 20).then(
          () => (wait.isServed = true),
          // One of the storm's last faults may still reach it.
          (error) => server.expected(error) ?? server.machine.after(500, queue),
        );
      queue();
      return wait;
    }),
  );
  await simulation.eventually(ALL_SERVED, () => waits.every(({ isServed }) => isServed));
}

export async function heal(simulation: Simulation) {
  const { chance, features, history, scheduler, stalls } = simulation;
  const servers = () => [...simulation.servers.values()];
  const isAlive = ({ machine, node, link }: Server) =>
    !machine.isPaused && link.cutOffUntil < scheduler.now && node?.isAlive && !node.isLeaving;
  if (history.clockErrorMs > RECOVERY_MS) {
    for (const server of servers()) server.pause(history.clockErrorMs + RECOVERY_MS);
    await scheduler.sleep(history.clockErrorMs + RECOVERY_MS);
  }
  await simulation.eventually("every node is alive", () => servers().every(isAlive));
  const judge = new Server(simulation, "judge");
  const { tenure } = judge;
  if (features.storage) await expectAllRung(simulation, judge);
  if (features.sessions) await expectNothingStranded(simulation, judge);
  const isCalm = history.isSkewInBound && stalls.length === 0;
  const isAlike = features.sessions?.rebalance === false && simulation.prefixes.size === 0;
  if (isAlike && isCalm && chance.odds(0.4)) await calmDeploy(simulation, judge);
  if (isCalm && (features.partitions || features.sessions?.rebalance)) await expectBalance(simulation, judge);
  if (isCalm && stalls.length === 0 && chance.odds(0.12)) await expectRecovery(simulation);
  if (features.locks) await expectAllServed(simulation);
  for (const name of HELD_LEASES) {
    await simulation.eventually(
      `${name} can be acquired`,
      async () => (await tenure.tryWithLease(name, {}, () => {})).acquired,
    );
  }
  if (features.singleton) {
    const active = () => servers().filter(({ node }) => node?.singletons.isActive(SINGLETON));
    await simulation.eventually("one singleton is active", () => active().length === 1);
  }
  for (const key of [...HELD_RECORDS, ...FREE_RECORDS]) {
    await simulation.eventually(`${key} has no dead owner`, async () => {
      const claimant = features.failover ? undefined : servers().find(isAlive)?.node;
      const record = claimant ? (await claimant.tryAdoptRecord(key)).record : await tenure.retrieveRecord(key);
      return !record?.owner || servers().some(({ node }) => nodeName(node) === nodeName(record.owner));
    });
  }
  await scheduler.sleep(history.indexLagMs);
  for (const key of ADDITIONAL_KEYS)
    await simulation.eventually("lookups work", () => tenure.retrieveRecordsByAdditionalKey(key));
  await simulation.eventually("every node is alive at the end", () => servers().every(isAlive));
  const last = servers();
  for (const server of last) void server.tenure.close();
  await simulation.eventually("closing leaves no timer", () => last.every(({ machine }) => machine.timers === 0));
  if (features.sessions) await lookAfterIdleDays(simulation, judge);
  if (features.storage) await returnAfterAbsence(simulation, judge);
}

export function promiseBehind(goal: string) {
  if (goal.startsWith(RECOVERS)) return "Recovers";
  if (goal.endsWith(ALL_RUNG)) return "Rings";
  if (goal === ALL_SERVED) return "First come";
  return goal.endsWith(RUNS_ONCE) ? "Nothing stranded" : goal.startsWith("the fleet") ? "Balance" : "Progress";
}
