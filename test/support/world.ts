/** The real handlers over a real engine, in tables of each test's own, with a clock and a network that tests control. */
import { randomUUID } from "node:crypto";
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { DeleteCommand, DynamoDBDocumentClient, PutCommand, paginateScan } from "@aws-sdk/lib-dynamodb";
import { test as base, describe, expect } from "vitest";
import { localConnection, startEngine } from "../../infra/local/engine.ts";
import { wireError } from "../../shared/contract/errors.ts";
import { type FunctionName, functionNames } from "../../shared/contract/operation.ts";
import { type Input, type OperationName, operations, type Result } from "../../shared/contract/operations.ts";
import type { NodeRef } from "../../shared/contract/shapes.ts";
import { createHandler, type Handler, type HandlerOptions } from "../../shared/server/handler/handler.ts";
import type { ServiceEvent } from "../../shared/server/rules/events.ts";
import { createTables, deleteTables } from "../../shared/server/store/provision.ts";
import type { TableRole } from "../../shared/server/store/tables.ts";
import { TestClock } from "./clock.ts";
import { type Json, TableProxy } from "./proxy.ts";

export const SKEW_MS = 500;
export const TIMEOUT_MS = 10_000;
export const HOUR_MS = 3_600_000;

/** One warm instance of each function. */
export class Functions {
  constructor(readonly handlers: Record<FunctionName, Handler>) {}

  /** Every reply is checked against the contract on its way. */
  send = async (operation: OperationName, input: unknown = {}): Promise<Json> => {
    const reply = await this.handlers[operations[operation].home]({ operation, input });
    const outcome = JSON.parse(JSON.stringify(reply));
    if (outcome.ok) expect(operations[operation].result.parse(outcome.result)).toEqual(outcome.result);
    else expect(wireError.parse(outcome.error)).toEqual(outcome.error);
    return outcome;
  };

  call = async <Name extends OperationName>(operation: Name, input: Input<Name>): Promise<Result<Name>> => {
    const outcome = await this.send(operation, input);
    if (!outcome.ok) throw new Error(`${operation} failed: ${JSON.stringify(outcome.error).slice(0, 500)}`);
    return outcome.result;
  };

  /** The error of a call that must fail. */
  fail = async (operation: OperationName, input: unknown): Promise<Json> => {
    const outcome = await this.send(operation, input);
    if (outcome.ok) throw new Error(`${operation} succeeded: ${JSON.stringify(outcome.result).slice(0, 500)}`);
    return outcome.error;
  };

  codeOf = async (operation: OperationName, input: unknown) => (await this.fail(operation, input)).code;

  join = async (nodeId: string, options: Partial<Input<"joinCluster">> = {}) =>
    (await this.call("joinCluster", { nodeId, uris: [`sip:${nodeId}`], ...options })).node;

  read = async (primaryKey: string) => (await this.call("retrieveRecord", { primaryKey })).record;

  /** Follows a listing's cursors to its end. */
  list = async (operation: OperationName, input: object): Promise<Json[]> => {
    const entries = [];
    let cursor: string | undefined;
    for (let page = 0; page < 5000; page++) {
      const result: Json = await this.call(operation, { ...input, cursor } as never);
      entries.push(...(result.records ?? result.nodes ?? result.leases));
      cursor = result.cursor;
      if (!cursor) return entries;
    }
    throw new Error("the listing never ended");
  };

  /** The primary keys that an additional key finds, sorted. */
  find = async (additionalKey: string, limit?: number) =>
    (await this.list("retrieveRecordsByAdditionalKey", { additionalKey, limit })).map((each) => each.primaryKey).sort();
}

async function createWorld(engine: string, returnsItems: boolean) {
  const id = randomUUID();
  const tables = { records: `test-${id}-records`, heartbeats: `test-${id}-heartbeats` };
  await createTables(localConnection(engine), tables);
  const proxy = await new TableProxy(engine, returnsItems).start();
  const raw = DynamoDBDocumentClient.from(new DynamoDBClient(localConnection(engine)));
  const clock = new TestClock();
  const events: ServiceEvent[] = [];
  const settings = { tables, defaultTtlMs: HOUR_MS, clockSkewMs: SKEW_MS };
  const opened: Handler[] = [];

  /** The access key ID tells the proxy whose policy applies. */
  function connectionOf(name: FunctionName) {
    return { ...localConnection(proxy.endpoint), credentials: { accessKeyId: name, secretAccessKey: "local" } };
  }

  /** Fresh instances, which remember nothing. */
  function cold({ offsetMs = 0, ...overrides }: Partial<HandlerOptions> & { offsetMs?: number } = {}) {
    const options = {
      settings,
      runtime: clock.runtime(offsetMs),
      log: { open: () => ({ begin: () => {}, report: (event: ServiceEvent) => void events.push(event) }) },
      ...overrides,
    };
    const handlers = Object.fromEntries(
      functionNames.map((name) => [name, createHandler(name, { connection: connectionOf(name), ...options })]),
    );
    opened.push(...Object.values(handlers));
    return new Functions(handlers as Record<FunctionName, Handler>);
  }

  async function items(role: TableRole = "records") {
    const found: Json[] = [];
    for await (const page of paginateScan({ client: raw }, { TableName: tables[role], ConsistentRead: true })) {
      found.push(...(page.Items ?? []));
    }
    return found;
  }

  const warm = cold();
  return {
    ...warm,
    engine,
    settings,
    proxy,
    clock,
    events,
    raw,
    cold,
    connectionOf,
    items,
    links: async () => (await items()).filter((item) => item.linkPk !== undefined),
    put: (role: TableRole, Item: object) => raw.send(new PutCommand({ TableName: tables[role], Item })),

    /** What native TTL does, at the first moment that it may. */
    async purge() {
      for (const role of ["records", "heartbeats"] as const) {
        for (const { pk, sk, ttl } of await items(role)) {
          if (ttl * 1000 <= clock.now) {
            await raw.send(new DeleteCommand({ TableName: tables[role], Key: sk ? { pk, sk } : { pk } }));
          }
        }
      }
    },

    /** Lets time pass while only `survivors` go on heartbeating. By default, just long enough to fence the others. */
    async outlive(survivors: NodeRef[], ms = TIMEOUT_MS + SKEW_MS) {
      const heartbeatTimeoutMs = Math.min(HOUR_MS, ms + TIMEOUT_MS);
      for (const node of survivors) await warm.call("heartbeat", { node, heartbeatTimeoutMs });
      clock.advance(ms);
    },

    skipWaits: <T>(job: () => Promise<T>) => clock.skipWaits(() => proxy.busy > 0, job),

    async close() {
      for (const handler of opened) handler.close();
      proxy.close();
      raw.destroy();
      if (process.env.DYNAMODB_ENDPOINT) await deleteTables(localConnection(engine), tables);
      expect(proxy.failures).toEqual([]);
    },
  };
}

export type World = Awaited<ReturnType<typeof createWorld>>;

function testWith(returnsItems: boolean) {
  return base.extend<{ engine: string; world: World }>({
    engine: [
      // biome-ignore lint/correctness/noEmptyPattern: vitest reads a fixture's needs from this pattern
      async ({}, use) => {
        if (process.env.DYNAMODB_ENDPOINT) return use(process.env.DYNAMODB_ENDPOINT);
        const engine = await startEngine();
        await use(engine.endpoint);
        await engine.close();
      },
      { scope: "file" },
    ],
    world: async ({ engine }, use) => {
      const world = await createWorld(engine, returnsItems);
      await use(world);
      await world.close();
    },
  });
}

/** A failed condition returns its item, as it does on DynamoDB. */
export const test = testWith(true);
const testWithoutItems = testWith(false);

/** Runs the tests twice: once where a failed condition returns its item, and once where it does not. */
export function bothWays(define: (each: typeof test) => void) {
  describe("a failed condition returns its item", () => define(test));
  describe("a failed condition returns no item", () => define(testWithoutItems));
}

export function times<T>(length: number, make: (index: number) => T): T[] {
  return Array.from({ length }, (_, index) => make(index));
}

/** How often each value occurs. */
export function tally(values: readonly unknown[]) {
  const counts: Record<string, number> = {};
  for (const value of values) counts[String(value)] = (counts[String(value)] ?? 0) + 1;
  return counts;
}
