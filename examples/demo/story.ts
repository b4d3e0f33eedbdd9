// Runs three servers under traffic, kills one, drains another, and checks that every session carried on.
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "tenure";
import { counts, problems, stack, start, stop, traffic } from "./fleet.ts";

const tenure = connect({ url: stack.url });

async function storedCount(key: string): Promise<string> {
  return `${key}=${(await tenure.readStorage(key))?.get("count")}`;
}

/** Waits until every session has counted three further, then shows who owns what. */
async function show(step: string): Promise<void> {
  const before = new Map(counts);
  const stalled = (): string[] =>
    [...counts].flatMap(([key, count]) => (count < (before.get(key) ?? 0) + 3 ? key : []));
  for (let polls = 0; polls < 300 && stalled().length > 0; polls++) await sleep(100);
  problems.push(...stalled().map((key) => `${key} stalled`));
  console.log(step);
  for (const { nodeId, state } of (await tenure.call("listNodes", {})).nodes) {
    const records = await tenure.retrieveRecordsByOwner(nodeId);
    const owned = (await Promise.all(records.map(({ primaryKey }) => storedCount(primaryKey)))).sort();
    console.log(`  ${nodeId}  ${state.padEnd(6)}  ${owned.join(" ")}`.trimEnd());
  }
}

for (const name of ["a", "b", "c"]) await start(name);
const done = new AbortController();
const clients = ["ada", "bo", "cy", "di", "eve", "fay"].map((key, turn) => traffic(key, turn, 100, done.signal));

await show("Three servers share six sessions. Each session counts its requests, which land on any server.");
await stop("a", "SIGKILL");
await show("a is killed. At its deadline, the others adopt its sessions.");
await stop("b", "SIGTERM");
await show("b drains. Its sessions move at once.");

done.abort();
await Promise.all(clients);
await stop("c", "SIGTERM");
await stack.close();
console.log(problems.join("\n") || "Every session carried on, and no acknowledged count was lost or repeated.");
process.exitCode = problems.length > 0 ? 1 : 0;
