import { mkdtemp, readFile, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { Command } from "commander";
import { SUPERVISOR_VARIABLE, type SupervisedEpoch } from "../../../shared/client/cluster/supervisor.ts";
import type { Tenure } from "../../../shared/client/tenure.ts";
import { quote } from "../../../shared/contract/errors.ts";
import { type Exit, isSameNode } from "../../../shared/contract/shapes.ts";
import { Child, exitOf, requireRunnable, statusOf, warningsOf } from "../child/child.ts";
import { hasProcess } from "../child/group.ts";
import { PASSED_SIGNALS } from "../child/protocol.ts";
import { duration } from "./durations.ts";
import { describe } from "./output.ts";
import { examples, type Session } from "./session.ts";

/** By then the node's own timeout has nearly done the job, and the command's status should not wait. */
const ENDING = { timeoutMs: 3000 };

export function superviseCommand(session: Session): Command {
  return new Command("supervise")
    .summary("Run a Node server, and tell its peers the moment that it dies.")
    .description(
      "Run a program that joins by itself. When it dies, its epochs are ended at once, so no peer waits for a timeout.",
    )
    .usage("[options] -- <command...>")
    .argument("<command...>", "the program and its arguments")
    .option(
      "--grace <duration>",
      "if this process is killed, from SIGTERM to SIGKILL (default: 30s)",
      duration("0s", "1d"),
    )
    .addHelpText("after", examples("tenure supervise -- node server.js"))
    .action(async (command: string[], { grace: graceMs = 30_000 }: { grace?: number }) => {
      const { inherited } = session.surroundings;
      requireRunnable(session.args, command, inherited);
      const tenure = session.connect();
      for (const warning of warningsOf(inherited)) session.warn(warning);
      // Credentials that do not work should be heard of now, and those that do are then at hand.
      const ended = new AbortController();
      const unreachable = (error: unknown): unknown =>
        ended.signal.aborted || session.warn(`cannot reach Tenure: ${describe(error).message}`);
      tenure.getConfig({ signal: ended.signal }).catch(unreachable);
      const folder = await mkdtemp(join(tmpdir(), "tenure-supervise-"));
      try {
        const path = join(folder, "epochs");
        const child = new Child(command, inherited, { env: { [SUPERVISOR_VARIABLE]: path }, graceMs });
        for (const signal of PASSED_SIGNALS) process.on(signal, () => child.signal(signal));
        const ending = await child.ended;
        session.exitCode = statusOf(ending);
        const warn = ({ node }: SupervisedEpoch, why: string): void =>
          session.warn(`node ${quote(node.nodeId)} is left to its timeout: ${why}`);
        await Promise.all(
          (await epochsIn(path)).map((epoch) =>
            // A process can leave its group, and so outlive the command.
            hasProcess(epoch.pid)
              ? warn(epoch, `its process, ${epoch.pid}, is still there`)
              : end(tenure, epoch, exitOf(ending)).catch((error: unknown) => warn(epoch, describe(error).message)),
          ),
        );
      } finally {
        ended.abort();
        await rm(folder, { recursive: true, force: true });
      }
    });
}

/** The latest of each node. A last line that a crash cut short is passed over. */
async function epochsIn(path: string): Promise<SupervisedEpoch[]> {
  const lines = (await readFile(path, "utf8").catch(() => "")).split("\n").slice(0, -1);
  const epochs: SupervisedEpoch[] = lines.map((line) => JSON.parse(line));
  return [...new Map(epochs.map((epoch) => [JSON.stringify([epoch.node.cluster, epoch.node.nodeId]), epoch])).values()];
}

async function end(tenure: Tenure, { node, joinedAt }: SupervisedEpoch, exit: Exit): Promise<void> {
  const { node: found } = await tenure.call("getNode", { cluster: node.cluster, nodeId: node.nodeId }, ENDING);
  if (found && found.epoch > node.epoch) return;
  if (!isSameNode(found, node) || found?.joinedAt !== joinedAt)
    throw new Error("it joined another deployment than this one");
  if (found.state === "alive" || found.state === "late") await tenure.call("leaveCluster", { node, exit }, ENDING);
}
