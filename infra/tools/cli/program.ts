import { Command, CommanderError, Option } from "commander";
import { printable } from "../../../shared/contract/errors.ts";
import { defaults } from "../../../shared/contract/limits.ts";
import { devCommand } from "../../local/command.ts";
import { exportCommand, importCommand } from "./archives.ts";
import { callCommand } from "./call.ts";
import { checkCommand } from "./check.ts";
import { duration } from "./durations.ts";
import { exitCodeOf, exitCodes } from "./exit.ts";
import { leasesCommand, revokeCommand } from "./leases.ts";
import { moveCommand } from "./move.ts";
import { cordonCommand, evictCommand, nodesCommand, uncordonCommand } from "./nodes.ts";
import { recordsCommand } from "./records.ts";
import { runCommand } from "./run/command.ts";
import { serveCommand } from "./serve.ts";
import { examples, Session, type Surroundings } from "./session.ts";
import { endCommand, sessionsCommand, storageCommand } from "./sessions.ts";
import { superviseCommand } from "./supervise.ts";
import { uiCommand } from "./ui.ts";
import { whoCommand } from "./who.ts";

const EXAMPLES = examples(
  "tenure dev",
  "export TENURE_URL=http://127.0.0.1:4600",
  "tenure ui",
  "tenure serve --port 8080 --key '/rooms/:key' -- python3 app.py",
  "tenure who call-1",
  "tenure nodes --name-prefix tenure --region eu-west-2 --profile ops",
  "tenure move --from edge-1 --to edge-2",
  "tenure run backup --hold-at-least 5m -- ./backup.sh",
);

const EXIT_CODES = `
Exit codes:
${Object.entries(exitCodes)
  .map(([kind, code]) => `  ${String(code).padStart(3)}  ${kind.toLowerCase().replaceAll("_", " ")}`)
  .join("\n")}`;

/** Resolves to the exit code. */
export async function runProgram(args: readonly string[], surroundings: Surroundings): Promise<number> {
  const program = new Command("tenure")
    .description("Session ownership, leases and locks.")
    .addOption(
      new Option("--url <url>", "where the service is (default: TENURE_URL)").conflicts(["namePrefix", "endpoint"]),
    )
    .option("--name-prefix <prefix>", "invoke the deployment's functions directly, in place of a URL")
    .option("--region <region>", "the AWS Region (default: the URL's, or the usual AWS settings)")
    .option("--profile <name>", "the AWS profile (default: the usual credential chain)")
    .option("--endpoint <url>", "Lambda's endpoint, for direct invoke (default: AWS's own)")
    .option("--proxy <url>", "connect through this HTTP or HTTPS proxy")
    .option("--cluster <name>", "the cluster of nodes and leases", defaults.cluster)
    .option("--json", "write JSON, one value a line")
    .option("--timeout <duration>", "for each call, with retries (default: 15s; a batch 60s)", duration("100ms", "1h"))
    .addHelpText("after", `${EXAMPLES}\n${EXIT_CODES}`);
  const session = new Session(program, args, surroundings);
  program.addCommand(devCommand().addHelpText("after", examples("tenure dev --port 4700 --data /tmp/tenure")));
  for (const make of [
    checkCommand,
    uiCommand,
    whoCommand,
    nodesCommand,
    sessionsCommand,
    storageCommand,
    endCommand,
    exportCommand,
    importCommand,
    recordsCommand,
    leasesCommand,
    cordonCommand,
    uncordonCommand,
    evictCommand,
    revokeCommand,
    moveCommand,
    serveCommand,
    superviseCommand,
    runCommand,
    callCommand,
  ])
    program.addCommand(make(session).configureHelp({ showGlobalOptions: true }));
  for (const command of [program, ...program.commands]) {
    command.exitOverride().configureOutput({
      writeOut: (text) => surroundings.stdout.write(text),
      writeErr: (text) => surroundings.stderr.write(text),
      outputError: (message, write) => write(`${printable(message.trim().replaceAll("\n", " "))}\n`),
    });
  }

  try {
    await program.parseAsync(args, { from: "user" });
    if (session.output.fault) throw session.output.fault;
    return session.exitCode;
  } catch (error) {
    if (error instanceof CommanderError) return exitCodeOfParser(error);
    session.output.error(error, session.wantsJson);
    return exitCodeOf(error);
  } finally {
    await session.close();
  }
}

/** Commander has written the message already. `commander.error` is an action's own failure, and not a misuse. */
function exitCodeOfParser({ code, exitCode }: CommanderError): number {
  return exitCode === 0 || code === "commander.error" ? exitCode : exitCodes.USAGE;
}
