/** The ways into a session and out of it, where they meet. */
import { describe, expect } from "vitest";
import { counters, gate, never, pair, server } from "../support/counters.ts";
import { SKEW_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";

const HEARTBEAT_MS = Math.ceil(TIMEOUT_MS / 3);
const stored = async ({ tenure }, key) => (await tenure.retrieveRecord(key)).attributes.count;

describe("a drain", () => {
  test("does not repeat a save that is too large, and lists its key", async ({ fleet }) => {
    const onSave = (session) => session.key === "big" && session.update({ attributes: { a: "x".repeat(200_000) } });
    const { a, b } = await pair(fleet, { onSave });
    await Promise.all([a.add("big"), a.add("small")]);
    expect(await fleet.run(a.node.drain(), 0)).toEqual({ transferred: 2, remaining: 0, unsaved: ["big"] });
    expect(a.errors).toMatchObject([{ code: "TOO_LARGE", message: expect.stringMatching(/"big".*128 KiB/) }]);
    expect((await b.add("small")).value).toBe(2);
  });

  test("lists a hold whose beforeTransfer failed", async ({ fleet }) => {
    const [a] = [await fleet.member("a"), await fleet.member("b")];
    await a.node.holdRecord("k");
    const drained = a.node.drain({ beforeTransfer: () => JSON.parse("{") });
    expect(await fleet.run(drained)).toEqual({ transferred: 1, remaining: 0, unsaved: ["k"] });
  });

  test("waits for an update that onSave did not wait for", async ({ fleet }) => {
    const [a] = [await fleet.member("a"), await server(fleet, "b")];
    const onSave = (session) => {
      for (const count of ["1", "2"]) session.update({ attributes: { count } });
    };
    await a.node.sessions({ onSave }).run("k", () => {});
    await fleet.run(a.node.drain());
    expect(await stored(a, "k")).toBe("2");
  });

  test("leaves sessions to wait for a node that can run them", async ({ fleet }) => {
    const [a, other] = [await server(fleet, "a", { prefix: "room" }), await server(fleet, "other", { prefix: "call" })];
    const plain = await fleet.member("plain");
    const adopted: string[] = [];
    plain.node.failover({ onAdopt: ({ primaryKey }) => adopted.push(primaryKey) });
    await a.add("room");
    await expect(fleet.run(a.sessions.handOver("room", "other"))).rejects.toThrow(
      '"other" does not run sessions such as "room"',
    );
    expect(await fleet.run(a.node.drain())).toEqual({ transferred: 0, remaining: 1, unsaved: [] });
    await fleet.advance(2 * TIMEOUT_MS);
    const b = await server(fleet, "b", { prefix: "room" });
    await fleet.advance(TIMEOUT_MS);
    expect([b.counts(), other.log, adopted]).toEqual([{ room: 1 }, [], []]);
  });

  test("of three nodes at once gives nothing to any of them, and each count is true", async ({ fleet }) => {
    const servers = [await server(fleet, "a"), await server(fleet, "b"), await server(fleet, "c")];
    for (const { add, node } of servers) await Promise.all(times(10, (index) => add(`${node.nodeId}${index}`)));
    const drained = await fleet.run(Promise.all(servers.map(({ node }) => node.drain())));
    expect(drained).toEqual(times(3, () => ({ transferred: 0, remaining: 10, unsaved: [] })));
    const d = await server(fleet, "d");
    await fleet.advance(TIMEOUT_MS);
    expect(tally(Object.values(d.counts()))).toEqual({ 1: 30 });
  });

  test("lets onSave take a permit from the node's own semaphore", async ({ fleet }) => {
    const [a, b] = [await fleet.member("a"), await server(fleet, "b")];
    const uploads = a.node.semaphore("uploads", { limit: 1 });
    const { add } = counters(a.node, { onSave: () => uploads.withPermit({}, () => {}) });
    await Promise.all([add("k1"), add("k2")]);
    expect([(await fleet.run(a.node.drain())).unsaved, a.errors]).toEqual([[], []]);
    expect([(await b.add("k1")).value, (await b.add("k2")).value]).toEqual([2, 2]);
  });
});

test("a save whose time is up cannot overwrite later work", async ({ fleet }) => {
  const { opened, open } = gate();
  let late: Promise<unknown> | undefined;
  const onSave = (session) => {
    late = opened.then(() => session.update({ attributes: { count: "old" } }));
    return late;
  };
  const { a } = await pair(fleet, { onSave });
  await a.add("k");
  await expect(fleet.run(a.sessions.handOver("k"))).rejects.toThrow('onSave of "k" failed: it took over 10000 ms');
  await a.sessions.run("k", (session) => session.update({ attributes: { count: "new" } }));
  open();
  await expect(late).rejects.toMatchObject({ code: "SUPERSEDED" });
  expect(await stored(a, "k")).toBe("new");
});

test("an update that waits behind another rejects when its signal aborts, and is never sent", async ({ fleet }) => {
  const a = await server(fleet, "a");
  const { value: session } = await a.sessions.run("k", (session) => session);
  const land = a.wire.hold("updateRecord", "request");
  const giveUp = new AbortController();
  const first = session.update({ attributes: { count: "first" } });
  const second = session.update({ attributes: { count: "second" }, signal: giveUp.signal });
  await fleet.settle();
  giveUp.abort("enough");
  await expect(fleet.run(second, 0)).rejects.toBe("enough");
  await Promise.all([land(), first, fleet.settle()]);
  expect(await stored(a, "k")).toBe("first");
});

describe("work that is started from inside other work", () => {
  test("runs during a hand-over, while other new work waits", async ({ fleet }) => {
    const { a, b } = await pair(fleet);
    const { opened, open } = gate();
    const outer = a.sessions.run("k", () => opened.then(() => a.add("k")));
    await fleet.settle();
    const moving = a.sessions.handOver("k", "b");
    await fleet.settle();
    const unrelated = a.add("k");
    open();
    await fleet.run(moving, 0);
    expect([(await outer).value, (await unrelated).here]).toEqual([{ here: true, value: 1 }, false]);
    expect((await b.add("k")).value).toBe(2);
  });

  test("runs when two sessions that are both moving call each other", async ({ fleet }) => {
    const { a, b } = await pair(fleet);
    const { opened, open } = gate();
    const calls = Promise.all([
      a.sessions.run("x", () => opened.then(() => a.add("y"))),
      a.sessions.run("y", () => opened.then(() => a.add("x"))),
    ]);
    await fleet.settle();
    const draining = a.node.drain();
    await fleet.settle();
    open();
    await fleet.run(Promise.all([draining, calls]), 0);
    expect([(await b.add("x")).value, (await b.add("y")).value]).toEqual([2, 2]);
  });
});

test("the node's own transferRecords is a clean hand-over for a session, beside plain records", async ({ fleet }) => {
  const { a, b } = await pair(fleet, { prefix: "k" });
  await Promise.all([a.add("k"), a.node.claimRecord("plain")]);
  const results = await fleet.run(a.node.transferRecords(["plain", "k", "k-absent"], "b"));
  expect(results.map(({ record, error }) => record?.owner.nodeId ?? error.code)).toEqual([
    "b",
    "b",
    "RECORD_NOT_FOUND",
  ]);
  expect([a.log, (await b.add("k")).value]).toEqual([["arrive k", "save k", "lost k"], 2]);
});

test("a session whose signal was aborted for a hand-over that then failed is told of its new one", async ({
  fleet,
}) => {
  const signals: AbortSignal[] = [];
  const onResume = ({ signal }) => signals.push(signal);
  const { a } = await pair(fleet, { graceMs: 100, onResume, onSave: () => JSON.parse("{") });
  void a.sessions.run("k", never);
  await fleet.settle();
  await expect(fleet.run(a.sessions.handOver("k"))).rejects.toThrow('onSave of "k" failed');
  expect([(await a.add("k")).value, signals.map(({ aborted }) => aborted)]).toEqual([1, [false]]);
});

describe("when onArrive fails", () => {
  test("callers get the cause in time, tries are bounded, and it is served as soon as it can be", async ({ fleet }) => {
    let isDown = true;
    let tries = 0;
    const a = await server(fleet, "a", {
      onArrive: () => ++tries && isDown && Promise.reject(new Error("no database")),
    });
    const failures = await fleet.run(Promise.all(times(50, () => a.add("k", { waitMs: 2000 }).catch((e) => e))), 2000);
    expect(failures[49]).toMatchObject({ code: "UNAVAILABLE", message: expect.stringMatching(/"k".*no database/) });
    expect(tries).toBeLessThan(14);
    await fleet.advance(120_000);
    isDown = false;
    expect(await fleet.run(a.add("k"), 250)).toEqual({ here: true, value: 1 });
  });

  test("on one node alone, the session runs on a peer", async ({ fleet }) => {
    const [a, b] = [await server(fleet, "a", { onArrive: () => JSON.parse("{") }), await server(fleet, "b")];
    expect(await fleet.run(a.add("k"))).toMatchObject({ here: false, record: { owner: { nodeId: "b" } } });
    expect((await b.add("k")).value).toBe(1);
    expect((await fleet.raw("retrieveRecord", { primaryKey: "k", history: true })).history[0].why).toBe("refused");
  });

  test("on every node, the session is passed round ever more slowly", async ({ fleet }) => {
    const { a, b } = await pair(fleet, { onArrive: () => JSON.parse("{") });
    await fleet.run(a.add("k", { waitMs: 0 }).catch(() => {}));
    await fleet.advance(200_000);
    const moves = [a, b].flatMap(({ wire }) => wire.operations()).filter((name) => name === "transferRecords");
    expect(moves.length).toBeLessThan(10);
    expect(moves.length).toBeGreaterThan(2);
  });
});

describe("a node that is evicted", () => {
  test("hands its sessions over, and joins again cordoned", async ({ fleet }) => {
    const [a, b, c] = [await server(fleet, "a"), await server(fleet, "b"), await server(fleet, "c")];
    await Promise.all(times(6, (index) => a.add(`k${index}`)));
    await fleet.raw("evictNode", { nodeId: "a" });
    await fleet.advance(3 * TIMEOUT_MS);
    expect([a.events, a.node.isCordoned, a.counts(), a.errors]).toEqual([["fenced", "joined"], true, {}, []]);
    expect([b, c].map(({ counts }) => Object.values(counts()))).toEqual(times(2, () => [1, 1, 1]));
    await a.node.uncordon();
    expect(await a.add("new")).toEqual({ here: true, value: 1 });
  });

  test("saves them before its deadline although work is stuck, and with no peer runs them again", async ({ fleet }) => {
    const a = await server(fleet, "a");
    await a.add("k");
    void a.sessions.run("k", never);
    await fleet.raw("evictNode", { nodeId: "a" });
    await fleet.advance(3 * TIMEOUT_MS);
    expect([a.counts(), a.losses]).toEqual([{ k: 1 }, ["move"]]);
  });
});

test("a late reply does not start a session that has been away meanwhile from its old state", async ({ fleet }) => {
  const { a, b } = await pair(fleet);
  await a.add("k");
  await a.sessions.handOver("k", "b");
  const answer = b.wire.hold("updateRecord", "reply");
  const waiting = b.add("k");
  await fleet.advance(1500);
  await fleet.raw("transferRecords", { primaryKeys: ["k"], node: b.node, toNodeId: "a" });
  await a.add("k");
  await a.sessions.handOver("k", "b");
  await answer();
  expect(await fleet.run(waiting)).toEqual({ here: true, value: 3 });
});

test("onLost is told why", async ({ fleet }) => {
  const [a] = [await server(fleet, "a", { idleMs: 5 * TIMEOUT_MS }), await server(fleet, "b")];
  for (const key of ["move", "end", "takeover", "idle"]) await a.add(key);
  await a.sessions.handOver("move");
  await a.sessions.run("end", (session) => session.end());
  await fleet.raw("storeRecord", { primaryKey: "takeover" });
  await fleet.advance(5 * TIMEOUT_MS + 2 * HEARTBEAT_MS + SKEW_MS);
  await a.add("close");
  await a.tenure.close();
  await fleet.settle();
  expect(a.losses).toEqual(["move", "end", "takeover", "idle", "close"]);
});
