// Keeps four servers running under traffic for an hour, with the dashboard on them. One that dies is replaced.
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { launch, problems, servers, start, stop, traffic } from "./fleet.ts";

const SERVERS = 4;
const SESSIONS = 40;
const REPLACED_AFTER_MS = 15_000;
const RUN_MS = 3_600_000;
let started = 0;

async function add(): Promise<void> {
  const name = `edge-${++started}`;
  const child = await start(name, ["north", "south"][started % 2] as string);
  console.log(`${name} is running as process ${child.pid}.`);
  child.once("exit", async () => {
    servers.delete(name);
    console.log(`${name} has stopped. Another server starts in ${REPLACED_AFTER_MS / 1000} s.`);
    await sleep(REPLACED_AFTER_MS);
    await add();
  });
}

const dashboard = launch("../../infra/tools/cli/main.ts", "ui", "--port", "0", "--allow-actions", "--json");
await Promise.all(Array.from({ length: SERVERS }, add));
const signal = AbortSignal.timeout(RUN_MS);
const clients = Array.from({ length: SESSIONS }, (_, turn) => traffic(`room-${turn + 1}`, turn, 2000, signal));

console.log(`\nOpen ${JSON.parse((await dashboard).printed).url}`);
console.log(
  "Press Enter to kill a server, or run `kill` on one to drain it. Search for room-1 to follow a session. Ctrl-C ends it.\n",
);
createInterface({ input: process.stdin }).on("line", () => void stop([...servers.keys()][0] ?? "", "SIGKILL"));

await Promise.all(clients);
console.log(problems.join("\n") || "No acknowledged count was lost or repeated.");
process.exit(problems.length > 0 ? 1 : 0);
