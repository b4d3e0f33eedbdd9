/** Each way to take a lock with a 10 s term, renewed every third of it where the library renews. */
import { randomUUID } from "node:crypto";
import { createRequire } from "node:module";
import { join } from "node:path";
import { promisify } from "node:util";
import {
  CreateTableCommand,
  DynamoDBClient,
  UpdateItemCommand,
  type UpdateItemCommandInput,
  waitUntilTableExists,
} from "@aws-sdk/client-dynamodb";
import { DeleteCommand, DynamoDBDocument, PutCommand } from "@aws-sdk/lib-dynamodb";
import { marshall } from "@aws-sdk/util-dynamodb";
import { localConnection } from "../../../infra/local/engine.ts";
import { connect, type Tenure, type TenureNode } from "../../../shared/client/index.ts";
import { defaults } from "../../../shared/contract/limits.ts";
import type { NodeRef } from "../../../shared/contract/shapes.ts";
import { Deadline } from "../../../shared/runtime/deadline.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { createHandler } from "../../../shared/server/handler/handler.ts";
import { createLog } from "../../../shared/server/handler/log.ts";
import type { Write } from "../../../shared/server/store/expression.ts";
import { requestHistory } from "../../../shared/server/store/history.ts";
import { acquiring, type LeaseItem, leaseKey, releasing } from "../../../shared/server/store/lease-item.ts";
import { Table } from "../../../shared/server/store/table.ts";
import type { TableNames } from "../../../shared/server/store/tables.ts";

export interface Place {
  endpoint: string;
  url: string;
  tables: TableNames;
  peersFolder: string;
}

/** Resolves to the way to release. */
export type Acquire = (name: string) => Promise<() => Promise<unknown>>;

const TERM_MS = 10_000;
const RENEW_MS = Math.floor(TERM_MS / 3);

/** The access key ID tells the engine's record who sent a request. */
function connectionAs(accessKeyId: string, endpoint: string) {
  return { ...localConnection(endpoint), credentials: { accessKeyId, secretAccessKey: "local" } };
}

async function ownTable(TableName: string, endpoint: string, keys: string[]): Promise<DynamoDBDocument> {
  const client = new DynamoDBClient(connectionAs(TableName, endpoint));
  const creating = client.send(
    new CreateTableCommand({
      TableName,
      BillingMode: "PAY_PER_REQUEST",
      AttributeDefinitions: keys.map((AttributeName) => ({ AttributeName, AttributeType: "S" })),
      KeySchema: keys.map((AttributeName, index) => ({ AttributeName, KeyType: index === 0 ? "HASH" : "RANGE" })),
    }),
  );
  await creating.catch((error) => error.name === "ResourceInUseException" || Promise.reject(error));
  await waitUntilTableExists({ client, minDelay: 0.02, maxDelay: 1, maxWaitTime: 30 }, { TableName });
  return DynamoDBDocument.from(client);
}

async function floor({ endpoint }: Place): Promise<Acquire> {
  const TableName = "floor";
  const client = await ownTable(TableName, endpoint, ["pk"]);
  return async (pk) => {
    const holder = randomUUID();
    await client.send(
      new PutCommand({ TableName, Item: { pk, holder }, ConditionExpression: "attribute_not_exists(pk)" }),
    );
    const isMine = { ConditionExpression: "holder = :holder", ExpressionAttributeValues: { ":holder": holder } };
    return () => client.send(new DeleteCommand({ TableName, Key: { pk }, ...isMine }));
  };
}

/** Fail-open, on version 2 of the SDK, which it is written for. That SDK must be told to keep connections. */
async function lockClient({ endpoint, peersFolder }: Place): Promise<Acquire> {
  const require = createRequire(join(peersFolder, "package.json"));
  const lockTable = "dynamodb-lock-client";
  await ownTable(lockTable, endpoint, ["id"]);
  const { DocumentClient } = require("aws-sdk/clients/dynamodb");
  const agent = new (require("node:http").Agent)({ keepAlive: true, maxSockets: 50 });
  const client = new (require("dynamodb-lock-client").FailOpen)({
    dynamodb: new DocumentClient({ ...connectionAs(lockTable, endpoint), httpOptions: { agent } }),
    lockTable,
    partitionKey: "id",
    // With no owner, it asks the system for the user's name at every acquire.
    owner: "bench",
    leaseDurationMs: TERM_MS,
    heartbeatPeriodMs: RENEW_MS,
  });
  const acquire = promisify(client.acquireLock.bind(client));
  return async (name) => {
    const lock = await acquire(name);
    return promisify(lock.release.bind(lock));
  };
}

/** It has no SDK of its own, and finds the project's. */
async function deliveryHero({ endpoint, peersFolder }: Place): Promise<Acquire> {
  const { dynamoDBLockClientFactory } = createRequire(join(peersFolder, "package.json"))("@deliveryhero/dynamodb-lock");
  const tableName = "deliveryhero";
  const client = dynamoDBLockClientFactory(await ownTable(tableName, endpoint, ["lockId", "lockGroup"]), { tableName });
  return async (name) => {
    const lock = await client.lock("bench", name, { leaseDurationInMs: TERM_MS, prolongEveryMs: RENEW_MS });
    return () => client.releaseLock(lock);
  };
}

/** The function as it is deployed, log and metrics included, given a direct invoke's event. */
function inProcess({ endpoint, tables }: Place, basis: { ttlMs: number } | { node: NodeRef }): Acquire {
  const handler = createHandler("leases", {
    settings: { tables, defaultTtlMs: defaults.ttlMs, clockSkewMs: defaults.clockSkewMs, deployment: "bench" },
    connection: localConnection(endpoint),
    log: createLog("leases", "INFO"),
  });
  async function call<Result>(operation: string, input: object): Promise<Result> {
    const requestId = randomUUID();
    const reply = await handler({ operation, input: { ...input, requestId } }, { awsRequestId: requestId });
    const { ok, result } = reply as { ok: boolean; result: Result };
    if (!ok) throw new Error(`${operation} failed: ${JSON.stringify(reply)}`);
    return result;
  }
  return async (name) => {
    const { lease } = await call<{ lease: { token: number } }>("acquireLease", { name, holder: "bench", ...basis });
    return async () => {
      const { released } = await call<{ released: boolean }>("releaseLease", { name, token: lease.token });
      if (!released) throw new Error(`${name} was not released`);
    };
  };
}

/** The two table requests of one real pair, sent again for each new name, with none of Tenure's code around them. */
async function requestsAlone({ endpoint, tables }: Place): Promise<Acquire> {
  const client = new DynamoDBClient(localConnection(endpoint));
  const inputs: UpdateItemCommandInput[] = [];
  const send = (command: UpdateItemCommand) => inputs.push(command.input) && client.send(command);
  const table = new Table({ send } as never, tables.records);
  const grant = { cluster: defaults.cluster, name: "recorded", holder: "bench", ttlMs: TERM_MS };
  const write = (request: string, change: Write<LeaseItem>) =>
    table.update(new Deadline(systemRuntime, TERM_MS), leaseKey(grant), requestHistory.once(request, change));
  const now = Date.now();
  const { item } = await write("the acquire", acquiring(now, defaults.clockSkewMs, grant));
  await write("the release", releasing(now, item.token));
  return async (name) => {
    const Key = marshall(leaseKey({ ...grant, name }));
    await client.send(new UpdateItemCommand({ ...inputs[0], Key }));
    return () => client.send(new UpdateItemCommand({ ...inputs[1], Key }));
  };
}

function throughClient(client: Tenure | TenureNode): Acquire {
  return async (name) => {
    const held = await client.takeLease(name);
    if (!held.acquired) throw new Error(`${name} was not free`);
    return async () => {
      if (!held.isHeld) throw new Error(`${name} was lost`);
      await held.release();
    };
  };
}

export const contenders = {
  floor,
  "dynamodb-lock-client": lockClient,
  deliveryhero: deliveryHero,
  "its table requests alone": requestsAlone,
  "in process": async (place: Place) => inProcess(place, { ttlMs: TERM_MS }),
  "in process, bound to a node": async (place: Place) => {
    const joining = { nodeId: "quiet", heartbeatTimeoutMs: 3_600_000 };
    return inProcess(place, { node: (await connect({ url: place.url }).call("joinCluster", joining)).node });
  },
  "client and local HTTP API": async ({ url }: Place) => throughClient(connect({ url })),
  node: async ({ url }: Place) => throughClient(await connect({ url }).join({ heartbeatTimeoutMs: TERM_MS })),
};
export type Contender = keyof typeof contenders;
