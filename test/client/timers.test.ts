/** Rings: a timer runs at least once, and not before its time, wherever its session is. */
import { DeleteItemCommand } from "@aws-sdk/client-dynamodb";
import { expect } from "vitest";
import { startLocalStack } from "../../infra/local/index.ts";
import { durable } from "../support/durable.ts";
import { bothTransports, type Fleet, HOUR_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";

const DAY_MS = 24 * HOUR_MS;

/** `rings` has each ring, with how late it was. */
function ringers(fleet: Fleet, shared = {}) {
  const rings = [];
  const start = (node: string, options = {}, joining = {}) => {
    const { onTimer, ...rest } = { ...shared, ...options };
    const noting = (session, name) => {
      rings.push({ node, key: session.key, name, lateMs: fleet.clock.now - session.timers.get(name) });
      return onTimer?.(session, name);
    };
    return durable(fleet, node, { ...rest, onTimer: noting }, joining);
  };
  return { rings, start };
}

const setIn = (server, key, inMs, name = "t") => server.run(key, ({ timers }) => timers.set(name, { inMs }));
const onTime = expect.toSatisfy((ms) => ms >= 0 && ms <= 100, "on time");

test("timers ring once each, in order and on time, whatever the server's own clock says", async ({ fleet }) => {
  const { rings, start } = ringers(fleet);
  const a = await start("a");
  a.machine.wallOffsetMs = -5 * HOUR_MS;
  const { now } = fleet.clock;
  await a.run("k", ({ timers }) => {
    timers.set("date", { at: new Date(now + 60_000) });
    timers.set("replaced", { inMs: 10 });
    timers.set("replaced", { inMs: 2000.5 });
    timers.set("deleted", { inMs: 10 });
    timers.set("past", { inMs: -5 });
    expect([timers.delete("deleted"), timers.delete("deleted"), timers.get("date")]).toEqual([
      true,
      false,
      now + 60_000,
    ]);
  });
  await fleet.advance(120_000);
  expect(rings).toMatchObject(["past", "replaced", "date"].map((name) => ({ name, lateMs: onTime })));
  expect((await a.tenure.readStorage("k")).timers.size).toBe(0);
});

test("a timer that its hook sets again stays, and one that fails is tried at waits that grow to a minute", async ({
  fleet,
}) => {
  const onTimer = async ({ timers }, name) => {
    if (name === "failing") throw new Error("no database");
    if (rings.filter((ring) => ring.name === name).length < 3) timers.set(name, { inMs: 0 });
  };
  const { rings, start } = ringers(fleet, { onTimer, idleMs: 500 });
  const a = await start("a");
  await Promise.all([setIn(a, "k", 0, "again"), setIn(a, "k", 0, "failing")]);
  await fleet.advance(300_000);
  const tries = rings.filter(({ name }) => name === "failing").map(({ lateMs }) => lateMs);
  const waits = tries.slice(1).map((ms, place) => ms - tries[place]);
  expect([rings.length - tries.length, waits[0] <= 1000, waits.at(-1) >= 30_000, Math.max(...waits) <= 60_000]).toEqual(
    [3, true, true, true],
  );
  expect(a.errors[0].message).toBe('onTimer for "failing" of "k" failed: no database');
});

bothTransports((test) => {
  test("an idle session is woken for its timer, rings on time, and goes idle again", async ({ fleet }) => {
    const { rings, start } = ringers(fleet, { idleMs: 1000 });
    const [a, b] = [await start("a"), await start("b")];
    await Promise.all(times(6, (n) => setIn(a, `k${n}`, 40_000 + n * 1100)));
    await fleet.advance(20_000);
    expect(a.sessions.size).toBe(0);
    await fleet.advance(40_000);
    expect(rings).toMatchObject(times(6, (n) => ({ key: `k${n}`, lateMs: onTime })));
    expect([a.sessions.size, b.sessions.size, a.log.length + b.log.length]).toEqual([0, 0, 24]);
    expect((await fleet.raw("listDueSessions", { withinMs: DAY_MS })).primaryKeys).toEqual([]);
  });
});

test.for([
  ["moves", (a, fleet) => fleet.run(a.node.drain())],
  ["crashes", (a) => a.crash()],
  ["is overridden", (_, __, b) => b.node.storeRecord("k")],
  ["is released", (a) => a.run("k", (session) => session.release())],
])("it rings on time if its session %s first", async ([, act], { fleet }) => {
  const { rings, start } = ringers(fleet);
  const [a, b] = [await start("a"), await start("b")];
  await setIn(a, "k", 30_000);
  await act(a, fleet, b);
  await fleet.advance(200_000);
  expect(rings).toMatchObject([{ lateMs: onTime }]);
});

test("it rings again if its server dies before the hook has finished", async ({ fleet }) => {
  const { rings, start } = ringers(fleet);
  const [a] = [await start("a", { onTimer: () => new Promise(() => a.crash()) }), await start("b")];
  await setIn(a, "k", 100);
  await fleet.advance(3 * TIMEOUT_MS);
  expect(rings.map(({ node }) => node)).toEqual(["a", "b"]);
});

test.for([
  ["release", 1],
  ["end", 0],
])("a hook that calls %s() is not run again", async ([method, records], { fleet }) => {
  const { rings, start } = ringers(fleet, { onTimer: (session) => session[method]() });
  const a = await start("a");
  await setIn(a, "k", 100);
  await fleet.advance(60_000);
  expect([rings.length, (await fleet.raw("listSessions")).records.length, a.errors]).toEqual([1, records, []]);
});

test("it rings after the whole fleet was away until its nodes were purged, idle or not", async ({ fleet }) => {
  const { rings, start } = ringers(fleet);
  const a = await start("a");
  await Promise.all([setIn(a, "running", DAY_MS), setIn(a, "idle", DAY_MS)]);
  await a.run("idle", (session) => session.release());
  await fleet.settle();
  a.crash();
  await fleet.advance(30 * DAY_MS);
  await fleet.engine.send(
    new DeleteItemCommand({ TableName: fleet.tables.heartbeats, Key: { pk: { S: "default" }, sk: { S: "n#a" } } }),
  );
  await start("b");
  await fleet.advance(2000);
  expect(rings.map(({ key }) => key).sort()).toEqual(["idle", "running"]);
});

test("it waits for a node that can ring it: of its cluster, with its prefix and an onTimer", async ({ fleet }) => {
  const { rings, start } = ringers(fleet, { prefix: "room:", idleMs: 100 });
  const a = await start("a");
  await setIn(a, "room:1", 60_000);
  await fleet.advance(1000);
  await fleet.run(a.node.drain());
  const others = [
    await start("b", { prefix: "call:" }),
    await start("c", {}, { cluster: "other" }),
    await durable(fleet, "d", { prefix: "room:" }),
  ];
  await fleet.advance(200_000);
  expect([rings, others.flatMap(({ log }) => log)]).toEqual([[], []]);
  await expect(setIn(others[2], "room:2", 1)).rejects.toThrow(/give node.sessions an onTimer/);
  await start("e");
  await fleet.advance(1000);
  expect(rings).toMatchObject([{ node: "e" }]);
});

test("[scale] idle sessions that fall due together are spread over the nodes", async ({ fleet }) => {
  const { rings, start } = ringers(fleet, { idleMs: 1000 });
  const a = await start("a");
  const at = fleet.clock.now + 30_000;
  await fleet.run(Promise.all(times(300, (n) => a.run(`k${n}`, ({ timers }) => timers.set("t", { at })))));
  const nodes = [a, await start("b"), await start("c")];
  await fleet.advanceUntil(() => rings.length === 300);
  expect(Object.values(tally(rings.map(({ node }) => node))).map((count) => Math.round(count / 20))).toEqual([5, 5, 5]);
  expect([Math.max(...rings.map(({ lateMs }) => lateMs)), nodes.flatMap(({ events }) => events)]).toEqual([onTime, []]);
});

test("however many nodes there are, four look for timers", async ({ fleet }) => {
  const { start } = ringers(fleet);
  const nodes = [];
  for (let n = 0; n < 7; n++) nodes.push(await start(`n${n}`));
  await fleet.advance(TIMEOUT_MS);
  const before = nodes.map(({ wire }) => wire.calls.length);
  await fleet.advance(20_000);
  const looks = nodes.map(
    ({ wire }, n) => wire.operations(before[n]).filter((name) => name === "listDueSessions").length,
  );
  expect(looks).toEqual([4, 4, 4, 4, 0, 0, 0]);
});

test("the test kit's skip rings the timers of running and idle sessions", async ({ onTestFinished }) => {
  const stack = await startLocalStack();
  onTestFinished(() => stack.close());
  const tenure = stack.connect();
  const node = await tenure.join();
  const sessions = node.sessions({ idleMs: 30_000, onTimer: async ({ storage }, name) => storage.set(name, true) });
  await sessions.run("k", ({ timers }) => [timers.set("soon", { inMs: 5000 }), timers.set("later", { inMs: 120_000 })]);
  await stack.skip(100_000);
  expect([sessions.size, (await tenure.readStorage("k")).entries()]).toEqual([0, [["soon", true]]]);
  await stack.skip(20_100);
  expect((await tenure.readStorage("k")).get("later")).toBe(true);
});
