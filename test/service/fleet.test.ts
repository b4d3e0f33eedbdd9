/** The change log, plans for a dead node's records, and tidying up after it. */

import { describe, expect } from "vitest";
import { PROTOCOL } from "../../shared/contract/limits.ts";
import { action, throttle } from "../support/proxy.ts";
import { HOUR_MS, test, times } from "../support/world.ts";

const statesIn = ({ nodes }) =>
  nodes.map(({ nodeId, state, cordoned }) => `${nodeId} ${cordoned ? "cordoned" : state}`);

describe("listNodes", () => {
  test("with since gives each change in order, in one read, and stops at a gap", async ({ world }) => {
    const [a, b] = [await world.join("a"), await world.join("b")];
    await world.call("updateNode", { node: a, cordoned: true });
    await world.call("leaveCluster", { node: b });
    const changes = (since: number) => world.call("listNodes", { since });
    expect(statesIn(await changes(1))).toEqual(["b alive", "a cordoned", "b left"]);
    expect(await world.proxy.count(() => changes(1))).toEqual({ reads: 1, writes: 0 });

    world.proxy.inject(
      (request) => action("UpdateItem")(request) && request.body.Key.sk.S.startsWith("c#"),
      throttle,
      1000,
    );
    await world.skipWaits(() => world.join("unlogged"));
    world.proxy.heal();
    await world.join("after");
    expect(await changes(3)).toMatchObject({ viewId: 4, nodes: [{ nodeId: "b" }], isPartial: true });
  });

  test("with nodeIds reads only those, and takes one way of choosing at a time", async ({ world }) => {
    for (const nodeId of "abc") await world.join(nodeId);
    const some = () => world.call("listNodes", { nodeIds: ["c", "absent", "c"] });
    expect({ nodes: statesIn(await some()), ...(await world.proxy.count(some)) }).toEqual({
      nodes: ["c alive"],
      reads: 2,
      writes: 0,
    });
    expect((await world.fail("listNodes", { nodeIds: [], since: 0 })).message).toContain("only one of");
  });

  test("with cached shares a listing for a second, under the view ID that it had then", async ({ world }) => {
    const list = () => world.call("listNodes", { cached: true });
    await world.join("a");
    await list();
    await world.join("b");
    expect(await list()).toMatchObject({ viewId: 1, nodes: [{ nodeId: "a" }] });
    world.clock.advance(1000);
    expect((await list()).nodes).toHaveLength(2);
  });
});

test("a delayed updateNode does not undo a later one, and a new epoch starts clean", async ({ world }) => {
  const node = await world.join("a", { labels: { zone: "x" } });
  await world.call("updateNode", { node, runs: { adopts: true }, cordoned: true, turn: 2 });
  expect((await world.call("updateNode", { node, runs: {}, turn: 1 })).node.runs).toEqual({ adopts: true });
  await world.call("leaveCluster", { node });
  expect(await world.codeOf("updateNode", { node, cordoned: false })).toBe("NODE_FENCED");
  await world.join("a");
  const { labels, runs, cordoned, previousEpoch } = (await world.call("getNode", { nodeId: "a" })).node;
  expect({ labels, runs, cordoned, previousEpoch }).toEqual({ previousEpoch: node.epoch });
});

test("heirs get shares that level their loads, stay fixed, and between them list every record once", async ({
  world,
}) => {
  const [dead, ...heirs] = await Promise.all(["dead", "idle", "half", "busy"].map((nodeId) => world.join(nodeId)));
  const report = (node, records) => world.call("heartbeat", { node, load: { records } });
  await Promise.all([report(dead, 80), report(heirs[0], 0), report(heirs[1], 40), report(heirs[2], 500)]);
  await Promise.all(times(80, (index) => world.call("createRecord", { primaryKey: `k${index}`, node: dead })));
  await world.call("leaveCluster", { node: dead });
  const shares = [];
  for (const node of heirs) {
    const step = { node, nodeId: "dead", step: "share", heirs: ["idle", "half", "busy", "absent"] };
    shares.push((await world.call("sweepNode", step)).share);
    await report(node, 1000);
  }
  expect(shares).toEqual([
    { from: 0, to: 3072 },
    { from: 3072, to: 4096 },
    { from: 0, to: 0 },
  ]);
  const listed = await Promise.all(
    shares.map((share) =>
      world.list("retrieveRecordsByOwner", { nodeId: "dead", maxEpoch: dead.epoch, share, limit: 7 }),
    ),
  );
  expect(
    listed
      .flat()
      .map(({ primaryKey }) => primaryKey)
      .sort(),
  ).toEqual(times(80, (index) => `k${index}`).sort());
  expect(listed[0].length).toBeGreaterThan(2 * listed[1].length);
});

test("once a dead node is tidied, every item but the view counter has a TTL, and no lease loses its term", async ({
  world,
}) => {
  const [dead, node] = [await world.join("dead"), await world.join("watcher")];
  await world.call("acquireLease", { name: "bound", holder: "h", node: dead });
  await world.call("acquireLease", { name: "termed", holder: "h", node: dead, ttlMs: 5 * HOUR_MS });
  const tidy = async () => {
    const cleanAsOf = (await world.call("getNode", { nodeId: "dead" })).node.lastHeartbeatAt + 1;
    return (await world.call("sweepNode", { node, nodeId: "dead", step: "tidy", cleanAsOf })).node.swept;
  };
  const lasting = async () =>
    [...(await world.items()), ...(await world.items("heartbeats"))].flatMap(({ pk, sk, ttl }) =>
      ttl ? [] : (sk ?? pk),
    );
  await world.outlive([node]);
  await tidy();
  expect(await lasting(), "a late node may yet resume").toHaveLength(3);
  await world.call("leaveCluster", { node: dead });
  await world.call("sweepNode", { node, nodeId: "dead", step: "share", heirs: ["watcher"] });
  expect({ swept: await tidy(), lasting: await lasting() }).toEqual({ lasting: ["l#007defaulttermed", "#view"] });
  world.clock.advance(5 * HOUR_MS);
  expect({ swept: await tidy(), lasting: await lasting() }).toMatchObject({
    swept: { at: world.clock.now },
    lasting: ["#view"],
  });
});

test("a node that is leaving is given nothing", async ({ world }) => {
  const [a, b] = [await world.join("a"), await world.join("b")];
  await world.call("createRecord", { primaryKey: "k", node: a });
  await world.call("updateNode", { node: b, runs: { leaving: true } });
  expect(await world.codeOf("transferRecords", { primaryKeys: ["k"], node: a, toNodeId: "b" })).toBe("NODE_FENCED");
});

test("a client that needs a later protocol is told to deploy first", async ({ world }) => {
  expect((await world.fail("joinCluster", { nodeId: "a", protocol: PROTOCOL + 1 })).message).toContain(
    "deploy Tenure first",
  );
});
