import { execFile } from "node:child_process";
import { readFileSync } from "node:fs";
import { promisify } from "node:util";
import { DeleteItemCommand, DynamoDBClient, ScanCommand } from "@aws-sdk/client-dynamodb";
import { expect, onTestFinished, test } from "vitest";
import { localConnection } from "../../infra/local/engine.ts";
import { startLocalStack } from "../../infra/local/stack.ts";
import { httpCaller, resultOf } from "../processes/callers.ts";
import { projectRoot } from "./stack-synthesis.ts";

async function deployment() {
  const stack = await startLocalStack({ logLevel: "SILENT" });
  onTestFinished(() => stack.close());
  return { ...stack, call: async (name, input) => resultOf(await httpCaller(stack.url)(name, input)) };
}

test("the runbook's restore brings records back, ready to adopt, with higher tokens and no overwriting", async () => {
  const [backup, live] = [await deployment(), await deployment()];
  const joining = { cluster: "east", nodeId: "a", heartbeatTimeoutMs: 600_000 };
  const content = { additionalKeys: ["alice"], attributes: { state: "answered", empty: "" }, sequence: 7 };
  const old = (await backup.call("joinCluster", joining)).node;
  const { record } = await backup.call("createRecord", { primaryKey: "call", node: old, ...content });
  for (const primaryKey of ["plain", "deleted", "in use"]) await backup.call("createRecord", { primaryKey });
  await backup.call("createRecord", { primaryKey: "resting", node: old });
  await backup.call("updateRecord", { primaryKey: "resting", node: old, keep: true, idle: true });
  await backup.call("deleteRecord", { primaryKey: "deleted" });
  await backup.call("acquireLease", { name: "job", holder: "a", ttlMs: 600_000 });
  const sessions = (await backup.connect().join()).sessions({ onTimer() {} });
  const large = "x".repeat(600_000);
  await sessions.run("torn", ({ storage }) => storage.set("large", large));
  const engine = new DynamoDBClient(localConnection(backup.dynamodbEndpoint));
  const TableName = backup.tables.records;
  const part = (await engine.send(new ScanCommand({ TableName, ProjectionExpression: "pk" }))).Items.find(({ pk }) =>
    pk.S.startsWith("p#"),
  );
  await engine.send(new DeleteItemCommand({ TableName, Key: part }));
  engine.destroy();
  await sessions.run("document", ({ storage }) => storage.set("large", large));
  await sessions.run("document", ({ storage, timers }) => [
    storage.set("small", 1),
    timers.set("t", { inMs: 600_000 }),
  ]);
  const inUse = (await live.call("createRecord", { primaryKey: "in use", attributes: { newer: "yes" } })).record;

  const [, script] = /```js\n(.*?)```/s.exec(readFileSync(`${projectRoot}/docs/runbook.md`, "utf8"));
  const program = script.replace('"tenure"', '"./shared/client/index.ts"');
  const flags = ["--import", "tsx", "--input-type=module", "-e", program, "restore.mjs", backup.tables.records];
  const env = { ...process.env, TENURE_URL: live.url, AWS_ENDPOINT_URL: backup.dynamodbEndpoint };
  const { stdout } = await promisify(execFile)(process.execPath, flags, { cwd: projectRoot, env, timeout: 50_000 });

  expect(stdout.trim().split("\n").sort()).toEqual([
    'skipped "in use": RECORD_EXISTS',
    expect.stringMatching(/^skipped "torn": .* is missing$/),
  ]);
  const [restored, torn] = await Promise.all(["document", "torn"].map((key) => live.connect().readStorage(key)));
  expect([restored.get("large") === large, restored.get("small"), restored.timers.size, torn]).toEqual([
    true,
    1,
    1,
    null,
  ]);
  expect((await live.call("listDueSessions", { withinMs: 3_600_000 })).primaryKeys).toEqual(["document"]);
  const read = async (primaryKey) => (await live.call("retrieveRecord", { primaryKey })).record;
  expect([await read("in use"), await read("deleted"), (await read("plain")).owner]).toEqual([inUse, null, null]);
  expect((await live.call("retrieveRecordsByAdditionalKey", { additionalKey: "alice" })).records).toMatchObject([
    content,
  ]);
  expect(await read("resting")).toMatchObject({ kept: true, idle: true });
  const { node } = await live.call("joinCluster", joining);
  const adopted = await live.call("tryAdoptRecord", { primaryKey: "call", node });
  expect(adopted.outcome).toBe("RACE_WON_BY_THIS_NODE");
  expect(adopted.record.owner.token).toBeGreaterThan(record.owner.token);
});
