import { expect } from "vitest";
import { type Fleet, HOUR_MS, SKEW_MS, TIMEOUT_MS, httpTest as test, times } from "../support/fleet.ts";

async function heir(fleet: Fleet, nodeId = "heir") {
  const member = await fleet.member(nodeId);
  const adopted: string[] = [];
  member.node.failover({ onAdopt: ({ primaryKey }) => adopted.push(primaryKey) });
  return { ...member, adopted };
}

const sweepsOf = ({ wire }, nodeId: string) => wire.calls.filter(({ input }) => input.nodeId === nodeId);

test("a node that left with nothing is never swept, by an heir that was there or one that comes later", async ({
  fleet,
}) => {
  const early = await heir(fleet, "early");
  await (await fleet.member("pod")).node.leave();
  const late = await heir(fleet, "late");
  await fleet.advance(2 * TIMEOUT_MS);
  expect([sweepsOf(early, "pod"), sweepsOf(late, "pod")]).toEqual([[], []]);
  expect(early.node.view.nodes.map(({ nodeId }) => nodeId)).toEqual(["early", "late"]);
});

test("a node that left with a claim on its way is swept, and the record is adopted when it lands", async ({
  fleet,
}) => {
  const [survivor, pod] = [await heir(fleet), await fleet.member("pod")];
  // So that the function remembers it as alive.
  await fleet.raw("tryAdoptRecords", { primaryKeys: [], node: { nodeId: "pod", epoch: pod.node.epoch } });
  const land = pod.wire.hold("claimRecord", "request");
  pod.node.claimRecord("late").catch(() => {});
  await fleet.settle();
  await pod.node.leave();
  await land();
  await fleet.advanceUntil(() => survivor.adopted.length > 0, TIMEOUT_MS);
  expect(survivor.adopted).toEqual(["late"]);
});

test("nothing can be given to a node that has left, even by a function that remembers it as alive", async ({
  fleet,
}) => {
  const { node } = await fleet.member("pod");
  const ref = { nodeId: "pod", epoch: node.epoch };
  await fleet.raw("claimRecord", { primaryKey: "warm", node: ref });
  await node.leave();
  expect((await fleet.raw("claimRecord", { primaryKey: "k", node: ref })).error?.code).toBe("NODE_FENCED");
});

test("a node's records are adopted ahead of a hundred sweeps of nodes that had none", async ({ fleet }) => {
  await Promise.all(
    times(100, async (index) => {
      const { node } = await fleet.raw("joinCluster", { nodeId: `gone-${index}`, heartbeatTimeoutMs: 100 });
      if (index % 2) await fleet.raw("leaveCluster", { node });
    }),
  );
  await fleet.advance(100 + SKEW_MS);
  const [survivor, owner] = [await heir(fleet), await fleet.member("owner")];
  await owner.node.createRecord("k", { ttlMs: HOUR_MS });
  await owner.node.leave();
  await fleet.advanceUntil(() => survivor.adopted.length > 0, TIMEOUT_MS / 3 + 100);
  expect(survivor.wire.calls.length).toBeLessThan(50);
});

test("heirs with different shares start at different shards of the owner index", async ({ fleet }) => {
  const { node } = await fleet.raw("joinCluster", { nodeId: "dead" });
  await Promise.all(times(60, (index) => fleet.raw("createRecord", { primaryKey: `k${index}`, node })));
  const [firstShards, keys] = [[], []];
  for (const from of [0, 1024, 2048, 3072]) {
    const query = { nodeId: "dead", maxEpoch: node.epoch, share: { from, to: from + 1024 }, limit: 1 };
    for (let cursor: string | undefined, page = 0; page === 0 || cursor; page++) {
      const result = await fleet.raw("retrieveRecordsByOwner", { ...query, cursor });
      ({ cursor } = result);
      keys.push(...result.records.map(({ primaryKey }) => primaryKey));
      if (page === 0) firstShards.push(Buffer.from(cursor.slice(8), "base64url").toString()[0]);
    }
  }
  expect([new Set(firstShards).size, new Set(keys).size, keys.length]).toEqual([4, 60, 60]);
});
