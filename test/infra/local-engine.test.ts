import { once } from "node:events";
import { mkdirSync, writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { join } from "node:path";
import { json } from "node:stream/consumers";
import { DescribeTableCommand, DynamoDBClient, ListTablesCommand } from "@aws-sdk/client-dynamodb";
import { BatchWriteCommand, DynamoDBDocumentClient, GetCommand, PutCommand } from "@aws-sdk/lib-dynamodb";
import { describe, expect, onTestFinished, test } from "vitest";
import { localConnection, startEngine } from "../../infra/local/engine.ts";
import { listenOnLoopback } from "../../infra/loopback/loopback.ts";
import { createTables, deleteTables } from "../../shared/server/store/provision.ts";
import { temporaryFolder } from "../support/processes.ts";

const names = { records: "test-records", heartbeats: "test-heartbeats" };
const TableName = names.records;

async function start(options) {
  const engine = await startEngine(options);
  const connection = localConnection(engine.endpoint);
  const client = DynamoDBDocumentClient.from(new DynamoDBClient({ ...connection, maxAttempts: 1 }));
  onTestFinished(() => engine.close());
  const tableNames = async () => (await client.send(new ListTablesCommand())).TableNames;
  return { ...engine, connection, client, tableNames };
}

describe("the engine", () => {
  test("outlives a client that hangs up in mid-request", async () => {
    const engine = await start();
    const half = request(engine.endpoint, {
      method: "POST",
      headers: { "content-length": 100, expect: "100-continue" },
    });
    await once(half, "continue");
    half.destroy();
    await once(half, "error");

    expect(await engine.tableNames()).toEqual([]);
  });

  test("sets no time limit on an idle connection", async () => {
    const response = await fetch((await start()).endpoint);

    expect(response.headers.get("connection")).toBe("keep-alive");
    expect(response.headers.get("keep-alive")).toBeNull();
  });

  test("refuses a web page", async () => {
    const response = await fetch((await start()).endpoint, {
      method: "OPTIONS",
      headers: { origin: "https://example.com" },
    });

    expect(response.status).toBe(403);
    expect(response.headers.get("access-control-allow-origin")).toBeNull();
  });

  test("closes under load, and opens again with what it acknowledged", async () => {
    const dataDir = join(temporaryFolder(), "not", "yet", "there");
    const first = await start({ dataDir });
    await createTables(first.connection, names);
    const batches = Array.from({ length: 40 }, async (_, batch) => {
      const puts = Array.from({ length: 25 }, (_, index) => ({ PutRequest: { Item: { pk: `${batch}-${index}` } } }));
      await first.client.send(new BatchWriteCommand({ RequestItems: { [TableName]: puts } }));
      return `${batch}-24`;
    });

    const pk = await Promise.any(batches);
    await first.close();

    const second = await start({ dataDir });
    expect((await second.client.send(new GetCommand({ TableName, Key: { pk } }))).Item).toEqual({ pk });
  });

  test("refuses a damaged database at the start, and lets go of the folder", async () => {
    const dataDir = temporaryFolder();
    mkdirSync(join(dataDir, "tables"));
    writeFileSync(join(dataDir, "tables", "CURRENT"), "garbage");

    await expect(startEngine({ dataDir })).rejects.toThrow(/^cannot keep data in .*Corruption/);
    await expect(startEngine({ dataDir })).rejects.toThrow(/Corruption/);
  });
});

describe("provisioning", () => {
  test("racing creators all end with active tables, keyed and indexed as defined", async () => {
    const { connection, client } = await start();

    await Promise.all(Array.from({ length: 4 }, () => createTables(connection, names)));

    const described = async (name) => (await client.send(new DescribeTableCommand({ TableName: name }))).Table;
    const keys = (hash, range) => [
      { AttributeName: hash, KeyType: "HASH" },
      { AttributeName: range, KeyType: "RANGE" },
    ];
    const Projection = { ProjectionType: "KEYS_ONLY" };
    expect(await described(names.heartbeats)).toMatchObject({ TableStatus: "ACTIVE", KeySchema: keys("pk", "sk") });
    expect(await described(names.records)).toMatchObject({
      TableStatus: "ACTIVE",
      BillingModeSummary: { BillingMode: "PAY_PER_REQUEST" },
      KeySchema: [{ AttributeName: "pk", KeyType: "HASH" }],
      GlobalSecondaryIndexes: [
        { IndexName: "byAdditionalKey", KeySchema: keys("linkPk", "linkSk"), Projection },
        { IndexName: "byOwner", KeySchema: keys("ownerPk", "ownerSk"), Projection },
        { IndexName: "byDueTime", KeySchema: keys("duePk", "dueSk"), Projection },
      ],
    });
  });

  test("creating again keeps the items, and deleting again is no error", async () => {
    const { connection, client, tableNames } = await start();
    await createTables(connection, names);
    await client.send(new PutCommand({ TableName, Item: { pk: "kept" } }));

    await createTables(connection, names);
    expect((await client.send(new GetCommand({ TableName, Key: { pk: "kept" } }))).Item).toEqual({ pk: "kept" });

    await deleteTables(connection, names);
    expect(await tableNames()).toEqual([]);
    await deleteTables(connection, names);
  });

  /** dynalite has no UpdateTimeToLive. This server has, and like DynamoDB it refuses to turn on what is on. */
  async function serverWithTtl(ttlAttributes) {
    const server = createServer(async (incoming, response) => {
      const { TableName: name, TimeToLiveSpecification: wanted } = await json(incoming);
      const AttributeName = ttlAttributes[name];
      if (wanted?.Enabled && AttributeName) {
        return response
          .writeHead(400)
          .end('{"__type":"ValidationException","message":"TimeToLive is already enabled"}');
      }
      if (wanted?.Enabled) ttlAttributes[name] = wanted.AttributeName;
      const TimeToLiveDescription = { AttributeName, TimeToLiveStatus: AttributeName ? "ENABLED" : "DISABLED" };
      response.end(JSON.stringify({ Table: { TableStatus: "ACTIVE" }, TimeToLiveDescription }));
    });
    onTestFinished(() => once(server.close(), "close"));
    return localConnection(await listenOnLoopback(server, 0));
  }

  test("racing creators turn on native TTL where the engine has it", async () => {
    const ttlAttributes = {};
    const connection = await serverWithTtl(ttlAttributes);

    await Promise.all([createTables(connection, names), createTables(connection, names)]);

    expect(ttlAttributes).toEqual({ [names.records]: "ttl", [names.heartbeats]: "ttl" });
  });

  test("a table that expires items by another attribute is an error", async () => {
    const connection = await serverWithTtl({ [names.records]: "expiresAt" });

    await expect(createTables(connection, names)).rejects.toThrow("TimeToLive is already enabled");
  });
});
