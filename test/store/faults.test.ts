import { once } from "node:events";
import { Agent } from "node:http";
import { createServer } from "node:net";
import { describe, expect } from "vitest";
import { localConnection } from "../../infra/local/engine.ts";
import {
  action,
  anyRequest,
  awsError,
  type Fault,
  hang,
  loseRequest,
  recordWrite,
  throttle,
} from "../support/proxy.ts";
import { test } from "../support/world.ts";

const primaryKey = "k";
const always = Number.POSITIVE_INFINITY;

const didNothing: Record<string, Fault> = {
  "a table's throughput": throttle,
  "an account's limit": awsError(400, "RequestLimitExceeded"),
  "a ThrottlingException": awsError(400, "ThrottlingException"),
  "a 429": awsError(429, "SlowDown"),
  "an expired signature": awsError(400, "InvalidSignatureException", "Signature expired: too old"),
  "a replicated write's conflict": awsError(400, "ReplicatedWriteConflictException"),
};

const mayHaveApplied: Record<string, Fault> = {
  "a 500": awsError(500, "InternalServerError"),
  "a 503": awsError(503, "ServiceUnavailable"),
  "a timeout that the server reports": awsError(400, "RequestTimeoutException"),
  "a broken connection": loseRequest,
  "a 200 with no item": async () => ({ status: 200, body: {} }),
};

describe("whatever the SDK would retry is retried", () => {
  for (const [faults, refusal] of [
    [didNothing, "RECORD_EXISTS"],
    [mayHaveApplied, "OUTCOME_UNKNOWN"],
  ] as const) {
    for (const [name, fault] of Object.entries(faults)) {
      test(`after ${name}, a write succeeds, and a refusal is ${refusal}`, async ({ world }) => {
        world.proxy.inject(recordWrite, fault, 2);
        expect((await world.call("createRecord", { primaryKey })).record.sequence).toBe(1);
        world.proxy.inject(recordWrite, fault);
        expect(await world.codeOf("createRecord", { primaryKey })).toBe(refusal);
      });
    }
  }

  test("so are reads", async ({ world }) => {
    await world.call("createRecord", { primaryKey, additionalKeys: ["x"] });
    for (const name of ["GetItem", "Query", "BatchGetItem"]) {
      for (const fault of [throttle, loseRequest]) world.proxy.inject(action(name), fault);
    }
    expect(await world.read(primaryKey)).not.toBeNull();
    expect(await world.find("x")).toEqual([primaryKey]);
  });
});

describe("a handler answers within its deadline, and leaves nothing running", () => {
  const node = { nodeId: "a", epoch: 1 };
  for (const [fault, operation, input, code, deadlineMs] of [
    [hang, "retrieveRecord", { primaryKey }, "UNAVAILABLE", 5000],
    [hang, "createRecord", { primaryKey }, "OUTCOME_UNKNOWN", 5000],
    [hang, "createRecord", { primaryKey, additionalKeys: ["x"] }, "UNAVAILABLE", 5000],
    [hang, "joinCluster", { nodeId: "a" }, "UNAVAILABLE", 5000],
    [hang, "heartbeat", { node }, "OUTCOME_UNKNOWN", 5000],
    [hang, "listNodes", {}, "UNAVAILABLE", 5000],
    [hang, "tryAdoptRecords", { primaryKeys: [primaryKey], node }, "UNAVAILABLE", 20_000],
  ] as const) {
    test(`${operation} ${JSON.stringify(input)} is ${code} on "${fault.name || "throttle"}"`, async ({ world }) => {
      world.proxy.inject(anyRequest, fault, always);
      const { value, elapsedMs, timersLeft } = await world.skipWaits(() => world.fail(operation, input));
      expect(value).toMatchObject({ code, retryable: true });
      expect(elapsedMs).toBeGreaterThan(deadlineMs / 2);
      expect(elapsedMs).toBeLessThan(deadlineMs);
      expect(timersLeft).toBe(0);
      await expect.poll(() => world.proxy.open, { timeout: 10_000 }).toBe(0);
    });
  }

  test("a throttled table gets four attempts, and the rest is left to the client's budget", async ({ world }) => {
    let attempts = 0;
    world.proxy.inject(anyRequest, (...given) => ++attempts && throttle(...given), always);
    const { value, timersLeft } = await world.skipWaits(() => world.fail("storeRecord", { primaryKey }));
    expect([value.code, attempts, timersLeft]).toEqual(["UNAVAILABLE", 4, 0]);
  });

  test("one hung attempt leaves time for another", async ({ world }) => {
    world.proxy.inject(recordWrite, hang);
    const { value } = await world.skipWaits(() => world.call("createRecord", { primaryKey }));
    expect(value.record.sequence).toBe(1);
  });

  test("a write to a table that refuses connections is UNAVAILABLE, since nothing was sent", async ({ world }) => {
    const server = createServer().listen(0, "127.0.0.1");
    await once(server, "listening");
    const connection = localConnection(`http://127.0.0.1:${Reflect.get(server.address() as object, "port")}`);
    await once(server.close(), "close");
    const { value } = await world.skipWaits(() => world.cold({ connection }).codeOf("createRecord", { primaryKey }));
    expect(value).toBe("UNAVAILABLE");
  });
});

test("a broken deployment is INTERNAL at once, with the details kept from the caller", async ({ world }) => {
  const settings = { ...world.settings, tables: { records: "missing-table", heartbeats: "missing-table" } };
  const error = await world.cold({ settings }).fail("createRecord", { primaryKey });
  expect(error).toEqual({
    code: "INTERNAL",
    message: "internal error; see the log",
    retryable: false,
    requestId: expect.any(String),
  });
  expect(world.proxy.requests).toHaveLength(1);
  expect(world.proxy.failures.splice(0)).toEqual([expect.stringContaining("does not allow")]);
});

test("closing a handler closes its connections", async ({ world }) => {
  const httpAgent = new Agent({ keepAlive: true });
  const functions = world.cold({ connection: { ...localConnection(world.engine), requestHandler: { httpAgent } } });
  await functions.read(primaryKey);
  await expect.poll(() => Object.values(httpAgent.freeSockets).flat().length).toBe(1);
  functions.handlers.records.close();
  await expect.poll(() => Object.values(httpAgent.freeSockets).flat().length).toBe(0);
});
