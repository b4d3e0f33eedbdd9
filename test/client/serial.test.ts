/** `serial: true`: one piece of work at a time, and no deadlock. */
import { createServer, request as httpRequest } from "node:http";
import { setImmediate as nextTurn } from "node:timers/promises";
import { expect } from "vitest";
import { routeSessions } from "../../shared/http/index.ts";
import { durable, watched } from "../support/durable.ts";
import { httpTest as test, times } from "../support/fleet.ts";
import { listen } from "../support/sockets.ts";
import { until } from "../support/until.ts";

function latch() {
  let open: () => void;
  return Object.assign(new Promise((resolve) => (open = resolve)), { open });
}

/** Wrong whenever two overlap. */
async function append({ storage }, value) {
  const list = storage.get("list") ?? [];
  await nextTurn();
  storage.set("list", [...list, value]);
}

test("work runs in order of arrival, from before the session has loaded, and timers take turns too", async ({
  fleet,
}) => {
  const a = await durable(fleet, "a", { serial: true, onTimer: append });
  await Promise.all(times(20, (n) => a.run("k", (session) => append(session, n))));
  const slow = latch();
  const last = a.run("k", async (session) => {
    session.timers.set("timer", { inMs: 1 });
    await slow.then(() => append(session, "slow"));
  });
  await fleet.advance(100);
  slow.open();
  await fleet.run(last);
  expect(await fleet.run(a.all("k"))).toEqual({ list: [...times(20, (n) => n), "slow", "timer"] });
});

test("the next starts without waiting for the last one's commit, or for another session", async ({ fleet }) => {
  const a = await durable(fleet, "a", { serial: true });
  const release = a.wire.hold("commitStorage", "reply");
  const entered = [];
  void watched(a.run("stuck", latch));
  const results = times(3, (n) => watched(a.run("k", ({ storage }) => storage.set("n", entered.push(n)))));
  await fleet.settle();
  expect([entered, results.map(({ state }) => state)]).toEqual([[0, 1, 2], times(3, () => "waiting")]);
  await release();
});

test("work that calls back into its own session, directly or through another, does not wait for itself", async ({
  fleet,
}) => {
  const a = await durable(fleet, "a", { serial: true });
  const inner = () => a.run("k", (session) => append(session, "inner"));
  const outer = a.run("k", () => inner().then(() => a.run("other", inner)));
  await fleet.run(Promise.all([outer, a.run("k", (session) => append(session, "next"))]), 1000);
  expect(await a.all("k")).toEqual({ list: ["inner", "inner", "next"] });
});

test("a cycle ends in an error that names it, and the rest go on", async ({ fleet }) => {
  const a = await durable(fleet, "a", { serial: true });
  const [keys, allIn] = [["x", "y", "z"], latch()];
  const runs = keys.map((key, n) => a.run(key, () => allIn.then(() => a.run(keys[(n + 1) % 3], () => "ran"))));
  await fleet.settle();
  allIn.open();
  const outcomes = await fleet.run(Promise.allSettled(runs), 1000);
  expect(outcomes.map(({ value, reason }) => value ?? reason.message)).toEqual([
    'not run: serial sessions are in a cycle, in which "x" waits for "y" waits for "z" waits for "x"',
    "ran",
    "ran",
  ]);
});

test("a wait for the turn ends at waitMs or an abort, and that work never runs", async ({ fleet }) => {
  const a = await durable(fleet, "a", { serial: true });
  const [slow, stop] = [latch(), new AbortController()];
  const first = a.run("k", () => slow);
  const aborted = watched(a.run("k", (session) => append(session, 1), { signal: stop.signal }));
  stop.abort("stopped");
  await expect(fleet.run(a.run("k", (session) => append(session, 2), { waitMs: 500 }))).rejects.toThrow(
    /serial session "k" for 500 ms/,
  );
  slow.open();
  await first;
  expect([aborted.value, await a.all("k")]).toEqual(["stopped", {}]);
});

test("a hand-over waits for the work that has the turn, and the line is sent on with one look", async ({ fleet }) => {
  const [a, b] = [await durable(fleet, "a", { serial: true }), await durable(fleet, "b")];
  const slow = latch();
  const first = a.run("k", (session) => slow.then(() => append(session, 0)));
  await fleet.settle();
  const line = times(20, (n) => a.sessions.run("k", (session) => append(session, n)));
  const moved = a.sessions.handOver("k", "b");
  await fleet.advance(500);
  const calls = a.wire.calls.length;
  slow.open();
  const [results] = await fleet.run(Promise.all([Promise.all(line), first, moved]));
  expect(results).toMatchObject(times(20, () => ({ here: false, record: { owner: { nodeId: "b" } } })));
  expect([a.wire.operations(calls).filter((name) => name === "claimRecord").length, await b.all("k")]).toEqual([
    1,
    { list: [0] },
  ]);
});

test("requests take turns, but an event stream and an open socket hold none", async ({ fleet }) => {
  const a = await durable(fleet, "a", { serial: true });
  let creates = 0;
  const router = routeSessions(a.sessions, { keyOf: () => "k", create: () => void creates++ });
  const server = createServer(async (request, response) => {
    if (request.url === "/events")
      return void response.writeHead(200, { "Content-Type": "text/event-stream" }).write(":");
    await append(router.of(request), request.url);
    response.end();
  });
  let upgrades = 0;
  router.attach(server.on("upgrade", () => upgrades++));
  const { url } = await listen(server);
  await fetch(`${url}/events`);
  httpRequest(url, { headers: { connection: "upgrade", upgrade: "x" } })
    .on("error", () => {})
    .end();
  await until("the upgrade", () => upgrades === 1);
  await Promise.all(times(30, (n) => fetch(`${url}/${n}`)));
  expect([(await a.all("k")).list.length, creates]).toEqual([30, 1]);
});
