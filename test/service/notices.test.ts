/** Told, on the wire. */
import { expect } from "vitest";
import { loseRequest, recordWrite } from "../support/proxy.ts";
import { bothWays, HOUR_MS, test, times, type World } from "../support/world.ts";

const LISTENING = { listens: true, heartbeatTimeoutMs: HOUR_MS };
const NO_NEWS = { given: [], taken: [], shortened: [], asked: [], settled: [], pending: 0 };

async function heldByA(world: World, keys = ["k"]) {
  const [a, b] = [await world.join("a", LISTENING), await world.join("b", LISTENING)];
  const claims = keys.map((primaryKey) => world.call("claimRecord", { primaryKey, node: a, from: { ...a, turn: 5 } }));
  const [{ record }] = await Promise.all(claims);
  const countOf = async (node) => (await world.call("heartbeat", { node })).notices;
  return { a, b, token: record.owner.token, countOf, newsOf: (node) => world.call("readNotices", { node }) };
}

bothWays((test) => {
  test("an override tells both nodes, and a notice lasts until its reader is done with it", async ({ world }) => {
    const { a, b, token, countOf, newsOf } = await heldByA(world);
    expect([await countOf(a), await countOf(b)]).toEqual([0, 0]);
    await world.call("transferRecords", { primaryKeys: ["k"], node: a, toNodeId: "b" });
    expect([await countOf(a), await countOf(b)]).toEqual([1, 1]);
    expect(await newsOf(a)).toMatchObject({ given: [], taken: [{ kind: "record", key: "k", token }], pending: 0 });
    await newsOf(b);
    const { given, taken, settled: done } = await newsOf(b);
    expect({ given, taken }).toEqual({ given: ["k"], taken: [] });
    expect(await world.call("readNotices", { node: b, done })).toMatchObject(NO_NEWS);
  });

  test.for(["updateRecord", "deleteRecord", "storeRecord", "transferRecords"])(
    "%s with an earlier turn than the record's is refused",
    async (operation, { world }) => {
      const { a, token } = await heldByA(world);
      const keys = operation === "transferRecords" ? { primaryKeys: ["k"], toNodeId: "b" } : { primaryKey: "k" };
      const { error, result } = await world.send(operation, { ...keys, node: a, from: { ...a, turn: 4 } });
      expect((error ?? result.results[0].error).code).toBe("NOT_OWNER");
      expect((await world.read("k"))?.revision).toBe(token);
    },
  );
});

test("a notice whose change has yet to land is pending, until it lands or no longer can", async ({ world }) => {
  const { a, b, newsOf } = await heldByA(world, ["lands", "never"]);
  const land = world.proxy.delay(recordWrite);
  world.proxy.inject(recordWrite, loseRequest, Number.POSITIVE_INFINITY);
  for (const key of ["lands", "never"])
    await world.skipWaits(() => world.send("transferRecords", { primaryKeys: [key], node: a, toNodeId: "b" }));
  world.proxy.heal();
  expect(await newsOf(b)).toMatchObject({ given: [], pending: 2 });
  await land();
  expect(await newsOf(b)).toMatchObject({ given: ["lands"], pending: 1 });
  world.clock.advance(40 * 60_000);
  expect(await newsOf(b)).toMatchObject({ given: ["lands"], pending: 0 });
});

test("a batch costs one notice, and a node's own writes and a node that does not listen cost none", async ({
  world,
}) => {
  const primaryKeys = times(10, String);
  const { a, b, countOf } = await heldByA(world, primaryKeys);
  await world.join("deaf");
  const transfer = (node, toNodeId) =>
    world.proxy.count(() => world.call("transferRecords", { primaryKeys, node, from: node, toNodeId }));
  expect((await transfer(a, "b")).writes).toBe(10 + 2);
  expect((await transfer(b, "deaf")).writes).toBe(10);
  expect([await countOf(a), await countOf(b)]).toEqual([0, 1]);
});

test("a request to hand over lapses with the ownership, and one that does not listen cannot be asked", async ({
  world,
}) => {
  const { a, newsOf } = await heldByA(world, ["k", "ended"]);
  const ask = (node) => world.call("askNode", { node, primaryKeys: ["k", "ended", "absent"], toNodeId: "b" });
  expect((await ask(a)).asked).toBe(true);
  await world.call("deleteRecord", { primaryKey: "ended", node: a, from: a });
  expect((await newsOf(a)).asked).toEqual([{ primaryKeys: ["k"], toNodeId: "b" }]);
  expect((await ask(await world.join("deaf"))).asked).toBe(false);
});

test("every notice has a TTL", async ({ world }) => {
  await heldByA(world);
  await world.call("deleteRecord", { primaryKey: "k" });
  const notices = (await world.items("heartbeats")).filter(({ sk }) => sk.startsWith("i#"));
  expect(notices).toEqual([expect.objectContaining({ ttl: expect.any(Number) })]);
});
