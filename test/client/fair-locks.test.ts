import { once } from "node:events";
import { inspect } from "node:util";
import { describe, expect } from "vitest";
import { sleep } from "../../shared/runtime/runtime.ts";
import { bothTransports, type Fleet, httpTest, SKEW_MS, TIMEOUT_MS, times } from "../support/fleet.ts";
import { always, loseReply, loseRequest, throttle } from "../support/wire.ts";

const name = "job";
const fair = true;
const never = () => expect.unreachable("the callback ran");
const untilAborted = ({ signal }) => once(signal, "abort");
const hangs = () => new Promise(() => {});
const holdersIn = async (fleet: Fleet) =>
  (await fleet.raw("getQueue", { name })).queue?.tickets.map(({ holder }) => holder) ?? [];
const stored = async (fleet: Fleet, which = name) => (await fleet.raw("getLease", { name: which })).lease;

for (const kind of ["client", "node"]) {
  const party = async (fleet: Fleet, id: string) => {
    const made = await (kind === "node" ? fleet.member(id) : fleet.client());
    const pause = (ms: number) => sleep(made.machine.runtime, ms);
    return { ...made, pause, leases: made.node ?? made.tenure };
  };

  describe(`on a ${kind}`, () => {
    bothTransports((test) => {
      test("fair waiters are served in the order in which they came, with rising tokens", async ({ fleet }) => {
        const held = await (await fleet.client()).tenure.takeLease(name);
        const served = [];
        const waits = [];
        for (const holder of ["a", "b", "c", "d"]) {
          const { leases } = await party(fleet, holder);
          waits.push(leases.withLease(name, { fair, holder }, ({ token }) => served.push({ holder, token })));
          await fleet.advance(1000);
        }
        await fleet.advance(2 * TIMEOUT_MS);
        expect(served).toEqual([]);
        await held.release();
        await fleet.run(Promise.all(waits));
        expect(served.map(({ holder }) => holder)).toEqual(["a", "b", "c", "d"]);
        expect(served).toEqual(served.toSorted((a, b) => a.token - b.token));
        expect(await holdersIn(fleet)).toEqual([]);
      });
    });

    httpTest("a fair holder keeps a plain caller out, and leaves no timer", async ({ fleet }) => {
      const [a, b] = [await party(fleet, "a"), await party(fleet, "b")];
      const timers = a.machine.timers.size;
      const refused = await a.leases.withLease(name, { fair, holder: "a" }, () =>
        b.leases.tryWithLease(name, {}, never),
      );
      expect(refused).toMatchObject({ acquired: false, holder: "a" });
      expect({ timers: a.machine.timers.size, errors: a.errors }).toEqual({ timers, errors: [] });
    });

    httpTest("a semaphore is never over its limit, and one process's callers go in order", async ({ fleet }) => {
      const { leases, pause } = await party(fleet, "a");
      const semaphore = leases.semaphore(name, { limit: 3 });
      const order = [];
      let [inUse, most] = [0, 0];
      const work = (index: number) => {
        const permits = index % 5 === 0 ? 2 : 1;
        return semaphore.withPermit({ permits }, async ({ token }) => {
          order.push({ index, token });
          inUse += permits;
          most = Math.max(most, inUse);
          await pause(index === 7 ? 2 * TIMEOUT_MS : 50);
          inUse -= permits;
        });
      };
      const all = Promise.all(times(30, work));
      await fleet.settle();
      expect((await holdersIn(fleet)).length, "the rest wait in the process").toBeLessThan(20);
      await fleet.run(all);
      expect(most).toBe(3);
      expect(order.toSorted((a, b) => a.token - b.token).map(({ index }) => index)).toEqual(
        times(30, (index) => index),
      );
    });

    httpTest("a writer is not starved by readers, nor a reader by writers", async ({ fleet }) => {
      const { leases, pause } = await party(fleet, "a");
      const lock = leases.readWriteLock(name);
      const events = [];
      const work = (label: string) => async () => {
        events.push(`+${label[0]}`);
        await pause(1000);
        events.push(`-${label[0]}`);
      };
      const all = ["r", "r", "w", "r", "w"].map((each) =>
        (each === "r" ? lock.withRead : lock.withWrite)({}, work(each)),
      );
      await fleet.run(Promise.all(all));
      expect(events.join(" ")).toBe("+r +r -r -r +w -w +r -r +w -w");
    });

    httpTest("a dead waiter delays the rest by one term at most", async ({ fleet }) => {
      const [a, dead, b] = [await party(fleet, "a"), await party(fleet, "dead"), await party(fleet, "b")];
      const held = await a.leases.takeLease(name);
      dead.leases.withLease(name, { fair }, never).catch(() => {});
      await fleet.settle();
      dead.machine.isPaused = true;
      const diedAt = fleet.clock.now;
      const grantedAt = b.leases.withLease(name, { fair }, () => fleet.clock.now);
      await held.release();
      expect((await fleet.run(grantedAt)) - diedAt).toBe(TIMEOUT_MS + SKEW_MS);
    });

    httpTest("when every call hangs, a permit's signal aborts before another is granted", async ({ fleet }) => {
      const [a, b] = [await party(fleet, "a"), await party(fleet, "b")];
      let abortedAt = Number.NaN;
      const lost = a.leases.semaphore(name, { limit: 1 }).withPermit({}, async (held) => {
        a.wire.cutOff();
        await untilAborted(held);
        abortedAt = fleet.clock.now;
      });
      const outcome = lost.catch((error) => error.code);
      await fleet.settle();
      const grantedAt = await fleet.run(b.leases.semaphore(name, { limit: 1 }).withPermit({}, () => fleet.clock.now));
      expect(grantedAt - abortedAt).toBeGreaterThan(SKEW_MS);
      expect(await fleet.run(outcome)).toBe("LEASE_LOST");
    });

    httpTest("a waiter that aborts or gives up leaves its place at once", async ({ fleet }) => {
      const [a, b] = [await party(fleet, "a"), await party(fleet, "b")];
      await a.leases.takeLease(name, { holder: "a" });
      const controller = new AbortController();
      const wait = b.leases.withLease(name, { fair, signal: controller.signal }, never);
      await fleet.advance(100);
      expect(await holdersIn(fleet)).toHaveLength(1);
      controller.abort(new Error("enough"));
      await expect(wait).rejects.toThrow("enough");
      const tried = await fleet.run(b.leases.tryWithLease(name, { fair, waitMs: 500 }, never));
      expect(tried).toMatchObject({ acquired: false, holder: "a" });
      expect(await holdersIn(fleet)).toEqual([]);
    });

    httpTest("maxHoldMs ends a grant whose callback hangs, signal first", async ({ fleet }) => {
      const { leases } = await party(fleet, "a");
      const maxHoldMs = 2 * TIMEOUT_MS;
      const signals = [];
      const hang = ({ signal }) => signals.push(signal) && hangs();
      const outcomes = [
        leases.withLease("one", { maxHoldMs }, hang),
        leases.withLeases(["two", "three"], { maxHoldMs }, hang),
        leases.semaphore(name, { limit: 1 }).withPermit({ maxHoldMs }, hang),
      ].map((each) => each.catch((error) => error.message));
      const taken = await leases.takeLease("four", { maxHoldMs });
      await fleet.advance(maxHoldMs - 1);
      expect([...signals, taken.signal].filter(({ aborted }) => !aborted)).toHaveLength(4);
      await fleet.advance(1);
      expect([...signals, taken.signal].filter(({ aborted }) => !aborted)).toEqual([]);
      for (const message of await Promise.all(outcomes)) expect(message).toMatch(/was held for its maxHoldMs/);
      expect(await fleet.raw("listLeases")).toMatchObject({ leases: [], queues: [] });
    });

    httpTest("withLeases cannot deadlock, whatever order callers name them in", async ({ fleet }) => {
      const [a, b] = [await party(fleet, "a"), await party(fleet, "b")];
      const work = async ({ tokens }) => {
        await a.pause(100);
        return tokens;
      };
      const [first, second] = await fleet.run(
        Promise.all([a.leases.withLeases(["x", "y", "x"], {}, work), b.leases.withLeases(["y", "x"], { fair }, work)]),
        5000,
      );
      expect(Object.keys(first)).toEqual(["x", "y"]);
      expect(first.x < second.x).toBe(first.y < second.y);
    });

    httpTest(
      "a revoked holder is told, and the next is granted only after its signal has aborted",
      async ({ fleet }) => {
        const [a, b] = [await party(fleet, "a"), await party(fleet, "b")];
        let abortedAt = Number.NaN;
        const stuck = ({ signal }) => {
          signal.addEventListener("abort", () => (abortedAt = fleet.clock.now));
          return hangs();
        };
        void a.leases.withLease(name, {}, stuck);
        await fleet.settle();
        const revokedAt = fleet.clock.now;
        await fleet.raw("revokeLease", { name });
        const grantedAt = await fleet.run(b.leases.withLease(name, {}, () => fleet.clock.now));
        expect(abortedAt - revokedAt).toBeLessThanOrEqual(TIMEOUT_MS / 3 + 1);
        expect(grantedAt).toBeGreaterThan(abortedAt);
        expect(grantedAt - revokedAt).toBeLessThan(1.5 * TIMEOUT_MS);
      },
    );

    httpTest("a revoked holder that stops frees the lock at once", async ({ fleet }) => {
      const { leases } = await party(fleet, "a");
      const outcomes = [
        leases.withLease(name, {}, untilAborted),
        leases.semaphore(name, { limit: 2 }).withPermit({}, untilAborted),
      ].map((each) => each.catch((error) => error.code));
      await fleet.settle();
      await fleet.raw("revokeLease", { name });
      expect(await fleet.run(Promise.all(outcomes), TIMEOUT_MS / 2)).toEqual(["LEASE_LOST", "LEASE_LOST"]);
      expect({ lease: await stored(fleet), tickets: await holdersIn(fleet) }).toEqual({ lease: null, tickets: [] });
    });
  });
}

const test = httpTest;

test("a revoked lease stays its node's for as long as the node cannot be told", async ({ fleet }) => {
  const [a, b] = [await fleet.member("a"), await fleet.client()];
  const held = await a.node.takeLease(name);
  a.wire.inject("readNotices", throttle, always);
  await fleet.raw("revokeLease", { name });
  const tried = await fleet.run(b.tenure.tryWithLease(name, { waitMs: 3 * TIMEOUT_MS }, never));
  expect({ acquired: tried.acquired, isHeld: held.isHeld }).toEqual({ acquired: false, isHeld: true });
  a.wire.heal();
  expect(await fleet.run(b.tenure.withLease(name, {}, () => held.isHeld))).toBe(false);
});

test("a revoked singleton is deactivated, and then runs again under a new token", async ({ fleet }) => {
  const { node } = await fleet.member("a");
  const events = [];
  await node.singletons.register({
    id: "w",
    activate: ({ token }) => events.push(token),
    deactivate: () => events.push("off"),
  });
  await fleet.raw("revokeLease", { name: "tenure:singleton:w" });
  await fleet.advance(TIMEOUT_MS / 2);
  expect(events).toEqual([events[0], "off", expect.toSatisfy((token) => token > events[0])]);
});

test("lost replies take no second ticket", async ({ fleet }) => {
  const { tenure, wire } = await fleet.client();
  wire.inject("takeTicket", loseReply(), 3);
  const holders = await fleet.run(
    tenure.semaphore(name, { limit: 5 }).withPermit({ holder: "a" }, () => holdersIn(fleet)),
  );
  expect({ during: holders, after: await holdersIn(fleet) }).toEqual({ during: ["a"], after: [] });
});

test("a take that lands after its waiter has aborted leaves no ticket", async ({ fleet }) => {
  const { tenure, wire } = await fleet.client();
  const land = wire.hold("takeTicket", "request");
  const controller = new AbortController();
  const wait = tenure.readWriteLock(name).withWrite({ signal: controller.signal }, never);
  await fleet.settle();
  controller.abort(new Error("enough"));
  await expect(wait).rejects.toThrow("enough");
  await land();
  expect(await holdersIn(fleet)).toEqual([]);
});

test("a release that fails is reported, and repeated in the background", async ({ fleet }) => {
  const { tenure, wire, errors } = await fleet.client();
  wire.inject("releaseTicket", loseRequest, 10);
  expect(await fleet.run(tenure.semaphore(name, { limit: 1 }).withPermit({ ttlMs: 60_000 }, () => 7))).toBe(7);
  expect(errors).toMatchObject([{ code: "OUTCOME_UNKNOWN" }]);
  await fleet.advance(1000);
  expect(await holdersIn(fleet)).toEqual([]);
});

test("a waiter that was paused past its term goes to the back, and is still served", async ({ fleet }) => {
  const [a, b, c] = [await fleet.client(), await fleet.client(), await fleet.client()];
  const held = await a.tenure.takeLease(name);
  const served = [];
  const wait = ({ tenure }, holder: string) => tenure.withLease(name, { fair, holder }, () => served.push(holder));
  const first = wait(b, "b");
  await fleet.settle();
  b.machine.isPaused = true;
  const second = wait(c, "c");
  await fleet.advance(2 * TIMEOUT_MS);
  b.machine.isPaused = false;
  await fleet.advance(100);
  await held.release();
  await fleet.run(Promise.all([first, second]));
  expect(served).toEqual(["c", "b"]);
});

test("tryWithLeases holds none if one is held, whatever holdAtLeastMs says", async ({ fleet }) => {
  const { tenure } = await fleet.client();
  await fleet.raw("acquireLease", { name: "y", holder: "rival", ttlMs: 60_000 });
  const tried = await fleet.run(tenure.tryWithLeases(["y", "x"], { waitMs: 300, holdAtLeastMs: 60_000 }, never));
  expect(tried).toMatchObject({ acquired: false, holder: "rival", lease: { name: "y" } });
  expect(await stored(fleet, "x")).toBeNull();
});

test("withLeases callers who queue behind a holder, naming the leases in opposite orders, are both served", async ({
  fleet,
}) => {
  const held = await (await fleet.client()).tenure.takeLease("y");
  const waits = [];
  for (const names of [
    ["y", "x"],
    ["x", "y"],
  ]) {
    const { tenure } = await fleet.client();
    waits.push(tenure.tryWithLeases(names, { fair, waitMs: 10_000 }, () => {}));
    await fleet.advance(100);
  }
  const start = fleet.clock.now;
  await held.release();
  expect(await fleet.run(Promise.all(waits))).toMatchObject([{ acquired: true }, { acquired: true }]);
  expect(fleet.clock.now - start).toBeLessThan(5000);
});

test("withLeases aborts its signal when any one is lost", async ({ fleet }) => {
  const { tenure } = await fleet.client();
  const outcome = tenure.withLeases(["x", "y"], {}, async (held) => {
    await fleet.raw("releaseLease", { name: "x", token: held.tokens.x });
    await untilAborted(held);
  });
  await expect(fleet.run(outcome)).rejects.toThrow('the lease "x" is no longer held');
  expect(await stored(fleet, "y")).toBeNull();
});

test("holdAtLeastMs keeps a permit after quick work", async ({ fleet }) => {
  const { tenure } = await fleet.client();
  const semaphore = tenure.semaphore(name, { limit: 1 });
  const start = fleet.clock.now;
  await semaphore.withPermit({ holdAtLeastMs: 60_000 }, () => {});
  expect((await fleet.run(semaphore.withPermit({}, () => fleet.clock.now))) - start).toBe(60_000 + SKEW_MS);
});

test("leaving stops a node's holders and waiters, and leaves no ticket", async ({ fleet }) => {
  const { node } = await fleet.member("a");
  const semaphore = node.semaphore(name, { limit: 1 });
  const outcomes = Promise.allSettled([semaphore.withPermit({}, untilAborted), semaphore.withPermit({}, never)]);
  await fleet.settle();
  await node.leave();
  expect(await outcomes).toMatchObject([{ status: "fulfilled" }, { reason: { code: "UNAVAILABLE" } }]);
  expect(await holdersIn(fleet)).toEqual([]);
});

test("an uncontended grant and release take two calls, or four if fair", async ({ fleet }) => {
  const { tenure, wire } = await fleet.client();
  await tenure.withLease(name, { fair }, () => {});
  await tenure.readWriteLock("other").withWrite({}, () => {});
  expect(wire.operations().slice(0, 4).sort()).toEqual(["acquireLease", "releaseLease", "releaseTicket", "takeTicket"]);
  expect(wire.operations(4)).toEqual(["takeTicket", "releaseTicket"]);
});

test("bad input is refused by name, with no call", async ({ fleet }) => {
  const { tenure, wire } = await fleet.client();
  const semaphore = tenure.semaphore(name, { limit: 2 });
  expect(() => tenure.semaphore(name, {})).toThrow(/^limit is required/);
  expect(() => tenure.readWriteLock("")).toThrow(/^name must be/);
  await expect(semaphore.withPermit({ permits: 3 }, never)).rejects.toThrow(
    'permits is 3, and the limit of "job" is 2',
  );
  await expect(semaphore.withPermit({ ttlMs: 2 * 86_400_000 }, never)).rejects.toThrow(/^ttlMs may be a day at most/);
  await expect(semaphore.withPermit({ waitMs: 1 }, never)).rejects.toThrow(/^"waitMs" is not a field of withPermit/);
  await expect(tenure.withLeases([], {}, never)).rejects.toThrow(/^names must be an array of 1 to 100/);
  await expect(tenure.withLease(name, { maxHoldMs: 1, holdAtLeastMs: 2 }, never)).rejects.toThrow(/^holdAtLeastMs/);
  expect(wire.calls).toEqual([]);
  expect(inspect(semaphore)).toBe("Semaphore { name: 'job', limit: 2 }");
});

test("call takes the client's cluster, unless its input names a cluster or a node", async ({ fleet }) => {
  const { tenure } = await fleet.client({ cluster: "edge" });
  await tenure.takeLease(name);
  const { node } = await fleet.raw("joinCluster", { nodeId: "a", cluster: "core" });
  expect((await tenure.call("getLease", { name })).lease?.cluster).toBe("edge");
  expect((await tenure.call("getLease", { name, cluster: "default" })).lease).toBeNull();
  expect((await tenure.call("acquireLease", { name, holder: "a", node })).lease.cluster).toBe("core");
});
