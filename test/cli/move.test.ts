/** `tenure move` against live owners that run sessions. */
import { PassThrough } from "node:stream";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { type LocalStack, startLocalStack } from "../../infra/local/index.ts";
import { runProgram } from "../../infra/tools/cli/program.ts";
import { connect } from "../../shared/client/index.ts";
import { counters } from "../support/counters.ts";
import { until } from "../support/processes.ts";

let stack: LocalStack;
beforeAll(async () => {
  stack = await startLocalStack({ logLevel: "SILENT" });
});
afterAll(() => stack.close());

async function pair(cluster: string, options = {}, onB = options) {
  const tenure = connect({ url: stack.url, cluster }).on("error", () => {});
  onTestFinished(() => tenure.close());
  const serve = async (nodeId, options) => counters(await tenure.join({ nodeId, heartbeatTimeoutMs: 6000 }), options);
  const move = async (...args) => {
    const [stdout, stderr] = [new PassThrough(), new PassThrough()];
    const surroundings = { stdin: () => new PassThrough(), stdout, stderr, env: { TENURE_URL: stack.url } };
    const code = await runProgram(["move", "--cluster", cluster, "--json", "--to", "b", ...args], surroundings);
    return { code, report: JSON.parse(stdout.read()), stderr: String(stderr.read()) };
  };
  return { a: await serve("a", options), b: await serve("b", onB), move };
}

test("a live owner saves its sessions and hands them over, and the receiver runs them", async () => {
  const { a, b, move } = await pair("clean");
  for (const key of ["c1", "c1", "c2"]) await a.add(key);
  const { code, report, stderr } = await move("--from", "a");
  expect({ code, moved: report.transferred.toSorted() }).toEqual({ code: 0, moved: ["c1", "c2"] });
  expect(stderr).not.toContain("warning");
  await until("b to run them", () => b.sessions.size === 2);
  expect({ onA: a.counts(), onB: b.counts() }).toEqual({ onA: {}, onB: { c1: 2, c2: 1 } });
});

test("a session that cannot be saved stays, until --force takes it and its owner is told", async () => {
  const { a, b, move } = await pair("stuck", { onSave: () => Promise.reject(new Error("disk full")) });
  await a.add("s1");
  const { code, report } = await move("s1", "--wait", "200ms");
  expect({ code, failed: report.failed }).toMatchObject({ code: 5, failed: [{ code: "NOT_HANDED_OVER" }] });
  expect(a.counts()).toEqual({ s1: 1 });
  expect((await move("s1", "--force")).report.transferred).toEqual(["s1"]);
  await until("both to be told", () => a.sessions.size === 0 && b.sessions.size === 1);
});

test("a session is not sent to a node that does not run its prefix, even by force", async () => {
  const { a, move } = await pair("unfit", { prefix: "room" }, { prefix: "call" });
  await a.sessions.run("room", (session) => session.update({ attributes: {} }));
  const { code, report } = await move("room", "--force");
  expect({ code, report, onA: a.sessions.size }).toMatchObject({
    code: 5,
    report: { failed: [{ code: "CANNOT_RUN" }] },
    onA: 1,
  });
});
