/** What must come of a run's storage and timers, and the looks from outside that show it. */
import { DUE_SHARDS } from "../../shared/contract/limits.ts";
import { SESSION_KEYS } from "./application.ts";
import { TIMER } from "./history.ts";
import type { Server } from "./server.ts";
import type { Simulation } from "./simulation.ts";
import { contentsOf, LONGEST_NEAR_TIMER_MS } from "./storage-user.ts";

const HOUR_MS = 3_600_000;
export const ALL_RUNG = "has rung all that is due";

/** What it finds is left for the checkers. */
export async function read({ tenure, stage: { scheduler, history } }: Server, key: string) {
  const start = scheduler.now;
  const stored = await tenure.readStorage(key);
  const contents = stored && contentsOf(stored, stored.timers);
  history.readings.push({ key, start, end: scheduler.now, contents });
  return contents;
}

export async function tidy({ tenure }: Server) {
  for (let shard = 0; shard < DUE_SHARDS; shard++)
    for (let calls = 0; calls < 10 && (await tenure.call("tidyStorage", { shard })).hasMore; calls++);
}

/** Once to retire what the sleepers have left, and again to delete it before they wake. */
export function tidyDuringSleep({ scheduler, operator, features }: Simulation, durationMs: number) {
  if (!features.storage || durationMs === 0) return;
  for (const beforeMs of [0.75 * HOUR_MS, 1000])
    scheduler.after(durationMs - beforeMs, () => void tidy(operator).catch(operator.expected));
}

/** Rings: with no request, each timer that is due soon must go. The checkers see to it that none goes without ringing. */
export async function expectAllRung(simulation: Simulation, judge: Server) {
  const soon = simulation.scheduler.now + LONGEST_NEAR_TIMER_MS;
  const isDue = ([name, at]: [string, string]) => name.startsWith(TIMER) && Number(at) <= soon;
  for (const key of SESSION_KEYS)
    await simulation.eventually(
      `${key} ${ALL_RUNG}`,
      async () => !Object.entries((await read(judge, key)) ?? {}).some(isDue),
    );
}

/** The fleet has been away for days, and its nodes may have been purged. A node that never knew them must ring what they left. */
export async function returnAfterAbsence(simulation: Simulation, judge: Server) {
  const { scheduler, history, weather, stalls } = simulation;
  const left = await Promise.all(SESSION_KEYS.map((key) => read(judge, key).catch(judge.expected)));
  if (left.some((contents) => Object.keys(contents ?? {}).some((name) => name.startsWith(TIMER)))) {
    weather.count("a new fleet that finds timers due");
    const { tenure, machine } = simulation.start("new");
    await expectAllRung(simulation, judge);
    void tenure.close();
    await simulation.eventually("closing leaves no timer", () => machine.timers === 0);
  }
  if (stalls.length > 0) return;
  history.tidiedAt = scheduler.now;
  // A receipt is next looked at after as long again as its run has lasted, and a run that has retired goes at the look after.
  for (const waitMs of [2 * (scheduler.now - (history.calls[0]?.start ?? 0)) + 2 * HOUR_MS, HOUR_MS]) {
    await scheduler.sleep(waitMs);
    await tidy(judge);
  }
  for (const key of SESSION_KEYS) await read(judge, key).catch(judge.expected);
}
