import { resolve } from "node:path";
import { Command } from "commander";
import { connect } from "../../shared/client/index.ts";
import { printable } from "../../shared/contract/errors.ts";
import { defaults } from "../../shared/contract/limits.ts";
import { routeOf } from "../../shared/contract/operations.ts";
import { logLevels } from "../../shared/server/handler/log.ts";
import { stopSignal } from "../loopback/stopping.ts";
import { number, text, upperCase } from "./flags.ts";
import { DEFAULT_TABLE_PREFIX, type LocalStackOptions, optionRules as rules } from "./options.ts";
import type { LocalStack } from "./stack.ts";

type Flags = Omit<LocalStackOptions, "dataDir" | "runtime"> & { data: string; uiPort: number };

/** Runs the local stack until it is signalled. It can be parsed alone, or added to another command. */
export function devCommand(): Command {
  return new Command("dev")
    .description("Run Tenure on 127.0.0.1, with no AWS account. It serves the HTTP API and Lambda's Invoke API.")
    .option("--port <number>", "the port to listen on; 0 takes any free one", number(rules.port), 4600)
    .option("--ui-port <number>", "the dashboard's port; 0 takes any free one", number(rules.port), 0)
    .option("--data <folder>", "where the embedded engine keeps its data", text(rules.dataDir), ".tenure")
    .option(
      "--dynamodb-endpoint <url>",
      "use this DynamoDB server, not the embedded engine",
      text(rules.dynamodbEndpoint),
    )
    .option("--table-prefix <text>", "how the tables' names begin", text(rules.tablePrefix), DEFAULT_TABLE_PREFIX)
    .option(
      "--default-ttl-ms <ms>",
      "how long a record with no ttlMs lasts",
      number(rules.defaultTtlMs),
      defaults.ttlMs,
    )
    .option(
      "--clock-skew-ms <ms>",
      "the wait past a deadline before a takeover",
      number(rules.clockSkewMs),
      defaults.clockSkewMs,
    )
    .option("--log-level <level>", logLevels.join(", "), upperCase(rules.logLevel), "INFO")
    .configureOutput({ outputError: (message, write) => write(`${printable(message.trim().replaceAll("\n", " "))}\n`) })
    .action(run);
}

async function run(flags: Flags, command: Command): Promise<void> {
  // Whoever was reading the log may go away, as `head` does. The stack's callers still need it.
  for (const stream of [process.stdout, process.stderr]) stream.on("error", () => {});

  // Loaded only now, so that the commands beside this one start without the engine and the AWS SDK.
  const { startLocalStack } = await import("./stack.ts");
  const { startDashboard } = await import("../tools/ui/server.ts");
  const fail = (error: Error): never => command.error(`error: ${error.message}`);
  const stack = await startLocalStack({ ...flags, dataDir: flags.data }).catch(fail);
  const tenure = connect({ url: stack.url });
  const settings = {
    target: stack.url,
    cluster: command.optsWithGlobals().cluster ?? defaults.cluster,
    allowsActions: true,
  };
  const dashboard = await startDashboard(tenure, settings, flags.uiPort).catch((error: Error) =>
    stack.close().then(() => fail(error)),
  );
  const stopped = stopSignal();
  process.stdout.write(greeting(stack, dashboard.url, flags));
  await stopped;
  for (const part of [dashboard, tenure, stack]) await part.close();
}

function greeting({ url, tables }: LocalStack, page: string, { data, dynamodbEndpoint }: Flags): string {
  const place =
    dynamodbEndpoint === undefined ? resolve(data) : `${Object.values(tables).join(" and ")} at ${dynamodbEndpoint}`;
  return `Tenure is listening on ${url}
Its dashboard is at ${page}
Its data is in ${printable(place)}. Ctrl-C stops it. Try:

  curl ${url}${routeOf("storeRecord")} -d '{"primaryKey":"call-1","attributes":{"from":"alice"}}'

`;
}
