import { Stack } from "aws-cdk-lib";
import { describe, expect, test } from "vitest";
import { propsFromContext } from "../../infra/cdk/context.ts";
import { Tenure } from "../../infra/cdk/tenure.ts";
import { quotaWarning, throttlesOf } from "../../infra/cdk/throttles.ts";
import { appIn, scratchFolder } from "./stack-synthesis.ts";

const scratch = scratchFolder();
const modest = { rateLimit: 10, burstLimit: 10 };

test.each([
  [{ defaultTtlMs: 0 }, "defaultTtlMs must be a whole number from 1 to 31622400000"],
  [{ defaultTtlMs: "60000" }, "defaultTtlMs must be a whole number"],
  [{ clockSkewMs: -1 }, "clockSkewMs must be a whole number from 0 to 1200000"],
  [{ clockSkewMs: 0.5 }, "clockSkewMs must be a whole number"],
  [{ namePrefix: "" }, "namePrefix must be 1 to 40 letters"],
  [{ namePrefix: "my_app" }, "namePrefix must be 1 to 40 letters"],
  [{ namePrefix: "a".repeat(41) }, "namePrefix must be 1 to 40 letters"],
  [{ defaultThrottle: 100 }, "defaultThrottle must be an object; its fields are rateLimit, burstLimit"],
  [{ defaultThrottle: { rateLimit: 100 } }, "defaultThrottle.burstLimit must be a whole number"],
  [{ routeThrottles: { heartbeat: { ...modest, rateLimit: 0 } } }, "routeThrottles.heartbeat.rateLimit must be"],
  [{ routeThrottles: { heartbeats: modest } }, "routeThrottles cannot have heartbeats; the choices are createRecord"],
  [{ nodesReservedConcurrency: 0 }, "nodesReservedConcurrency must be a whole number from 1"],
  [{ logRetention: 31 }, "logRetention must be one of these numbers of days: 1, 3, 5, 7"],
  [{ memoryMb: 128 }, "memoryMb must be a whole number from 512"],
  [{ accessLogs: "no" }, "accessLogs must be true or false"],
  [{ alarmActions: ["pager"] }, "alarmActions.0 must be an alarm action or an ARN"],
  [{ alarmActions: ["arn:aws:sns:us-east-1:123456789012:pager"], monitoring: false }, "alarmActions would never run"],
  [{ encryptionKey: "alias/mine" }, "encryptionKey must be a KMS key or its ARN"],
  [{ removalPolicy: "snapshot" }, "removalPolicy must be one of retain, retain-on-update-or-delete, destroy"],
  [{ httpApi: false, domain: { name: "a.example.com", certificate: "arn:x" } }, "domain needs the HTTP API"],
  [{ domain: { name: "https://a.example.com" } }, /domain.name must be a host name.*\n.*domain.certificate must be/],
  [
    { warmThroughput: { writeUnitsPerSecond: 100 } },
    "warmThroughput.writeUnitsPerSecond must be a whole number from 4000",
  ],
  [{ defaultTTLMs: 1 }, "props cannot have defaultTTLMs; the choices are defaultTtlMs"],
  [{ defaultTtlMs: 0, clockSkewMs: -1 }, /defaultTtlMs must .*\n.*clockSkewMs must/],
])("%j is refused by name, before anything is created", (props, message) => {
  const stack = new Stack(appIn(scratch));
  expect(() => new Tenure(stack, "Tenure", props)).toThrow(message);
  expect(stack.node.children).toEqual([]);
});

describe("context", () => {
  test("takes values from cdk.json as they are, and decodes text from the command line", () => {
    const context = { defaultThrottle: modest, defaultTtlMs: 5000, clockSkewMs: "0", namePrefix: "true" };
    expect(propsFromContext(appIn(scratch, context))).toMatchObject({ ...context, clockSkewMs: 0 });
  });

  test.each(["", " ", "1h", "null", "true"])("refuses %j as a number", (clockSkewMs) => {
    expect(() => propsFromContext(appIn(scratch, { clockSkewMs }))).toThrow("clockSkewMs must be a whole number");
  });
});

describe("throttles", () => {
  test("heartbeats keep their own limit until one is chosen for them", () => {
    expect(throttlesOf({ heartbeat: undefined }).get("heartbeat")).toEqual({ rateLimit: 1000, burstLimit: 500 });
    expect(throttlesOf({ heartbeat: modest }).get("heartbeat")).toEqual(modest);
  });

  test("a drain's routes get more than the default, and follow it", () => {
    const ratesWith = (fallback?) =>
      ["updateRecord", "transferRecords"].map((name) => throttlesOf({}, fallback).get(name)?.rateLimit);
    expect([ratesWith(), ratesWith(modest)]).toEqual([
      [1400, 700],
      [40, 20],
    ]);
  });

  test("either total can exceed the quota, though no one route does", () => {
    expect(quotaWarning(throttlesOf({}))).toBeUndefined();
    expect(quotaWarning(throttlesOf({}, { ...modest, rateLimit: 1000 }))).toContain("can starve heartbeats");
    expect(quotaWarning(throttlesOf({}, { ...modest, burstLimit: 500 }))).toContain("can starve heartbeats");
  });
});
