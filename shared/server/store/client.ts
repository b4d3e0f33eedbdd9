import { DynamoDBClient, type DynamoDBClientConfig } from "@aws-sdk/client-dynamodb";
import { pools } from "../../runtime/pool.ts";

/** The SDK's own default. */
const MOST_SOCKETS = 50;

/** Where DynamoDB is, and how to reach it. */
export type Connection = Pick<
  DynamoDBClientConfig,
  "endpoint" | "region" | "credentials" | "requestHandler" | "signer"
>;

/**
 * Has a command end when the signal aborts. Given a signal as an option, the SDK would put its middleware together
 * afresh for each request, which takes longer than the rest of the request.
 */
export function until<Command extends object>(abortSignal: AbortSignal, command: Command): Command {
  return Object.assign(command, { abortSignal });
}

/** The SDK makes one attempt only. A retry hidden inside it could turn an applied write into a refusal. */
export function connectTo(connection: Connection = {}): DynamoDBClient {
  const requestHandler = pools({ maxSockets: MOST_SOCKETS });
  const client = new DynamoDBClient({ requestHandler, ...connection, maxAttempts: 1, cacheMiddleware: true });
  const send = ({ request, abortSignal }: { request: unknown; abortSignal?: AbortSignal }): Promise<never> =>
    client.config.requestHandler.handle(request, { abortSignal }) as Promise<never>;
  client.middlewareStack.add(() => send, { step: "deserialize", priority: "low" });
  return client;
}
