import { hostname } from "node:os";
import { describe, expect } from "vitest";
import { PermanentLockingError, TemporaryLockingError } from "../../shared/client/index.ts";
import { SKEW_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { always, everything, loseReply, throttle } from "../support/wire.ts";

const EXPIRE_MS = 300_000;

async function server(fleet, options?) {
  const made = await fleet.client();
  return { ...made, locker: made.tenure.locker(options), tx: {} };
}

const two = (fleet) => Promise.all([server(fleet), server(fleet)]);
const temporary = (code, more = {}) => ({ name: "TemporaryLockingError", code, ...more });
const granted = { token: expect.any(Number) };
const failureOf = (promise) => promise.then(expect.unreachable, (error) => error);

describe("writeLock", () => {
  test("refuses another process, naming the holder's process and transaction", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    await a.locker.writeLock("x", a.tx);
    await a.locker.writeLock("y", {});
    const x = await failureOf(b.locker.writeLock("x", b.tx));
    const y = await failureOf(b.locker.writeLock("y", b.tx));
    expect(x).toBeInstanceOf(TemporaryLockingError);
    expect(x).toMatchObject({ code: "LEASE_HELD", lockIds: ["x"], retryAfterMs: EXPIRE_MS + SKEW_MS });
    expect(x.message).toContain(`${hostname()}:${process.pid} tx `);
    expect(x.current.holder).not.toBe(y.current.holder);
  });

  test("settles two transactions of one client with no request", async ({ fleet }) => {
    const { locker, tenure, wire, tx } = await server(fleet);
    const first = locker.writeLock("x", tx);
    await expect(locker.writeLock("x", {})).rejects.toMatchObject(temporary("LEASE_HELD"));
    await first;
    await expect(tenure.locker().writeLock("x", {})).rejects.toMatchObject(temporary("LEASE_HELD"));
    expect(wire.operations()).toEqual(["acquireLease"]);
  });

  test("does nothing when the same transaction repeats it", async ({ fleet }) => {
    const { locker, wire, tx } = await server(fleet);
    const [first, second] = await Promise.all(times(2, () => locker.writeLock({ key: "k", column: "c" }, tx)));
    expect([second, await locker.writeLock({ column: "c", key: "k" }, tx)]).toEqual([first, first]);
    expect(wire.operations()).toEqual(["acquireLease"]);
  });

  test("heeds the signal of a repeat that waits on the first call", async ({ fleet }) => {
    const { locker, wire, tx } = await server(fleet);
    const goOn = wire.hold("acquireLease", "reply");
    const first = locker.writeLock("x", tx);
    const signal = AbortSignal.abort(new Error("enough"));
    await expect(fleet.run(locker.writeLock("x", tx, { signal }), 0)).rejects.toThrow("enough");
    await expect(fleet.run(locker.checkLocks(tx, { signal }), 0)).rejects.toThrow("enough");
    await goOn();
    expect(await first).toEqual(granted);
  });

  test("keeps apart IDs that look alike, clusters, and users' leases", async ({ fleet }) => {
    const { locker, tenure } = await server(fleet);
    await fleet.raw("acquireLease", { name: "a", holder: "user", ttlMs: EXPIRE_MS });
    const long = "k".repeat(512);
    const pairs = [
      ["a", ""],
      ["a:b", "c"],
      ["a", "b:c"],
      [long, "1"],
      [long, "2"],
    ];
    for (const id of ["a", '["a",""]', long, ...pairs.map(([key, column]) => ({ key, column }))])
      expect(await locker.writeLock(id, {})).toEqual(granted);
    expect(await tenure.locker({ cluster: "other" }).writeLock("a", {})).toEqual(granted);
  });

  test("that fails leaves no local claim, and earlier locks held", async ({ fleet }) => {
    const { locker, wire, tx } = await server(fleet);
    await locker.writeLock("x", tx);
    wire.inject(everything, throttle, always);
    await expect(fleet.run(locker.writeLock("y", tx))).rejects.toMatchObject(temporary("UNAVAILABLE"));
    wire.heal();
    expect(await locker.writeLock("y", {})).toEqual(granted);
    await expect(locker.checkLocks(tx)).resolves.toBeUndefined();
    await expect(locker.writeLock("x", {})).rejects.toMatchObject(temporary("LEASE_HELD"));
  });

  test("does not wait on itself after lost replies, nor keep others waiting", async ({ fleet }) => {
    const [{ locker, wire, tx }, b] = await two(fleet);
    wire.inject("acquireLease", loseReply());
    expect(await fleet.run(locker.writeLock("x", tx))).toEqual(granted);
    for (const id of ["y", "z"]) {
      wire.inject("acquireLease", loseReply(), always);
      await expect(fleet.run(locker.writeLock(id, tx))).rejects.toMatchObject(temporary("OUTCOME_UNKNOWN"));
      wire.heal();
      if (id === "y") expect(await locker.writeLock(id, tx)).toEqual(granted);
    }
    await fleet.advance(5000);
    expect(await b.locker.writeLock("z", b.tx)).toEqual(granted);
    await expect(locker.checkLocks(tx)).resolves.toBeUndefined();
  });

  test("gives no token for a lock that was deleted while it was being taken", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    const taking = failureOf(a.locker.writeLock("x", a.tx));
    await a.locker.deleteLocks(a.tx);
    expect(await taking).toMatchObject(temporary("LEASE_LOST"));
    expect(await b.locker.writeLock("x", b.tx)).toEqual(granted);
  });
});

describe("checkLocks", () => {
  test("only reads, in batches, afresh each time", async ({ fleet }) => {
    const { locker, wire, tx } = await server(fleet);
    await locker.checkLocks(tx);
    const [first] = await Promise.all(times(101, (index) => locker.writeLock(`${index}`, tx)));
    await locker.checkLocks(tx);
    await fleet.raw("releaseLease", { name: 'tenure:lock:"0"', token: first.token });
    await expect(locker.checkLocks(tx)).rejects.toMatchObject(temporary("LEASE_LOST", { lockIds: ["0"] }));
    expect(tally(wire.operations())).toEqual({ acquireLease: 101, checkLeases: 4 });
  });

  test("names each expired lock, which taking it again does not revive", async ({ fleet }) => {
    const { locker, tx } = await server(fleet, { lockExpireMs: 10_000 });
    const lockIds = ["x", { key: "k", column: "c" }];
    for (const id of lockIds) await locker.writeLock(id, tx);
    await fleet.advance(5000);
    await locker.writeLock("fresh", tx);
    await fleet.advance(5000);
    await locker.writeLock("x", tx);
    const message = 'expired or lost: "x", {"key":"k","column":"c"}';
    await expect(locker.checkLocks(tx)).rejects.toMatchObject(temporary("LEASE_LOST", { lockIds, message }));
  });

  test("goes by the injected clock, read again after the reply", async ({ fleet }) => {
    let now = 0;
    const { locker, wire, tx } = await server(fleet, { clock: { now: () => now } });
    await locker.writeLock("x", tx);
    wire.inject("checkLeases", (deliver) => {
      now = EXPIRE_MS;
      return deliver();
    });
    await expect(locker.checkLocks(tx)).rejects.toMatchObject(temporary("LEASE_LOST"));
  });

  test("does not vouch for locks that were deleted while it waited", async ({ fleet }) => {
    const { locker, wire, tx } = await server(fleet);
    await locker.writeLock("x", tx);
    const goOn = wire.hold("checkLeases", "reply");
    const checking = failureOf(locker.checkLocks(tx));
    await fleet.settle();
    await locker.deleteLocks(tx);
    await goOn();
    expect(await checking).toMatchObject(temporary("LEASE_LOST"));
  });
});

describe("deleteLocks", () => {
  test("frees x and y at once when a transaction fails on z and rolls back", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    await b.locker.writeLock("z", b.tx);
    for (const id of ["x", "y"]) await a.locker.writeLock(id, a.tx);
    await expect(a.locker.writeLock("z", a.tx)).rejects.toMatchObject(temporary("LEASE_HELD"));
    await a.locker.deleteLocks(a.tx);
    expect([await b.locker.writeLock("x", b.tx), await a.locker.writeLock("y", {})]).toEqual([granted, granted]);
    await expect(b.locker.checkLocks(b.tx)).resolves.toBeUndefined();
  });

  test("goes on past a failure, and a repeat sends only what failed", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    for (const id of ["x", "y", "z"]) await a.locker.writeLock(id, a.tx);
    a.wire.inject(({ input }) => input.name.endsWith('"x"'), throttle, always);
    await expect(fleet.run(a.locker.deleteLocks(a.tx))).rejects.toMatchObject(
      temporary("UNAVAILABLE", { lockIds: ["x"] }),
    );
    for (const id of ["y", "z"]) expect(await b.locker.writeLock(id, b.tx)).toEqual(granted);
    a.wire.heal();
    const from = a.wire.calls.length;
    await a.locker.deleteLocks(a.tx);
    await a.locker.deleteLocks(a.tx);
    expect(a.wire.operations(from)).toEqual(["releaseLease"]);
    expect(await b.locker.writeLock("x", b.tx)).toEqual(granted);
  });

  test("spares a successor who came while its reply was lost", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    await a.locker.writeLock("x", a.tx);
    a.wire.inject(
      "releaseLease",
      loseReply(() => b.locker.writeLock("x", b.tx)),
    );
    await fleet.run(a.locker.deleteLocks(a.tx));
    await expect(a.locker.writeLock("x", a.tx)).rejects.toMatchObject(temporary("LEASE_HELD"));
  });

  test("after an expiry spares the successor's lock and local claim, whose token is higher", async ({ fleet }) => {
    const { locker, wire, tx } = await server(fleet);
    const successor = {};
    const { token } = await locker.writeLock("x", tx);
    await fleet.advance(EXPIRE_MS + SKEW_MS);
    expect((await locker.writeLock("x", successor)).token).toBeGreaterThan(token);
    await locker.deleteLocks(tx);
    const from = wire.calls.length;
    await expect(locker.writeLock("x", {})).rejects.toMatchObject(temporary("LEASE_HELD"));
    await locker.checkLocks(successor);
    expect(wire.operations(from)).toEqual(["checkLeases"]);
  });
});

describe("errors", () => {
  test("held by another, lost and service down are three answers", async ({ fleet }) => {
    const [a, b] = await two(fleet);
    await a.locker.writeLock("x", a.tx);
    await fleet.advance(EXPIRE_MS + SKEW_MS);
    await b.locker.writeLock("x", b.tx);
    const held = await failureOf(a.locker.writeLock("x", {}));
    const lost = await failureOf(a.locker.checkLocks(a.tx));
    b.wire.cutOff();
    const down = await failureOf(fleet.run(b.locker.checkLocks(b.tx)));
    expect([held, lost, down]).toMatchObject(
      ["LEASE_HELD", "LEASE_LOST", "UNAVAILABLE"].map((code) => temporary(code)),
    );
    expect(held.message).toContain(held.current.holder.slice(0, 80));
  });

  for (const [what, status, type] of [
    ["denied access", 403, "AccessDeniedException"],
    ["a broken deployment", 404, "ResourceNotFoundException"],
  ] as const) {
    test(`${what} is permanent`, async ({ fleet }) => {
      const { locker, wire, tx } = await server(fleet);
      await locker.writeLock("x", tx);
      const reply = { status, headers: { "x-amzn-errortype": type }, body: '{"message":"No"}' };
      wire.inject(everything, async () => reply, always);
      for (const call of [() => locker.writeLock("y", tx), () => locker.checkLocks(tx), () => locker.deleteLocks(tx)])
        await expect(fleet.run(call())).rejects.toBeInstanceOf(PermanentLockingError);
    });
  }

  test("a bad argument is permanent and named, and changes nothing", async ({ fleet }) => {
    const { locker, tenure, wire, tx } = await server(fleet);
    await locker.writeLock("held", tx);
    for (const [name, call] of [
      ["lockId", () => locker.writeLock("", tx)],
      ["lockId", () => locker.writeLock(null, tx)],
      ["lockId.key", () => locker.writeLock({ column: "c" }, tx)],
      ["lockId.column", () => locker.writeLock({ key: "k" }, tx)],
      ["tx", () => locker.writeLock("x", "tx")],
      ["tx", () => locker.checkLocks()],
      ["tx", () => locker.deleteLocks(null)],
      ["signal", () => locker.writeLock("x", tx, { signal: "stop" })],
      ["timeoutMs", () => locker.checkLocks(tx, { timeoutMs: -1 })],
      ["options", () => locker.deleteLocks(tx, 5)],
      ["lockExpireMs", async () => tenure.locker({ lockExpireMs: 0 })],
      ["clock", async () => tenure.locker({ clock: {} })],
    ] as const) {
      await expect(call()).rejects.toMatchObject({
        name: "PermanentLockingError",
        code: "INVALID_INPUT",
        message: expect.stringContaining(name),
      });
    }
    await locker.checkLocks(tx);
    expect(wire.operations()).toEqual(["acquireLease", "checkLeases"]);
  });
});

test("checkLocks rejects, naming the lock, if a writeLock that it waited for has failed", async ({ fleet }) => {
  const [a, b] = await two(fleet);
  await b.locker.writeLock("taken", b.tx);
  await a.locker.writeLock("free", a.tx);
  const pending = failureOf(a.locker.writeLock("taken", a.tx));
  expect(await failureOf(a.locker.checkLocks(a.tx))).toMatchObject(temporary("LEASE_HELD", { lockIds: ["taken"] }));
  expect(await pending).toMatchObject(temporary("LEASE_HELD"));
});
