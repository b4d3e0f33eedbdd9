import { describe, expect, onTestFinished, vi } from "vitest";
import { type FunctionName, functionNames } from "../../shared/contract/operation.ts";
import { operationNames } from "../../shared/contract/operations.ts";
import { environmentFor, settingsFrom } from "../../shared/server/handler/environment.ts";
import { createLog } from "../../shared/server/handler/log.ts";
import { awsError, type Json, recordWrite } from "../support/proxy.ts";
import { type Functions, test } from "../support/world.ts";

const userArn = "arn:aws:sts::123456789012:assumed-role/edge/edge-1";

function httpEvent(operation: string, body: unknown, overrides: object = {}) {
  return {
    version: "2.0",
    routeKey: `POST /v1/${operation}`,
    rawPath: `/v1/${operation}`,
    headers: { "content-type": "application/x-www-form-urlencoded" },
    requestContext: { http: { method: "POST" }, stage: "$default", authorizer: { iam: { userArn } } },
    body: typeof body === "object" ? JSON.stringify(body) : body,
    isBase64Encoded: false,
    ...overrides,
  };
}

async function post(functions: Pick<Functions, "handlers">, event: object, name: FunctionName = "records") {
  const reply: Json = await functions.handlers[name](event, { awsRequestId: "request-1" });
  expect(reply.headers).toEqual({ "content-type": "application/json" });
  return { status: reply.statusCode, body: JSON.parse(reply.body) };
}

describe("HTTP API events", () => {
  test("give the same result under a named stage, in base64, or with a byte order mark", async ({ world }) => {
    const input = { primaryKey: "a/b%2F ü" };
    const body = await world.call("createRecord", input);
    const json = JSON.stringify(input);
    for (const overrides of [
      {},
      { rawPath: "/prod/v1/retrieveRecord" },
      { rawPath: "/v1/v1/retrieveRecord", routeKey: "$default" },
      { body: Buffer.from(json).toString("base64"), isBase64Encoded: true },
      { body: `\ufeff${json}\r\n` },
    ]) {
      expect(await post(world, httpEvent("retrieveRecord", input, overrides))).toEqual({ status: 200, body });
    }
  });

  test("take an empty body as {}", async ({ world }) => {
    for (const body of [undefined, "", " \n"])
      expect((await post(world, httpEvent("getConfig", body))).status).toBe(200);
  });

  test("carry each error with its status", async ({ world }) => {
    await world.call("createRecord", { primaryKey: "k" });
    const latin1 = { body: Buffer.from('{"primaryKey":"é"}', "latin1").toString("base64"), isBase64Encoded: true };
    for (const [event, status, code] of [
      [httpEvent("createRecord", "{'primaryKey':'k'}"), 400, "INVALID_INPUT"],
      [httpEvent("createRecord", "null"), 400, "INVALID_INPUT"],
      [httpEvent("createRecord", "", latin1), 400, "INVALID_INPUT"],
      [httpEvent("createRecord", `${"[".repeat(400_000)}${"]".repeat(400_000)}`), 400, "INVALID_INPUT"],
      [httpEvent("constructor", {}), 404, "UNKNOWN_OPERATION"],
      [httpEvent("getConfig", {}, { requestContext: { http: { method: "GET" } } }), 404, "UNKNOWN_OPERATION"],
      [httpEvent("createRecord", { primaryKey: "k" }), 409, "RECORD_EXISTS"],
      [httpEvent("createRecord", " ".repeat(1024 * 1024 + 1)), 413, "TOO_LARGE"],
    ] as const) {
      expect(await post(world, event)).toMatchObject({ status, body: { error: { code } } });
    }
  });
});

describe("direct invokes", () => {
  test("answer a malformed event with an error, and never throw", async ({ world }) => {
    const nested = JSON.parse(`${"[".repeat(100_000)}${"]".repeat(100_000)}`);
    for (const [event, words] of [
      [null, "operation must be a string"],
      ["getConfig", "operation must be a string"],
      [{ input: {} }, "operation must be a string"],
      [{ operation: "retrieveRecord", primaryKey: "k" }, '"primaryKey" is out of place'],
      [{ operation: "retrieveRecord", input: '{"primaryKey":"k"}' }, "must be an object"],
      [{ operation: "retrieveRecord", input: { primaryKey: nested } }, "nested too deeply"],
    ] as const) {
      const error = { code: "INVALID_INPUT", message: expect.stringContaining(words) };
      expect(await world.handlers.records(event)).toMatchObject({ ok: false, error });
    }
    expect(await world.handlers.records({ operation: "getConfig" })).toMatchObject({ ok: true });
  });

  test("reach an operation at its own function, and a read at reader too", async ({ world }) => {
    for (const operation of operationNames) {
      const serving = [];
      let message = "";
      for (const name of functionNames) {
        const { error }: Json = await world.handlers[name]({ operation, input: { bad: true } });
        if (error.code === "UNKNOWN_OPERATION") message = error.message;
        else serving.push(name);
      }
      const isRead = /^(retrieve|get|list|checkLeases|loadStorage|readParts)/.test(operation);
      expect(serving.slice(1), operation).toEqual(isRead ? ["reader"] : []);
      expect(message).toContain(`served by the ${serving[0]} function`);
    }
  });
});

test("logs are JSON lines that name the IAM caller on a change of owner, and hold no attribute value", async ({
  world,
}) => {
  const lines: string[] = [];
  // The logger writes through a console of its own, straight to these streams.
  for (const stream of [process.stdout, process.stderr]) {
    const spy = vi.spyOn(stream, "write").mockImplementation((line) => lines.push(String(line)) > 0);
    onTestFinished(() => spy.mockRestore());
  }
  const logged = world.cold({ log: createLog("records", "DEBUG") });
  const [a, b] = [await world.join("a"), await world.join("b")];
  const record = { primaryKey: "k\n\u001b[2J", attributes: { pin: "s3cret" } };
  await post(logged, httpEvent("claimRecord", { ...record, node: a }));
  await post(logged, httpEvent("updateRecord", { ...record, node: a }));
  await post(logged, httpEvent("createRecord", record));
  await post(logged, httpEvent("createRecord", '{"attributes":{"pin":s3cret}}'));
  world.proxy.inject(recordWrite, awsError(400, "AccessDeniedException"));
  const failed = await logged.fail("storeRecord", record);
  await world.outlive([b]);
  await post(logged, httpEvent("claimRecord", { ...record, node: b, requestId: "mine" }));
  await logged.call("deleteRecord", { primaryKey: record.primaryKey });

  expect(lines.join("")).not.toContain("s3cret");
  expect(lines.join("")).not.toContain("\u001b");
  expect(lines.join("")).not.toContain("sampling_rate");
  expect(lines.filter((line) => !JSON.parse(line).requestId)).toEqual([]);
  const origin = { caller: userArn, awsRequestId: "request-1" };
  const changed = { level: "INFO", message: "owner changed", primaryKey: record.primaryKey };
  expect(lines.map((line) => JSON.parse(line))).toMatchObject([
    { ...changed, ...origin, operation: "claimRecord", how: "created", to: a },
    { level: "DEBUG", code: "RECORD_EXISTS" },
    { level: "DEBUG", code: "INVALID_INPUT" },
    {
      level: "ERROR",
      code: "INTERNAL",
      requestId: failed.requestId,
      cause: expect.stringContaining("AccessDeniedException"),
    },
    { ...origin, requestId: "mine", message: "node fenced", node: a },
    { ...changed, ...origin, requestId: "mine", how: "adopted", from: a, to: b },
    { ...changed, caller: "direct invoke", how: "deleted", from: b },
  ]);
});

test("settings survive the trip through the environment, and a bad one is named", ({ world }) => {
  const environment = environmentFor({ ...world.settings, clockSkewMs: 0 });
  expect(settingsFrom(environment)).toEqual({ ...world.settings, clockSkewMs: 0 });
  expect(() => settingsFrom({ ...environment, TENURE_DEFAULT_TTL_MS: "1h" })).toThrow("TENURE_DEFAULT_TTL_MS");
  expect(() => settingsFrom({})).toThrow("TENURE_RECORDS_TABLE");
});
