import { Command, InvalidArgumentError, Option } from "commander";
import ms from "ms";
import { limits } from "../../../../shared/contract/limits.ts";
import { requireRunnable } from "../../child/child.ts";
import { Failure } from "../../operator/failure.ts";
import { duration } from "../durations.ts";
import { examples, type Session } from "../session.ts";
import { signalNames } from "./ignoring.ts";
import { Job } from "./job.ts";

const DEFAULT_TTL_MS = 30_000;

interface Flags {
  wait?: number;
  ttl?: number;
  grace?: number;
  holdAtLeast?: number;
  holder?: string;
  fair?: true;
  limit?: number;
  maxHold?: number;
  standby?: true;
  ignoreSignal?: NodeJS.Signals[];
}

export function runCommand(session: Session): Command {
  const waitDuration = duration("0s", "366d");
  return new Command("run")
    .summary("Run a command while holding a lease.")
    .description("Run a command, with no shell, while holding a lease. TENURE_TOKEN is its fencing token.")
    .usage("[options] <name> -- <command...>")
    .argument("<name>", "the lease")
    .argument("<command...>", "the program and its arguments")
    .addOption(
      new Option("--wait <duration>", 'how long to wait for another holder, or "forever" (default: 0s)').argParser(
        (text) => (text === "forever" ? Number.POSITIVE_INFINITY : waitDuration(text)),
      ),
    )
    .option("--ttl <duration>", "the term, renewed every third of it (default: 30s)", duration("1s", "1d"))
    .option("--grace <duration>", "from SIGTERM to SIGKILL (default: a sixth of --ttl)", duration("0s", "1d"))
    .option("--hold-at-least <duration>", "keep others out this long, however soon it ends", duration("0s", "366d"))
    .option("--holder <label>", "what `tenure who` shows (default: host:pid)")
    .option("--fair", "wait in a queue, and run in the order of arrival")
    .option("--limit <count>", "let this many run at once, in the order of arrival", count)
    .option("--max-hold <duration>", "stop the command after this long, with exit code 124", duration("1ms", "366d"))
    .addOption(
      new Option("--standby", "wait for ever, and start the command again whenever Tenure has stopped it").conflicts(
        "wait",
      ),
    )
    .option("--ignore-signal <names>", "ignore these here and in the command; under nohup, give HUP", signalNames)
    .addHelpText(
      "after",
      examples(
        "tenure run migrate --wait 10m -- npm run migrate",
        "tenure run backup --hold-at-least 5m -- ./backup.sh",
        "tenure run exports --limit 3 --wait forever --max-hold 1h -- ./export.sh",
        "nohup tenure run scheduler --standby --ignore-signal HUP -- ./scheduler &",
      ),
    )
    .action(async (name: string, command: string[], flags: Flags) => {
      requireRunnable(session.args, command, session.surroundings.inherited);
      const { ttl: ttlMs = DEFAULT_TTL_MS, grace: graceMs = ttlMs / 6, holder } = flags;
      // Any longer, and the command would be told to stop between two renewals that were both on time.
      if (graceMs > ttlMs / 3)
        throw new Failure("USAGE", `--grace may be a third of --ttl at most, and --ttl is ${ms(ttlMs)}`);
      const { holdAtLeast: holdAtLeastMs = 0, maxHold: maxHoldMs, standby: standsBy = false, fair, limit } = flags;
      if (holdAtLeastMs > (maxHoldMs ?? Number.POSITIVE_INFINITY))
        throw new Failure("USAGE", "--hold-at-least may not be longer than --max-hold");
      const waitMs = standsBy ? Number.POSITIVE_INFINITY : (flags.wait ?? 0);
      const share = limit === undefined ? undefined : { kind: "semaphore" as const, limit };
      const wanted = { ttlMs, holder, waitMs, holdAtLeastMs, fair, share };
      const plan = { name, command, wanted, graceMs, maxHoldMs, standsBy, ignored: flags.ignoreSignal ?? [] };
      session.exitCode = await new Job(session, session.open().leases, plan).run();
    });
}

function count(text: string): number {
  if (/^[1-9]\d*$/.test(text) && Number(text) <= limits.tickets) return Number(text);
  throw new InvalidArgumentError(`It must be a whole number from 1 to ${limits.tickets}.`);
}
