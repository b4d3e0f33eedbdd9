import { once } from "node:events";
import { describe, expect } from "vitest";
import { HOUR_MS, SKEW_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { always, everything, hang, loseReply, loseRequest, throttle } from "../support/wire.ts";

const THIRD_MS = Math.ceil(TIMEOUT_MS / 3);

describe("join", () => {
  test("waits out an earlier run of the same ID", async ({ fleet }) => {
    await fleet.raw("joinCluster", { nodeId: "a" });
    const { tenure } = await fleet.client();
    const start = fleet.clock.now;
    const node = await fleet.run(tenure.join({ nodeId: "a" }));
    expect([node.epoch, node.isAlive, fleet.clock.now - start]).toEqual([2, true, TIMEOUT_MS + SKEW_MS]);
  });

  test("gives up on a live twin, and at once if told not to wait", async ({ fleet }) => {
    const twin = await fleet.member("a");
    const { tenure } = await fleet.client();
    const inUse = { code: "NODE_ID_IN_USE", current: { epoch: twin.node.epoch } };
    await expect(tenure.join({ nodeId: "a", waitMs: 0 })).rejects.toMatchObject(inUse);
    await expect(fleet.run(tenure.join({ nodeId: "a" }))).rejects.toMatchObject(inUse);
  });

  test("does not wait for itself when its reply is lost", async ({ fleet }) => {
    const { tenure, wire } = await fleet.client();
    wire.inject("joinCluster", loseReply());
    expect((await fleet.run(tenure.join({ nodeId: "a" }), 100)).epoch).toBe(1);
  });

  test("names a bad option", async ({ fleet }) => {
    const { tenure, wire } = await fleet.client();
    await expect(tenure.join({ nodeId: "" })).rejects.toThrow("nodeId must be");
    await expect(tenure.join({ heartbeatTimeout: 1 } as never)).rejects.toThrow('"heartbeatTimeout" is not a field');
    expect(wire.calls).toEqual([]);
  });
});

describe("the heartbeat", () => {
  test("comes at a third of the timeout, and brings the view", async ({ fleet }) => {
    const { node, wire, events } = await fleet.member("a");
    await fleet.raw("joinCluster", { nodeId: "b", heartbeatTimeoutMs: 3_600_000 });
    await fleet.advance(9 * THIRD_MS);
    expect(tally(wire.operations())).toEqual({ joinCluster: 1, heartbeat: 9, listNodes: 2, getConfig: 1 });
    expect([node.isAlive, node.viewId, events]).toEqual([true, 2, []]);
  });

  for (const [name, fault] of Object.entries({ hang, loseRequest, throttle })) {
    test(`survives one that fails by "${name}" on every attempt`, async ({ fleet }) => {
      const { node, wire, events } = await fleet.member("a");
      let doomed: string | undefined;
      const isFirstBeat = ({ input }) => {
        doomed ??= input.requestId;
        return doomed === input.requestId;
      };
      wire.inject(isFirstBeat, fault, always);
      await fleet.advance(3 * TIMEOUT_MS);
      expect([node.signal.aborted, events]).toEqual([false, []]);
    });
  }

  test("does not queue behind other calls", async ({ fleet }) => {
    const { node, wire, events } = await fleet.member("a", { heartbeatTimeoutMs: 1000 });
    wire.inject("retrieveRecord", hang, always);
    const reads = Promise.allSettled(times(200, (index) => node.retrieveRecord(`${index}`)));
    await fleet.run(reads);
    expect(events).toEqual([]);
  });
});

describe("No overlap: the term", () => {
  test("ends on its own timer when every call hangs, before the service's deadline", async ({ fleet }) => {
    const { node, wire, events } = await fleet.member("a");
    await fleet.advance(THIRD_MS);
    wire.cutOff();
    const { signal } = node;
    let abortedAt = 0;
    signal.addEventListener("abort", () => (abortedAt = fleet.clock.now));
    await fleet.advance(2 * TIMEOUT_MS);
    const { expiresAt } = (await fleet.raw("getNode", { nodeId: "a" })).node;
    expect(abortedAt).toBeLessThan(expiresAt);
    expect(abortedAt).toBeGreaterThan(expiresAt - TIMEOUT_MS / 5);
    expect([signal.reason.code, events]).toEqual(["UNAVAILABLE", ["suspended"]]);
  });

  test("counts from when a heartbeat was sent, not from its reply", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    const reply = wire.hold("heartbeat", "reply");
    wire.cutOff();
    await fleet.advance(THIRD_MS + 4000);
    await reply();
    await fleet.advanceUntil(() => !node.isAlive);
    const { expiresAt } = (await fleet.raw("getNode", { nodeId: "a" })).node;
    expect(expiresAt - fleet.clock.now).toBeGreaterThan(0);
    expect(expiresAt - fleet.clock.now).toBeLessThan(TIMEOUT_MS / 5);
  });

  for (const [name, wallOffsetMs, monotonicOffsetMs] of [
    ["a stop", 0, 0],
    ["a suspend that stops the monotonic clock", 0, -60_000],
    ["a stop during which the wall clock is set back", -HOUR_MS, 0],
  ] as const) {
    for (const look of ["isAlive", "signal"]) {
      test(`is over on the first look at ${look} after ${name}, with one event`, async ({ fleet }) => {
        const { node, machine, events, errors } = await fleet.member("a");
        const { signal } = node;
        machine.isPaused = true;
        await fleet.advance(60_000);
        Object.assign(machine, { wallOffsetMs, monotonicOffsetMs });
        expect(look === "isAlive" ? node.isAlive : !signal.aborted).toBe(false);
        expect(() => signal.throwIfAborted()).toThrow("suspended");
        machine.isPaused = false;
        await fleet.advance(TIMEOUT_MS);
        expect([events, errors]).toEqual([["suspended", "resumed"], []]);
        expect([signal.aborted, node.signal.aborted]).toEqual([true, false]);
      });
    }
  }

  test("is right whatever the caller's clock is set to", async ({ fleet }) => {
    const { tenure, machine } = await fleet.client();
    machine.wallOffsetMs = 1000 * HOUR_MS;
    const node = await tenure.join({ nodeId: "a" });
    const { signal } = node;
    await fleet.advance(2 * TIMEOUT_MS);
    expect(signal.aborted).toBe(false);
  });
});

test("[slow] 20 nodes suspend in an outage of three timeouts, and all resume with what they had", async ({ fleet }) => {
  const members = [];
  for (const index of times(20, (each) => each)) {
    const member = await fleet.member(`node-${index}`);
    const held = await member.node.takeLease(`lease-${index}`);
    await member.node.claimRecord(`record-${index}`);
    // Each also covets its neighbour's record, and tries for it the moment that it is back.
    member.node.on("resumed", () => member.node.claimRecord(`record-${(index + 1) % 20}`));
    members.push({ ...member, held });
    await fleet.advance(100);
  }
  for (const { wire } of members) wire.inject(everything, throttle, always);
  await fleet.advance(3 * TIMEOUT_MS);
  expect(tally(members.map(({ held }) => held.isHeld))).toEqual({ false: 20 });
  for (const { wire } of members) wire.heal();
  await fleet.advance(TIMEOUT_MS);

  for (const [index, { events, node, held, errors }] of members.entries()) {
    expect({ events, errors, epoch: node.epoch, isAborted: held.signal.aborted }).toEqual({
      events: ["suspended", "resumed"],
      errors: [],
      epoch: index + 1,
      isAborted: false,
    });
    expect((await node.retrieveRecord(`record-${index}`))?.owner?.nodeId).toBe(node.nodeId);
    expect((await fleet.raw("getLease", { name: `lease-${index}` })).lease.token).toBe(held.token);
  }
});

test("a node that was fenced says so once, and joins again by itself", async ({ fleet }) => {
  const [a, b] = [await fleet.member("a"), await fleet.member("b")];
  await a.node.claimRecord("k");
  a.wire.cutOff();
  await fleet.advance(TIMEOUT_MS + SKEW_MS);
  expect((await b.node.claimRecord("k")).owned).toBe(true);
  a.wire.heal();
  a.wire.inject("joinCluster", loseReply(), 8);
  await fleet.run(once(a.node, "joined"), TIMEOUT_MS);
  await fleet.advance(TIMEOUT_MS);
  expect([a.events, a.errors, a.node.epoch, a.node.isAlive]).toEqual([["suspended", "fenced", "joined"], [], 5, true]);
  expect((await a.node.claimRecord("k")).owner).toMatchObject({ nodeId: "b" });
});

test("a node that is evicted stops at its next heartbeat", async ({ fleet }) => {
  const { node, events } = await fleet.member("a");
  const { signal } = node;
  await fleet.raw("evictNode", { nodeId: "a" });
  await fleet.advance(THIRD_MS);
  expect([signal.reason.code, events]).toEqual(["NODE_FENCED", ["fenced"]]);
  await fleet.advance(TIMEOUT_MS);
  expect(events).toEqual(["fenced", "joined"]);
});

test("a listener that throws or rejects is reported, and the next one still hears", async ({ fleet }) => {
  const { node, wire, errors } = await fleet.member("a");
  node.on("suspended", () => JSON.parse("{"));
  node.on("suspended", () => Promise.reject(new Error("rejected")));
  wire.cutOff();
  await fleet.run(once(node, "suspended"));
  expect(errors.map((error) => error.name)).toEqual(["SyntaxError", "Error"]);
});

describe("leave", () => {
  test("aborts the signal first, frees the records at once, and leaves nothing running", async ({ fleet }) => {
    const [a, b] = [await fleet.member("a"), await fleet.member("b")];
    const hold = await a.node.holdRecord("k");
    let wasHeld: boolean | undefined;
    a.wire.inject("leaveCluster", (deliver) => {
      wasHeld = hold.isHeld || !a.node.signal.aborted;
      return deliver();
    });
    await Promise.all([a.node.leave(), a.node.leave()]);
    expect([wasHeld, a.events, a.machine.timers.size]).toEqual([false, [], 0]);
    expect((await b.node.claimRecord("k")).outcome).toBe("RACE_WON_BY_THIS_NODE");
    await expect(a.node.holdRecord("other")).rejects.toThrow("left");
  });

  test("[slow] with 200 leases and one release that fails, frees them all and reports the failure", async ({
    fleet,
  }) => {
    const { node, wire, machine } = await fleet.member("a");
    const held = await Promise.all(times(100, (index) => node.takeLease(`taken-${index}`)));
    const running = times(100, (index) => node.withLease(`with-${index}`, {}, ({ signal }) => once(signal, "abort")));
    await fleet.settle();
    wire.inject(({ input }) => input.name === "with-7", throttle, always);
    await expect(fleet.run(node.leave())).rejects.toMatchObject({
      code: "UNAVAILABLE",
      message: expect.stringContaining("with-7"),
    });
    await Promise.all(running);
    expect(tally(held.map((lease) => lease.signal.aborted))).toEqual({ true: 100 });
    const names = ["taken", "with"].flatMap((kind) => times(100, (index) => `${kind}-${index}`));
    const states = await Promise.all(names.map((name) => fleet.raw("getLease", { name })));
    expect(tally(states.map(({ lease, nodeState }) => [lease, nodeState]))).toEqual({ ",": 199, ",left": 1 });
    expect(machine.timers.size).toBe(0);
  });

  test("goes on heartbeating while it waits for a callback, and can be told to give up", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    void node.withLease("stubborn", {}, () => new Promise(() => {}));
    await fleet.settle();
    const giveUp = new AbortController();
    const leaving = node.leave({ signal: giveUp.signal });
    await fleet.advance(3 * TIMEOUT_MS);
    expect((await fleet.raw("getLease", { name: "stubborn" })).nodeState).toBe("alive");
    giveUp.abort(new Error("enough"));
    await expect(leaving).rejects.toThrow("enough");
    const calls = wire.calls.length;
    await fleet.advance(TIMEOUT_MS);
    expect([wire.operations(calls), (await fleet.raw("getLease", { name: "stubborn" })).nodeState]).toEqual([
      [],
      "late",
    ]);
  });
});

test("a standby with a long singletonPollMs reads less, and still takes over at the deadline", async ({ fleet }) => {
  const [a, b] = [await fleet.member("a"), await fleet.member("b", { singletonPollMs: HOUR_MS })];
  for (const { node } of [a, b]) await node.singletons.register({ id: "w", activate: () => {}, deactivate: () => {} });
  await fleet.advance(3 * TIMEOUT_MS);
  const calls = b.wire.calls.length;
  await fleet.advance(3 * TIMEOUT_MS);
  expect(tally(b.wire.operations(calls)).getLease).toBeLessThan(6);
  await a.tenure.close();
  await fleet.advanceUntil(() => b.node.singletons.isActive("w"), TIMEOUT_MS + SKEW_MS);
});

test("closing does not wait for good on a worker that never stops", async ({ fleet }) => {
  const { tenure, node } = await fleet.member("a");
  await node.singletons.register({ id: "w", activate: () => {}, deactivate: () => new Promise(() => {}) });
  const start = fleet.clock.now;
  await fleet.run(tenure.close({ timeoutMs: 700 }));
  expect(fleet.clock.now - start).toBe(700);
});

test("closing during a heartbeat sends nothing further, and leaves no timer or request", async ({ fleet }) => {
  const { tenure, node, wire, machine, events, errors } = await fleet.member("a");
  const hold = await node.holdRecord("k");
  const leases = [await node.takeLease("bound"), await tenure.takeLease("termed", { ttlMs: HOUR_MS })];
  let isActive = false;
  await node.singletons.register({
    id: "w",
    activate: () => (isActive = true),
    deactivate: () => (isActive = false),
  });
  wire.cutOff();
  await fleet.advance(THIRD_MS);
  expect(wire.hanging.size).toBe(1);
  const calls = wire.calls.length;

  await tenure.close();
  expect([node, hold, ...leases].map((each) => each.signal.aborted)).toEqual([true, true, true, true]);
  expect([isActive, machine.timers.size]).toEqual([false, 0]);
  await fleet.advance(TIMEOUT_MS);
  expect([wire.operations(calls), wire.hanging.size, events, errors]).toEqual([[], 0, [], []]);
  await expect(tenure.join({ nodeId: "b" })).rejects.toThrow("closed");
});
