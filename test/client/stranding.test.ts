/** Nothing stranded, and Told. Each case runs for `node.sessions`, and for a program that has holds, a failover and a drain. */
import { describe, expect } from "vitest";
import { counters } from "../support/counters.ts";
import { type Fleet, SKEW_MS, TIMEOUT_MS, httpTest as test } from "../support/fleet.ts";
import { always, everything, hang, throttle } from "../support/wire.ts";

const KEYS = ["k1", "k2", "k3"];
const ALL = { k1: 1, k2: 1, k3: 1 };
const HEARTBEAT_MS = Math.ceil(TIMEOUT_MS / 3);

const styles = {
  "node.sessions": (node, onArrive) => ({ ...counters(node, { onArrive }), drain: () => node.drain() }),
  "held records": (node, onArrive) => {
    const running = new Map();
    const open = async (key) => {
      await onArrive?.();
      const hold = await node.holdRecord(key);
      if (!hold.owned || running.has(key)) return;
      running.set(key, Number(hold.record.attributes.count ?? 0));
      hold.signal.addEventListener("abort", () => running.delete(key));
    };
    node.failover({ onAdopt: (record) => open(record.primaryKey) });
    const beforeTransfer = (hold) =>
      hold.update({ attributes: { count: String(running.get(hold.record.primaryKey)) } });
    return {
      async add(key) {
        await open(key);
        running.set(key, running.get(key) + 1);
      },
      counts: () => Object.fromEntries(running),
      drain: () => node.drain({ beforeTransfer }),
    };
  },
};

describe.for(Object.keys(styles))("%s", (style) => {
  async function server(fleet: Fleet, nodeId: string, onArrive?: () => unknown) {
    const member = await fleet.member(nodeId);
    return { ...member, ...styles[style](member.node, onArrive) };
  }

  async function busyPair(fleet: Fleet, onArrive?: () => unknown) {
    const [a, b] = [await server(fleet, "a"), await server(fleet, "b", onArrive)];
    // Past the looks that a node takes at its own records when it starts, which would hide a missed notice.
    await fleet.advance(TIMEOUT_MS);
    for (const key of KEYS) await a.add(key);
    return { a, b };
  }

  test("a crashed node's sessions run elsewhere the moment that it can be fenced", async ({ fleet }) => {
    const { a, b } = await busyPair(fleet);
    await a.tenure.close();
    await fleet.advance(TIMEOUT_MS + SKEW_MS);
    expect(Object.keys(b.counts()).sort()).toEqual(KEYS);
    if (style === "node.sessions") expect(b.wire.operations(), "one write for each").not.toContain("updateRecord");
  });

  test("a drain saves and moves all that it holds, although its listing is throttled", async ({ fleet }) => {
    const { a, b } = await busyPair(fleet);
    a.wire.inject("retrieveRecordsByOwner", throttle, always);
    expect(await fleet.run(a.drain())).toEqual({ transferred: 3, remaining: 0, unsaved: [] });
    await fleet.advance(2 * HEARTBEAT_MS);
    expect({ onA: a.counts(), onB: b.counts() }).toEqual({ onA: {}, onB: ALL });
  });

  test("a node drains, and joins again under the same ID before its peer looks", async ({ fleet }) => {
    const { a, b } = await busyPair(fleet);
    b.machine.isPaused = true;
    await fleet.run(a.drain());
    const again = await server(fleet, "a");
    b.machine.isPaused = false;
    await fleet.advance(2 * HEARTBEAT_MS);
    expect({ onA: again.counts(), onB: b.counts() }).toEqual({ onA: {}, onB: ALL });
  });

  test("a node transfers its sessions in a drain, and is killed before it leaves", async ({ fleet }) => {
    const { a, b } = await busyPair(fleet);
    a.wire.inject("leaveCluster", hang, always);
    a.drain().catch(() => {});
    await fleet.advanceUntil(() => a.wire.hanging.size === 1);
    a.machine.isPaused = true;
    await fleet.advance(2 * HEARTBEAT_MS);
    expect(b.counts()).toEqual(ALL);
  });

  test("a node is suspended, and resumes before anyone fences it", async ({ fleet }) => {
    const a = await server(fleet, "a");
    for (const key of KEYS) await a.add(key);
    a.wire.inject(everything, throttle, always);
    await fleet.advance(2 * TIMEOUT_MS);
    expect(a.counts()).toEqual({});
    a.wire.heal();
    await fleet.advance(2 * HEARTBEAT_MS);
    expect({ events: a.events, keys: Object.keys(a.counts()).sort() }).toEqual({
      events: ["suspended", "resumed"],
      keys: KEYS,
    });
  });

  test("a session whose loading fails once is reported, and loaded again", async ({ fleet }) => {
    let failures = 1;
    const { a, b } = await busyPair(fleet, () => failures-- > 0 && Promise.reject(new Error("no database")));
    await fleet.run(a.drain());
    await fleet.advance(2 * HEARTBEAT_MS + 1000);
    expect(b.counts()).toEqual(ALL);
    expect(b.errors.map((error) => (error.cause ?? error).message)).toEqual(["no database"]);
  });

  test("an override stops the owner, and starts the receiver, within two heartbeats", async ({ fleet }) => {
    const { a, b } = await busyPair(fleet);
    await fleet.raw("transferRecords", { primaryKeys: ["k1"], node: a.node, toNodeId: "b" });
    await fleet.raw("deleteRecord", { primaryKey: "k2" });
    await fleet.advance(2 * HEARTBEAT_MS);
    expect({ onA: a.counts(), onB: b.counts() }).toEqual({ onA: { k3: 1 }, onB: { k1: 0 } });
  });
});

describe("Told", () => {
  test("a node with no news makes no call but its heartbeats, and news is read once", async ({ fleet }) => {
    const a = await fleet.member("a");
    const hold = await a.node.holdRecord("k");
    const before = a.wire.calls.length;
    await fleet.advance(2 * TIMEOUT_MS);
    expect(new Set(a.wire.operations(before))).toEqual(new Set(["heartbeat"]));
    await fleet.raw("storeRecord", { primaryKey: "k" });
    await fleet.advance(2 * HEARTBEAT_MS);
    expect(hold.signal.reason.code).toBe("NOT_OWNER");
    await fleet.advance(2 * TIMEOUT_MS);
    expect(a.wire.operations().filter((name) => name === "readNotices")).toHaveLength(1);
  });

  test("a hold whose record is shortened from outside is renewed before it can expire", async ({ fleet }) => {
    const a = await fleet.member("a");
    const hold = await a.node.holdRecord("k");
    await fleet.raw("updateRecord", { primaryKey: "k", expectedSequence: 1, ttlMs: TIMEOUT_MS });
    await fleet.advance(2 * TIMEOUT_MS);
    expect({ isHeld: hold.isHeld, owner: (await a.node.retrieveRecord("k"))?.owner.nodeId }).toEqual({
      isHeld: true,
      owner: "a",
    });
  });

  test("a singleton whose lease is released from outside stops within two heartbeats", async ({ fleet }) => {
    const { node } = await fleet.member("a");
    const activations = [];
    await node.singletons.register({ id: "w", activate: (given) => void activations.push(given), deactivate() {} });
    await fleet.advanceUntil(() => activations.length === 1);
    await fleet.raw("releaseLease", { name: "tenure:singleton:w", token: activations[0].token });
    await fleet.advance(2 * HEARTBEAT_MS);
    expect(activations[0].signal.aborted).toBe(true);
  });

  test("so does the callback of a lease that is bound to a node", async ({ fleet }) => {
    const { node } = await fleet.member("a");
    let grant: { token: number; signal: AbortSignal } | undefined;
    const job = node.withLease("job", {}, (given) => {
      grant = given;
      return new Promise((resolve) => given.signal.addEventListener("abort", resolve));
    });
    const failure = job.catch((error) => error.code);
    await fleet.advanceUntil(() => grant);
    await fleet.raw("releaseLease", { name: "job", token: grant?.token });
    expect(await fleet.run(failure, 2 * HEARTBEAT_MS)).toBe("LEASE_LOST");
  });
});

describe("hold.end() on a node that has been fenced", () => {
  async function fenced(fleet: Fleet) {
    const [a, b] = [await fleet.member("a"), await fleet.member("b")];
    const holds = [await a.node.holdRecord("left alone"), await a.node.holdRecord("adopted")];
    a.machine.isPaused = true;
    await fleet.advance(TIMEOUT_MS + SKEW_MS);
    await b.node.tryAdoptRecord("adopted");
    return { b, holds };
  }

  test("deletes a record that nobody has taken, and says so of one that somebody has", async ({ fleet }) => {
    const { b, holds } = await fenced(fleet);
    expect(await holds[0].end()).toBe(true);
    await expect(holds[1].end()).rejects.toMatchObject({ code: "NODE_FENCED" });
    expect(await b.node.retrieveRecord("left alone")).toBeNull();
    expect((await b.node.retrieveRecord("adopted"))?.owner.nodeId).toBe("b");
  });
});
