import { describe, expect } from "vitest";
import { action, awsError, loseReply, nodeWrite, precededBy } from "../support/proxy.ts";
import { bothWays, HOUR_MS, SKEW_MS, TIMEOUT_MS, test, times, type World } from "../support/world.ts";

const infoOf = async (world: World, nodeId: string) => (await world.call("getNode", { nodeId })).node;
const viewOf = async (world: World) => (await world.call("listNodes", {})).viewId;

bothWays((test) => {
  describe("joinCluster", () => {
    test("takes each epoch from its cluster's view counter", async ({ world }) => {
      const { now } = world.clock;
      const node = { cluster: "default", nodeId: "a", epoch: 1 };
      const joined = await world.call("joinCluster", { nodeId: "a", uris: ["u"] });
      expect(joined).toEqual({ node, joinedAt: now, viewId: 1, expiresAt: now + TIMEOUT_MS, now });
      expect((await world.join("b")).epoch).toBe(2);
      expect((await world.join("a", { cluster: "other" })).epoch).toBe(1);
      const times = { joinedAt: now, lastHeartbeatAt: now, expiresAt: now + TIMEOUT_MS };
      expect(await infoOf(world, "a")).toEqual({ ...node, previousEpoch: 0, uris: ["u"], state: "alive", ...times });
      expect(await infoOf(world, "nobody")).toBeNull();
    });

    test("Full term: an ID is in use until its deadline plus the skew", async ({ world }) => {
      const first = await world.join("a");
      world.clock.advance(TIMEOUT_MS + SKEW_MS - 1);
      expect(await world.fail("joinCluster", { nodeId: "a" })).toMatchObject({
        code: "NODE_ID_IN_USE",
        retryable: true,
        retryAfterMs: 1,
        current: { ...first, state: "late" },
      });
      expect(await viewOf(world)).toBe(1);
      world.clock.advance(1);
      expect((await world.join("a")).epoch).toBe(2);
      expect(await world.codeOf("heartbeat", { node: first })).toBe("NODE_FENCED");
    });

    test("loses to a heartbeat that lands first", async ({ world }) => {
      const node = await world.join("a");
      await world.outlive([]);
      world.proxy.inject(
        nodeWrite,
        precededBy(() => world.call("heartbeat", { node })),
      );
      expect(await world.codeOf("joinCluster", { nodeId: "a" })).toBe("NODE_ID_IN_USE");
    });

    test("never puts back a lower epoch, however late it lands", async ({ world }) => {
      const deliver = world.proxy.delay(nodeWrite);
      world.proxy.inject(nodeWrite, awsError(400, "AccessDeniedException"));
      expect(await world.codeOf("joinCluster", { nodeId: "a" })).toBe("OUTCOME_UNKNOWN");
      const node = await world.join("a");
      await world.call("leaveCluster", { node });
      await deliver();
      expect(await infoOf(world, "a")).toMatchObject({ epoch: node.epoch, state: "left" });
    });

    test("does not repeat an epoch after the node's item was purged", async ({ world }) => {
      await world.join("a");
      world.clock.advance(TIMEOUT_MS + 7 * 24 * HOUR_MS);
      await world.purge();
      expect(await infoOf(world, "a")).not.toBeNull();
      world.clock.advance(2 * HOUR_MS);
      await world.purge();
      expect(await infoOf(world, "a")).toBeNull();
      expect((await world.join("a")).epoch).toBe(2);
    });
  });

  describe("heartbeat", () => {
    test("moves the deadline by the timeout given, or else as joined, and tells the view", async ({ world }) => {
      const node = await world.join("a", { heartbeatTimeoutMs: 3000 });
      await world.cold().join("b");
      world.clock.advance(1000);
      const { now } = world.clock;
      expect(await world.call("heartbeat", { node })).toEqual({ missed: false, viewId: 2, expiresAt: now + 3000, now });
      expect((await world.call("heartbeat", { node, heartbeatTimeoutMs: 4000 })).expiresAt).toBe(now + 4000);
      world.clock.advance(2000);
      expect((await world.call("heartbeat", { node })).expiresAt).toBe(now + 5000);
    });

    test("Full term: a shorter timeout does not take back what was promised", async ({ world }) => {
      const node = await world.join("a");
      const { expiresAt } = await world.call("heartbeat", { node, heartbeatTimeoutMs: 60_000 });
      for (const heartbeatTimeoutMs of [100, undefined]) {
        world.clock.advance(1000);
        expect(await world.call("heartbeat", { node, heartbeatTimeoutMs })).toMatchObject({ expiresAt, missed: false });
        expect(await infoOf(world, "a")).toMatchObject({ expiresAt, lastHeartbeatAt: world.clock.now });
      }
    });

    for (const heartbeatTimeoutMs of [undefined, TIMEOUT_MS]) {
      test(`Full term: a delayed heartbeat (timeout ${heartbeatTimeoutMs}) shortens nothing`, async ({ world }) => {
        const node = await world.join("a");
        const deliver = world.proxy.delay(nodeWrite);
        await world.call("heartbeat", { node, heartbeatTimeoutMs });
        world.clock.advance(3000);
        const { expiresAt } = await world.call("heartbeat", { node, heartbeatTimeoutMs });
        await deliver();
        expect(await infoOf(world, "a")).toMatchObject({ expiresAt });
      });
    }

    test("a late node that nobody has fenced resumes, and is told once", async ({ world }) => {
      const node = await world.join("a");
      await world.call("createRecord", { primaryKey: "k", node });
      world.clock.advance(3 * TIMEOUT_MS);
      expect((await infoOf(world, "a"))?.state).toBe("late");
      expect((await world.call("heartbeat", { node })).missed).toBe(true);
      expect((await world.call("heartbeat", { node })).missed).toBe(false);
      expect((await world.call("claimRecord", { primaryKey: "k", node })).outcome).toBe("ALREADY_OWNED_BY_THIS_NODE");
    });

    test("is told of a miss even if the reply was lost and another heartbeat came between", async ({ world }) => {
      const node = await world.join("a");
      world.clock.advance(TIMEOUT_MS);
      await world.call("heartbeat", { node, requestId: "late" });
      await world.call("heartbeat", { node });
      expect((await world.call("heartbeat", { node, requestId: "late" })).missed).toBe(true);
    });

    test("counts as missed if the deadline passed while it was on its way", async ({ world }) => {
      const node = await world.join("a");
      world.clock.advance(TIMEOUT_MS - 1);
      world.proxy.inject(
        nodeWrite,
        loseReply(async () => world.clock.advance(1)),
      );
      expect((await world.call("heartbeat", { node })).missed).toBe(true);
    });

    test("loses nothing when it is applied but answered with a 500", async ({ world }) => {
      const node = await world.join("a");
      world.clock.advance(1000);
      const fault = world.proxy.inject(nodeWrite, async (forward, request) => {
        await forward();
        return awsError(500, "InternalServerError")(forward, request);
      });
      for (const _ of times(2, () => {})) {
        const beat = await world.call("heartbeat", { node });
        expect(beat).toMatchObject({ missed: false, expiresAt: world.clock.now + TIMEOUT_MS });
        world.clock.advance(1000);
      }
      expect(fault.fired()).toBe(true);
    });

    test("succeeds although the view cannot be read", async ({ world }) => {
      const node = await world.join("a");
      world.proxy.inject(action("GetItem"), awsError(400, "AccessDeniedException"));
      expect(await world.cold().call("heartbeat", { node })).toMatchObject({ missed: false, viewId: node.epoch });
    });

    test("is refused for an epoch that never joined, and leaves no item", async ({ world }) => {
      expect(await world.codeOf("heartbeat", { node: { nodeId: "ghost", epoch: 1 } })).toBe("NODE_FENCED");
      expect(await world.items("heartbeats")).toEqual([]);
    });
  });

  test("leaveCluster ends the epoch at once and for good, and advances the view", async ({ world }) => {
    const node = await world.join("a");
    expect((await world.call("leaveCluster", { node })).left).toBe(true);
    expect((await world.call("leaveCluster", { node })).left).toBe(false);
    expect([(await infoOf(world, "a"))?.state, await viewOf(world)]).toEqual(["left", 2]);
    expect(await world.codeOf("heartbeat", { node })).toBe("NODE_FENCED");

    await world.join("a");
    expect((await world.call("leaveCluster", { node })).left).toBe(false);
    expect(await infoOf(world, "a")).toMatchObject({ epoch: 3, state: "alive" });
  });

  test("evictNode refuses heartbeats, but the node keeps the time that it was promised", async ({ world }) => {
    const [a, b] = [await world.join("a"), await world.join("b")];
    await world.call("createRecord", { primaryKey: "k", node: a });
    const { node, now } = await world.call("evictNode", { nodeId: "a" });
    expect(node).toMatchObject({ ...a, state: "alive", evictedAt: now, expiresAt: now + TIMEOUT_MS });
    expect((await world.call("evictNode", { nodeId: "a" })).node).toEqual(node);
    expect(await world.codeOf("heartbeat", { node: a })).toBe("NODE_FENCED");
    expect(await world.codeOf("joinCluster", { nodeId: "a" })).toBe("NODE_ID_IN_USE");

    await world.outlive([b], TIMEOUT_MS + SKEW_MS - 1);
    expect((await world.call("claimRecord", { primaryKey: "k", node: b })).owned).toBe(false);
    world.clock.advance(1);
    expect((await world.call("claimRecord", { primaryKey: "k", node: b })).owned).toBe(true);
    expect((await world.call("heartbeat", { node: await world.join("a") })).missed).toBe(false);
    expect((await world.call("evictNode", { nodeId: "nobody" })).node).toBeNull();
  });
});

describe("listNodes", () => {
  test("pages through one cluster", async ({ world }) => {
    const ids = ["#view", "!", "n#", "é", ...times(8, (index) => `node-${index}`)];
    for (const nodeId of ids) await world.join(nodeId);
    await world.join("elsewhere", { cluster: "other" });
    for (const limit of [1, 5, 12, 100]) {
      expect((await world.list("listNodes", { limit })).map((node) => node.nodeId).sort()).toEqual(ids.toSorted());
    }
    expect(await world.call("listNodes", { cluster: "empty" })).toMatchObject({ nodes: [], viewId: 0 });
  });

  test("with expiredForMs, lists the late and the fenced that have been so for long enough", async ({ world }) => {
    const [alive, fenced, left] = [await world.join("alive"), await world.join("fenced"), await world.join("left")];
    await world.join("late", { heartbeatTimeoutMs: TIMEOUT_MS + 400 });
    await world.call("createRecord", { primaryKey: "k", node: fenced });
    await world.call("leaveCluster", { node: left });
    await world.outlive([alive]);
    await world.call("claimRecord", { primaryKey: "k", node: alive });

    const listed = async (expiredForMs: number) =>
      (await world.list("listNodes", { expiredForMs, limit: 1 })).map((node) => node.state).sort();
    expect(await listed(0)).toEqual(["fenced", "late"]);
    expect(await listed(100)).toEqual(["fenced", "late"]);
    expect(await listed(101)).toEqual(["fenced"]);
    expect(await listed(501)).toEqual([]);
  });
});
