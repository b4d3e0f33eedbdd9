import { fork } from "node:child_process";
import { once } from "node:events";
import type { Totals } from "./batch.ts";

const LONGEST_SEED_MS = 120_000;

/** Shares the seeds among child processes. `onTotals` returns true to stop early. */
export async function runSeeds(
  script: string,
  seeds: number[],
  workers: number,
  onTotals: (totals: Totals) => unknown,
) {
  const queue = seeds.toReversed();
  async function work() {
    const child = fork(script, {
      execArgv: ["--max-semi-space-size=64", "--no-async-stack-traces", "--stack-trace-limit=4"],
    });
    const crashed = new AbortController();
    child.once("exit", () => crashed.abort());
    for (let seed = queue.pop(); seed !== undefined; seed = queue.pop()) {
      child.send(seed);
      const limit = setTimeout(() => child.kill(), LONGEST_SEED_MS).unref();
      const [totals] = await once(child, "message", { signal: crashed.signal }).catch(() => {
        throw new Error(`seed ${seed} ${child.killed ? "hung" : "crashed its process"}`);
      });
      clearTimeout(limit);
      if (onTotals(totals) === true) queue.length = 0;
    }
    child.disconnect();
  }
  await Promise.all(Array.from({ length: Math.min(workers, seeds.length) }, work));
}

export const range = (first: number, count: number) => Array.from({ length: count }, (_, index) => first + index);
