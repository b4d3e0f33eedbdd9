/** One run of the simulation, and what the checkers make of it. */
import { check } from "./checkers/index.ts";
import { type Cloud, sdkIsWarm } from "./cloud.ts";
import { promiseBehind } from "./healing.ts";
import { type History, readable, type Violation } from "./history.ts";
import { START } from "./scheduler.ts";
import { Simulation } from "./simulation.ts";

export interface Run {
  seed: number;
  history: History;
  violations: Violation[];
  faults: Record<string, number>;
  /** What the application did, as against the calls that this and the client's background work led to. */
  operations: Record<string, number>;
  tableRequests: number;
}

export async function simulate(seed: number, onRequest?: Cloud["onRequest"]): Promise<Run> {
  const simulation = new Simulation(seed);
  simulation.cloud.onRequest = onRequest;
  const { scheduler, history, cloud, stalls } = simulation;
  const bugs: unknown[] = [];
  await Promise.all([sdkIsWarm, simulation.tables.open()]);
  await scheduler.drive(simulation.play()).catch((error) => bugs.push(error));
  bugs.push(...cloud.bugs, ...simulation.everyServer.flatMap((server) => server.bugs));
  const violations = [
    ...check(history),
    ...bugs.map((bug) => ({ promise: "No bug", message: (bug as Error)?.stack ?? String(bug) })),
    ...stalls.map((goal) => ({
      promise: promiseBehind(goal),
      key: /^\w\d/.exec(goal)?.[0],
      message: `once healed, never: ${goal}`,
    })),
  ];
  const { weather, operations } = simulation;
  return { seed, history, violations, faults: weather.counts, operations, tableRequests: cloud.tableRequests };
}

export function describeFailure({ seed, history, violations }: Run): string {
  const [first] = violations;
  const summary = violations.map(({ promise, key, message }) => `  ${promise}${key ? ` (${key})` : ""}: ${message}`);
  const conditions = `function clocks within ${history.clockErrorMs} ms, index lag up to ${history.indexLagMs} ms`;
  return [
    `History of ${first?.key ?? "the run"}, in ms from its start (${conditions}):`,
    readable(history, START, first?.key),
    `Seed ${seed} failed. Replay it with: npm run simulate -- --seed ${seed}`,
    ...summary.slice(0, 10),
  ].join("\n");
}
