import { Command, InvalidArgumentError } from "commander";
import { offlineEnvironment } from "../support/offline.ts";
import { runCrashes } from "./run.ts";

const OWN_SERVER = `"${process.execPath}" --import tsx test/crash/server.ts`;
const CONTROL_FAULTS = 4;

function count(text: string): number {
  if (/^[1-9]\d{0,2}$/.test(text)) return Number(text);
  throw new InvalidArgumentError("It must be from 1 to 999.");
}

async function run(given: { server?: string; control?: string; faults: number; sessions: number }): Promise<void> {
  const control = given.control ?? (given.server ? undefined : `${OWN_SERVER} --no-gate`);
  async function report(title: string, command: string, faults: number) {
    console.log(`${title}: ${faults} kills and freezes of ${command}`);
    const onFault = (line: string): void => console.log(`  ${line}`);
    const { seen, stderr, ...verdict } = await runCrashes({ command, faults, sessions: given.sessions, onFault });
    console.log(`  By HTTP, clients saw ${seen.httpWrites} writes and ${seen.httpReads} reads.`);
    console.log(
      `  By WebSocket, ${seen.socketWrites} and ${seen.socketReads}. ${seen.spilled} writes were too large for the tail.`,
    );
    console.log(`  Lost: ${verdict.lost}. Torn: ${verdict.torn}. Stale: ${verdict.stale}.\n`);
    if (command !== control && verdict.lost + verdict.torn + verdict.stale > 0)
      console.log(`The servers' last words:\n${stderr.slice(-4000)}`);
    return { ...verdict, sawEveryKind: Object.values(seen).every((each) => each > 0) };
  }

  Object.assign(process.env, offlineEnvironment);
  // So that the servers, which are in process groups of their own, are killed on the way out.
  process.once("SIGINT", () => process.exit(130)).once("SIGTERM", () => process.exit(143));
  const failures: string[] = [];
  const { lost, torn, stale, sawEveryKind } = await report("With the gate", given.server ?? OWN_SERVER, given.faults);
  if (lost + torn + stale > 0) failures.push("Something that a client saw was lost, torn or stale.");
  if (!sawEveryKind) failures.push("Some kind of request was never answered.");
  if (control && (await report("The control, with no gate", control, CONTROL_FAULTS)).lost === 0)
    failures.push("The control lost nothing, so this run shows nothing.");
  console.log(failures.join("\n") || "Passed.");
  process.exitCode = failures.length > 0 ? 1 : 0;
}

await new Command("npm run test:crash --")
  .description("Kill and freeze real servers under traffic, and check that nothing a client saw is lost or torn.")
  .option("--server <command>", "another program, which does what test/crash/server.ts describes")
  .option("--control <command>", "one with no gate, which must lose work (default: none, if --server is given)")
  .option("--faults <count>", "how many kills and freezes", count, 20)
  .option("--sessions <count>", "how many sessions", count, 6)
  .action(run)
  .parseAsync();
