import { getEventListeners, once } from "node:events";
import { describe, expect } from "vitest";
import { reservedName } from "../../shared/client/locks/names.ts";
import { SKEW_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { always, everything, loseRequest, throttle } from "../support/wire.ts";

const THIRD_MS = Math.ceil(TIMEOUT_MS / 3);
const name = "job";
const stored = async (fleet) => (await fleet.raw("getLease", { name })).lease;
const untilAborted = ({ signal }) => once(signal, "abort");
const never = () => expect.unreachable("the callback ran");

for (const kind of ["client", "node"]) {
  const party = async (fleet, id) => {
    const made = await (kind === "node" ? fleet.member(id) : fleet.client());
    return { ...made, leases: made.node ?? made.tenure };
  };

  describe(`on a ${kind}`, () => {
    test("holds for three terms, releases, and leaves no timer or listener", async ({ fleet }) => {
      const { leases, machine, errors } = await party(fleet, "a");
      const timers = machine.timers.size;
      const { signal } = new AbortController();
      const held = await leases.withLease(name, { signal }, async (held) => {
        await fleet.advance(3 * TIMEOUT_MS);
        expect([held.signal.aborted, (await stored(fleet)).token]).toEqual([false, held.token]);
        return held;
      });
      expect([held.signal.aborted, await stored(fleet), errors]).toEqual([true, null, []]);
      await (await leases.takeLease(name, { signal })).release();
      expect([machine.timers.size, getEventListeners(signal, "abort")]).toEqual([timers, []]);
    });

    test("acquire, release and acquire at once: still held three terms later", async ({ fleet }) => {
      const { leases } = await party(fleet, "a");
      const first = await leases.takeLease(name);
      await first.release();
      const second = await leases.takeLease(name);
      await first.release();
      await fleet.advance(3 * TIMEOUT_MS);
      expect([first.isHeld, second.isHeld, (await stored(fleet)).token]).toEqual([false, true, second.token]);
      expect(second.token).toBeGreaterThan(first.token);
    });

    test("when every call hangs, the signal aborts before another is granted", async ({ fleet }) => {
      const [a, b] = [await party(fleet, "a"), await party(fleet, "b")];
      const held = await a.leases.takeLease(name);
      let abortedAt = Number.NaN;
      held.signal.addEventListener("abort", () => (abortedAt = fleet.clock.now));
      a.wire.cutOff();
      const grantedAt = await fleet.run(b.leases.withLease(name, {}, () => fleet.clock.now));
      expect(grantedAt - abortedAt).toBeGreaterThan(SKEW_MS);
      expect(held.signal.reason.code).toBe("LEASE_LOST");
    });

    test("stopped for a minute: not held on the first look, and told once", async ({ fleet }) => {
      const { leases, machine, errors } = await party(fleet, "a");
      let losses = 0;
      const result = leases.withLease(name, {}, async ({ signal }) => {
        signal.addEventListener("abort", () => losses++);
        machine.isPaused = true;
        await fleet.advance(60_000);
        expect(signal.aborted).toBe(true);
        machine.isPaused = false;
      });
      await expect(result).rejects.toMatchObject({ code: "LEASE_LOST" });
      await fleet.advance(TIMEOUT_MS);
      expect([losses, errors, await stored(fleet)]).toEqual([1, [], null]);
    });

    for (const part of ["request", "reply"] as const) {
      test(`a release overtakes a renewal's ${part}, with no error and no false loss`, async ({ fleet }) => {
        const { leases, wire, errors } = await party(fleet, "a");
        const held = await leases.takeLease(name);
        const goOn = wire.hold(kind === "node" ? "heartbeat" : "renewLease", part);
        await fleet.advance(THIRD_MS);
        await held.release();
        await goOn();
        await fleet.settle();
        expect([await stored(fleet), held.signal.reason.name, errors]).toEqual([null, "AbortError", []]);
      });
    }

    test("held by another, lost and service down are three answers", async ({ fleet }) => {
      const [a, b] = [await party(fleet, "a"), await party(fleet, "b")];
      const lost = a.leases.withLease(name, { holder: "first" }, untilAborted).catch((error) => error);
      await fleet.settle();
      expect(await b.leases.tryWithLease(name, {}, never)).toMatchObject({ acquired: false, holder: "first" });
      for (const { wire } of [a, b]) wire.inject(everything, throttle, always);
      await expect(fleet.run(b.leases.tryWithLease(name, {}, never))).rejects.toMatchObject({ code: "UNAVAILABLE" });
      expect((await fleet.run(lost)).code).toBe("LEASE_LOST");
    });

    test("a waiter reads rather than writes, and wakes at the holder's deadline", async ({ fleet }) => {
      const { leases, wire } = await party(fleet, "a");
      const { lease } = await fleet.raw("acquireLease", { name, holder: "gone", ttlMs: 20_000 });
      const grantedAt = await fleet.run(leases.withLease(name, { pollMs: 60_000 }, () => fleet.clock.now));
      expect([grantedAt, tally(wire.operations()).acquireLease]).toEqual([lease.expiresAt + SKEW_MS, 2]);
    });

    test("a waiter gives up after waitMs or on its signal, behind a local holder or another", async ({ fleet }) => {
      const [a, b] = [await party(fleet, "a"), await party(fleet, "b")];
      await a.leases.takeLease(name, { holder: "first" });
      for (const { leases, machine } of [a, b]) {
        const [start, timers] = [fleet.clock.now, machine.timers.size];
        const tried = await fleet.run(leases.takeLease(name, { waitMs: 500 }));
        expect([tried, fleet.clock.now - start]).toMatchObject([{ acquired: false, holder: "first" }, 500]);
        const stop = new AbortController();
        const waiting = leases.withLease(name, { signal: stop.signal }, never);
        await fleet.advance(100);
        stop.abort("enough");
        await expect(waiting).rejects.toBe("enough");
        expect(machine.timers.size).toBe(timers);
      }
    });

    test("local waiters go in order, one at a time, and never poll", async ({ fleet }) => {
      const { leases, wire } = await party(fleet, "a");
      const log: number[] = [];
      const work = (index) => async () => {
        log.push(index);
        await stored(fleet);
        log.push(index);
      };
      await Promise.all(times(3, (index) => leases.withLease(name, {}, work(index))));
      expect(log).toEqual([0, 0, 1, 1, 2, 2]);
      expect(tally(wire.operations(kind === "node" ? 2 : 0))).toEqual({ acquireLease: 3, releaseLease: 3 });
    });

    test("a failed release is reported, and hides neither the callback's error nor its value", async ({ fleet }) => {
      const { leases, wire, errors } = await party(fleet, "a");
      wire.inject("releaseLease", loseRequest, always);
      await expect(fleet.run(leases.withLease(name, {}, () => Promise.reject("mine")))).rejects.toBe("mine");
      expect(await fleet.run(leases.withLease("other", {}, () => 7))).toBe(7);
      expect(errors.map(({ message }) => message.split(":")[0])).toEqual([
        'could not release "job"',
        'could not release "other"',
      ]);
    });

    test("the caller's signal tells the callback, which keeps the lease until it stops", async ({ fleet }) => {
      const { leases } = await party(fleet, "a");
      const stop = new AbortController();
      const seen = await leases.withLease(name, { signal: stop.signal }, async ({ signal, token }) => {
        stop.abort("enough");
        await fleet.advance(2 * TIMEOUT_MS);
        return [signal.reason, (await stored(fleet)).token === token];
      });
      expect([seen, await stored(fleet)]).toEqual([["enough", true], null]);
    });

    test("the caller's signal releases a taken lease, but reports nothing after closing", async ({ fleet }) => {
      const { tenure, leases, errors } = await party(fleet, "a");
      const [early, late] = [new AbortController(), new AbortController()];
      const held = await leases.takeLease(name, { signal: early.signal });
      await leases.takeLease("other", { signal: late.signal });
      early.abort();
      await fleet.settle();
      await tenure.close();
      late.abort();
      await fleet.settle();
      expect([held.isHeld, await stored(fleet), errors]).toEqual([false, null, []]);
    });

    test("a callback whose first act is to close is told, and no timer is left", async ({ fleet }) => {
      const { tenure, leases, machine } = await party(fleet, "a");
      const result = leases.withLease(name, {}, async ({ signal }) => {
        await tenure.close();
        expect([signal.aborted, machine.timers.size]).toEqual([true, 0]);
      });
      await expect(result).rejects.toMatchObject({ code: "LEASE_LOST" });
    });

    test("keeps nothing for a taken lease that is lost for good", async ({ fleet }) => {
      const { leases, node } = await party(fleet, "a");
      const { signal } = new AbortController();
      const held = await leases.takeLease(name, { signal });
      await (node
        ? fleet.raw("leaveCluster", { node: held.lease.node })
        : fleet.raw("releaseLease", { name, token: held.token }));
      await fleet.advance(THIRD_MS);
      expect([held.signal.reason.code, getEventListeners(signal, "abort")]).toEqual(["LEASE_LOST", []]);
    });

    test("names a reserved name or a bad argument, and sends nothing", async ({ fleet }) => {
      const { leases, wire } = await party(fleet, "a");
      const from = wire.calls.length;
      for (const reserved of [reservedName("lock", "x"), reservedName("singleton", "x")]) {
        await expect(leases.takeLease(reserved)).rejects.toThrow("name must not begin with");
      }
      await expect(leases.takeLease("")).rejects.toThrow("name must be");
      await expect(leases.takeLease(name, { ttlMs: 1 })).rejects.toThrow("ttlMs");
      await expect(leases.withLease(name, never)).rejects.toThrow("callback must be a function");
      await expect(leases.withLease(name, { waitMs: 1 }, never)).rejects.toThrow('"waitMs" is not a field');
      await expect(leases.withLease(name, 5, never)).rejects.toMatchObject({ code: "INVALID_INPUT" });
      expect(wire.operations(from)).toEqual([]);
    });
  });
}

test("holdAtLeastMs keeps others out after a short job, and not after a long one", async ({ fleet }) => {
  const { tenure, machine } = await fleet.client();
  const options = { ttlMs: 3000, holdAtLeastMs: 8000 };
  const start = await tenure.withLease(name, options, () => fleet.clock.now);
  expect([(await stored(fleet)).expiresAt - start, machine.timers.size]).toEqual([8000, 0]);
  await fleet.advance(8000 + SKEW_MS);
  await tenure.withLease(name, options, () => fleet.advance(8000));
  expect(await stored(fleet)).toBeNull();
});

test("a waiter whose own node dies is not told that it holds the lease", async ({ fleet }) => {
  const { node, wire, machine } = await fleet.member("b");
  await fleet.raw("acquireLease", { name, holder: "gone", ttlMs: 1000 });
  const waiting = node.withLease(name, {}, never).catch((error) => error);
  await fleet.settle();
  const reply = wire.hold("acquireLease", "reply");
  await fleet.advanceUntil(() => wire.hanging.size);
  machine.isPaused = true;
  await fleet.advance(60_000);
  await reply();
  expect((await waiting).code).toBe("UNAVAILABLE");
  machine.isPaused = false;
  await fleet.advanceUntil(() => node.isAlive);
  expect(await stored(fleet)).toBeNull();
});

test("a taken lease comes back with its node, unless a release was tried", async ({ fleet }) => {
  const { node, wire } = await fleet.member("a");
  const [kept, dropped] = [await node.takeLease("kept"), await node.takeLease(name)];
  if (!kept.acquired || !dropped.acquired) return expect.unreachable();
  const { signal } = kept;
  wire.inject(everything, throttle, always);
  await fleet.advance(TIMEOUT_MS);
  await expect(fleet.run(dropped.release())).rejects.toMatchObject({ code: "UNAVAILABLE" });
  wire.heal();
  await fleet.advanceUntil(() => node.isAlive);
  expect([signal.aborted, kept.signal.aborted, kept.isHeld, dropped.isHeld]).toEqual([true, false, true, false]);
});

test("leaving waits for a callback whose first act is to leave", async ({ fleet }) => {
  const { node } = await fleet.member("a");
  const seen = await node.withLease(name, {}, async ({ signal }) => {
    void node.leave();
    await fleet.settle();
    return [signal.aborted, (await stored(fleet))?.holder];
  });
  await node.leave();
  expect(seen).toEqual([true, "a"]);
});

test("[scale] a node that holds 1,000 leases sends one heartbeat for all of them", async ({ fleet }) => {
  const { node, wire, machine } = await fleet.member("a");
  await fleet.settle();
  const timers = machine.timers.size;
  const held = await Promise.all(times(1000, (index) => node.takeLease(`job-${index}`)));
  const from = wire.calls.length;
  await fleet.advance(9 * THIRD_MS);
  expect({ calls: tally(wire.operations(from)), timers: machine.timers.size }).toEqual({
    calls: { heartbeat: 9 },
    timers,
  });
  expect(held.filter((each) => each.acquired && each.isHeld)).toHaveLength(1000);
  const leases = held.slice(-100).map(({ lease: { name, token } }) => ({ name, token }));
  expect((await fleet.raw("checkLeases", { leases })).lost).toEqual([]);
});
