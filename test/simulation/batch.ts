import { describeFailure, simulate } from "./run.ts";

export interface Totals {
  seeds: number;
  operations: Record<string, number>;
  calls: Record<string, number>;
  tableRequests: number;
  faults: Record<string, number>;
  failures: { seed: number; promises: string[]; report: string }[];
}

export const noTotals = (): Totals => ({
  seeds: 0,
  operations: {},
  calls: {},
  tableRequests: 0,
  faults: {},
  failures: [],
});

function addCounts(to: Record<string, number>, from: Record<string, number>) {
  for (const [name, count] of Object.entries(from)) to[name] = (to[name] ?? 0) + count;
}

export function addTotals(to: Totals, from: Totals) {
  to.seeds += from.seeds;
  to.tableRequests += from.tableRequests;
  addCounts(to.operations, from.operations);
  addCounts(to.calls, from.calls);
  addCounts(to.faults, from.faults);
  to.failures.push(...from.failures);
}

export async function totalsOf(seed: number): Promise<Totals> {
  const run = await simulate(seed);
  const calls: Record<string, number> = {};
  for (const { operation } of run.history.calls) addCounts(calls, { [operation]: 1 });
  for (const { before, after } of run.history.commits)
    if (before?.runs?.some(({ id }) => !after?.runs?.some((each) => each.id === id)))
      addCounts(run.faults, { "a commit that names a merge": 1 });
  const promises = [...new Set(run.violations.map((violation) => violation.promise))];
  const failures = promises.length > 0 ? [{ seed, promises, report: describeFailure(run) }] : [];
  return {
    seeds: 1,
    operations: run.operations,
    calls,
    tableRequests: run.tableRequests,
    faults: run.faults,
    failures,
  };
}
