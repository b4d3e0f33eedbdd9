/** The bundles that are deployed, on Node 24, under AWS's own runtime client. main.ts installs both and names them. */
import { execFileSync } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { bundleFolder } from "../../infra/cdk/bundle.ts";
import { localConnection, startEngine } from "../../infra/local/engine.ts";
import { wireError } from "../../shared/contract/errors.ts";
import { type FunctionName, functionNames } from "../../shared/contract/operation.ts";
import { operations } from "../../shared/contract/operations.ts";
import { DEPLOYMENT_VARIABLE, environmentFor } from "../../shared/server/handler/environment.ts";
import { createTables } from "../../shared/server/store/provision.ts";
import { TestProcess, until } from "../support/processes.ts";
import { RuntimeApi } from "./runtime-api.ts";

const { LAMBDA_NODE, LAMBDA_RUNTIME_CLIENT } = process.env;
const CALLER = "arn:aws:iam::000000000000:user/edge";
const tables = { records: "tenure-records", heartbeats: "tenure-heartbeats" };
const settings = { tables, defaultTtlMs: 3_600_000, clockSkewMs: 50 };
const bundles = new Map<FunctionName, string>();
const outdir = mkdtempSync(join(tmpdir(), "tenure-bundles-"));

beforeAll(() => {
  expect(execFileSync(LAMBDA_NODE, ["--version"], { encoding: "utf8" })).toMatch(/^v24\./);
  for (const name of functionNames) bundles.set(name, bundleFolder(name, outdir));
});
afterAll(() => rmSync(outdir, { recursive: true, force: true }));

/** Its environment is what Lambda and the stack would give it, and nothing of this process's. */
async function startFunction(name: FunctionName, endpoint: string, own: object = environmentFor(settings)) {
  const api = await new RuntimeApi(`tenure-${name}`).start();
  onTestFinished(() => api.close());
  const variables = Object.entries({
    ...own,
    [DEPLOYMENT_VARIABLE]: "tenure",
    _HANDLER: "index.handler",
    LAMBDA_TASK_ROOT: bundles.get(name),
    AWS_EXECUTION_ENV: "AWS_Lambda_nodejs24.x",
    AWS_LAMBDA_RUNTIME_API: api.address,
    AWS_LAMBDA_FUNCTION_NAME: `tenure-${name}`,
    AWS_LAMBDA_FUNCTION_VERSION: "$LATEST",
    AWS_LAMBDA_FUNCTION_MEMORY_SIZE: "1024",
    AWS_LAMBDA_INITIALIZATION_TYPE: "on-demand",
    AWS_LAMBDA_LOG_GROUP_NAME: "group",
    AWS_LAMBDA_LOG_STREAM_NAME: "stream",
    AWS_LAMBDA_LOG_FORMAT: "JSON",
    AWS_LAMBDA_LOG_LEVEL: "INFO",
    AWS_REGION: "us-east-1",
    AWS_ACCESS_KEY_ID: "local",
    AWS_SECRET_ACCESS_KEY: "local",
    AWS_ENDPOINT_URL: endpoint,
    AWS_EC2_METADATA_DISABLED: "true",
  }).map(([variable, value]) => `${variable}=${value}`);
  const running = new TestProcess("env", ["-i", ...variables, LAMBDA_NODE, LAMBDA_RUNTIME_CLIENT]);

  /** Ends the function, and gives all that it wrote. A line that is not JSON fails the test. */
  async function finalLog() {
    await running.stop("SIGKILL");
    const lines = `${running.stdout}\n${running.stderr}`.split("\n").filter((line) => line !== "");
    expect(lines.filter((line) => !/^\{.*\}$/.test(line))).toEqual([]);
    return lines.map((line) => JSON.parse(line));
  }
  return { api, finalLog };
}

async function emptyEngine() {
  const engine = await startEngine();
  onTestFinished(() => engine.close());
  return engine.endpoint;
}

const ways = {
  "direct invokes": {
    event: (operation, input) => ({ operation, input }),
    outcome: (reply) => reply,
    logged: {},
    conflict: {},
  },
  "HTTP API events": {
    event: (operation, input) => ({
      version: "2.0",
      routeKey: `POST /v1/${operation}`,
      rawPath: `/v1/${operation}`,
      rawQueryString: "",
      headers: { "content-type": "application/x-www-form-urlencoded" },
      requestContext: {
        authorizer: { iam: { userArn: CALLER } },
        http: { method: "POST", path: `/v1/${operation}` },
        stage: "$default",
      },
      body: Buffer.from(JSON.stringify(input)).toString("base64"),
      isBase64Encoded: true,
    }),
    outcome: ({ statusCode, headers, body }) => {
      expect(headers).toEqual({ "content-type": "application/json" });
      return statusCode === 200
        ? { ok: true, result: JSON.parse(body) }
        : { ok: false, statusCode, ...JSON.parse(body) };
    },
    logged: { caller: CALLER },
    conflict: { statusCode: 409 },
  },
};

test.for(Object.keys(ways))("join, claim, fence, adopt and lease by %s, with every log line JSON", async (wayName) => {
  const way = ways[wayName];
  const endpoint = await emptyEngine();
  await createTables(localConnection(endpoint), tables);
  const functions = new Map();
  for (const name of functionNames) functions.set(name, await startFunction(name, endpoint));

  let lastRequestId = "";
  async function send(operation, input, name = operations[operation].home) {
    const { requestId, reply } = await functions.get(name).api.invoke(way.event(operation, input));
    lastRequestId = requestId;
    return way.outcome(reply);
  }
  async function call(operation, input, name?: FunctionName) {
    const outcome = await send(operation, input, name);
    expect(outcome).toEqual({ ok: true, result: expect.anything() });
    expect(operations[operation].result.parse(outcome.result)).toEqual(outcome.result);
    return outcome.result;
  }
  async function expectConflict(code, operation, input) {
    const outcome = await send(operation, input);
    expect(outcome).toMatchObject({ ok: false, error: { code }, ...way.conflict });
    expect(wireError.parse(outcome.error)).toEqual(outcome.error);
  }
  const joinAs = async (nodeId, heartbeatTimeoutMs) =>
    (await call("joinCluster", { nodeId, uris: [`sip:${nodeId}`], heartbeatTimeoutMs })).node;

  const primaryKey = "call\n☎";
  const content = { additionalKeys: ["sip:zoë"], attributes: { secret: "not-for-the-log" } };
  const survivor = await joinAs("survivor", 600_000);
  // A late node may still claim and acquire, so a slow machine changes nothing.
  const victim = await joinAs("victim", 100);
  await call("claimRecord", { primaryKey: "other", node: survivor });
  expect(await call("claimRecord", { primaryKey: "other", node: victim })).toMatchObject({
    outcome: "ALREADY_OWNED_BY_OTHER_NODE",
    record: { ownerUris: ["sip:survivor"] },
  });
  const created = await call("claimRecord", { primaryKey, node: victim, ...content });
  expect(created).toMatchObject({ outcome: "CREATED", owned: true, record: { primaryKey, ...content } });
  const first = await call("acquireLease", { name: "job", holder: "victim", node: victim });

  await until("the victim's deadline to pass", async () => {
    const { now, node } = await call("getNode", { nodeId: "victim" }, "reader");
    return now > node.expiresAt + settings.clockSkewMs;
  });
  const adopted = await call("claimRecord", { primaryKey, node: survivor });
  const adoption = { ...way.logged, awsRequestId: lastRequestId, operation: "claimRecord", level: "INFO" };
  expect(adopted).toMatchObject({
    outcome: "RACE_WON_BY_THIS_NODE",
    record: { ...content, owner: survivor, previousOwner: victim, ownerUris: ["sip:survivor"] },
  });
  expect(adopted.record.owner.token).toBeGreaterThan(created.record.owner.token);
  await expectConflict("NODE_FENCED", "heartbeat", { node: victim });
  const found = await until("the index to list the record", async () => {
    return (await call("retrieveRecordsByAdditionalKey", { additionalKey: "sip:zoë" }, "reader")).records[0];
  });
  expect(found).toEqual(adopted.record);

  const { lease } = await call("acquireLease", { name: "job", holder: "survivor", node: survivor });
  expect(lease.token).toBeGreaterThan(first.lease.token);
  await expectConflict("LEASE_HELD", "acquireLease", { name: "job", holder: "third", ttlMs: 1000 });
  expect(await call("releaseLease", { name: "job", token: lease.token })).toMatchObject({ released: true });

  const log = (await Promise.all([...functions.values()].map(({ finalLog }) => finalLog()))).flat();
  const line = (fields) => expect.objectContaining(fields);
  expect(log).toContainEqual(line({ ...adoption, message: "node fenced", node: victim }));
  expect(log).toContainEqual(line({ ...adoption, message: "owner changed", how: "adopted", primaryKey }));
  expect(log).toContainEqual(line({ message: "node joined", service: "tenure-nodes", node: survivor }));
  expect(log).toContainEqual(line({ message: "lease released", service: "tenure-leases", token: lease.token }));
  // CloudWatch finds a metric only if `_aws` is at the top of the line, and the runtime's console would wrap it.
  expect(log).toContainEqual(line({ _aws: expect.any(Object), Adoptions: 1, Fences: 1 }));
  expect(log.filter(({ level }) => level === "WARN" || level === "ERROR")).toEqual([]);
  expect(JSON.stringify(log)).not.toContain(content.attributes.secret);
});

test("a missing table is a reply and one JSON line, not a function error", async () => {
  const { api, finalLog } = await startFunction("reader", await emptyEngine());
  const { requestId, reply } = await api.invoke({ operation: "retrieveRecord", input: { primaryKey: "k" } });
  expect(reply).toMatchObject({ ok: false, error: { code: "INTERNAL" } });
  expect((await finalLog()).filter(({ level }) => level === "ERROR")).toMatchObject([
    { awsRequestId: requestId, cause: expect.stringContaining("ResourceNotFoundException") },
  ]);
});

test("a function with no table names fails as it starts, and names the variable", async () => {
  const { api } = await startFunction("nodes", await emptyEngine(), {});
  expect(await api.nextPosting()).toEqual({
    path: "init/error",
    body: expect.stringContaining("TENURE_RECORDS_TABLE"),
  });
});
