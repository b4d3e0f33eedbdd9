import { once } from "node:events";
import { describe, expect } from "vitest";
import { DEFAULT_POLL_MS } from "../../shared/client/locks/acquire.ts";
import { SKEW_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { always, loseReply, throttle } from "../support/wire.ts";

const TAKEOVER_MS = TIMEOUT_MS + SKEW_MS + DEFAULT_POLL_MS;
const boom = new Error("boom");
const fail = () => Promise.reject(boom);
const untilAborted = async ({ signal }) => {
  await once(signal, "abort");
  signal.throwIfAborted();
};

function latch() {
  let open = () => {};
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { open, wait: () => opened };
}

/** Workers that share a log: "+a" when a's activate begins, and "-a" when its deactivate has finished. */
function cast() {
  const log: string[] = [];
  const worker = (name: string, hooks: { activate?; deactivate? } = {}, id = "job") => ({
    id,
    tokens: [] as number[],
    signal: undefined as AbortSignal | undefined,
    async activate(grant) {
      log.push(`+${name}`);
      this.tokens.push(grant.token);
      this.signal = grant.signal;
      await hooks.activate?.(grant);
    },
    async deactivate() {
      try {
        await hooks.deactivate?.();
      } finally {
        log.push(`-${name}`);
      }
    },
  });
  return { log, worker };
}

const holder = async (fleet) => (await fleet.raw("getLease", { name: "tenure:singleton:job" })).lease?.holder ?? null;
const pair = async (fleet) => [await fleet.member("a"), await fleet.member("b")];
const outcome = (promise) => promise.catch((error) => error);

describe("register and unregister", () => {
  test("the first is active at once, and a standby only reads until it is unregistered", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const { log, worker } = cast();
    const [first, second] = [worker("a"), worker("b")];
    expect(a.node.singletons.isActive("job")).toBe(false);
    await a.node.singletons.register(first);
    expect([log, a.node.singletons.isActive("job")]).toEqual([["+a"], true]);
    await b.node.singletons.register(second);
    await fleet.advance(TIMEOUT_MS);
    expect([log, b.node.singletons.isActive("job")]).toEqual([["+a"], false]);
    expect(tally(b.wire.operations()).acquireLease).toBe(1);

    await a.node.singletons.unregister(first);
    expect([first.signal?.aborted, a.node.singletons.isActive("job"), await holder(fleet)]).toEqual([
      true,
      false,
      null,
    ]);
    await fleet.advance(DEFAULT_POLL_MS);
    expect(log).toEqual(["+a", "-a", "+b"]);
    expect(second.tokens[0]).toBeGreaterThan(first.tokens[0]);
  });

  test("a standby that is unregistered gets no callback, and stops reading", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const { log, worker } = cast();
    const standby = worker("b");
    await a.node.singletons.register(worker("a"));
    await b.node.singletons.register(standby);
    await b.node.singletons.unregister(standby);
    const from = b.wire.calls.length;
    await a.node.leave();
    await fleet.advance(TIMEOUT_MS);
    const leaseCalls = b.wire.operations(from).filter((name) => name.includes("Lease"));
    expect({ log, leaseCalls }).toEqual({ log: ["+a", "-a"], leaseCalls: [] });
  });

  test("the ID defaults to the class name, and bad arguments are named", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    class Reaper {
      activate() {}
      deactivate() {}
    }
    const plain = { activate() {}, deactivate() {} };
    for (const [worker, message, timeoutMs] of [
      [plain, "worker.id is required"],
      [new (class extends Reaper {})(), "worker.id is required"],
      [{ ...plain, id: "" }, "worker.id must"],
      [{ activate() {} }, "worker.deactivate must"],
      [null, "worker.activate must"],
      [new Reaper(), "timeoutMs must", 0],
    ] as never[][]) {
      await expect(node.singletons.register(worker, timeoutMs)).rejects.toThrow(message);
    }
    expect(wire.operations()).toEqual(["joinCluster", "listNodes"]);
    await node.singletons.register(new Reaper());
    expect(node.singletons.isActive("Reaper")).toBe(true);
  });

  test("IDs collide with neither each other nor a user's lease, however long", async ({ fleet }) => {
    const { node } = await fleet.member("a");
    const ids = ["job", "x".repeat(512), `${"x".repeat(511)}y`];
    await node.takeLease("job");
    for (const id of ids) await node.singletons.register(cast().worker("a", {}, id));
    expect(ids.map((id) => node.singletons.isActive(id))).toEqual([true, true, true]);
  });

  test("registering twice, or unregistering a stranger, rejects and changes nothing", async ({ fleet }) => {
    const { singletons } = (await fleet.member("a")).node;
    const { log, worker } = cast();
    const only = worker("a");
    const registering = singletons.register(only);
    await expect(singletons.register(only)).rejects.toThrow("registered already");
    await registering;
    await expect(singletons.register(only)).rejects.toMatchObject({ code: "INVALID_INPUT" });
    await expect(singletons.unregister(worker("stranger"))).rejects.toThrow("not registered");
    expect([log, only.signal?.aborted]).toEqual([["+a"], false]);
  });
});

describe("a newer worker", () => {
  test("replaces the older under the same lease, until it is unregistered", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    const { log, worker } = cast();
    const [older, newer] = [worker("old"), worker("new")];
    await node.singletons.register(older);
    await node.singletons.register(newer);
    expect([older.signal?.aborted, newer.signal?.aborted]).toEqual([true, false]);
    await node.singletons.unregister(newer);
    expect(log).toEqual(["+old", "-old", "+new", "-new", "+old"]);
    expect([older.signal?.aborted, new Set([...older.tokens, ...newer.tokens]).size]).toEqual([false, 1]);
    expect(wire.operations()).toEqual(["joinCluster", "listNodes", "acquireLease"]);
  });

  test("is not disturbed when the older is unregistered", async ({ fleet }) => {
    const { singletons } = (await fleet.member("a")).node;
    const { log, worker } = cast();
    const older = worker("old");
    await singletons.register(older);
    await singletons.register(worker("new"));
    await singletons.unregister(older);
    expect([log, singletons.isActive("job")]).toEqual([["+old", "-old", "+new"], true]);
  });

  test("is the only one that a standby activates", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const { log, worker } = cast();
    await a.node.singletons.register(worker("a"));
    await b.node.singletons.register(worker("old"));
    await b.node.singletons.register(worker("new"));
    await a.node.leave();
    await fleet.advance(DEFAULT_POLL_MS);
    expect(log).toEqual(["+a", "-a", "+new"]);
  });

  test("that fails to activate is deactivated and removed, and the older comes back", async ({ fleet }) => {
    const { node, wire, errors } = await fleet.member("a");
    const { log, worker } = cast();
    const newer = worker("new", { activate: fail });
    await node.singletons.register(worker("old"));
    await expect(node.singletons.register(newer)).rejects.toBe(boom);
    await expect(node.singletons.unregister(newer)).rejects.toThrow("not registered");
    expect([log, errors]).toEqual([["+old", "-old", "+new", "-new", "+old"], []]);
    expect(wire.operations()).toEqual(["joinCluster", "listNodes", "acquireLease"]);
  });

  test("waits for the older's callbacks, though the older's signal does not", async ({ fleet }) => {
    const { singletons } = (await fleet.member("a")).node;
    const { log, worker } = cast();
    const [starting, stopping] = [latch(), latch()];
    const older = worker("old", { activate: starting.wait, deactivate: stopping.wait });
    const first = singletons.register(older);
    await fleet.settle();
    const second = singletons.register(worker("new"));
    await fleet.settle();
    expect([log, older.signal?.aborted]).toEqual([["+old"], true]);
    starting.open();
    await fleet.settle();
    expect(log).toEqual(["+old"]);
    stopping.open();
    await Promise.all([first, second]);
    expect(log).toEqual(["+old", "-old", "+new"]);
  });

  test("keeps the lease when it interrupts an activation in the background", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const { log, worker } = cast();
    const [older, newer] = [worker("old", { activate: untilAborted }), worker("new")];
    await a.node.singletons.register(worker("a"));
    await b.node.singletons.register(older);
    await a.node.leave();
    await fleet.advanceUntil(() => log.includes("+old"));
    await b.node.singletons.register(newer);
    expect([log.slice(2), newer.tokens, b.errors]).toEqual([["+old", "-old", "+new"], older.tokens, []]);
  });
});

describe("a callback that fails", () => {
  test("rejects the register of a lone worker, and the lease is given back", async ({ fleet }) => {
    const { node } = await fleet.member("a");
    const { log, worker } = cast();
    await expect(node.singletons.register(worker("a", { activate: fail }))).rejects.toBe(boom);
    expect([log, await holder(fleet)]).toEqual([["+a", "-a"], null]);
  });

  test("in deactivate goes to the caller, and the change is made all the same", async ({ fleet }) => {
    const { node, errors } = await fleet.member("a");
    const { log, worker } = cast();
    const [older, newer] = [worker("old", { deactivate: fail }), worker("new", { deactivate: fail })];
    await node.singletons.register(older);
    await expect(node.singletons.register(newer)).rejects.toBe(boom);
    await expect(node.singletons.unregister(newer)).rejects.toBe(boom);
    await expect(node.singletons.unregister(older)).rejects.toBe(boom);
    expect(log).toEqual(["+old", "-old", "+new", "-new", "+old", "-old"]);
    expect([errors, await holder(fleet)]).toEqual([[], null]);
  });

  test("in the older's return goes to the caller of unregister", async ({ fleet }) => {
    const { node, errors } = await fleet.member("a");
    const { log, worker } = cast();
    const newer = worker("new");
    await node.singletons.register(worker("old", { activate: () => log.length > 1 && fail() }));
    await node.singletons.register(newer);
    await expect(node.singletons.unregister(newer)).rejects.toBe(boom);
    expect([log.slice(3), errors, await holder(fleet)]).toEqual([["-new", "+old", "-old"], [], null]);
  });

  test("to activate in the background backs off, so that another node gets the lease", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const c = await fleet.member("c");
    const { log, worker } = cast();
    await a.node.singletons.register(worker("a"));
    await b.node.singletons.register(worker("b", { activate: fail }));
    await c.node.singletons.register(worker("c"));
    c.machine.isPaused = true;
    await a.node.leave();
    await fleet.advanceUntil(() => log.includes("-b"));
    c.machine.isPaused = false;
    await fleet.advance(TIMEOUT_MS);
    expect([log.slice(2), b.errors]).toEqual([["+b", "-b", "+c"], [boom]]);
  });

  test("to activate in the background is tried again, less and less often", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const { worker } = cast();
    const at: number[] = [];
    await a.node.singletons.register(worker("a"));
    await b.node.singletons.register(worker("b", { activate: () => at.push(fleet.clock.now) < 3 && fail() }));
    await a.node.leave();
    await fleet.advanceUntil(() => b.node.singletons.isActive("job"));
    expect(b.errors).toEqual([boom, boom]);
    expect(at[2] - at[1]).toBeGreaterThan(at[1] - at[0]);
  });
});

describe("faults", () => {
  test("a deactivate that outlasts the heartbeat timeout keeps the lease", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const { log, worker } = cast();
    const stopping = latch();
    const slow = worker("a", { deactivate: stopping.wait });
    await a.node.singletons.register(slow);
    await b.node.singletons.register(worker("b"));
    const unregistering = a.node.singletons.unregister(slow);
    await fleet.advance(2 * TIMEOUT_MS);
    expect([log, a.events, await holder(fleet)]).toEqual([["+a"], [], "a"]);
    stopping.open();
    await unregistering;
    await fleet.advance(DEFAULT_POLL_MS);
    expect(log).toEqual(["+a", "-a", "+b"]);
  });

  test("all twelve singletons of three nodes run again after one node is killed", async ({ fleet }) => {
    const members = [...(await pair(fleet)), await fleet.member("c")];
    const { worker } = cast();
    const ids = times(12, (index) => `job-${index}`);
    for (const [index, id] of ids.entries())
      for (const step of [0, 1, 2]) await members[(index + step) % 3].node.singletons.register(worker(id, {}, id));
    const running = ({ node }) => ids.filter((id) => node.singletons.isActive(id));
    expect(members.map((member) => running(member).length)).toEqual([4, 4, 4]);
    const [killed, ...survivors] = members;
    killed.machine.isPaused = true;
    await fleet.advance(TIMEOUT_MS + DEFAULT_POLL_MS);
    expect(survivors.flatMap(running).sort()).toEqual([...ids].sort());
  });

  test("a suspended worker resumes with its token, though its deactivate failed", async ({ fleet }) => {
    const { node, wire, errors, events } = await fleet.member("a");
    const { log, worker } = cast();
    const only = worker("a", { deactivate: fail });
    await node.singletons.register(only);
    wire.cutOff();
    await fleet.advanceUntil(() => events.length);
    expect([log, only.signal?.aborted, errors]).toEqual([["+a", "-a"], true, [boom]]);
    wire.heal();
    await fleet.advanceUntil(() => node.singletons.isActive("job"));
    expect([events, only.signal?.aborted]).toEqual([["suspended", "resumed"], false]);
    expect(only.tokens).toEqual([only.tokens[0], only.tokens[0]]);
  });

  test("a cut-off worker stops before its successor starts, and comes back with a new token", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const { log, worker } = cast();
    const [first, second] = [worker("a"), worker("b")];
    await a.node.singletons.register(first);
    await b.node.singletons.register(second);
    a.wire.cutOff();
    await fleet.advance(TAKEOVER_MS);
    a.wire.heal();
    await fleet.advanceUntil(() => a.events.includes("joined"));
    expect(log).toEqual(["+a", "-a", "+b"]);
    await b.node.leave();
    await fleet.advance(DEFAULT_POLL_MS);
    expect([log.slice(3), a.errors]).toEqual([["-b", "+a"], []]);
    expect(first.tokens[1]).toBeGreaterThan(second.tokens[0]);
  });

  test("a paused node is inactive on its first look, even in the middle of activate", async ({ fleet }) => {
    const { node, machine } = await fleet.member("a");
    const only = cast().worker("a", { activate: latch().wait });
    void outcome(node.singletons.register(only));
    await fleet.settle();
    expect(node.singletons.isActive("job")).toBe(true);
    machine.isPaused = true;
    await fleet.advance(TIMEOUT_MS);
    expect([node.singletons.isActive("job"), only.signal?.aborted]).toEqual([false, true]);
  });

  test("a worker that is registered while suspended starts when the node resumes", async ({ fleet }) => {
    const { node, wire, events } = await fleet.member("a");
    const { log, worker } = cast();
    wire.cutOff();
    await fleet.advanceUntil(() => events.length);
    await node.singletons.register(worker("a"));
    expect(log).toEqual([]);
    wire.heal();
    await fleet.advanceUntil(() => node.isAlive);
    expect(log).toEqual(["+a"]);
  });

  test("lost replies to the acquire and the release change nothing", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    const { log, worker } = cast();
    const only = worker("a");
    wire.inject("acquireLease", loseReply());
    wire.inject("releaseLease", loseReply());
    await fleet.run(node.singletons.register(only), 1000);
    await fleet.run(node.singletons.unregister(only), 1000);
    expect([log, await holder(fleet)]).toEqual([["+a", "-a"], null]);
  });

  test("a register that never hears of its grant rejects, and the lease is given back", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    const { log, worker } = cast();
    wire.inject("acquireLease", loseReply(), always);
    const error = await fleet.run(outcome(node.singletons.register(worker("a"))));
    expect([error.code, await holder(fleet)]).toEqual(["OUTCOME_UNKNOWN", "a"]);
    wire.heal();
    await fleet.advanceUntil(async () => (await holder(fleet)) === null, TIMEOUT_MS);
    expect(log).toEqual([]);
  });

  test("a standby that never hears of its grant does not wait for itself", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const { log, worker } = cast();
    await a.node.singletons.register(worker("a"));
    await b.node.singletons.register(worker("b"));
    b.wire.inject("acquireLease", loseReply(), 8);
    await a.node.leave();
    await fleet.advanceUntil(() => log.includes("+b"), 2 * TIMEOUT_MS);
    await fleet.advance(TIMEOUT_MS);
    expect([log, await holder(fleet), b.errors]).toEqual([["+a", "-a", "+b"], "b", []]);
  });

  test("a release that fails rejects unregister, and is repeated", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    const only = cast().worker("a");
    await node.singletons.register(only);
    wire.inject("releaseLease", throttle, always);
    await expect(fleet.run(node.singletons.unregister(only))).rejects.toThrow("could not release");
    wire.heal();
    await fleet.advanceUntil(async () => (await holder(fleet)) === null, TIMEOUT_MS);
  });

  test("a standby whose reads are refused writes no more often than it would read", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const { worker } = cast();
    b.wire.inject("getLease", async () => ({ status: 403, body: '{"message":"Forbidden"}' }), always);
    await a.node.singletons.register(worker("a"));
    await b.node.singletons.register(worker("b"));
    await fleet.advance(4 * DEFAULT_POLL_MS);
    expect(tally(b.wire.operations()).acquireLease).toBeLessThanOrEqual(5);
    await a.node.leave();
    await fleet.advanceUntil(() => b.node.singletons.isActive("job"), TIMEOUT_MS);
  });
});

describe("timeouts", () => {
  test("a late register is undone once activate returns", async ({ fleet }) => {
    const { node } = await fleet.member("a");
    const { log, worker } = cast();
    const starting = latch();
    const slow = worker("a", { activate: starting.wait });
    await expect(fleet.run(node.singletons.register(slow, 1000), 1000)).rejects.toThrow("took over 1000 ms");
    expect([log, slow.signal?.aborted, await holder(fleet)]).toEqual([["+a"], true, "a"]);
    starting.open();
    await fleet.settle();
    expect([log, await holder(fleet)]).toEqual([["+a", "-a"], null]);
  });

  test("a worker whose registers all timed out in the queue is never activated", async ({ fleet }) => {
    const { singletons } = (await fleet.member("a")).node;
    const { log, worker } = cast();
    const stopping = latch();
    const newer = worker("new");
    await singletons.register(worker("old", { deactivate: stopping.wait }));
    for (const _ of [1, 2]) await expect(fleet.run(singletons.register(newer, 100))).rejects.toThrow("took over");
    stopping.open();
    await fleet.settle();
    expect([log.includes("+new"), log.at(-1), singletons.isActive("job")]).toEqual([false, "+old", true]);
  });

  test("a late unregister goes on, and its failure is reported", async ({ fleet }) => {
    const { node, errors } = await fleet.member("a");
    const stopping = latch();
    const slow = cast().worker("a", { deactivate: () => stopping.wait().then(fail) });
    await node.singletons.register(slow);
    const error = await fleet.run(outcome(node.singletons.unregister(slow, 1000)), 1000);
    expect([error.code, await holder(fleet)]).toEqual(["OUTCOME_UNKNOWN", "a"]);
    stopping.open();
    await fleet.settle();
    expect([errors, await holder(fleet)]).toEqual([[boom], null]);
  });
});

describe("leave and close", () => {
  test("leave waits for both callbacks, and brings no older worker back", async ({ fleet }) => {
    const { node, wire, machine, events } = await fleet.member("a");
    const { log, worker } = cast();
    const [starting, stopping] = [latch(), latch()];
    const newer = worker("new", { activate: starting.wait, deactivate: stopping.wait });
    await node.singletons.register(worker("old"));
    const registering = node.singletons.register(newer);
    await fleet.settle();
    const leaving = node.leave();
    expect(newer.signal?.aborted).toBe(true);
    await expect(node.singletons.register(worker("late"))).rejects.toThrow("leaving");
    starting.open();
    await fleet.advance(2 * TIMEOUT_MS);
    expect([events, await holder(fleet)]).toEqual([[], "a"]);
    stopping.open();
    await Promise.all([registering, leaving]);
    expect(log).toEqual(["+old", "-old", "+new", "-new"]);
    expect([wire.operations().slice(-2), machine.timers.size]).toEqual([["releaseLease", "leaveCluster"], 0]);
  });

  test("leave during the acquire activates nothing", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    const { log, worker } = cast();
    const reply = wire.hold("acquireLease", "reply");
    const registering = node.singletons.register(worker("a"));
    await fleet.settle();
    const leaving = node.leave();
    await reply();
    await Promise.all([registering, leaving]);
    expect([log, await holder(fleet)]).toEqual([[], null]);
  });

  test("leave rejects with a failed deactivate, having left", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    await node.singletons.register(cast().worker("a", { deactivate: fail }));
    await expect(node.leave()).rejects.toBe(boom);
    expect([wire.operations().at(-1), await holder(fleet)]).toEqual(["leaveCluster", null]);
  });

  test("close during activate deactivates afterwards, sends nothing and leaves no timer", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const { log, worker } = cast();
    const starting = latch();
    const slow = worker("a", { activate: starting.wait });
    const registering = a.node.singletons.register(slow);
    await fleet.settle();
    await b.node.singletons.register(worker("b"));
    await fleet.settle();
    const calls = new Map([a, b].map(({ wire }) => [wire, wire.calls.length]));
    const closing = Promise.all([a.tenure.close(), b.tenure.close()]);
    await fleet.settle();
    expect([log, slow.signal?.aborted]).toEqual([["+a"], true]);
    starting.open();
    await Promise.all([registering, closing]);
    expect(log).toEqual(["+a", "-a"]);
    for (const { wire, machine, errors } of [a, b])
      expect([wire.operations(calls.get(wire)), machine.timers.size, errors]).toEqual([[], 0, []]);
  });
});
