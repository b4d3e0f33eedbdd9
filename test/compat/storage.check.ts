/** What any release stored opens whole, and its functions can share the tables with this one's. */
import { createRequire } from "node:module";
import { join } from "node:path";
import { describe, expect, onTestFinished, test } from "vitest";
import { resourcesOf } from "../infra/stack-synthesis.ts";
import { counters } from "../support/counters.ts";
import { temporaryFolder } from "../support/processes.ts";
import { current, currentRoot, releases } from "./release.ts";

const HOUR_MS = 3_600_000;

async function start(load, options = {}) {
  const stack = await load("tenure/local").startLocalStack(options);
  const tenure = load("tenure").connect({ url: stack.url });
  const close = () => tenure.close().then(() => stack.close());
  onTestFinished(close);
  return { stack, tenure, close };
}

/** One of every kind of item, in every state. */
async function fill(tenure) {
  const join = async (nodeId) =>
    (await tenure.call("joinCluster", { nodeId, uris: [`sip:${nodeId}`], heartbeatTimeoutMs: HOUR_MS })).node;
  const [a, b, gone] = [await join("a"), await join("b"), await join("gone")];
  const content = { additionalKeys: ["x", "é"], attributes: { constructor: "ü", "": "" } };
  await tenure.call("createRecord", { primaryKey: "owned", node: a, ...content, requestId: "first" });
  for (const primaryKey of ["moved", "deleted"]) await tenure.call("createRecord", { primaryKey, node: a });
  await tenure.call("createRecord", { primaryKey: "ownerless", ...content });
  await tenure.call("createRecord", { primaryKey: "abandoned", node: gone });
  await tenure.call("transferRecords", { primaryKeys: ["moved"], node: a, toNodeId: "b" });
  const { revision } = await tenure.call("deleteRecord", { primaryKey: "deleted" });
  await tenure.call("leaveCluster", { node: gone });
  const { lease } = await tenure.call("acquireLease", { name: "bound", holder: "a", node: a });
  await tenure.call("acquireLease", { name: "termed", holder: "h", ttlMs: HOUR_MS });
  return { a, b, gone, lease, content, deletedAt: revision };
}

async function everything(tenure) {
  const reads = [
    ...["owned", "moved", "deleted", "ownerless", "abandoned"].map((primaryKey) => ["retrieveRecord", { primaryKey }]),
    ["retrieveRecordsByAdditionalKey", { additionalKey: "é" }],
    ["retrieveRecordsByOwner", { nodeId: "b" }],
    ["listNodes", {}],
    ["listLeases", { nodeId: "a" }],
    ["getLease", { name: "termed" }],
  ];
  const results = await Promise.all(reads.map(([name, input]) => tenure.call(name, input)));
  // The first release does not show it.
  for (const node of results.flatMap(({ nodes = [] }) => nodes)) delete node.previousEpoch;
  return results.map(({ now: _now, retryAfterMs: _wait, ...result }) => result);
}

describe.each(releases)("release $format", ({ released, releaseRoot }) => {
  test.each([
    ["an upgrade", released, current],
    ["a rollback", current, released],
  ])("after %s, a data folder opens whole and carries on", async (_, writer, reader) => {
    const dataDir = temporaryFolder();
    const first = await start(writer, { dataDir });
    const { a, b, gone, lease, content, deletedAt } = await fill(first.tenure);
    const before = await everything(first.tenure);
    await first.close();

    const { tenure } = await start(reader, { dataDir });
    expect(await everything(tenure)).toEqual(before);
    const retry = await tenure.call("createRecord", { primaryKey: "owned", node: a, ...content, requestId: "first" });
    expect(retry.record).toEqual(before[0].record);
    expect((await tenure.call("createRecord", { primaryKey: "deleted" })).record.revision).toBe(deletedAt + 1);
    expect(await tenure.call("claimRecord", { primaryKey: "abandoned", node: b })).toMatchObject({ owned: true });
    expect(await tenure.call("releaseLease", { name: "bound", token: lease.token })).toMatchObject({ released: true });
    expect((await tenure.call("joinCluster", { nodeId: "gone" })).node.epoch).toBeGreaterThan(gone.epoch);
  });

  test("during a deploy, both releases' functions give the same answers from the same tables", async () => {
    const newer = await start(current);
    const older = await start(released, { dynamodbEndpoint: newer.stack.dynamodbEndpoint });
    await fill(newer.tenure);
    const node = await newer.tenure.join({ nodeId: "live" });
    await node.holdRecord("held");
    await newer.tenure.storeRecord("held");
    expect(await everything(newer.tenure)).toMatchObject(await everything(older.tenure));
  });

  test("after a rollback, a kept or idle record is refused, and is whole once the upgrade is made again", async () => {
    const newer = await start(current);
    const older = await start(released, { dynamodbEndpoint: newer.stack.dynamodbEndpoint });
    const { node } = await newer.tenure.call("joinCluster", { nodeId: "a" });
    for (const [primaryKey, mark] of [
      ["kept", { keep: true }],
      ["idle", { idle: true }],
    ]) {
      await newer.tenure.call("createRecord", { primaryKey, node });
      const { record } = await newer.tenure.call("updateRecord", { primaryKey, node, ...mark });
      await expect(older.tenure.call("updateRecord", { primaryKey, node })).rejects.toMatchObject({ code: "INTERNAL" });
      expect(await newer.tenure.retrieveRecord(primaryKey)).toEqual(record);
    }
  });

  test("its data folder takes timers, and after a rollback a record with storage is refused", async () => {
    const dataDir = temporaryFolder();
    await (await start(released, { dataDir })).close();
    const { stack, tenure } = await start(current, { dataDir });
    const node = await stack.connect().join();
    const sessions = node.sessions({
      ttlMs: HOUR_MS,
      idleMs: 1000,
      onTimer: ({ storage }) => storage.set("rang", true),
    });
    await sessions.run("k", ({ timers }) => timers.set("t", { inMs: 60_000 }));
    await stack.skip(61_000);
    await sessions.run("k", (session) => session.update({ attributes: {} }));
    const older = await start(released, { dynamodbEndpoint: stack.dynamodbEndpoint });
    await expect(older.tenure.call("deleteRecord", { primaryKey: "k" })).rejects.toMatchObject({ code: "INTERNAL" });
    expect((await tenure.readStorage("k")).get("rang")).toBe(true);
  });

  test("a record that it stored has its state in a session, and is kept from the session's next save", async () => {
    const dataDir = temporaryFolder();
    const first = await start(released, { dataDir });
    const old = await first.tenure.join({ nodeId: "old" });
    await old.holdRecord("k", { attributes: { count: "4" }, additionalKeys: ["alias"] });
    await old.leave();
    await first.close();

    const { stack, tenure } = await start(current, { dataDir });
    const node = await tenure.join({ nodeId: "new" });
    expect(await counters(node).add("k")).toEqual({ here: true, value: 5 });
    await node.drain();
    await stack.skip(366 * 24 * HOUR_MS);
    expect(await tenure.retrieveRecordsByAdditionalKey("alias")).toMatchObject([
      { kept: true, attributes: { count: "5" } },
    ]);
  });

  test("an update of the stack replaces no table, and adds one index at most", () => {
    const [before, after] = [releaseRoot, currentRoot].map((root) => {
      const load = createRequire(join(root, "package.json"));
      const app = new (load("aws-cdk-lib").App)({ outdir: temporaryFolder() });
      const { stackName } = new (load("tenure/cdk").TenureStack)(app, "Tenure");
      return resourcesOf(app.synth().getStackByName(stackName).template, "AWS::DynamoDB::Table");
    });
    const identity = ({ id, Properties: { TableName, KeySchema } }) => ({ id, TableName, KeySchema });
    const indexes = (tables) => tables.flatMap(({ Properties }) => Properties.GlobalSecondaryIndexes ?? []);
    expect(before).toHaveLength(2);
    expect(after.map(identity)).toEqual(before.map(identity));
    expect(indexes(after)).toEqual(expect.arrayContaining(indexes(before)));
    expect(indexes(after).length).toBeLessThanOrEqual(indexes(before).length + 1);
  });
});
