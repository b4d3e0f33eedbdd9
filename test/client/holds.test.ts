import { describe, expect } from "vitest";
import { type Fleet, HOUR_MS, SKEW_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { always, hang, loseReply, throttle } from "../support/wire.ts";

const ttlMs = 20_000;
const stored = async (fleet: Fleet) => (await fleet.raw("retrieveRecord", { primaryKey: "k" })).record;

async function holder(fleet: Fleet) {
  const member = await fleet.member("a");
  const hold = await member.node.holdRecord("k", { ttlMs, attributes: { n: "1" } });
  return { ...member, hold };
}

test("a hold is renewed at about half its life, with its token, sequence and content", async ({ fleet }) => {
  const { hold, wire } = await holder(fleet);
  const first = await stored(fleet);
  expect(hold).toMatchObject({ owned: true, outcome: "CREATED", token: first.owner.token, record: first });
  await fleet.advance(0.4 * ttlMs);
  expect(await stored(fleet)).toEqual(first);
  await fleet.advance(0.1 * ttlMs);
  expect((await stored(fleet)).revision).toBe(first.revision + 1);
  await fleet.advance(4 * ttlMs);
  expect(await stored(fleet)).toMatchObject({ owner: first.owner, sequence: 1, attributes: { n: "1" } });
  expect([hold.isHeld, tally(wire.operations()).updateRecord]).toEqual([true, 9]);
});

test("checking a hold, or asking for it again, costs no request", async ({ fleet }) => {
  const { node, wire } = await fleet.member("a");
  const [hold, same] = await Promise.all([node.holdRecord("k"), node.holdRecord("k")]);
  expect([same, await node.holdRecord("k"), node.heldRecord("k")].map((each) => each === hold)).toEqual([
    true,
    true,
    true,
  ]);
  expect([hold.isHeld, node.heldRecord("other")]).toEqual([true, undefined]);
  expect(wire.operations()).toEqual(["joinCluster", "listNodes", "getConfig", "claimRecord"]);
});

test("another's record is a returned value that says where to route", async ({ fleet }) => {
  await holder(fleet);
  const other = await (await fleet.member("b")).node.holdRecord("k");
  expect(other).toMatchObject({
    owned: false,
    outcome: "ALREADY_OWNED_BY_OTHER_NODE",
    record: { ownerUris: ["http://a"] },
  });
});

test("each hold has its own ttlMs, and the epoch that the node has when it is made", async ({ fleet }) => {
  const { node, events } = await holder(fleet);
  const { record } = await node.holdRecord("longer", { ttlMs: 2 * ttlMs });
  expect(record.expiresAt - record.updatedAt).toBe(2 * ttlMs);
  await fleet.raw("evictNode", { nodeId: "a" });
  await fleet.advanceUntil(() => events.includes("joined"));
  const later = await node.holdRecord("later", { ttlMs: 2 * ttlMs });
  expect(later).toMatchObject({ isHeld: true, record: { owner: { epoch: node.epoch } } });
});

test("a ttlMs that the skew would use up is refused by name", async ({ fleet }) => {
  const { node } = await fleet.member("a");
  await expect(node.holdRecord("k", { ttlMs: SKEW_MS })).rejects.toThrow("ttlMs must be at least 600");
  expect(await stored(fleet)).toBeNull();
});

describe("No overlap: the signal aborts", () => {
  test("a skew before the expiry, if renewals hang while heartbeats go on", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    const hold = await node.holdRecord("k", { ttlMs: 2000 });
    wire.inject("updateRecord", hang, always);
    await fleet.advanceUntil(() => hold.signal.aborted);
    expect((await stored(fleet)).expiresAt - fleet.clock.now).toBeGreaterThan(SKEW_MS);
    expect([hold.signal.reason.code, node.isAlive, node.heldRecord("k")]).toEqual(["NOT_OWNER", true, undefined]);
    await expect(hold.update({})).rejects.toMatchObject({ code: "NOT_OWNER" });
  });

  test("with the node's term, and the node can hold the record again once it resumes", async ({ fleet }) => {
    const { node, wire } = await fleet.member("a");
    const hold = await node.holdRecord("k");
    // By a listener, since reading `aborted` would itself look at the clock.
    const heard: string[] = [];
    hold.signal.addEventListener("abort", () => heard.push(hold.signal.reason.code));
    wire.cutOff();
    await fleet.advance(TIMEOUT_MS - 1);
    expect([heard.slice(), hold.signal.aborted]).toEqual([["NOT_OWNER"], true]);
    await expect(node.holdRecord("k")).rejects.toMatchObject({ code: "UNAVAILABLE" });
    wire.heal();
    await fleet.advanceUntil(() => node.isAlive);
    expect(await node.holdRecord("k")).toMatchObject({ isHeld: true, token: hold.token });
    expect(hold.isHeld).toBe(false);
  });

  test("at the next renewal, if somebody has overridden the record", async ({ fleet }) => {
    const { hold, node } = await holder(fleet);
    await fleet.raw("storeRecord", { primaryKey: "k", node: { nodeId: "a", epoch: node.epoch } });
    await fleet.advance(ttlMs / 2);
    expect(hold.signal.reason).toMatchObject({ code: "NOT_OWNER" });
  });

  test("before the node's own transfer or delete is sent, and early if its own update shortens the record", async ({
    fleet,
  }) => {
    const { node, wire } = await fleet.member("a");
    await fleet.member("b");
    const [moved, deleted, shortened] = await Promise.all(["m", "d", "k"].map((key) => node.holdRecord(key)));
    await expect(node.deleteRecord("d", { typo: 1 } as never)).rejects.toThrow("typo");
    expect(deleted.isHeld).toBe(true);
    const calls = [node.transferRecords(["m"], "b"), node.deleteRecord("d")];
    expect([moved.isHeld, deleted.isHeld]).toEqual([false, false]);
    await Promise.all(calls);
    await node.updateRecord("k", { ttlMs: 2000 });
    wire.inject("updateRecord", throttle, always);
    await fleet.advance(2000 - SKEW_MS);
    expect(shortened.isHeld).toBe(false);
  });
});

test("a claim whose reply outlasts the node's term gives no hold", async ({ fleet }) => {
  const { node, wire } = await fleet.member("a", { heartbeatTimeoutMs: 1000 });
  const reply = wire.hold("claimRecord", "reply");
  const holding = node.holdRecord("k").catch((error) => error);
  await fleet.settle();
  wire.cutOff();
  await fleet.advance(1000);
  await reply();
  expect(await holding).toMatchObject({ code: "NOT_OWNER" });
});

test("Honest outcome: a claim that went unanswered is not settled by finding the record already mine", async ({
  fleet,
}) => {
  const { node, wire } = await fleet.member("a");
  await node.claimRecord("k");
  const deliver = wire.hold("claimRecord", "request");
  const late = node.claimRecord("k", { attributes: { from: "the lost attempt" } });
  await expect(fleet.run(late)).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
  await node.deleteRecord("k");
  await deliver();
  expect((await stored(fleet)).attributes).toEqual({ from: "the lost attempt" });
});

test("an adopted record that is about to expire is renewed before it is handed over", async ({ fleet }) => {
  const { node } = await fleet.raw("joinCluster", { nodeId: "old" });
  await fleet.raw("createRecord", { primaryKey: "k", node, ttlMs: 100 });
  await fleet.raw("leaveCluster", { node });
  const { hold } = await holder(fleet);
  expect(hold).toMatchObject({ outcome: "RACE_WON_BY_THIS_NODE", isHeld: true });
  expect((await stored(fleet)).expiresAt).toBe(fleet.clock.now + ttlMs);
});

test("updates run in order, past another writer, a lost reply and a failed renewal", async ({ fleet }) => {
  const { hold, wire } = await holder(fleet);
  await fleet.raw("updateRecord", { primaryKey: "k", expectedSequence: 1, additionalKeys: ["x"] });
  wire.inject("updateRecord", loseReply());
  const updates = times(3, (index) => hold.update({ attributes: { n: `${index}` } }));
  expect((await fleet.run(Promise.all(updates))).map((record) => record.sequence)).toEqual([3, 4, 5]);
  wire.inject("updateRecord", throttle, 5);
  await fleet.advance(2 * ttlMs);
  expect(hold.isHeld).toBe(true);
  expect(await stored(fleet)).toMatchObject({ attributes: { n: "2" }, additionalKeys: ["x"], sequence: 5 });
});

test("end deletes the record, and release leaves it", async ({ fleet }) => {
  const { hold, node, machine } = await holder(fleet);
  hold.release();
  expect([hold.signal.reason.name, (await stored(fleet)).owner.token]).toEqual(["AbortError", hold.token]);
  const again = await node.holdRecord("k");
  await Promise.all([again.end(), again.end()]);
  expect(await stored(fleet)).toBeNull();
  await node.leave();
  expect(machine.timers.size).toBe(0);
});

test("No overlap: an earlier hold's end, late or repeated, spares the next hold", async ({ fleet }) => {
  const { node, wire } = await fleet.member("a");
  const hold = await node.holdRecord("k");
  const deliver = wire.hold("deleteRecord", "request");
  wire.inject("deleteRecord", throttle, always);
  await expect(fleet.run(hold.end())).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
  wire.heal();
  const next = await node.holdRecord("k");
  await deliver();
  await hold.end();
  expect([next.isHeld, await stored(fleet)]).toEqual([true, next.record]);
});

test("[scale] a burst of claims does not come back as a burst of renewals", async ({ fleet }) => {
  const { node, wire } = await fleet.member("a", { heartbeatTimeoutMs: HOUR_MS });
  await Promise.all(times(300, (index) => node.holdRecord(`${index}`, { ttlMs: 600_000 })));
  const claimed = wire.calls.length;
  let mostInASecond = 0;
  for (let second = 0; second < 300; second++) {
    const before = wire.calls.length;
    await fleet.advance(1000);
    mostInASecond = Math.max(mostInASecond, wire.calls.length - before);
  }
  expect(tally(wire.operations(claimed)).updateRecord).toBe(300);
  expect(mostInASecond).toBeLessThan(50);
});

test("[slow] a backlog of renewals leaves room for other calls, and is worked off", async ({ fleet }) => {
  const { tenure, node, wire, machine } = await fleet.member("a", { heartbeatTimeoutMs: HOUR_MS });
  const holds = await Promise.all(times(100, (index) => node.holdRecord(`${index}`, { ttlMs: 600_000 })));
  wire.inject("updateRecord", hang, always);
  machine.isPaused = true;
  await fleet.advance(310_000);
  machine.isPaused = false;
  await fleet.advance(1000);
  const reading = fleet.run(tenure.retrieveRecord("0"), 0);
  await expect(reading).resolves.toMatchObject({ primaryKey: "0" });

  wire.heal();
  await fleet.advance(300_000);
  expect(holds.filter((hold) => hold.isHeld)).toHaveLength(100);
});
