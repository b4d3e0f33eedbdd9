import { describe, expect } from "vitest";
import { type Fleet, SKEW_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { always, loseReply, throttle } from "../support/wire.ts";

const keys = (count: number, prefix = "k") => times(count, (index) => `${prefix}${index}`);

/** A node that has these records and will never heartbeat. */
async function doomed(fleet: Fleet, primaryKeys: string[], content: object = {}) {
  const { node } = await fleet.raw("joinCluster", { nodeId: "doomed" });
  await Promise.all(primaryKeys.map((primaryKey) => fleet.raw("createRecord", { primaryKey, node, ...content })));
  return node;
}

async function survivor(fleet: Fleet, nodeId: string, onAdopt?: () => unknown) {
  const member = await fleet.member(nodeId);
  const adopted: string[] = [];
  const failover = member.node.failover({
    onAdopt: (record) => {
      adopted.push(record.primaryKey);
      return onAdopt?.();
    },
  });
  return { ...member, adopted, failover };
}

const ownedBy = async (fleet: Fleet, nodeId: string) =>
  (await fleet.raw("retrieveRecordsByOwner", { nodeId, limit: 1000 })).records
    .map((record) => record.primaryKey)
    .sort();

describe("failover", () => {
  test("survivors share the work, and adopt each record once, the moment that they may", async ({ fleet }) => {
    await doomed(fleet, keys(60));
    const survivors = [await survivor(fleet, "a"), await survivor(fleet, "b"), await survivor(fleet, "c")];
    await fleet.advance(TIMEOUT_MS + SKEW_MS - 1);
    expect(survivors.flatMap(({ adopted }) => adopted)).toEqual([]);
    await fleet.advance(1);
    expect(survivors.flatMap(({ adopted }) => adopted).sort()).toEqual(keys(60).sort());
    await fleet.advance(3 * TIMEOUT_MS);
    for (const { adopted, node, errors } of survivors) {
      expect(adopted.length).toBeGreaterThan(5);
      expect([await ownedBy(fleet, node.nodeId), errors]).toEqual([adopted.toSorted(), []]);
    }
  });

  test("with a long pollMs, does not look again at each healthy peer's deadline", async ({ fleet }) => {
    await fleet.member("peer");
    const { node, wire } = await fleet.member("a");
    node.failover({ onAdopt: () => {}, pollMs: 5 * TIMEOUT_MS });
    await fleet.advance(6 * TIMEOUT_MS);
    expect(wire.calls.filter(({ input }) => input.nodeIds)).toHaveLength(2);
  });

  test("[scale] survivors that start together, after the death, share a large estate and do not race for it", async ({
    fleet,
  }) => {
    await doomed(fleet, keys(500));
    const members = [await fleet.member("a"), await fleet.member("b"), await fleet.member("c")];
    await fleet.advance(TIMEOUT_MS + SKEW_MS);
    const adopted = [];
    for (const { node } of members) node.failover({ onAdopt: ({ primaryKey }) => adopted.push(primaryKey) });
    await fleet.advance(3 * TIMEOUT_MS);
    expect(adopted.sort()).toEqual(keys(500).sort());
    const asked = members.flatMap(({ wire }) => wire.calls.flatMap(({ input }) => input.primaryKeys ?? []));
    expect(asked.length, "only the first batch is raced for").toBeLessThanOrEqual(500 + 2 * 100);
  });

  test("takes the share of a peer that runs no failover", async ({ fleet }) => {
    await doomed(fleet, keys(20));
    await fleet.member("idle");
    const a = await survivor(fleet, "a");
    await fleet.advance(2 * TIMEOUT_MS);
    expect(a.adopted.sort()).toEqual(keys(20).sort());
  });

  test("[slow] a survivor that dies halfway leaves none behind", async ({ fleet }) => {
    await doomed(fleet, keys(250));
    const a = await survivor(fleet, "a");
    const b = await survivor(fleet, "b", () => b.tenure.close());
    await fleet.advance(3 * TIMEOUT_MS);
    expect(b.wire.calls.flatMap(({ input }) => input.primaryKeys ?? [])).toHaveLength(100);
    expect(b.adopted, "a client that has closed announces no more").toHaveLength(1);
    expect(await ownedBy(fleet, "a")).toEqual(keys(250).sort());
    expect(a.adopted).toHaveLength(250);
  });

  test("adopts what a restarted node's earlier epoch had, and nothing of its new one", async ({ fleet }) => {
    await fleet.raw("leaveCluster", { node: await doomed(fleet, keys(5)) });
    const restarted = await fleet.member("doomed");
    await restarted.node.claimRecord("new");
    const a = await survivor(fleet, "a");
    await fleet.advance(TIMEOUT_MS);
    expect([a.adopted.sort(), await ownedBy(fleet, "doomed")]).toEqual([keys(5), ["new"]]);
  });

  test("sweeps again for what a lagging index hid, ever less often, and then stops", async ({ fleet }) => {
    await doomed(fleet, keys(3));
    const a = await survivor(fleet, "a");
    const isSweep = ({ operation, input }) => operation === "retrieveRecordsByOwner" && input.nodeId === "doomed";
    a.wire.inject(isSweep, async () => ({ status: 200, body: '{"records":[],"now":0}' }), 3);
    await fleet.advance(4 * TIMEOUT_MS);
    expect(a.adopted.sort()).toEqual(keys(3));
    a.machine.isPaused = true;
    await fleet.raw("heartbeat", { node: { nodeId: "a", epoch: a.node.epoch }, heartbeatTimeoutMs: 3_600_000 });
    await fleet.advance(40 * 60_000);
    a.machine.isPaused = false;
    await fleet.advance(TIMEOUT_MS);
    const sweeps = a.wire.calls.filter(isSweep).length;
    await fleet.advance(6 * TIMEOUT_MS);
    expect([sweeps < 12, a.wire.calls.filter(isSweep).length]).toEqual([true, sweeps]);
  });

  test("[slow] still tells of records whose adoption went unanswered, or did not fit the reply", async ({ fleet }) => {
    await doomed(fleet, keys(12), { attributes: { x: '"'.repeat(128 * 1024 - 1) } });
    const a = await survivor(fleet, "a");
    a.wire.inject("tryAdoptRecords", loseReply());
    a.wire.inject("tryAdoptRecords", throttle, 7);
    await fleet.advance(3 * TIMEOUT_MS);
    expect(a.adopted.sort()).toEqual(keys(12).sort());
  });

  test("reports an onAdopt that fails, tries it again with growing waits, and stops when told to", async ({
    fleet,
  }) => {
    await doomed(fleet, keys(3));
    const a = await survivor(fleet, "a", () => Promise.reject(new Error("bad session")));
    expect(() => a.node.failover({ onAdopt: () => {} })).toThrow("already");
    await fleet.advance(2 * TIMEOUT_MS);
    expect(tally(a.errors.map((error) => error.message))).toEqual({ "bad session": a.adopted.length });
    for (const key of keys(3)) expect(tally(a.adopted)[key]).toSatisfy((tries) => tries >= 3 && tries <= 8);
    await a.failover.stop();
    const calls = a.wire.calls.length;
    await fleet.advance(TIMEOUT_MS);
    expect(a.wire.operations(calls)).not.toContain("tryAdoptRecords");
    expect(a.errors).toHaveLength(a.adopted.length);
    expect(() => a.node.failover({} as never)).toThrow("onAdopt must be a function");
  });
});

describe("drain", () => {
  test("ends each hold, after its last save, then transfers to live peers and leaves", async ({ fleet }) => {
    const [a, b, c] = [await survivor(fleet, "a"), await survivor(fleet, "b"), await survivor(fleet, "c")];
    await fleet.member("evicted");
    await fleet.raw("evictNode", { nodeId: "evicted" });
    const holds = await Promise.all(keys(6).map((key) => a.node.holdRecord(key)));
    await a.node.claimRecord("unheld");
    const stillHeld: boolean[] = [];
    a.wire.inject(
      "transferRecords",
      (deliver, { input }) => {
        stillHeld.push(
          ...holds.filter((hold) => input.primaryKeys.includes(hold.record.primaryKey)).map((hold) => hold.isHeld),
        );
        return deliver();
      },
      always,
    );

    const drained = await a.node.drain({ beforeTransfer: (hold) => hold.update({ attributes: { saved: "yes" } }) });
    expect([drained, tally(stillHeld), a.machine.timers.size]).toEqual([
      { transferred: 7, remaining: 0, unsaved: [] },
      { false: 6 },
      0,
    ]);
    expect((await fleet.raw("getNode", { nodeId: "a" })).node.state).toBe("left");
    expect((await b.node.retrieveRecord("k0"))?.attributes).toEqual({ saved: "yes" });
    const shares = [await ownedBy(fleet, "b"), await ownedBy(fleet, "c")];
    expect(shares.map((share) => share.length).sort()).toEqual([3, 4]);

    await fleet.advance(3 * TIMEOUT_MS);
    expect([b.adopted.sort(), c.adopted.sort()]).toEqual(shares);
  });

  test("sends again, to another peer, what a peer that has just gone refused", async ({ fleet }) => {
    const [a, b] = [await fleet.member("a"), await fleet.member("b"), await fleet.member("c")];
    await Promise.all(keys(4).map((key) => a.node.holdRecord(key)));
    a.wire.inject("transferRecords", (deliver) => b.node.leave().then(deliver), always);
    expect(await a.node.drain()).toEqual({ transferred: 4, remaining: 0, unsaved: [] });
    expect(await ownedBy(fleet, "c")).toEqual(keys(4));
  });

  test("with no peer, still saves and leaves, and says what remains", async ({ fleet }) => {
    const { node, errors } = await fleet.member("a");
    const hold = await node.holdRecord("k");
    const drained = await node.drain({ beforeTransfer: () => Promise.reject(new Error("not saved")) });
    expect([drained, hold.isHeld, errors[0].message]).toEqual([
      { transferred: 0, remaining: 1, unsaved: ["k"] },
      false,
      "not saved",
    ]);
  });

  test("No overlap: a claim that was on its way when the drain began gives no hold", async ({ fleet }) => {
    const [a] = [await fleet.member("a"), await fleet.member("b")];
    const claimed = a.wire.hold("claimRecord", "reply");
    const holding = a.node.holdRecord("k").catch((error) => error);
    await fleet.settle();
    const transferred = a.wire.hold("transferRecords", "reply");
    const draining = a.node.drain();
    await fleet.settle();
    await claimed();
    await holding;
    await fleet.settle();
    expect([await holding, await ownedBy(fleet, "b")]).toMatchObject([{ code: "NOT_OWNER" }, ["k"]]);
    await transferred();
    await draining;
  });
});
