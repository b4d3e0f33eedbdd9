/** Tables for the local stack and the tests. A deployment gets the same tables from the CDK construct. */
import {
  CreateTableCommand,
  type CreateTableInput,
  DeleteTableCommand,
  DescribeTableCommand,
  DescribeTimeToLiveCommand,
  DynamoDBClient,
  type KeySchemaElement,
  UpdateTableCommand,
  UpdateTimeToLiveCommand,
  waitUntilTableExists,
  waitUntilTableNotExists,
} from "@aws-sdk/client-dynamodb";
import { allFinished } from "../../runtime/concurrency.ts";
import type { Connection } from "./client.ts";
import {
  type KeyDefinition,
  type TableDefinition,
  type TableNames,
  type TableRole,
  TTL_ATTRIBUTE,
  tableDefinitions,
} from "./tables.ts";

/** The SDK sets no time limit of its own. Its retries are harmless here, since every step can be repeated. */
const patience = { maxAttempts: 3, requestHandler: { requestTimeout: 5000, throwOnRequestTimeout: true } };
/** In seconds. A local engine is ready within milliseconds, and DynamoDB within a minute. */
const polling = { minDelay: 0.02, maxDelay: 1, maxWaitTime: 60 };

/** Creates the tables and indexes that are missing, and returns once all are active. Any number of callers may race. */
export function createTables(connection: Connection, names: TableNames): Promise<void> {
  return forEachTable(connection, names, async (client, TableName, definition) => {
    const wanted = inputFor(TableName, definition);
    await client.send(new CreateTableCommand(wanted)).catch(ignore("ResourceInUseException"));
    await waitUntilTableExists({ client, ...polling }, { TableName }).catch(stuck(TableName, "become active"));
    await addIndexes(client, wanted);
    await enableTtl(client, TableName);
  });
}

/** Deletes the tables that exist, and returns once all are gone. */
export function deleteTables(connection: Connection, names: TableNames): Promise<void> {
  return forEachTable(connection, names, async (client, TableName) => {
    await client.send(new DeleteTableCommand({ TableName })).catch(ignore("ResourceNotFoundException"));
    await waitUntilTableNotExists({ client, ...polling }, { TableName }).catch(stuck(TableName, "go away"));
  });
}

async function forEachTable(
  connection: Connection,
  names: TableNames,
  run: (client: DynamoDBClient, name: string, definition: TableDefinition) => Promise<void>,
): Promise<void> {
  const client = new DynamoDBClient({ ...patience, ...connection });
  const roles = Object.keys(tableDefinitions) as TableRole[];
  try {
    await allFinished(roles.map((role) => run(client, names[role], tableDefinitions[role])));
  } finally {
    client.destroy();
  }
}

/** For a table that an earlier release made. */
async function addIndexes(client: DynamoDBClient, wanted: CreateTableInput): Promise<void> {
  const { TableName, AttributeDefinitions, GlobalSecondaryIndexes = [] } = wanted;
  const { Table } = await client.send(new DescribeTableCommand({ TableName }));
  for (const Create of GlobalSecondaryIndexes) {
    if (Table?.GlobalSecondaryIndexes?.some(({ IndexName }) => IndexName === Create.IndexName)) continue;
    const update = { TableName, AttributeDefinitions, GlobalSecondaryIndexUpdates: [{ Create }] };
    await client.send(new UpdateTableCommand(update)).catch(ignore("ResourceInUseException"));
  }
}

export function inputFor(TableName: string, definition: TableDefinition): CreateTableInput {
  const keys = [definition, ...definition.indexes].flatMap(keySchemaOf);
  const attributeNames = new Set(keys.map((key) => key.AttributeName));
  const indexes = definition.indexes.map((index) => ({
    IndexName: index.name,
    KeySchema: keySchemaOf(index),
    Projection: { ProjectionType: "KEYS_ONLY" as const },
  }));
  return {
    TableName,
    BillingMode: "PAY_PER_REQUEST",
    AttributeDefinitions: [...attributeNames].map((AttributeName) => ({ AttributeName, AttributeType: "S" })),
    KeySchema: keySchemaOf(definition),
    // DynamoDB refuses an empty list.
    GlobalSecondaryIndexes: indexes.length > 0 ? indexes : undefined,
  };
}

function keySchemaOf({ partitionKey, sortKey }: KeyDefinition): KeySchemaElement[] {
  const partition: KeySchemaElement = { AttributeName: partitionKey, KeyType: "HASH" };
  return sortKey === undefined ? [partition] : [partition, { AttributeName: sortKey, KeyType: "RANGE" }];
}

/** An engine without native TTL is still correct (Expired is absent): it only keeps the storage. */
async function enableTtl(client: DynamoDBClient, TableName: string): Promise<void> {
  const TimeToLiveSpecification = { AttributeName: TTL_ATTRIBUTE, Enabled: true };
  try {
    await client
      .send(new UpdateTimeToLiveCommand({ TableName, TimeToLiveSpecification }))
      .catch(ignore("UnknownOperationException"));
  } catch (error) {
    // DynamoDB refuses to turn on what an earlier or a racing creator has turned on.
    if (!(await hasTtl(client, TableName))) throw error;
  }
}

async function hasTtl(client: DynamoDBClient, TableName: string): Promise<boolean> {
  const { TimeToLiveDescription: ttl } = await client.send(new DescribeTimeToLiveCommand({ TableName }));
  return ttl?.AttributeName === TTL_ATTRIBUTE && ["ENABLED", "ENABLING"].includes(ttl.TimeToLiveStatus ?? "");
}

function ignore(errorName: string): (error: Error) => void {
  return (error) => {
    if (error.name !== errorName) throw error;
  };
}

/** A waiter's own message is a dump of every reply that it saw. */
function stuck(tableName: string, goal: string): (cause: unknown) => never {
  return (cause) => {
    throw new Error(`the table ${tableName} did not ${goal} within ${polling.maxWaitTime} s`, { cause });
  };
}
