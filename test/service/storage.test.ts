/** Commits, their cost in requests, and the freeing of parts after each way in which a writer or a function can fail. */
import { expect } from "vitest";
import { DUE_SHARDS } from "../../shared/contract/limits.ts";
import { runIdOf } from "../../shared/contract/storage-fields.ts";
import { action, loseReply, recordWrite, throttle } from "../support/proxy.ts";
import { bothWays, HOUR_MS, test, times, type World } from "../support/world.ts";

async function session(world: World, primaryKey = "k", node?) {
  const from = node ?? (await world.join("a", { heartbeatTimeoutMs: HOUR_MS }));
  const { record } = await world.call("createRecord", { primaryKey, node: from, keep: true });
  const owned = { primaryKey, token: record.owner.token };
  const id = (serial: number) => runIdOf(record.revision, serial);
  const spill = (serial: number) => ({ run: id(serial), first: 0, reserve: 4, parts: ["AAAA"] });
  const next = (version: number, serials = [], more = {}) => ({
    ...owned,
    version,
    runs: serials.map((serial) => ({ id: id(serial), parts: 1, bytes: 3, checksum: 0 })),
    tail: "AAAA",
    bytes: 3,
    nextRun: id(Math.max(-1, ...serials) + 1),
    ...more,
  });
  const commit = async (...commits) =>
    (await world.call("commitStorage", { from, commits })).results.map(({ error }) => error?.code ?? "stored");
  const write = (serial: number) => world.call("writeParts", { ...owned, ...spill(serial) });
  return { from, record, id, spill, next, commit, write };
}

/** How many parts and receipts are left once a fleet has tidied for this long. */
async function leftAfter(world: World, hours: number) {
  for (let hour = 0; hour < hours; hour++) {
    world.clock.advance(HOUR_MS);
    for (let shard = 0; shard < DUE_SHARDS; shard++) await world.call("tidyStorage", { shard });
  }
  return (await world.items()).filter(({ pk }) => /^[pg]#/.test(pk)).length;
}

bothWays((test) => {
  test("each commit of a call succeeds or fails alone, and one that is repeated is stored once", async ({ world }) => {
    const k = await session(world);
    const [taken, gone, skips] = await Promise.all(
      ["taken", "gone", "skips"].map((key) => session(world, key, k.from)),
    );
    await world.call("storeRecord", { primaryKey: "taken", node: k.from });
    await world.call("deleteRecord", { primaryKey: "gone" });
    const commits = [k.next(1, [0], { spill: k.spill(0) }), taken.next(1), gone.next(1), skips.next(2)];
    for (const _ of [1, 2])
      expect(await k.commit(...commits)).toEqual(["stored", "NOT_OWNER", "RECORD_NOT_FOUND", "SEQUENCE_MISMATCH"]);
    const rival = k.next(1, [], { nextRun: runIdOf(k.record.revision + 1, 0) });
    expect([await k.commit(rival), (await world.read("k")).revision]).toEqual([
      ["SEQUENCE_MISMATCH"],
      k.record.revision,
    ]);
  });

  test("a commit whose write goes unanswered is found to be stored", async ({ world }) => {
    const k = await session(world);
    world.proxy.inject(recordWrite, loseReply());
    expect(await k.commit(k.next(1))).toEqual(["stored"]);
  });
});

test("a commit is one write, and a spill adds a read and a write, and a receipt now and then", async ({ world }) => {
  const k = await session(world);
  const actions = async (commit) => {
    world.proxy.requests.length = 0;
    await k.commit(commit);
    return world.proxy.requests.map(({ action }) => action);
  };
  expect(await actions(k.next(1))).toEqual(["UpdateItem"]);
  expect(await actions(k.next(2, [0], { spill: k.spill(0) }))).toEqual([
    "BatchGetItem",
    "UpdateItem",
    "BatchWriteItem",
    "UpdateItem",
  ]);
  expect(await actions(k.next(3, [0], { spill: { run: k.id(0), first: 1, parts: ["AAAA"] } }))).toEqual([
    "BatchGetItem",
    "BatchWriteItem",
    "UpdateItem",
  ]);
});

test("a commit whose spill cannot be written is not made", async ({ world }) => {
  const k = await session(world);
  world.proxy.inject(action("BatchWriteItem"), throttle, 100);
  await expect(world.skipWaits(() => k.commit(k.next(1, [0], { spill: k.spill(0) })))).rejects.toThrow();
  expect((await world.read("k")).storage).toBeUndefined();
});

test("parts that are named, or that their writer may yet name, are never freed", async ({ world }) => {
  const k = await session(world);
  await k.commit(k.next(1, [0], { spill: k.spill(0), dropped: [k.id(0), k.id(1)] }));
  await k.write(1);
  expect(await leftAfter(world, 9)).toBe(4);
  expect(await k.commit(k.next(2, [0, 1]))).toEqual(["stored"]);
  await world.call("storeRecord", { primaryKey: "k" });
  expect(await leftAfter(world, 9)).toBe(4);
});

test.for([
  ["written, and then given up", (k) => k.commit(k.next(2, [], { nextRun: k.id(1) })), false],
  [
    "written by an owner that then lost the record",
    (_, world) => world.call("storeRecord", { primaryKey: "k" }),
    false,
  ],
  ["dropped by a function that then failed", (k) => k.commit(k.next(2, [], { nextRun: k.id(1) })), true],
  ["dropped", (k) => k.commit(k.next(2, [], { nextRun: k.id(1), dropped: [k.id(0)] })), true],
  ["left by a delete", (_, world) => world.call("deleteRecord", { primaryKey: "k" }), true],
  [
    "left by a record that expired and was purged",
    async (k, world) => {
      await world.call("updateRecord", { primaryKey: "k", expectedSequence: k.record.sequence, keep: false, ttlMs: 1 });
      world.clock.advance(3 * HOUR_MS);
      await world.purge();
    },
    true,
  ],
])("a run that was %s is freed, and can be written no more", async ([, abandon, wasNamed], { world }) => {
  const k = await session(world);
  await k.write(0);
  await k.commit(k.next(1, wasNamed ? [0] : []));
  expect(await leftAfter(world, 2)).toBe(2);
  await abandon(k, world);
  expect([await leftAfter(world, 0), await leftAfter(world, 4)]).toEqual([2, 0]);
  await expect(k.write(0)).rejects.toThrow();
});

test("a run that lasts is looked at ever more seldom", async ({ world }) => {
  const k = await session(world);
  await k.commit(k.next(1, [0], { spill: k.spill(0) }));
  world.proxy.requests.length = 0;
  await leftAfter(world, 20);
  expect(world.proxy.requests.filter(({ action }) => action === "UpdateItem").length).toBe(5);
});

test("only idle sessions of the caller's cluster whose timers are due are woken, and their node is told", async ({
  world,
}) => {
  const node = await world.join("a", { heartbeatTimeoutMs: HOUR_MS });
  const b = await world.join("b", { listens: true });
  const stranger = await world.join("a", { cluster: "other" });
  const soon = world.clock.now + 5000;
  const cases = { due: soon, running: soon, later: soon + HOUR_MS, none: undefined, foreign: soon };
  for (const [key, dueAt] of Object.entries(cases)) {
    const each = await session(world, key, key === "foreign" ? stranger : node);
    await each.commit(each.next(1, [], { dueAt }));
    if (key !== "running") await world.call("updateRecord", { primaryKey: key, node: each.from, idle: true });
  }
  const due = async () => (await world.call("listDueSessions", { withinMs: 10_000 })).primaryKeys;
  expect(await due()).toEqual(["due"]);
  const waking = { primaryKeys: Object.keys(cases), from: node, toNodeId: "b", withinMs: 10_000 };
  expect((await world.call("wakeSessions", waking)).results.map(({ woken }) => woken)).toEqual([
    true,
    ...times(4, () => false),
  ]);
  expect([await due(), (await world.call("readNotices", { node: b })).given]).toEqual([[], ["due"]]);
  expect(await world.list("retrieveRecordsByOwner", { nodeId: "b" })).toEqual([
    expect.not.objectContaining({ idle: true }),
  ]);
});
