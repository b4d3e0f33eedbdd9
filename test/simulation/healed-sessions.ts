/** What must come of a run's sessions, once its faults have stopped. */
import { SESSION_KEYS } from "./application.ts";
import { nodeName } from "./history.ts";
import { type Server, TIMEOUT_MS } from "./server.ts";
import type { Simulation } from "./simulation.ts";
import { NODE_IDS, operate, request } from "./workload.ts";

/** By now, every request that the storm delayed has landed, and every call has given up. */
const LONGEST_DELAY_MS = 10_000;
const DAY_MS = 86_400_000;
export const RUNS_ONCE = "runs on its owner alone";

/** With no request for it, each session must come to run on its owner, and nowhere else. */
export async function expectNothingStranded(simulation: Simulation, { tenure }: Server) {
  for (const key of SESSION_KEYS) {
    await simulation.eventually(`${key} ${RUNS_ONCE}`, async () => {
      const record = await tenure.retrieveRecord(key);
      const hosts = [...simulation.servers.values()].filter(({ app }) => app?.running.get(key)?.isHeld);
      return String(hosts.map(({ node }) => nodeName(node))) === (record && !record.idle ? nodeName(record.owner) : "");
    });
  }
}

/** An operator's moves, and then a drain under traffic, in which no request may fail. */
export async function calmDeploy(simulation: Simulation, judge: Server) {
  const { chance, scheduler, history, operations } = simulation;
  const any = () => simulation.servers.get(chance.pick(NODE_IDS)) as Server;
  await scheduler.sleep(LONGEST_DELAY_MS);
  for (const key of SESSION_KEYS) await request(any(), key).catch(judge.expected);
  for (const key of SESSION_KEYS) await operate(judge, chance, key).catch(judge.expected);
  await scheduler.sleep(TIMEOUT_MS);
  const leaver = any();
  const requests = SESSION_KEYS.flatMap((key) =>
    [0, 1, 2, 3].map(async () => {
      await scheduler.sleep(chance.between(0, 300));
      const outcome = await request(any(), key).catch((error) => error);
      // Work that outlasts a short grace is cut off, as it is meant to be.
      const wasCut = ["OUTCOME_UNKNOWN", "NOT_OWNER"].includes(outcome.code) && history.graceMs < 1000;
      if (outcome !== true && !wasCut) history.failedRequests.push({ key, message: outcome.message ?? "no owner" });
    }),
  );
  operations["count in a session"] = (operations["count in a session"] ?? 0) + requests.length;
  await scheduler.sleep(100);
  await Promise.all([leaver.drain(), ...requests]);
  simulation.restart(leaver);
  await expectNothingStranded(simulation, judge);
}

/** The fleet has stopped. The checkers judge what a reader finds, long afterwards. */
export async function lookAfterIdleDays({ chance, scheduler, tables, weather }: Simulation, { tenure }: Server) {
  weather.count("idle days");
  await scheduler.sleep(chance.pick([1, 30, 800]) * DAY_MS);
  scheduler.after(1, () => tables.purge());
  await scheduler.sleep(LONGEST_DELAY_MS);
  for (const key of SESSION_KEYS) await tenure.retrieveRecord(key);
  await tenure.retrieveRecordsByAdditionalKey("y");
}
