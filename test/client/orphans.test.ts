import { describe, expect } from "vitest";
import { TenureError } from "../../shared/contract/errors.ts";
import { HOUR_MS, TIMEOUT_MS, tally, httpTest as test } from "../support/fleet.ts";
import { always, loseReply, loseRequest, throttle } from "../support/wire.ts";

const name = "job";
const stored = async (fleet) => (await fleet.raw("getLease", { name })).lease;

/** Gives up on an acquire while its request or its reply is on the way. The result lets that go on. */
async function abandonAcquire(fleet, { leases, wire }, part, reason: unknown = "enough") {
  const goOn = wire.hold("acquireLease", part);
  const stop = new AbortController();
  const taking = leases.takeLease(name, { signal: stop.signal });
  await fleet.settle();
  stop.abort(reason);
  await expect(taking).rejects.toBe(reason);
  return goOn;
}

const member = async (fleet, options = {}) => {
  const made = await fleet.member("a", options);
  return { ...made, leases: made.node };
};
const client = async (fleet) => {
  const made = await fleet.client();
  return { ...made, leases: made.tenure };
};

for (const [kind, party] of Object.entries({ client, node: member })) {
  describe(`on a ${kind}`, () => {
    for (const reason of [new Error("enough"), new TenureError("UNAVAILABLE", "another signal's reason")]) {
      test(`an acquire that is aborted with ${reason.name} after it was applied is released`, async ({ fleet }) => {
        await abandonAcquire(fleet, await party(fleet), "reply", reason);
        expect(await stored(fleet)).not.toBeNull();
        await fleet.advance(1000);
        expect(await stored(fleet)).toBeNull();
      });
    }

    test("does not wait on its own lock after a lost reply", async ({ fleet }) => {
      const { leases, wire } = await party(fleet);
      wire.inject("acquireLease", loseReply());
      const held = await fleet.run(leases.takeLease(name), 500);
      await fleet.advance(2 * TIMEOUT_MS);
      expect([held.isHeld, (await stored(fleet)).token]).toEqual([true, held.token]);
    });

    test("does not wait on an acquire that it gave up, and takes a new token", async ({ fleet }) => {
      const a = await party(fleet);
      await abandonAcquire(fleet, a, "reply");
      const orphan = await stored(fleet);
      const held = await a.leases.takeLease(name);
      await fleet.advance(2 * TIMEOUT_MS);
      expect([held.isHeld, (await stored(fleet)).token]).toEqual([true, held.token]);
      expect(held.token).toBeGreaterThan(orphan.token);
    });

    test("after a failed release it neither waits nor holds that token, which may yet be released", async ({
      fleet,
    }) => {
      const { leases, wire } = await party(fleet);
      const first = await leases.takeLease(name);
      wire.inject("releaseLease", loseRequest, always);
      await expect(fleet.run(first.release())).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
      wire.heal();
      const second = await leases.takeLease(name);
      await fleet.raw("releaseLease", { name, token: first.token });
      expect([first.isHeld, second.isHeld, (await stored(fleet)).token]).toEqual([false, true, second.token]);
    });

    test("a waiter takes its own unanswered acquire when that lands", async ({ fleet }) => {
      const { leases, wire } = await party(fleet);
      const { lease } = await fleet.raw("acquireLease", { name, holder: "other", ttlMs: HOUR_MS });
      const land = wire.hold("acquireLease", "request");
      const taking = leases.takeLease(name, { waitMs: HOUR_MS });
      await fleet.advance(TIMEOUT_MS);
      await fleet.raw("releaseLease", { name, token: lease.token });
      await land();
      const { token } = await stored(fleet);
      expect((await fleet.run(taking, 1000)).token).toBe(token);
    });
  });
}

test("a waiter in doubt still only reads while another holds the lease under the same label", async ({ fleet }) => {
  const [a, twin] = [await client(fleet), await client(fleet)];
  const held = await twin.leases.takeLease(name);
  await abandonAcquire(fleet, a, "request");
  a.wire.inject("acquireLease", loseRequest);
  const tried = await fleet.run(a.leases.takeLease(name, { waitMs: 3000 }));
  expect([tried.acquired, (await stored(fleet)).token]).toEqual([false, held.token]);
  expect(tally(a.wire.operations()).acquireLease).toBeLessThan(8);
});

test("an acquire whose lost attempt only the function saw is looked for too", async ({ fleet }) => {
  const { leases, wire } = await member(fleet);
  wire.inject("acquireLease", async (deliver) => {
    const reply = await deliver();
    return { ...reply, body: reply.body.replace('"lease":', '"mayLandAgain":true,"lease":') };
  });
  for (let round = 0; round < 5; round++) await leases.withLease(name, {}, () => {});
  await fleet.raw("acquireLease", wire.calls.find(({ operation }) => operation === "acquireLease").input);
  expect(await stored(fleet)).not.toBeNull();
  await fleet.advance(1000);
  expect(await stored(fleet)).toBeNull();
});

test("an acquire that lands ten minutes late is released, and the search ends", async ({ fleet }) => {
  const a = await member(fleet, { heartbeatTimeoutMs: 300_000 });
  const timers = a.machine.timers.size;
  const land = await abandonAcquire(fleet, a, "request");
  await fleet.advance(10 * 60_000);
  await land();
  expect(await stored(fleet)).not.toBeNull();
  await fleet.advance(30_000);
  expect(await stored(fleet)).toBeNull();
  await fleet.advance(HOUR_MS / 2);
  expect(a.machine.timers.size).toBe(timers);
});

test("an acquire that lands as its node turns late is released when the node resumes, however late", async ({
  fleet,
}) => {
  const a = await member(fleet, { heartbeatTimeoutMs: 300_000 });
  const land = await abandonAcquire(fleet, a, "request");
  a.wire.inject("heartbeat", throttle, always);
  a.machine.isPaused = true;
  await land();
  await fleet.advance(HOUR_MS);
  a.machine.isPaused = false;
  await fleet.advance(60_000);
  a.wire.heal();
  await fleet.advanceUntil(() => a.node.isAlive);
  await fleet.advance(30_000);
  expect([a.events, await stored(fleet)]).toEqual([["suspended", "resumed"], null]);
});

test("an acquire that a suspension cuts short is released", async ({ fleet }) => {
  const { node, wire } = await member(fleet, { heartbeatTimeoutMs: 1000 });
  wire.hold("acquireLease", "reply");
  wire.inject("heartbeat", throttle, always);
  await expect(fleet.run(node.takeLease(name))).rejects.toThrow("is suspended");
  wire.heal();
  await fleet.advance(2000);
  expect([node.isAlive, await stored(fleet)]).toEqual([true, null]);
});

test("a failed release is repeated until it succeeds", async ({ fleet }) => {
  const { node, wire } = await member(fleet);
  wire.inject("releaseLease", throttle, always);
  await fleet.run(node.withLease(name, {}, () => {}));
  await fleet.advance(TIMEOUT_MS);
  expect(await stored(fleet)).not.toBeNull();
  wire.heal();
  await fleet.advance(TIMEOUT_MS);
  expect(await stored(fleet)).toBeNull();
});

test("a node that leaves during an acquire leaves no timer behind", async ({ fleet }) => {
  const { node, wire, machine } = await member(fleet);
  wire.hold("acquireLease", "reply");
  const taking = node.takeLease(name).catch((error) => error);
  await fleet.settle();
  await node.leave();
  expect([(await taking).code, machine.timers.size, await stored(fleet)]).toEqual(["UNAVAILABLE", 0, null]);
});
