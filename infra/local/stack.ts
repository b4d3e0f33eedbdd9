/** The deployed handlers and tables, in one process on loopback. */
import { printable } from "../../shared/contract/errors.ts";
import { createTables } from "../../shared/server/store/provision.ts";
import type { TableNames } from "../../shared/server/store/tables.ts";
import { type Controls, controlsOf } from "./controls.ts";
import { type Engine, localConnection, startEngine } from "./engine.ts";
import { Functions } from "./functions.ts";
import { checkOptions, type LocalStackOptions, type ValidOptions } from "./options.ts";
import { startPurger } from "./purger.ts";
import { startServer } from "./server.ts";
import { SkippingClock } from "./skipping-clock.ts";

/** The whole service, running in this process. */
export interface LocalStack extends Controls {
  /** Serves both the HTTP API and Lambda's Invoke API. */
  url: string;
  /** Where the tables are: the embedded engine, or the server that was asked for. */
  dynamodbEndpoint: string;
  tables: TableNames;
  /** Closes its clients, answers the calls in progress, then frees the port and the data folder. The tables stay. */
  close(): Promise<void>;
}

export function tableNamesFor(prefix: string): TableNames {
  return { records: `${prefix}-records`, heartbeats: `${prefix}-heartbeats` };
}

/** If it cannot start, it leaves nothing open, and rejects with a message of one line that is fit to show. */
export async function startLocalStack(options: LocalStackOptions = {}): Promise<LocalStack> {
  // The SDK's eight lines about its own future releases would bury the caller's output.
  process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED ??= "true";
  const valid = checkOptions(options);
  const tables = tableNamesFor(valid.tablePrefix);
  const settings = { tables, defaultTtlMs: valid.defaultTtlMs, clockSkewMs: valid.clockSkewMs };

  const parts: { close(): Promise<void> }[] = [];
  async function closeParts(): Promise<void> {
    for (const part of parts.toReversed()) await part.close();
  }

  try {
    const engine = await engineFor(valid);
    parts.push(engine);
    await provision(engine.endpoint, tables);
    const { connection } = engine;
    const clock = new SkippingClock(options.runtime);
    if (valid.dynamodbEndpoint === undefined)
      parts.push(startPurger(connection, tables, valid.dataDir !== undefined, clock.ofService));
    const functions = new Functions({ settings, connection, runtime: clock.ofService }, valid.logLevel);
    parts.push(functions);
    const server = await startServer(functions, valid.port);
    const controls = controlsOf(functions, clock);
    parts.push(server, controls);
    let closed: Promise<void> | undefined;
    return {
      ...controls,
      url: server.url,
      dynamodbEndpoint: engine.endpoint,
      tables,
      close: () => (closed ??= closeParts()),
    };
  } catch (error) {
    await closeParts();
    throw error;
  }
}

async function engineFor({ dynamodbEndpoint, dataDir }: ValidOptions): Promise<Engine> {
  if (dynamodbEndpoint === undefined) return startEngine({ dataDir });
  return { endpoint: dynamodbEndpoint, connection: localConnection(dynamodbEndpoint), close: () => Promise.resolve() };
}

async function provision(endpoint: string, tables: TableNames): Promise<void> {
  await createTables(localConnection(endpoint), tables).catch((cause: NodeJS.ErrnoException) => {
    // When every address of a name refuses the connection, Node's error has a code but no message.
    const reason = cause.message.split("\n")[0] || cause.code;
    throw new Error(printable(`cannot create the tables on the DynamoDB server at ${endpoint}: ${reason}`), { cause });
  });
}
