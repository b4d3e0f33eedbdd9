import { DynamoDBClient, type DynamoDBClientConfig } from "@aws-sdk/client-dynamodb";
import { DynamoDBDocumentClient } from "@aws-sdk/lib-dynamodb";
import { pools } from "../../runtime/pool.ts";

/** The SDK's own default. */
const MOST_SOCKETS = 50;

/** Where DynamoDB is, and how to reach it. */
export type Connection = Pick<DynamoDBClientConfig, "endpoint" | "region" | "credentials" | "requestHandler">;

export interface OpenConnection {
  client: DynamoDBDocumentClient;
  /** The document client's own `destroy` does nothing. */
  close(): void;
}

/** The SDK makes one attempt only. A retry hidden inside it could turn an applied write into a refusal. */
export function connectTo(connection: Connection = {}): OpenConnection {
  const base = new DynamoDBClient({
    requestHandler: pools({ maxSockets: MOST_SOCKETS }),
    ...connection,
    maxAttempts: 1,
  });
  return { client: DynamoDBDocumentClient.from(base), close: () => base.destroy() };
}
