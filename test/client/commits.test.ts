/** Stored before sent and All or nothing, for `run`: when results leave, and what a fault can do to a commit. */
import { describe, expect } from "vitest";
import { durable, watched } from "../support/durable.ts";
import { HOUR_MS, TIMEOUT_MS, httpTest as test, times } from "../support/fleet.ts";
import { always, loseReply, loseRequest } from "../support/wire.ts";

const commits = ({ wire }) =>
  wire.calls.filter(({ operation }) => operation === "commitStorage").map(({ input }) => input.commits);
const stored = async ({ tenure }, key = "k") => Object.fromEntries((await tenure.readStorage(key)).entries());
const add = ({ storage }) => [storage.set("n", (storage.get("n") ?? 0) + 1), storage.get("n")][1];
const forbidden = async () => ({ status: 403, body: '{"message":"Forbidden"}' });

test("a result waits for its commit, and so does a read of what is unstored", async ({ fleet }) => {
  const a = await durable(fleet, "a");
  await a.set("other", { n: 1 });
  const release = a.wire.hold("commitStorage", "reply");
  const write = watched(a.run("k", add));
  await fleet.settle();
  const read = watched(a.run("k", ({ storage }) => storage.get("n")));
  await fleet.settle();
  expect([write.state, read.state, await a.all("other")]).toEqual(["waiting", "waiting", { n: 1 }]);
  await release();
  await fleet.settle();
  expect([write.value, read.value]).toEqual([1, 1]);
});

test("what changes while a commit is out goes into one more, with many sessions in a call", async ({ fleet }) => {
  const a = await durable(fleet, "a");
  const keys = times(150, (n) => `k${n}`);
  await Promise.all(keys.map((key) => a.run(key, () => {})));
  const release = a.wire.hold("commitStorage", "request");
  const first = a.run("k0", add);
  await fleet.settle();
  const rest = keys.flatMap((key) => times(3, () => a.run(key, add)));
  await release();
  await fleet.run(Promise.all([first, ...rest]));
  const sent = commits(a);
  expect([sent.length <= 4, sent.flat().length, await stored(a, "k0")]).toEqual([true, 151, { n: 4 }]);
});

test("changes with no await between them are stored together", async ({ fleet }) => {
  const a = await durable(fleet, "a", { onTimer() {} });
  await a.run("k", () => {});
  a.wire.inject("commitStorage", loseReply(a.crash));
  void watched(
    a.run("k", async ({ storage, timers }) => {
      storage.set("debit", 1);
      storage.set("large", "x".repeat(900_000));
      timers.set("t", { inMs: HOUR_MS });
      storage.set("credit", 1);
      await storage.flush();
      storage.set("later", 1);
    }),
  );
  await fleet.settle();
  const read = await (await fleet.client()).tenure.readStorage("k");
  expect([read.entries().map(([name]) => name), [...read.timers.keys()]]).toEqual([
    ["credit", "debit", "large"],
    ["t"],
  ]);
});

test.for([
  ["reply", loseReply()],
  ["request", loseRequest],
])("a commit whose %s is lost for a while is stored once, in order", async ([, fault], { fleet }) => {
  const a = await durable(fleet, "a");
  a.wire.inject("commitStorage", fault, 12);
  expect(await fleet.run(Promise.all(times(3, () => a.run("k", add))))).toEqual([1, 2, 3]);
  expect([await fleet.run(a.run("k", add)), await stored(a), a.log, a.errors]).toEqual([4, { n: 4 }, ["arrive k"], []]);
});

test("a former owner stores nothing, and its session's batch-mates are not harmed", async ({ fleet }) => {
  const [a, b] = [await durable(fleet, "a"), await durable(fleet, "b")];
  await Promise.all([a.run("k", add), a.run("mate", add)]);
  await b.node.storeRecord("k");
  const [stale, mate] = await Promise.allSettled([a.set("k", { n: "stale" }), a.run("mate", add)]);
  expect([stale.reason?.code, mate.value, commits(a).at(-1).length]).toEqual(["OUTCOME_UNKNOWN", 2, 2]);
  expect([await b.all("k"), a.log.at(-1)]).toEqual([{ n: 1 }, "takeover k"]);
});

test("a commit that was given up, and lands after the session has loaded again, undoes nothing", async ({ fleet }) => {
  const a = await durable(fleet, "a");
  await a.run("k", add);
  const land = a.wire.hold("commitStorage", "request");
  a.wire.inject("commitStorage", loseRequest, always);
  const first = a.run("k", (session) => [session.storage.set("n", "late"), session.release()]);
  await expect(fleet.run(first)).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
  a.wire.heal();
  expect(await fleet.run(a.run("k", add))).toBe(2);
  await land();
  expect(await stored(a)).toEqual({ n: 2 });
});

describe("a lazy change", () => {
  const move = ({ storage }) => storage.set("cursor", 1, { lazy: true });

  test("holds nothing back, and is stored within a second", async ({ fleet }) => {
    const a = await durable(fleet, "a");
    await a.run("k", move);
    expect(commits(a)).toEqual([]);
    await fleet.advance(1000);
    expect(await stored(a)).toEqual({ cursor: 1 });
  });

  test.for([
    ["a flush", (a) => a.run("k", ({ storage }) => storage.flush())],
    ["a later change", (a) => a.run("k", ({ storage }) => [storage.set("x", 1), storage.delete("x")])],
    ["a move", (a) => a.sessions.handOver("k", "b")],
    ["a leave", (a) => a.node.leave()],
  ])("is stored by %s", async ([, act], { fleet }) => {
    const [a, b] = [await durable(fleet, "a"), await durable(fleet, "b")];
    await a.run("k", move);
    await fleet.run(act(a));
    expect(await stored(b)).toEqual({ cursor: 1 });
  });

  test.for([
    ["kept", 30_000, {}],
    ["kept", 30_000, { outageGraceMs: HOUR_MS }],
    ["new", 30_000, {}],
    ["new", 2 * HOUR_MS, {}],
  ])(
    "to a %s session outlasts an outage of %i ms, as does onSave's, with %o",
    async ([age, ms, options], { fleet }) => {
      const onSave = ({ storage }) => storage.set("saved", "x".repeat(20_000));
      const a = await durable(fleet, "a", { ...options, onSave }, { heartbeatTimeoutMs: ms / 3 });
      await a.run("k", age === "kept" ? add : () => {});
      a.wire.cutOff();
      await a.run("k", move);
      await fleet.advance(ms);
      a.wire.heal();
      await fleet.advanceUntil(() => a.node.isAlive, HOUR_MS);
      expect(await fleet.run(a.all("k"))).toMatchObject({ cursor: 1, saved: expect.any(String) });
      await fleet.advance(1000);
      expect(await stored(a)).toMatchObject({ cursor: 1, saved: expect.any(String) });
    },
  );

  test("that a peer's taking has made too late is reported, and not stored", async ({ fleet }) => {
    const [a, b] = [await durable(fleet, "a"), await durable(fleet, "b")];
    await a.run("k", add);
    a.wire.cutOff();
    await a.run("k", move);
    await fleet.advanceUntil(() => b.sessions.size === 1);
    a.wire.heal();
    await fleet.advance(3 * TIMEOUT_MS);
    expect(a.errors.at(-1).message).toMatch(/last save of "k" before an outage was lost/);
    expect([await stored(b), await a.sessions.run("k", () => {})]).toMatchObject([{ n: 1 }, { here: false }]);
  });
});

test("a change from a stray timer, after the session has gone, neither throws nor is stored", async ({ fleet }) => {
  const [a, b] = [await durable(fleet, "a"), await durable(fleet, "b")];
  const session = await a.run("k", (session) => [add(session), session][1]);
  await fleet.run(a.sessions.handOver("k", "b"));
  add(session);
  await expect(session.storage.flush()).rejects.toThrow(/changes to "k" may not be stored: .* is moving/);
  await fleet.advance(2000);
  expect(await b.all("k")).toEqual({ n: 1 });
});

test("while too much is unstored, new work waits, but not work that is started from inside", async ({ fleet }) => {
  const a = await durable(fleet, "a");
  await a.run("k", add);
  const release = a.wire.hold("commitStorage", "request");
  const entered = [];
  const large = a.run("k", ({ storage }) => {
    storage.set("large", new Uint8Array(5 * 2 ** 20));
    return a.run("k", () => entered.push("inside"));
  });
  const next = a.run("k", () => entered.push("next"));
  await fleet.settle();
  expect(entered).toEqual(["inside"]);
  await release();
  await fleet.run(Promise.all([large, next]));
  expect(entered).toEqual(["inside", "next"]);
});

describe("when commits cannot be made", () => {
  test.for([
    ["a policy that denies them", forbidden, 1000, /Forbidden/],
    ["silence", loseRequest, 25_000, /changes to "k" may not be stored: \w/],
  ])("for %s, work fails with the key and the cause, and goes on afterwards", async ([, fault, ms, why], { fleet }) => {
    const a = await durable(fleet, "a");
    a.wire.inject("commitStorage", fault, always);
    const failure = await fleet.run(a.run("k", add), ms).catch((error) => error);
    expect(failure).toMatchObject({ code: "OUTCOME_UNKNOWN", message: expect.stringMatching(why) });
    expect(a.errors.map(({ message }) => message)).toEqual([expect.stringContaining('changes to "k" may not be')]);
    a.wire.heal();
    expect(await fleet.run(a.run("k", add))).toBe(2);
  });

  test("a session stays rather than move, and a drain names it", async ({ fleet }) => {
    const [a] = [await durable(fleet, "a"), await durable(fleet, "b")];
    a.wire.inject("commitStorage", forbidden, always);
    await a.run("k", ({ storage }) => storage.set("n", 1, { lazy: true }));
    await expect(fleet.run(a.sessions.handOver("k", "b"))).rejects.toThrow(/the commit of "k" failed/);
    expect([a.sessions.size, await fleet.run(a.node.drain())]).toMatchObject([1, { unsaved: ["k"] }]);
  });
});

test("a slow commit is told in the node's heartbeats, for a while", async ({ fleet }) => {
  const a = await durable(fleet, "a");
  await a.set("k", { n: 1 });
  const trouble = async () => (await fleet.raw("getNode", { nodeId: "a" })).node.load?.trouble;
  const release = a.wire.hold("commitStorage", "reply");
  const write = a.run("k", add);
  await fleet.settle();
  await fleet.advance(2500);
  await release();
  await fleet.run(write);
  await fleet.advance(TIMEOUT_MS);
  expect(await trouble()).toEqual([
    { kind: "slow", sessions: 1, key: "k", cause: expect.stringMatching(/took 2\d{3} ms/) },
  ]);
  await fleet.advance(70_000 + TIMEOUT_MS);
  expect(await trouble()).toBeUndefined();
});
