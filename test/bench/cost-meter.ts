/** The real handlers over dynalite, with a meter on their table requests and on what they write to their logs. */
import { randomUUID } from "node:crypto";
import { DynamoDBClient, GetItemCommand } from "@aws-sdk/client-dynamodb";
import { localConnection, startEngine } from "../../infra/local/engine.ts";
import { defaults } from "../../shared/contract/limits.ts";
import { functionNames } from "../../shared/contract/operation.ts";
import { functionFor, type OperationName, routeOf } from "../../shared/contract/operations.ts";
import { createHandler } from "../../shared/server/handler/handler.ts";
import type { HttpReply } from "../../shared/server/handler/http.ts";
import { createLog } from "../../shared/server/handler/log.ts";
import { Meter } from "../../shared/server/handler/metrics.ts";
import { createTables } from "../../shared/server/store/provision.ts";
import { type TableRole, tableDefinitions } from "../../shared/server/store/tables.ts";
import { TestClock } from "../support/clock.ts";
import { itemBytes } from "../support/item-size.ts";
import { anyRequest, type Fault, type Json, TableProxy } from "../support/proxy.ts";
import { indexUnits, readUnits, storedBytes, sum, writeUnits } from "./cost-units.ts";

export const CALLER = "arn:aws:sts::123456789012:assumed-role/edge-server/i-0123456789abcdef0";
/** What CloudWatch adds to each line. */
export const LINE_OVERHEAD_BYTES = 26;

export interface Usage {
  operation: OperationName;
  requests: number;
  reads: number;
  writes: number;
  indexWrites: number;
  largestItemBytes: number;
  /** How much the tables and their indexes grew. */
  storedBytes: number;
  logBytes: { http: number; direct: number };
  /** Lines with a count. Latencies share their lines: see `latencyBytes`. */
  metricBytes: number;
}

async function linesOf(job: () => unknown): Promise<string[]> {
  const lines: string[] = [];
  const { write } = process.stdout;
  process.stdout.write = (line) => lines.push(String(line)) > 0;
  try {
    await job();
  } finally {
    process.stdout.write = write;
  }
  return lines;
}

function billedBytes(lines: readonly string[]): number {
  return sum(lines.map((line) => Buffer.byteLength(line) + LINE_OVERHEAD_BYTES));
}

/** Each call's share of the latency lines of an instance that serves so many calls a second. */
export async function latencyBytes(perSecond: number): Promise<number> {
  const calls = 2000;
  const clock = new TestClock();
  const meter = new Meter("tenure", clock.runtime());
  const lines = await linesOf(() => {
    for (let call = 0; call < calls; call++) {
      clock.advance(1000 / perSecond);
      meter.endCall("heartbeat", 10);
    }
  });
  return billedBytes(lines) / calls;
}

export async function startMeter() {
  // Lambda sets this for every call, traced or not, and the logger can see it.
  process.env._X_AMZN_TRACE_ID = "Root=1-00000000-000000000000000000000000;Sampled=0";
  const engine = await startEngine();
  const tables = { records: "records", heartbeats: "heartbeats" };
  await createTables(localConnection(engine.endpoint), tables);
  const raw = new DynamoDBClient(localConnection(engine.endpoint));
  const proxy = await new TableProxy(engine.endpoint, true).start();
  const clock = new TestClock();
  const settings = { tables, defaultTtlMs: defaults.ttlMs, clockSkewMs: defaults.clockSkewMs, deployment: "tenure" };
  const options = { settings, connection: localConnection(proxy.endpoint), runtime: clock.runtime() };
  const handlers = Object.fromEntries(
    functionNames.map((name) => [name, createHandler(name, { ...options, log: createLog(name, "INFO") })]),
  );
  let usage: Usage;

  const bill: Fault = async (forward, { action, table, body }) => {
    const definition = tableDefinitions[table as TableRole];
    const part = body.RequestItems?.[table] ?? body;
    const keys: Json[] = keysOf(action, part).map(({ pk, sk }) => (sk ? { pk, sk } : { pk }));
    const get = async (Key: Json) =>
      (await raw.send(new GetItemCommand({ TableName: table, Key, ConsistentRead: true }))).Item;
    const before = await Promise.all(keys.map(get));
    const reply = await forward();
    const after = await Promise.all(keys.map(get));
    usage.requests++;
    if (action === "Query") {
      if (part.FilterExpression || part.ProjectionExpression) throw new Error("the reply hides what the query read");
      usage.reads += readUnits(reply.body.Items, part.ConsistentRead);
      usage.largestItemBytes = Math.max(usage.largestItemBytes, ...reply.body.Items.map(itemBytes));
    }
    for (const [at, old] of before.entries()) {
      if (action.includes("Get")) usage.reads += readUnits([old], part.ConsistentRead);
      else {
        usage.writes += writeUnits(old, after[at]);
        usage.indexWrites += indexUnits(definition, old, after[at]);
        usage.storedBytes += storedBytes(definition, after[at]) - storedBytes(definition, old);
      }
      usage.largestItemBytes = Math.max(usage.largestItemBytes, itemBytes(old ?? {}), itemBytes(after[at] ?? {}));
    }
    return reply;
  };
  proxy.inject(anyRequest, bill, Number.MAX_SAFE_INTEGER);

  /** One call by HTTP, which must succeed, or be refused with the code that is given. */
  async function call(operation: OperationName, input: object, refusal?: string) {
    const counts = { requests: 0, reads: 0, writes: 0, indexWrites: 0, largestItemBytes: 0, storedBytes: 0 };
    usage = { operation, ...counts, logBytes: { http: 0, direct: 0 }, metricBytes: 0 };
    const event = {
      rawPath: routeOf(operation),
      body: JSON.stringify(input),
      requestContext: { authorizer: { iam: { userArn: CALLER } } },
    };
    let result: Json;
    const lines = await linesOf(async () => {
      const reply = await handlers[functionFor(operation)](event, { awsRequestId: randomUUID() });
      result = JSON.parse((reply as HttpReply).body);
    });
    if (result.error?.code !== refusal || proxy.failures.length > 0) {
      throw new Error(`${operation} gave ${JSON.stringify(result)} ${proxy.failures.join("; ")}`);
    }
    const logged = lines.filter((line) => !JSON.parse(line)._aws);
    usage.logBytes.http = billedBytes(logged);
    usage.logBytes.direct = billedBytes(logged.map((line) => line.replace(CALLER, "direct invoke")));
    usage.metricBytes = billedBytes(lines.filter((line) => line.includes('"Unit":"Count"')));
    return { result, usage };
  }

  async function close() {
    for (const handler of Object.values(handlers)) handler.close();
    proxy.close();
    raw.destroy();
    await engine.close();
  }

  return { call, clock, close };
}

function keysOf(action: string, part: Json): Json[] {
  if (action === "Query") return [];
  if (action === "BatchGetItem") return part.Keys;
  if (action === "BatchWriteItem") return part.map((each: Json) => each.PutRequest?.Item ?? each.DeleteRequest.Key);
  return [part.Key ?? part.Item];
}
