/** The deploy and crash tests, with Python behind `tenure serve`. */
import { expect, test } from "vitest";
import { runCrashes } from "../crash/run.ts";
import { runDeploy } from "../processes/deploy-run.ts";
import { bundled } from "../support/bundles.ts";
import { listening, spawnStack } from "../support/processes.ts";
import { python } from "./python.ts";

const bin = bundled("infra/tools/cli/main.ts");
const rooms = (flags) => (name) => [
  bin,
  "serve",
  "--port",
  "0",
  "--node-id",
  name,
  "--key",
  "/rooms/:key",
  "--hooks",
  "/hooks",
  ...flags,
  "--",
  python,
  "examples/python/rooms.py",
];

test("a rolling deploy of the example loses nothing, and fails no request", async () => {
  const { url } = await listening(spawnStack());
  const { acknowledged, lost, failedRequests, exits } = await runDeploy(url, 60, 2, rooms([]));
  console.log({ acknowledged, lost, failedRequests: failedRequests.length });
  // A newer Uvicorn ends by raising the signal again.
  expect({ lost, failedRequests, exits }).toEqual({
    lost: 0,
    failedRequests: [],
    exits: Array(6).fill({ code: expect.toBeOneOf([0, 143]), stderr: "" }),
  });
  expect(Math.min(acknowledged.requests, acknowledged.messages)).toBeGreaterThan(60);
});

test("killing each server of the example in turn loses nothing", async () => {
  const { url } = await listening(spawnStack());
  const { acknowledged, lost } = await runDeploy(
    url,
    20,
    2,
    rooms(["--heartbeat-timeout", "3s", "--grace", "1s"]),
    "SIGKILL",
  );
  console.log({ acknowledged, lost });
  expect([lost, Math.min(acknowledged.requests, acknowledged.messages) > 20]).toEqual([0, true]);
});

test("nothing that a client saw is lost or torn by 20 kills and freezes", async () => {
  const flags = '--port "$PORT" --node-id "$NODE_ID" --heartbeat-timeout "$HEARTBEAT_TIMEOUT_MS"ms --grace 1s';
  const command = `exec "${process.execPath}" "${bin}" serve ${flags} --key /sessions/:key -- "${python}" test/languages/ledger.py`;
  const { seen, lost, torn, stale } = await runCrashes({ command, faults: 20, sessions: 4 });
  console.log({ seen, lost, torn, stale });
  expect({ lost, torn, stale, sawEveryKind: Object.values(seen).every(Boolean) }).toEqual({
    lost: 0,
    torn: 0,
    stale: 0,
    sawEveryKind: true,
  });
});
