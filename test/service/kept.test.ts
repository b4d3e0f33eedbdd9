/** Kept and idle records, on the wire and in the table. */
import { expect } from "vitest";
import { bothWays, HOUR_MS, test, type World } from "../support/world.ts";

const YEAR_MS = 366 * 24 * HOUR_MS;
const primaryKey = "k";

async function kept(world: World) {
  const node = await world.join("a");
  await world.call("claimRecord", { primaryKey, node, additionalKeys: ["alias"] });
  const { record } = await world.call("updateRecord", { primaryKey, node, keep: true });
  return { node, record };
}

async function afterYears(world: World) {
  world.clock.advance(10 * YEAR_MS);
  await world.purge();
}

bothWays((test) => {
  const writes = {
    "an update": (world, { sequence }) => world.call("updateRecord", { primaryKey, expectedSequence: sequence }),
    "an update with a ttlMs": (world, { owner }) => world.call("updateRecord", { primaryKey, node: owner, ttlMs: 1 }),
    "new keys": (world, { owner }) =>
      world.call("updateRecord", { primaryKey, node: owner, additionalKeys: ["alias", "2"] }),
    "a store": (world) => world.call("storeRecord", { primaryKey, additionalKeys: ["alias"], ttlMs: 1 }),
    "an adoption": async (world, { owner }) => {
      await world.call("leaveCluster", { node: owner });
      return world.call("tryAdoptRecord", { primaryKey, node: await world.join("b"), ttlMs: 1 });
    },
  };

  test.for(Object.keys(writes))("a kept record and its keys outlast %s, and every purge", async (write, { world }) => {
    const { record } = await kept(world);
    expect((await writes[write](world, record)).record).toMatchObject({ kept: true, revision: record.revision + 1 });
    await afterYears(world);
    expect(await world.find("alias")).toEqual(["k"]);
  });

  test.for([
    ["updateRecord", { keep: false }],
    ["deleteRecord", {}],
  ])("after %s with %j, nothing of it is left in the end", async ([operation, fields], { world }) => {
    const { node } = await kept(world);
    await world.call(operation, { primaryKey, node, ...fields });
    await afterYears(world);
    expect(await world.items()).toEqual([]);
  });
});

test("keep and ttlMs together are refused by name", async ({ world }) => {
  const error = await world.fail("createRecord", { primaryKey, keep: true, ttlMs: 1000 });
  expect(error).toMatchObject({ code: "INVALID_INPUT", message: expect.stringMatching(/ttlMs.*keep/) });
});

test("an idle record is not listed under its owner, through a change of owner too, until it is woken", async ({
  world,
}) => {
  const [a, b] = [await world.join("a"), await world.join("b")];
  const listed = async () => (await world.items()).filter(({ ownerPk }) => ownerPk).length;
  await world.call("claimRecord", { primaryKey, node: a });
  for (const waking of [{ node: b }, { idle: false }]) {
    const { owner } = await world.read(primaryKey);
    await world.call("updateRecord", { primaryKey, node: owner, idle: true });
    await world.call("transferRecords", { primaryKeys: [primaryKey], node: owner, toNodeId: "b" });
    expect(await listed()).toBe(0);
    await world.call("updateRecord", {
      primaryKey,
      expectedRevision: (await world.read(primaryKey)).revision,
      ...waking,
    });
    expect(await world.list("retrieveRecordsByOwner", { nodeId: "b" })).toHaveLength(1);
  }
});

test("only a record that is kept or idle has the format that older functions refuse", async ({ world }) => {
  const node = await world.join("a");
  const formatAfter = async (operation, fields) => {
    await world.call(operation, { primaryKey, ...fields });
    return (await world.items())[0].v;
  };
  expect([
    await formatAfter("claimRecord", { node }),
    await formatAfter("updateRecord", { node, idle: true }),
    await formatAfter("updateRecord", { expectedSequence: 2 }),
    await formatAfter("updateRecord", { node }),
    await formatAfter("updateRecord", { node, keep: true }),
    await formatAfter("updateRecord", { node }),
    await formatAfter("deleteRecord", {}),
  ]).toEqual([1, 2, 2, 1, 2, 2, 1]);
});
