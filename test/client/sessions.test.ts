import { inspect } from "node:util";
import { describe, expect } from "vitest";
import { counters, gate, never, pair, server } from "../support/counters.ts";
import { type Fleet, SKEW_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { always, everything, hang, loseRequest, throttle } from "../support/wire.ts";

const GRACE_MS = 10_000;

describe("run", () => {
  test("creates a session once, then costs no call, and names the owner on other nodes", async ({ fleet }) => {
    const { a, b } = await pair(fleet);
    const first = await Promise.all(times(5, () => a.add("k", { create: { attributes: { count: "10" } } })));
    expect(first.map(({ value }) => value)).toEqual([11, 12, 13, 14, 15]);
    await fleet.settle();
    const calls = a.wire.calls.length;
    expect(await a.add("k")).toEqual({ here: true, value: 16 });
    expect({ calls: a.wire.operations(calls), log: a.log, size: a.sessions.size }).toEqual({
      calls: [],
      log: ["arrive k"],
      size: 1,
    });
    expect(await b.add("k")).toMatchObject({ here: false, record: { ownerUris: ["http://a"] } });
    expect(await b.add("absent", { create: false })).toEqual({ here: false, record: null });
  });

  test("does not serialise work, and passes its failure on", async ({ fleet }) => {
    const a = await server(fleet, "a");
    const { opened, open } = gate();
    await Promise.all([a.sessions.run("k", () => opened), a.sessions.run("k", open)]);
    await expect(a.sessions.run("k", () => JSON.parse("{"))).rejects.toThrow(SyntaxError);
    expect((await a.add("k")).value).toBe(1);
  });

  test("waits out an outage for waitMs, or until its signal aborts", async ({ fleet }) => {
    const a = await server(fleet, "a");
    a.wire.inject("claimRecord", throttle, always);
    await expect(fleet.run(a.add("k", { waitMs: 1000 }))).rejects.toMatchObject({ code: "UNAVAILABLE" });
    const giveUp = new AbortController();
    const [abandoned, patient] = [a.add("k", { signal: giveUp.signal }), a.add("k", { waitMs: 60_000 })];
    giveUp.abort("enough");
    await expect(abandoned).rejects.toBe("enough");
    await fleet.advance(20_000);
    a.wire.heal();
    expect(await fleet.run(patient)).toEqual({ here: true, value: 1 });
  });

  test("does not acknowledge work whose session was lost while it ran", async ({ fleet }) => {
    const a = await server(fleet, "a");
    const { opened, open } = gate();
    const working = a.sessions.run("k", () => opened);
    await fleet.settle();
    a.wire.cutOff();
    await fleet.advance(TIMEOUT_MS);
    open();
    await expect(working).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
  });

  test("a session that its work ends is deleted, dropped, and not brought back", async ({ fleet }) => {
    const a = await server(fleet, "a");
    expect(await a.sessions.run("k", (session) => session.end())).toEqual({ here: true, value: true });
    await fleet.advance(TIMEOUT_MS);
    expect({ log: a.log, record: await a.node.retrieveRecord("k") }).toEqual({
      log: ["arrive k", "lost k"],
      record: null,
    });
  });
});

describe("Clean hand-over", () => {
  test("new work waits, work in flight finishes, the save follows, and the next arrival sees it", async ({ fleet }) => {
    const { a, b } = await pair(fleet);
    const { opened, open } = gate();
    const inFlight = a.sessions.run("k", ({ state }) => opened.then(() => ++state.count));
    await fleet.settle();
    const moving = a.sessions.handOver("k");
    await fleet.advance(1000);
    const late = a.add("k");
    await fleet.advance(1000);
    expect(a.log).toEqual(["arrive k"]);
    open();
    expect(await fleet.run(moving)).toBe("b");
    expect(await inFlight).toEqual({ here: true, value: 1 });
    expect(await fleet.run(late)).toMatchObject({ here: false, record: { owner: { nodeId: "b" } } });
    expect(a.log).toEqual(["arrive k", "save k", "lost k"]);
    expect(await b.add("k")).toEqual({ here: true, value: 2 });
  });

  test("after graceMs the signal aborts, the move goes ahead, and the work is not acknowledged", async ({ fleet }) => {
    const { a } = await pair(fleet, { graceMs: 2000 });
    const aborted = ({ signal }) => new Promise((resolve) => signal.addEventListener("abort", resolve));
    const slow = a.sessions.run("k", aborted).catch((error) => error.code);
    await fleet.settle();
    const moving = a.sessions.handOver("k", "b");
    expect(await fleet.advanceUntil(() => a.log.includes("lost k"))).toBe(2000);
    expect({ to: await moving, work: await slow }).toEqual({ to: "b", work: "OUTCOME_UNKNOWN" });
  });

  test("if the save fails, the session stays and goes on", async ({ fleet }) => {
    const { a } = await pair(fleet, { onSave: () => Promise.reject(new Error("disk full")) });
    await a.add("k");
    await expect(fleet.run(a.sessions.handOver("k"))).rejects.toThrow("disk full");
    expect({ next: await a.add("k"), log: a.log }).toEqual({ next: { here: true, value: 2 }, log: ["arrive k"] });
  });

  test("if the transfer fails, the session runs here again from its save", async ({ fleet }) => {
    const { a } = await pair(fleet);
    await a.add("k");
    a.wire.inject("transferRecords", throttle, always);
    await expect(fleet.run(a.sessions.handOver("k"))).rejects.toMatchObject({ code: "UNAVAILABLE" });
    await fleet.advance(1000);
    expect(a.counts()).toEqual({ k: 1 });
  });

  test("is refused, by name, with no receiver or a wrong one", async ({ fleet }) => {
    const a = await server(fleet, "a");
    await a.add("k");
    await expect(a.sessions.handOver("k")).rejects.toThrow('no live node can take "k"');
    await expect(a.sessions.handOver("k", "a")).rejects.toThrow("toNodeId must be another node's");
    await expect(a.sessions.handOver("k", "z")).rejects.toThrow('toNodeId "z" is not a live node');
    expect(a.log).toEqual(["arrive k"]);
  });

  test("a drain tries a failing save again, and a leave saves too", async ({ fleet }) => {
    let failures = 3;
    const { a, b } = await pair(fleet, { onSave: () => failures-- > 0 && Promise.reject(new Error("busy")) });
    await a.add("k");
    await fleet.run(a.node.drain());
    await b.add("k");
    await fleet.run(b.node.leave());
    expect({ stored: (await b.node.retrieveRecord("k"))?.attributes, errors: a.errors }).toEqual({
      stored: { count: "2" },
      errors: [],
    });
  });

  test("a node that is draining has a peer start a new session", async ({ fleet }) => {
    const { a, b } = await pair(fleet);
    await fleet.run(a.node.drain());
    expect(await a.add("new")).toMatchObject({ here: false, record: { owner: { nodeId: "b" } } });
    await fleet.advance(TIMEOUT_MS);
    expect(b.counts()).toEqual({ new: 0 });
  });
});

describe("No overlap, for a node's own writes", () => {
  const writes = {
    deleteRecord: (node) => node.deleteRecord("k"),
    storeRecord: (node) => node.storeRecord("k", { node: undefined }),
  };

  test.for(Object.keys(writes))("no request brings the session back while %s is out", async (name, { fleet }) => {
    const { a } = await pair(fleet);
    await a.add("k");
    const land = a.wire.hold(name, "request");
    const writing = writes[name](a.node);
    await fleet.settle();
    const during = a.add("k");
    await fleet.advance(1000);
    expect(a.log).toEqual(["arrive k", "lost k"]);
    await land();
    await Promise.all([writing, fleet.run(during)]);
  });

  test.for(Object.keys(writes))("%s, given up on, cannot land on the next hold", async (name, { fleet }) => {
    const { a } = await pair(fleet);
    await a.add("k");
    const land = a.wire.hold(name, "request");
    a.wire.inject(name, loseRequest, always);
    await expect(fleet.run(writes[name](a.node))).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
    expect((await fleet.run(a.add("k"))).here).toBe(true);
    await land();
    expect((await a.node.retrieveRecord("k"))?.owner?.token).toBe(a.node.heldRecord("k")?.token);
  });

  test("a transfer, given up on, cannot land on the next hold", async ({ fleet }) => {
    const { a } = await pair(fleet);
    await a.add("k");
    const land = a.wire.hold("transferRecords", "request");
    a.wire.inject("transferRecords", loseRequest, always);
    const [{ error }] = await fleet.run(a.node.transferRecords(["k"], "b"));
    expect([error.code, await fleet.run(a.add("k"))]).toEqual(["OUTCOME_UNKNOWN", { here: true, value: 2 }]);
    await land();
    expect((await a.node.retrieveRecord("k"))?.owner?.token).toBe(a.node.heldRecord("k")?.token);
  });

  test("an update that shortens the record shortens the hold, although its reply never comes", async ({ fleet }) => {
    const a = await fleet.member("a");
    const hold = await a.node.holdRecord("k");
    a.wire.hold("updateRecord", "reply");
    a.wire.inject("updateRecord", hang, always);
    a.node.updateRecord(hold.record, { ttlMs: 2000 }).catch(() => {});
    await fleet.advance(2000 - SKEW_MS);
    expect(hold.isHeld).toBe(false);
  });
});

describe("idleMs", () => {
  const options = { idleMs: 5000, ttlMs: 60_000 };

  test("saves and drops a session, nothing but a request wakes it, and it then has its state", async ({ fleet }) => {
    const { a, b } = await pair(fleet, options);
    await a.add("k");
    await fleet.advance(4000);
    await a.add("k");
    expect(await fleet.advanceUntil(() => a.sessions.size === 0)).toBeGreaterThanOrEqual(5000);
    expect(a.log).toEqual(["arrive k", "save k", "lost k"]);
    await a.tenure.close();
    await fleet.advance(3 * TIMEOUT_MS);
    expect(b.log).toEqual([]);
    expect(await b.add("k")).toEqual({ here: true, value: 3 });
    expect((await b.node.retrieveRecord("k"))?.idle).toBeUndefined();
  });

  test("lets the record expire, and counts no time while work runs", async ({ fleet }) => {
    const a = await server(fleet, "a", options);
    const { opened, open } = gate();
    const working = a.sessions.run("k", () => opened);
    await fleet.advance(20_000);
    expect(a.sessions.size).toBe(1);
    open();
    await working;
    await fleet.advance(5000 + 60_000 + 100);
    expect(await a.node.retrieveRecord("k")).toBeNull();
  });

  test("keeps a session whose save fails", async ({ fleet }) => {
    const a = await server(fleet, "a", { ...options, onSave: () => Promise.reject(new Error("disk full")) });
    await a.add("k");
    await fleet.advance(6000);
    expect({ counts: a.counts(), errors: a.errors.length }).toEqual({ counts: { k: 1 }, errors: 1 });
  });
});

describe("outageGraceMs", () => {
  async function suspended(fleet: Fleet, options = {}) {
    const resumed: AbortSignal[] = [];
    const onResume = ({ signal }) => resumed.push(signal);
    const a = await server(fleet, "a", { outageGraceMs: 60_000, onResume, ...options });
    const { value: signal } = await a.sessions.run("k", (session) => ++session.state.count && session.signal);
    a.wire.inject(everything, throttle, always);
    await fleet.advance(TIMEOUT_MS);
    return { a, signal, resumed };
  }

  test("keeps memory, lets no work in, and goes on with a new signal", async ({ fleet }) => {
    const { a, signal, resumed } = await suspended(fleet);
    const waiting = a.add("k");
    await fleet.advance(1000);
    expect({ aborted: signal.aborted, counts: a.counts() }).toEqual({ aborted: true, counts: { k: 1 } });
    a.wire.heal();
    expect(await fleet.run(waiting)).toEqual({ here: true, value: 2 });
    expect({ log: a.log, aborted: resumed.map((each) => each.aborted) }).toEqual({
      log: ["arrive k"],
      aborted: [false],
    });
  });

  test("drops the session when it runs out", async ({ fleet }) => {
    const { a } = await suspended(fleet);
    await fleet.advance(60_000);
    expect(a.log).toEqual(["arrive k", "lost k"]);
  });

  test("drops the session if somebody took it", async ({ fleet }) => {
    const { a, resumed } = await suspended(fleet);
    const b = await server(fleet, "b");
    await fleet.advanceUntil(() => b.sessions.size === 1);
    a.wire.heal();
    await fleet.advance(TIMEOUT_MS);
    expect({ log: a.log, resumed }).toEqual({ log: ["arrive k", "lost k"], resumed: [] });
  });

  async function drainedWhileSuspended(fleet: Fleet, graceMs: number) {
    const reasons: unknown[] = [];
    const { a } = await suspended(fleet, { graceMs, onLost: (_, reason) => reasons.push(reason.kind) });
    const drained = a.node.drain();
    await fleet.advance(200);
    a.wire.heal();
    a.wire.inject("listNodes", hang, always);
    await fleet.advanceUntil(() => a.node.isAlive);
    await fleet.advance(1000);
    a.wire.heal();
    await fleet.run(drained);
    return { log: a.log, reasons };
  }

  test("a drain saves a session that resumes within graceMs", async ({ fleet }) => {
    expect((await drainedWhileSuspended(fleet, GRACE_MS)).log).toEqual(["arrive k", "save k", "lost k"]);
  });

  test("one that a drain has given up on is lost, and does not resume to be handed over unsaved", async ({ fleet }) => {
    expect(await drainedWhileSuspended(fleet, 100)).toEqual({ log: ["arrive k", "lost k"], reasons: ["outage"] });
  });

  test("one that a drain has saved does not resume, to do work that nothing would save", async ({ fleet }) => {
    const a = await server(fleet, "a", { outageGraceMs: 60_000 });
    await a.add("k");
    const { opened, open } = gate();
    const drained = a.node.drain({ beforeTransfer: () => opened });
    a.wire.inject("heartbeat", throttle, always);
    await fleet.advanceUntil(() => !a.node.isAlive);
    expect(a.log).toContain("save k");
    a.wire.heal();
    a.wire.inject("retrieveRecordsByOwner", hang, always);
    open();
    await fleet.advanceUntil(() => a.node.isAlive);
    await fleet.advance(1000);
    expect(await fleet.run(a.add("k", { waitMs: 0 }).catch((error) => error.code))).toBe("UNAVAILABLE");
    a.wire.heal();
    await fleet.run(drained);
  });

  test("a whole fleet keeps its sessions through an outage, whichever node hears first", async ({ fleet }) => {
    const options = { outageGraceMs: 60_000 };
    const servers = [
      await server(fleet, "a", options),
      await server(fleet, "b", options),
      await server(fleet, "c", options),
    ];
    for (const each of servers) await each.add(each.node.nodeId);
    for (const { wire } of servers) wire.inject(everything, throttle, always);
    await fleet.advance(2 * TIMEOUT_MS);
    const [first, ...others] = servers;
    first.wire.heal();
    await fleet.advanceUntil(() => first.node.isAlive);
    expect(await first.add("b")).toMatchObject({ here: false, record: { owner: { nodeId: "b" } } });
    for (const { machine } of others) machine.isPaused = true;
    await fleet.advance(TIMEOUT_MS / 3);
    for (const { wire, machine } of others) {
      wire.heal();
      machine.isPaused = false;
    }
    await fleet.advance(2 * TIMEOUT_MS);
    expect(servers.map(({ log }) => log)).toEqual([["arrive a"], ["arrive b"], ["arrive c"]]);
  });
});

describe("a hook that throws or hangs harms only its own session", () => {
  const only = (misbehave) => (session) => session.key === "bad" && misbehave();

  test("onArrive", async ({ fleet }) => {
    const a = await server(fleet, "a", { onArrive: only(never) });
    const stuck = a.add("bad").catch((error) => error.code);
    expect((await a.add("good")).value).toBe(1);
    expect(await fleet.run(stuck)).toBe("UNAVAILABLE");
    const b = await server(fleet, "b");
    expect(await fleet.run(a.node.drain())).toEqual({ transferred: 2, remaining: 0, unsaved: [] });
    expect((await b.add("bad")).value).toBe(1);
  });

  test.for(["onSave", "onLost"])("%s, in a drain", async (hook, { fleet }) => {
    const [a, b] = [await server(fleet, "a", { [hook]: only(never) }), await server(fleet, "b")];
    for (const key of ["bad", "good"]) await a.add(key);
    const draining = a.node.drain();
    await fleet.advance(500);
    expect((await b.add("good")).value).toBe(2);
    const unsaved = hook === "onSave" ? ["bad"] : [];
    expect(await fleet.run(draining, 2 * GRACE_MS + 1000)).toEqual({ transferred: 2, remaining: 0, unsaved });
  });

  test("a failing onArrive is tried with growing waits", async ({ fleet }) => {
    const tries: number[] = [];
    const onArrive = () => tries.push(fleet.clock.now) < 7 && Promise.reject(new Error("no database"));
    const a = await server(fleet, "a", { onArrive });
    await expect(fleet.run(a.add("k", { waitMs: 0 }))).rejects.toThrow("no database");
    await fleet.advanceUntil(() => a.sessions.size === 1);
    expect(tries[6] - tries[5]).toBeGreaterThan(8 * (tries[1] - tries[0]));
    expect(tally(a.errors.map(({ message }) => message))).toEqual({ 'onArrive of "k" failed: no database': 6 });
  });

  test("one key's hooks never overlap", async ({ fleet }) => {
    const { opened, open } = gate();
    const a = await server(fleet, "a", { onLost: () => opened });
    await a.sessions.run("k", (session) => session.end());
    const again = a.add("k");
    await fleet.advance(1000);
    open();
    await fleet.run(again);
    expect(a.log).toEqual(["arrive k", "lost k", "arrive k"]);
  });
});

test("[slow] a flood of unknown keys is shed, and a save does not wait behind it", async ({ fleet }) => {
  const { a } = await pair(fleet);
  await a.add("k");
  a.wire.inject("tryAdoptRecord", hang, always);
  const outcomes: string[] = [];
  for (const key of times(1500, String)) a.add(key, { create: false }).catch(({ message }) => outcomes.push(message));
  await fleet.settle();
  expect(tally(outcomes)).toEqual({ "not run: too much work is waiting for sessions": 500 });
  expect(await fleet.run(a.sessions.handOver("k", "b"), 0)).toBe("b");
});

describe("prefixes", () => {
  test("each kind of session goes to a node that runs it", async ({ fleet }) => {
    const a = await server(fleet, "a", { prefix: "room:" });
    const calls = counters(a.node, { prefix: "call:" });
    const [b, c] = [await server(fleet, "b", { prefix: "room:" }), await server(fleet, "c", { prefix: "call:" })];
    for (const n of [1, 2, 3]) await Promise.all([a.add(`room:${n}`), calls.add(`call:${n}`)]);
    await fleet.run(a.node.drain());
    await fleet.advance(TIMEOUT_MS);
    expect({ rooms: b.sessions.size, calls: c.sessions.size }).toEqual({ rooms: 3, calls: 3 });
  });
});

test("a bad option, key or prefix is refused by name, and the object prints plainly", async ({ fleet }) => {
  const { node, sessions } = await server(fleet, "a", { prefix: "room:" });
  const bad = { onSave: "yes", idleMs: -1, graceMs: "10", outageGraceMs: 0.5, ttlMs: 0, prefix: 7 };
  for (const [name, value] of Object.entries(bad)) expect(() => node.sessions({ [name]: value })).toThrow(name);
  expect(() => node.sessions({ prefix: "call:", onArive() {} })).toThrow("onArive");
  expect(() => node.sessions({ prefix: "call:", ttlMs: TIMEOUT_MS - 1 })).toThrow(/ttlMs.*heartbeatTimeoutMs/);
  expect(() => node.sessions({ prefix: "room:1" })).toThrow('overlaps "room:"');
  await expect(sessions.run("call:1", () => {})).rejects.toThrow('begin with the prefix "room:"');
  await expect(sessions.run("", () => {})).rejects.toThrow("key");
  await expect(sessions.run("room:1", () => {}, { create: "yes" })).rejects.toThrow("create");
  await expect(sessions.run("room:1", undefined)).rejects.toThrow("work must be a function");
  expect(JSON.stringify(sessions)).toBe('{"prefix":"room:","size":0}');
  expect(inspect(sessions)).toBe("Sessions { prefix: 'room:', size: 0 }");
});
