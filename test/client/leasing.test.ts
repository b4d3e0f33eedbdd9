import { describe, expect } from "vitest";
import { MissedHeartbeatError } from "../../shared/client/index.ts";
import { HOUR_MS, SKEW_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { always, everything, loseReply, loseRequest, throttle } from "../support/wire.ts";

const PERIOD_MS = 10_000;

async function server(fleet, options?) {
  const made = await fleet.client();
  return { ...made, leasing: made.tenure.leasing(options) };
}

const two = (fleet) => Promise.all([server(fleet), server(fleet)]);

/** Leaves "a" fenced, though the term of its lease "long" goes on. */
async function fenceWithTermLeft(fleet, a, b, beforeFence = async () => {}) {
  await a.leasing.acquire("short", "a", PERIOD_MS);
  await a.leasing.acquire("long", "a", HOUR_MS);
  await b.leasing.acquire("own", "b", HOUR_MS);
  await beforeFence();
  await fleet.advance(PERIOD_MS + SKEW_MS);
  expect(await b.leasing.acquire("short", "b", PERIOD_MS)).toBe(true);
}

describe("acquire", () => {
  test("is true if claimed or already the owner's, and false if another's", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    expect(await a.leasing.acquire("x", "a", PERIOD_MS)).toBe(true);
    const { lease } = await fleet.raw("getLease", { name: "x" });
    expect(await a.leasing.acquire("x", "a", PERIOD_MS)).toBe(true);
    expect(await a.leasing.acquire("x", "c", PERIOD_MS)).toBe(false);
    expect(await b.leasing.acquire("x", "b", PERIOD_MS)).toBe(false);
    expect((await fleet.raw("getLease", { name: "x" })).lease.token).toBe(lease.token);
  });

  test("joins once for calls made together, and keeps clusters apart", async ({ fleet }) => {
    const { leasing, wire, tenure } = await server(fleet);
    const got = await Promise.all(["x", "x", "y"].map((name) => leasing.acquire(name, "a", PERIOD_MS)));
    expect([got, tally(wire.operations()).joinCluster]).toEqual([[true, true, true], 1]);
    expect(await tenure.leasing({ cluster: "other" }).acquire("x", "b", PERIOD_MS)).toBe(true);
  });

  test("lasts its timeout, with nothing sent in the background", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    await b.leasing.acquire("own", "b", HOUR_MS);
    await a.leasing.acquire("x", "a", PERIOD_MS);
    await fleet.advance(PERIOD_MS + SKEW_MS - 1);
    expect(await b.leasing.acquire("x", "b", PERIOD_MS)).toBe(false);
    await fleet.advance(1);
    expect(await b.leasing.acquire("x", "b", PERIOD_MS)).toBe(true);
    expect([a.wire.operations(), a.machine.timers.size]).toEqual([["joinCluster", "acquireLease"], 0]);
  });

  test("lasts as long as heartbeats go on", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    await a.leasing.acquire("x", "a", PERIOD_MS);
    for (let beat = 0; beat < 6; beat++) {
      await fleet.advance(PERIOD_MS / 2);
      expect(await a.leasing.renewAllLeases(PERIOD_MS, "a")).toBe(1);
      expect(await b.leasing.acquire("x", "b", HOUR_MS)).toBe(false);
    }
  });

  test("starts a new term when it is repeated", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    await a.leasing.acquire("x", "a", PERIOD_MS);
    await a.leasing.acquire("x", "a", 3 * PERIOD_MS);
    await fleet.advance(2 * PERIOD_MS);
    expect(await b.leasing.acquire("x", "b", PERIOD_MS)).toBe(false);
    expect((await fleet.raw("getLease", { name: "x" })).lease.holder).toBe("a");
  });

  test("rejects while an earlier run lives, then joins with the later call's timeout", async ({ fleet }) => {
    const [earlier, later] = await two(fleet);
    await earlier.leasing.acquire("x", "a", PERIOD_MS);
    await expect(later.leasing.acquire("x", "a", HOUR_MS)).rejects.toMatchObject({ code: "NODE_ID_IN_USE" });
    await fleet.advance(PERIOD_MS + SKEW_MS);
    expect(await later.leasing.acquire("x", "a", PERIOD_MS)).toBe(true);
    expect((await fleet.raw("getNode", { nodeId: "a" })).node.expiresAt).toBe(fleet.clock.now + PERIOD_MS);
  });

  test("rejects while a term that an earlier run was promised goes on", async ({ fleet }) => {
    const [earlier, later] = await two(fleet);
    await earlier.leasing.acquire("short", "a", PERIOD_MS);
    await earlier.leasing.acquire("long", "a", HOUR_MS);
    await fleet.advance(PERIOD_MS + SKEW_MS);
    await expect(later.leasing.acquire("long", "a", PERIOD_MS)).rejects.toMatchObject({
      code: "LEASE_HELD",
      retryAfterMs: HOUR_MS - PERIOD_MS,
    });
  });

  test("after a silence revives no other lapsed lease, and does not hide the miss", async ({ fleet }) => {
    const { leasing } = await server(fleet);
    for (const name of ["x", "y"]) await leasing.acquire(name, "a", PERIOD_MS);
    await fleet.advance(2 * PERIOD_MS);
    expect(await leasing.acquire("x", "a", PERIOD_MS)).toBe(true);
    expect(await fleet.raw("getLease", { name: "y" })).toMatchObject({ lease: null });
    await expect(leasing.renewAllLeases(PERIOD_MS, "a")).rejects.toBeInstanceOf(MissedHeartbeatError);
    expect(await leasing.renewAllLeases(PERIOD_MS, "a")).toBe(2);
  });

  test("after a silence with nothing held is no miss", async ({ fleet }) => {
    const { leasing } = await server(fleet);
    await leasing.renewAllLeases(PERIOD_MS, "a");
    await fleet.advance(2 * PERIOD_MS);
    await leasing.acquire("x", "a", PERIOD_MS);
    expect([await leasing.findOwner("x"), await leasing.renewAllLeases(PERIOD_MS, "a")]).toEqual(["a", 1]);
  });

  test("takes back the owner's own lease after a fence", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    await fenceWithTermLeft(fleet, a, b);
    await expect(a.leasing.renewAllLeases(PERIOD_MS, "a")).rejects.toBeInstanceOf(MissedHeartbeatError);
    expect(await a.leasing.renewAllLeases(PERIOD_MS, "a")).toBe(0);
    expect(await a.leasing.acquire("long", "a", PERIOD_MS)).toBe(true);
    expect(await a.leasing.acquire("short", "a", PERIOD_MS)).toBe(false);
    expect(await a.leasing.renewAllLeases(PERIOD_MS, "a")).toBe(1);
  });

  for (const operation of ["joinCluster", "acquireLease"]) {
    test(`does not wait on itself when replies to ${operation} are lost`, async ({ fleet }) => {
      const { leasing, wire } = await server(fleet);
      wire.inject(operation, loseReply());
      expect(await fleet.run(leasing.acquire("x", "a", HOUR_MS))).toBe(true);
      wire.inject(operation, loseReply(), always);
      await expect(fleet.run(leasing.acquire("y", "b", HOUR_MS))).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
      wire.heal();
      expect(await leasing.acquire("y", "b", HOUR_MS)).toBe(true);
      await fleet.advance(PERIOD_MS);
      expect(await leasing.renewAllLeases(HOUR_MS, "b")).toBe(1);
    });
  }

  test("gives back a lease that was granted after its caller aborted", async ({ fleet }) => {
    const { leasing, wire } = await server(fleet);
    const controller = new AbortController();
    wire.hold("acquireLease", "reply");
    const got = leasing.acquire("x", "a", HOUR_MS, { signal: controller.signal });
    await fleet.settle();
    expect(await leasing.findOwner("x")).toBe("a");
    controller.abort(new Error("enough"));
    await expect(got).rejects.toThrow("enough");
    await fleet.advance(1000);
    expect(await leasing.findOwner("x")).toBeNull();
  });
});

describe("release", () => {
  test("gives up the owner's lease, and nobody else's", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    await a.leasing.acquire("x", "a", PERIOD_MS);
    await b.leasing.release("x", "b");
    await b.leasing.release("unknown", "b");
    expect(await b.leasing.findOwner("x")).toBe("a");
    a.wire.inject("releaseLease", loseReply());
    await fleet.run(a.leasing.release("x", "a"));
    expect(await b.leasing.acquire("x", "b", PERIOD_MS)).toBe(true);
    await a.leasing.release("x", "a");
    expect(await b.leasing.findOwner("x")).toBe("b");
  });

  test("works from another process, and the count shows it", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    await a.leasing.acquire("x", "a", PERIOD_MS);
    await b.leasing.release("x", "a");
    expect(await a.leasing.renewAllLeases(PERIOD_MS, "a")).toBe(0);
    const from = a.wire.calls.length;
    await a.leasing.renewAllLeases(PERIOD_MS, "a");
    expect(a.wire.operations(from)).toEqual(["heartbeat"]);
  });

  test("that failed is finished in the background, even after a fence", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    await fenceWithTermLeft(fleet, a, b, async () => {
      a.wire.inject("releaseLease", throttle, always);
      await expect(fleet.run(a.leasing.release("long", "a"))).rejects.toMatchObject({ code: "UNAVAILABLE" });
    });
    await expect(a.leasing.renewAllLeases(PERIOD_MS, "a")).rejects.toBeInstanceOf(MissedHeartbeatError);
    a.wire.heal();
    await fleet.advance(PERIOD_MS);
    expect(await b.leasing.acquire("long", "b", PERIOD_MS)).toBe(true);
  });
});

describe("finding", () => {
  test("findOwner is null once heartbeats are missed, even within the term", async ({ fleet }) => {
    const { leasing } = await server(fleet);
    expect(await leasing.findOwner("x")).toBeNull();
    await leasing.renewAllLeases(PERIOD_MS, "a");
    await leasing.acquire("x", "a", HOUR_MS);
    expect(await leasing.findOwner("x")).toBe("a");
    await fleet.advance(PERIOD_MS);
    expect(await leasing.findOwner("x")).toBeNull();
  });

  test("findPreviousOwner is the last whose grant ended, by release or by lapse", async ({ fleet }) => {
    const { leasing } = await server(fleet);
    await leasing.acquire("x", "a", PERIOD_MS);
    expect(await leasing.findPreviousOwner("x")).toBeNull();
    await leasing.release("x", "a");
    expect(await leasing.findPreviousOwner("x")).toBe("a");
    await leasing.acquire("x", "b", PERIOD_MS);
    expect(await leasing.findPreviousOwner("x")).toBe("a");
    await fleet.advance(PERIOD_MS);
    expect(await leasing.findPreviousOwner("x")).toBe("b");
  });

  test("findExpiredLeases lists the silent after the grace period, fenced or not", async ({ fleet }) => {
    const { leasing } = await server(fleet);
    await leasing.acquire("x", "a", PERIOD_MS);
    await leasing.acquire("y", "b", PERIOD_MS);
    await leasing.acquire("z", "c", HOUR_MS);
    await fleet.advance(PERIOD_MS + 4999);
    expect(await leasing.findExpiredLeases(5000)).toEqual([]);
    await fleet.advance(1);
    expect(await leasing.acquire("x", "c", PERIOD_MS)).toBe(true);
    expect(await leasing.findExpiredLeases(5000)).toEqual(["a", "b"]);
    await expect(leasing.renewAllLeases(PERIOD_MS, "b")).rejects.toBeInstanceOf(MissedHeartbeatError);
    expect(await leasing.findExpiredLeases(0)).toEqual(["a"]);
  });
});

describe("renewAllLeases", () => {
  test("is one heartbeat, and counts exactly", async ({ fleet }) => {
    const { leasing, wire } = await server(fleet);
    await Promise.all(times(102, (index) => leasing.acquire(`${index}`, "a", PERIOD_MS)));
    await leasing.acquire("another's", "b", PERIOD_MS);
    await leasing.release("0", "a");
    const from = wire.calls.length;
    expect(await leasing.renewAllLeases(PERIOD_MS, "a")).toBe(101);
    expect(tally(wire.operations(from))).toEqual({ heartbeat: 1, checkLeases: 2 });
  });

  for (const side of ["the caller's", "the service's"]) {
    test(`rejects if late by ${side} count alone, and records the heartbeat`, async ({ fleet }) => {
      const { leasing, machine } = await server(fleet);
      await leasing.acquire("x", "a", PERIOD_MS);
      if (side === "the caller's") machine.wallOffsetMs = PERIOD_MS;
      else {
        await fleet.advance(PERIOD_MS);
        machine.wallOffsetMs = machine.monotonicOffsetMs = -PERIOD_MS;
      }
      const missed = { name: "MissedHeartbeatError", code: "LEASE_LOST", owner: "a" };
      await expect(leasing.renewAllLeases(2 * PERIOD_MS, "a")).rejects.toMatchObject(missed);
      await fleet.advance(2 * PERIOD_MS - 1);
      expect([await leasing.findOwner("x"), await leasing.renewAllLeases(PERIOD_MS, "a")]).toEqual(["a", 1]);
    });
  }

  test("takes neither a lost reply nor one failed heartbeat for a miss", async ({ fleet }) => {
    const { leasing, wire } = await server(fleet);
    await leasing.acquire("x", "a", HOUR_MS);
    wire.inject("heartbeat", loseRequest, always);
    await expect(fleet.run(leasing.renewAllLeases(HOUR_MS, "a"))).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
    wire.heal();
    wire.inject("heartbeat", loseReply());
    expect(await fleet.run(leasing.renewAllLeases(HOUR_MS, "a"))).toBe(1);
  });
});

const everyCall = (leasing, options?) => [
  leasing.acquire("x", "a", PERIOD_MS, options),
  leasing.release("y", "a", options),
  leasing.findOwner("x", options),
  leasing.findPreviousOwner("x", options),
  leasing.renewAllLeases(PERIOD_MS, "a", options),
  leasing.findExpiredLeases(0, options),
];

test("in an outage every method rejects, and none answers false or null", async ({ fleet }) => {
  const { leasing, wire } = await server(fleet);
  wire.inject(everything, throttle, always);
  const results = await fleet.run(Promise.allSettled(everyCall(leasing)));
  expect(results).toMatchObject(times(6, () => ({ reason: { code: "UNAVAILABLE" } })));
});

test("a bad argument is named, and nothing is sent", async ({ fleet }) => {
  const { leasing, wire, tenure } = await server(fleet);
  for (const [name, call] of [
    ["name", () => leasing.acquire("", "a", 1000)],
    ["name", () => leasing.acquire("tenure:lock:x", "a", 1000)],
    ["owner", () => leasing.acquire("x", "", 1000)],
    ["leaseTimeoutMs", () => leasing.acquire("x", "a", 0)],
    ["name", () => leasing.release(7, "a")],
    ["owner", () => leasing.release("x")],
    ["name", () => leasing.findOwner("")],
    ["name", () => leasing.findPreviousOwner(null)],
    ["healthCheckPeriodMs", () => leasing.renewAllLeases(99, "a")],
    ["owner", () => leasing.renewAllLeases(1000)],
    ["gracePeriodMs", () => leasing.findExpiredLeases(-1)],
    ["cluster", async () => tenure.leasing({ cluster: "" })],
  ] as const) {
    await expect(call()).rejects.toMatchObject({ code: "INVALID_INPUT", message: expect.stringContaining(name) });
  }
  const named = { reason: { code: "INVALID_INPUT", message: expect.stringContaining("signal") } };
  expect(await Promise.allSettled(everyCall(leasing, { signal: "stop" }))).toMatchObject(times(6, () => named));
  expect(wire.calls).toEqual([]);
});

describe("a lease that is shorter than its owner's first", () => {
  const SHORT_MS = 2000;
  async function both(fleet) {
    const [a, b] = await two(fleet);
    await a.leasing.acquire("long", "a", HOUR_MS / 2);
    await a.leasing.acquire("short", "a", SHORT_MS);
    return { a, takes: (name: string) => b.leasing.acquire(name, "b", HOUR_MS) };
  }

  test("ends at its own timeout, and the longer one goes on", async ({ fleet }) => {
    const { a, takes } = await both(fleet);
    await fleet.advance(SHORT_MS + SKEW_MS - 1);
    expect(await takes("short")).toBe(false);
    await fleet.advance(1);
    expect({ short: await takes("short"), long: await takes("long") }).toEqual({ short: true, long: false });
    await expect(a.leasing.renewAllLeases(PERIOD_MS, "a")).rejects.toThrow(MissedHeartbeatError);
    expect(await a.leasing.renewAllLeases(PERIOD_MS, "a")).toBe(1);
  });

  test("lasts for each heartbeat's period, and no longer", async ({ fleet }) => {
    const { a, takes } = await both(fleet);
    for (const _ of times(3, String)) {
      expect(await a.leasing.renewAllLeases(PERIOD_MS, "a")).toBe(2);
      await fleet.advance(PERIOD_MS - 1);
    }
    expect(await takes("short")).toBe(false);
    await fleet.advance(SKEW_MS + 1);
    expect(await takes("short")).toBe(true);
  });

  test("is left to the heartbeat once that lasts no longer than it should", async ({ fleet }) => {
    const { a, takes } = await both(fleet);
    await a.leasing.renewAllLeases(HOUR_MS, "a");
    await fleet.advance(HOUR_MS - 1);
    const calls = a.wire.calls.length;
    expect(await a.leasing.renewAllLeases(HOUR_MS, "a")).toBe(2);
    expect(a.wire.operations(calls)).toEqual(["heartbeat", "checkLeases"]);
    await fleet.advance(HOUR_MS - 1);
    expect(await takes("short")).toBe(false);
  });
});
