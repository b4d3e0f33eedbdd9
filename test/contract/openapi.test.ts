import { Validator } from "@seriousme/openapi-schema-validator";
import { Ajv2020 } from "ajv/dist/2020.js";
import { afterAll, expect, test } from "vitest";
import { startEngine } from "../../infra/local/engine.ts";
import { startLocalStack } from "../../infra/local/stack.ts";
import { errorCodes } from "../../shared/contract/errors.ts";
import { limits } from "../../shared/contract/limits.ts";
import { operationNames, operations } from "../../shared/contract/operations.ts";
import { TestClock } from "../support/clock.ts";
import { anyRequest, awsError, loseRequest, TableProxy, throttle } from "../support/proxy.ts";

const clock = new TestClock();
const engine = await startEngine();
const proxy = await new TableProxy(engine.endpoint, true).start();
const stack = await startLocalStack({ runtime: clock.runtime(), dynamodbEndpoint: proxy.endpoint, logLevel: "SILENT" });
afterAll(async () => {
  await stack.close();
  proxy.close();
  await engine.close();
});

const document = await (await fetch(`${stack.url}/openapi.json`)).json();
const ajv = new Ajv2020({ strict: false }).addSchema(document, "api");

function faultsIn(value, name, part) {
  const validate = ajv.getSchema(`api#/paths/~1v1~1${name}/post/${part}/content/application~1json/schema`);
  if (!validate) return [`${name} has no ${part}`];
  return validate(value) ? [] : validate.errors;
}
const requestFaults = (name, input) => faultsIn(input, name, "requestBody");
const replyFaults = (name, status, body) => faultsIn(body, name, `responses/${status}`);

const seen = new Set();

/** Checks the reply against the document, and that the document and the service agree about the input. */
async function call(name, input, headers = {}) {
  const reply = await fetch(`${stack.url}/v1/${name}`, { method: "POST", body: JSON.stringify(input), headers });
  const body = await reply.json();
  expect(replyFaults(name, reply.status, body), name).toEqual([]);
  expect(requestFaults(name, input).length > 0, `${name} ${JSON.stringify(input).slice(0, 200)}`).toBe(
    reply.status === 400,
  );
  seen.add(body.error?.code ?? name);
  return body;
}

test("the local stack serves a valid OpenAPI 3.1 document", async () => {
  const validator = new Validator();
  expect(await validator.validate(structuredClone(document))).toEqual({ valid: true });
  expect(validator.version).toBe("3.1");
  expect(document.components.schemas.CreateRecordResult.properties.record).toEqual({
    $ref: "#/components/schemas/OwnershipRecord",
  });
});

test("a real success of every operation, and every error, fit the document", async () => {
  const a = (await call("joinCluster", { nodeId: "a", uris: ["sip:a"] })).node;
  const b = (await call("joinCluster", { nodeId: "b", heartbeatTimeoutMs: 60_000 })).node;
  const k = { primaryKey: "k" };
  const first = { ...k, node: a, additionalKeys: ["x"], attributes: { from: "alice" }, requestId: "first" };
  const { record } = await call("createRecord", first);
  const job = { name: "job", holder: "a", ttlMs: 1000, node: a };
  const grant = { name: "job", token: (await call("acquireLease", job)).lease.token };
  const owned = { ...k, token: record.owner.token };
  const head = { version: 1, runs: [], tail: "AAAA", bytes: 0, dueAt: 1, nextRun: "zzzzzzzzzzz.0" };
  const run = { ...k, run: head.nextRun, first: 0 };
  for (const [name, input] of [
    ["writeParts", { ...owned, ...run, reserve: 1, parts: ["AAAA"] }],
    ["readParts", { ...run, count: 2 }],
    [
      "commitStorage",
      {
        from: a,
        commits: [
          { ...owned, ...head },
          { ...owned, ...head, version: 9 },
        ],
      },
    ],
    ["loadStorage", { primaryKeys: ["k", "none"] }],
    ["importSession", { primaryKey: "imported" }],
    ["listSessions", {}],
    ["listDueSessions", { withinMs: 600_000 }],
    ["wakeSessions", { primaryKeys: ["k"], from: a, toNodeId: "b" }],
    ["tidyStorage", { shard: 0 }],
    ["joinCluster", { nodeId: "a" }],
    ["heartbeat", { node: record.owner }],
    ["createRecord", k],
    ["updateRecord", { ...k, node: a }],
    ["createRecord", first],
    ["updateRecord", { ...k, node: b }],
    ["updateRecord", { ...k, expectedSequence: 99 }],
    ["updateRecord", { primaryKey: "none", node: a }],
    ["storeRecord", { primaryKey: "unowned" }],
    ["storeRecord", { ...k, attributes: { big: "x".repeat(200_000) } }],
    ["retrieveRecord", k],
    ["retrieveRecord", { primaryKey: "none" }],
    ["retrieveRecordsByAdditionalKey", { additionalKey: "x", limit: 1 }],
    ["retrieveRecordsByOwner", { nodeId: "a" }],
    ["claimRecord", { primaryKey: "claimed", node: a }],
    ["tryAdoptRecord", { ...k, node: b }],
    ["transferRecords", { primaryKeys: ["claimed", "unowned", "none"], node: a, toNodeId: "b" }],
    ["takeTicket", { name: "pool", ticketId: "t", kind: "semaphore", limit: 2, holder: "a", ttlMs: 1000 }],
    ["checkTicket", { name: "pool", ticketId: "t" }],
    ["renewTickets", { name: "pool", ticketIds: ["t", "gone"], ttlMs: 90_000 }],
    ["getQueue", { name: "pool" }],
    ["revokeLease", { name: "pool" }],
    ["releaseTicket", { name: "pool", ticketId: "t" }],
    ["askNode", { primaryKeys: ["claimed"], node: b, toNodeId: "a" }],
    ["readNotices", { node: b }],
    ["deleteRecord", { primaryKey: "unowned" }],
    ["getConfig", {}],
    ["acquireLease", job],
    ["renewLease", { ...grant, ttlMs: 2000 }],
    ["getLease", { name: "job" }],
    ["checkLeases", { leases: [grant, { name: "other", token: 1 }] }],
    ["listLeases", { nodeId: "a" }],
    ["releaseLease", grant],
    ["renewLease", { ...grant, ttlMs: 2000 }],
    ["getLeases", { names: ["job"] }],
    ["updateNode", { node: b, cordoned: true, runs: { sessions: [{ prefix: "" }] } }],
    ["sweepNode", { node: b, nodeId: "a", step: "share", heirs: ["b"] }],
    ["evictNode", { nodeId: "a" }],
    ["getNode", { nodeId: "a" }],
    ["listNodes", { limit: 1 }],
    ["leaveCluster", { node: a }],
    ["heartbeat", { node: a }],
    ["tryAdoptRecords", { primaryKeys: ["k", "none"], node: b }],
    ["getConfig", { stray: 1 }],
  ]) {
    await call(name, input);
  }
  for (let index = 0; index <= limits.tickets; index++)
    await call("takeTicket", { name: "full", ticketId: `t${index}`, kind: "lease", holder: "a", ttlMs: 1000 });
  await call("getConfig", {}, { origin: "http://example.test" });
  for (const fault of [throttle, loseRequest, awsError(400, "AccessDeniedException")]) {
    proxy.inject(anyRequest, fault, 1000);
    await clock.skipWaits(
      () => proxy.busy > 0,
      () => call("storeRecord", k),
    );
    proxy.heal();
  }
  const missing = [...operationNames, ...Object.keys(errorCodes)].filter((each) => !seen.has(each));
  // A route that exists cannot give this one.
  expect(missing).toEqual(["UNKNOWN_OPERATION"]);
});

test("the document and the service agree on null in every field, and on other bad input", async () => {
  const node = { cluster: "default", nodeId: "nobody", epoch: 1 };
  const text = Object.fromEntries(
    ["primaryKey", "additionalKey", "nodeId", "toNodeId", "name", "holder", "ticketId"].map((field) => [field, "n"]),
  );
  const samples = {
    from: { nodeId: "x", epoch: 1 },
    commits: [],
    run: "1.0",
    first: 0,
    count: 1,
    parts: [],
    shard: 0,
    ...text,
    node,
    token: 1,
    ttlMs: 1000,
    primaryKeys: [],
    leases: [],
    names: [],
    ticketIds: [],
    step: "announce",
  };
  for (const name of operationNames) {
    const fields = Object.keys(operations[name].input.shape);
    const valid = Object.fromEntries(Object.entries(samples).filter(([field]) => fields.includes(field)));
    if (name === "takeTicket") valid.kind = "lease";
    expect(requestFaults(name, valid), name).toEqual([]);
    for (const field of fields) await call(name, { ...valid, [field]: null });
  }
  for (const [name, input] of [
    ["updateRecord", { primaryKey: "n" }],
    ["acquireLease", { name: "n", holder: "n", ttlMs: null }],
    ["storeRecord", { primaryKey: "n", attributes: { count: 1 } }],
    ["storeRecord", { primaryKey: "" }],
    ["storeRecord", { primaryKey: "n", ttlMs: 0 }],
    ["tryAdoptRecords", { primaryKeys: Array(101).fill("n"), node }],
  ]) {
    expect((await call(name, input)).error.code).toBe("INVALID_INPUT");
  }
});

test("a wrong reply does not fit", async () => {
  const good = await call("createRecord", { primaryKey: "wrong" });
  const { error } = await call("createRecord", { primaryKey: "wrong" });
  for (const [status, body] of [
    [200, { record: good.record }],
    [200, { ...good, record: null }],
    [200, { ...good, record: { ...good.record, revision: "1" } }],
    [200, { ...good, record: { ...good.record, attributes: { count: 1 } } }],
    [409, { error: { ...error, code: "LEASE_HELD" } }],
    [409, { error: { ...error, current: {} } }],
    [503, { error }],
  ]) {
    expect(replyFaults("createRecord", status, body), JSON.stringify(body)).not.toEqual([]);
  }
});
