import { availableParallelism, cpus, loadavg, totalmem } from "node:os";
import { resolve } from "node:path";
import { Argument, Command } from "commander";
import { Children, offline } from "./child.ts";
import { acquire } from "./measures/acquire.ts";
import { seenDeath, serve } from "./measures/any-language.ts";
import { bundles } from "./measures/bundles.ts";
import { clientMemory, lastSave, sessionMemory } from "./measures/client-memory.ts";
import { contention } from "./measures/contention.ts";
import { deploy } from "./measures/deploy.ts";
import { failover } from "./measures/failover.ts";
import { fleetBalance, fleetFailover, fleetIdle, idleFailover, overload, queueCost } from "./measures/fleet.ts";
import { functionMemory } from "./measures/function-memory.ts";
import { holding } from "./measures/holding.ts";
import { age, crowd, localStack } from "./measures/local-stack.ts";
import { lookup } from "./measures/lookup.ts";
import { archive, sessionsView } from "./measures/operating.ts";
import { recovery } from "./measures/recovery.ts";
import { routing } from "./measures/routing.ts";
import { groupCommit, loading, loneWrite, storedReads, storedWrites, writeUnits } from "./measures/storage.ts";
import { handover, takeover } from "./measures/succession.ts";
import { timerCrowd, timerLateness, timersAtRest } from "./measures/timers.ts";
import { userTest } from "./measures/user-test.ts";
import { verdicts } from "./report.ts";
import type { Bench } from "./rig.ts";

const measures = {
  acquire,
  contention,
  holding,
  takeover,
  handover,
  failover,
  routing,
  serve,
  "seen-death": seenDeath,
  deploy,
  recovery,
  "stored-writes": storedWrites,
  "lone-write": loneWrite,
  "group-commit": groupCommit,
  "write-units": writeUnits,
  "stored-reads": storedReads,
  loading,
  "timer-lateness": timerLateness,
  "timer-crowd": timerCrowd,
  "timers-at-rest": timersAtRest,
  "fleet-idle": fleetIdle,
  "fleet-failover": fleetFailover,
  "idle-failover": idleFailover,
  "fleet-balance": fleetBalance,
  overload,
  crowd,
  age,
  "queue-cost": queueCost,
  "local-stack": localStack,
  bundles,
  "function-memory": functionMemory,
  "client-memory": clientMemory,
  "session-memory": sessionMemory,
  "last-save": lastSave,
  lookup,
  "sessions-view": sessionsView,
  archive,
  "user-test": userTest,
};
type Name = keyof typeof measures;
const names = Object.keys(measures) as Name[];

async function run(chosen: Name[], { quick, profile }: { quick?: boolean; profile?: string }): Promise<void> {
  const gigabytes = Math.round(totalmem() / 2 ** 30);
  console.log(`${cpus()[0]?.model}, ${availableParallelism()} cores, ${gigabytes} GB, load ${loadavg()[0].toFixed(1)}`);
  console.log(`Node ${process.version} on ${process.platform} ${process.arch}, with dynalite in memory on loopback`);
  console.log("Figures are medians across rounds. IQR is the range of the middle half.");
  if (quick) console.log("This quick run only shows that the measures work. Its figures mean nothing.");

  Object.assign(process.env, offline);
  const children = new Children(profile && resolve(profile));
  const bench: Bench = { children, clients: [], size: (full, small) => (quick ? small : full) };
  for (const name of chosen.length > 0 ? chosen : names) {
    const startedAt = performance.now();
    try {
      await measures[name](bench);
    } catch (error) {
      console.error(`\n${name} could not be measured:`, error);
      process.exitCode = 1;
    }
    for (const client of bench.clients.splice(0)) await client.close();
    await children.stopAll();
    console.log(`  [${name} took ${Math.round((performance.now() - startedAt) / 1000)} s]`);
  }
  console.log(`\n${verdicts.met} met, ${verdicts.missed} missed, in ${Math.round(process.uptime())} s`);
}

await new Command("npm run bench --")
  .description("Measure Tenure beside its peers. A missed target is reported; only a measure that breaks is a failure.")
  .addArgument(new Argument("[measures...]", "default: all").choices(names))
  .option("--quick", "tiny sizes, to see that the measures run")
  .option("--profile <folder>", "write a CPU profile of each process there")
  .action(run)
  .parseAsync();
