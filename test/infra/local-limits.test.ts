import { request } from "node:http";
import { DynamoDBClient, ScanCommand } from "@aws-sdk/client-dynamodb";
import { expect, onTestFinished, test } from "vitest";
import { localConnection, startEngine } from "../../infra/local/engine.ts";
import { MOST_CALLS } from "../../infra/local/functions.ts";
import { startLocalStack } from "../../infra/local/stack.ts";
import { systemRuntime } from "../../shared/runtime/runtime.ts";
import { httpCaller } from "../processes/callers.ts";
import { TestClock } from "../support/clock.ts";
import { temporaryFolder, until } from "../support/processes.ts";
import { action, hang, TableProxy } from "../support/proxy.ts";

test("expired items are purged, and the rest stay", async () => {
  const [clock, dataDir] = [new TestClock(), temporaryFolder()];
  const first = await startLocalStack({ dataDir, runtime: clock.runtime() });
  await httpCaller(first.url)("storeRecord", { primaryKey: "brief", ttlMs: 1, additionalKeys: ["x"] });
  await httpCaller(first.url)("storeRecord", { primaryKey: "lasting", ttlMs: 30 * 86_400_000 });
  await httpCaller(first.url)("joinCluster", { nodeId: "a" });
  await first.close();
  clock.advance(8 * 86_400_000);
  const stack = await startLocalStack({ dataDir, runtime: clock.runtime() });
  const client = new DynamoDBClient(localConnection(stack.dynamodbEndpoint));
  onTestFinished(() => stack.close().then(() => client.destroy()));
  const keys = async () => {
    const scans = await Promise.all(
      Object.values(stack.tables).map((TableName) => client.send(new ScanCommand({ TableName }))),
    );
    return scans.flatMap(({ Items }) => Items.map(({ pk, sk }) => (sk ?? pk).S));
  };
  await until("the purge", async () => (await keys()).length <= 2);
  expect(await keys()).toEqual(["r#lasting", "#view"]);
});

test("past its limit, a call is refused at once, and not queued", async () => {
  const engine = await startEngine();
  const proxy = await new TableProxy(engine.endpoint, true).start();
  // Its deadlines never pass, so every call that is let in stays in.
  const runtime = {
    ...systemRuntime,
    setTimer: (ms, fire) => systemRuntime.setTimer(ms > 900 ? 3_600_000 : ms, fire, { background: true }),
  };
  const stack = await startLocalStack({ dynamodbEndpoint: proxy.endpoint, runtime, logLevel: "SILENT" });
  onTestFinished(async () => {
    proxy.close();
    await stack.close();
    await engine.close();
  });
  proxy.inject(action("GetItem"), hang, Number.POSITIVE_INFINITY);
  const body = '{"operation":"retrieveRecord","input":{"primaryKey":"k"}}';
  const invoke = () =>
    new Promise((resolve) => {
      const options = { method: "POST", headers: { "x-amz-invocation-type": "Event" } };
      request(`${stack.url}/2015-03-31/functions/tenure-reader/invocations`, options, (reply) =>
        resolve(reply.resume().statusCode),
      ).end(body);
    });
  for (let calls = 0; calls < MOST_CALLS; calls++) expect(await invoke()).toBe(202);
  expect(await invoke()).toBe(429);
  expect(await httpCaller(stack.url)("getConfig")).toMatchObject({ error: { code: "UNAVAILABLE" } });
});

test("behind a backlog, a heartbeat is served at once, and a call whose caller has gone is not served", async () => {
  const engine = await startEngine();
  const proxy = await new TableProxy(engine.endpoint, true).start();
  const stack = await startLocalStack({ dynamodbEndpoint: proxy.endpoint, runtime: new TestClock().runtime() });
  onTestFinished(async () => {
    await stack.close();
    proxy.close();
    await engine.close();
  });
  const call = httpCaller(stack.url);
  const { node } = (await call("joinCluster", { nodeId: "a" })).result;
  const held = [];
  const isRecordRead = ({ action, body }) => action === "GetItem" && body.Key.pk.S === "r#slow";
  proxy.inject(isRecordRead, (deliver) => new Promise((resolve) => held.push(() => resolve(deliver()))), 16);
  const backlog = Array.from({ length: 16 }, () => call("retrieveRecord", { primaryKey: "slow" }));
  await until("the backlog", () => held.length === 16);
  const abandoned = request(`${stack.url}/v1/storeRecord`, { method: "POST" }).on("error", () => {});
  await new Promise((resolve) => abandoned.end('{"primaryKey":"abandoned"}', resolve));
  expect(await call("heartbeat", { node })).toMatchObject({ ok: true });
  abandoned.destroy();
  await call("heartbeat", { node });
  for (const release of held) release();
  await Promise.all(backlog);
  expect((await call("retrieveRecord", { primaryKey: "abandoned" })).result.record).toBeNull();
});
