import { Command } from "commander";
import { Failure } from "../operator/failure.ts";
import { type MoveRequest, moveRecords } from "../operator/moving.ts";
import { duration } from "./durations.ts";
import { table } from "./output.ts";
import { examples, type Session } from "./session.ts";

type Flags = Omit<MoveRequest, "cluster" | "keys">;

export function moveCommand(session: Session): Command {
  return new Command("move")
    .summary("Move a node's records, or the given ones, to a live node.")
    .description("Move records to a live node. A live owner is asked to save each session and hand it over.")
    .argument("[keys...]", "primary keys (default: all of the records of --from)")
    .option("--from <node-id>", "the owner, alive or dead; with keys, a condition")
    .requiredOption("--to <node-id>", "the receiver")
    .option("--wait <duration>", "how long an owner may go with no hand-over (default: 1m)", duration("1ms", "30m"))
    .option("--force", "override a live owner without asking: it saves nothing, and may serve a little longer")
    .addHelpText("after", examples("tenure move --from edge-1 --to edge-2", "tenure move call-1 call-2 --to edge-2"))
    .action((keys: string[], flags: Flags) => move(session, [...new Set(keys)], flags));
}

async function move(session: Session, keys: string[], flags: Flags): Promise<void> {
  const { cluster, output } = session;
  if (keys.length === 0 && flags.from === undefined)
    throw new Failure("USAGE", "say what to move: --from NODE, keys, or both");
  const order = { ...flags, cluster, keys };
  const { report, total, summary, warnings } = await moveRecords(session.connect(), order, session.audience, (text) =>
    output.progress(text),
  );
  output.endProgress();
  for (const warning of warnings) output.note(`tenure: warning: ${warning}`);
  const { failed } = report;
  await session.show(report, () => [
    summary,
    ...table(failed.map(({ primaryKey, code, message }) => [primaryKey, code, message])),
  ]);
  const isKept = failed.some(({ code }) => code === "NOT_HANDED_OVER");
  const advice = isKept ? ", and --force takes what an owner will not hand over, with no save" : "";
  if (failed.length > 0)
    throw new Failure("INCOMPLETE", `${failed.length} of ${total} failed; it is safe to run again${advice}`);
}
