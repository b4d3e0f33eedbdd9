/** A user's command that runs under a warden, with no deadline: for `tenure serve` and `tenure supervise`. */
import { quote } from "../../../shared/contract/errors.ts";
import type { Exit } from "../../../shared/contract/shapes.ts";
import { Failure } from "../operator/failure.ts";
import type { Inheritance } from "./inheritance.ts";
import { type Ending, endOf } from "./protocol.ts";
import { WardenLink } from "./warden-link.ts";

/** Far off, and yet a number that JSON can carry. */
const NO_DEADLINE = { remainingMs: 1e15 };

/** Without `--`, a flag that was meant for the command, such as `--json`, would quietly be taken from it. */
export function requireRunnable(args: readonly string[], command: string[], inherited: Inheritance): void {
  const separator = args.indexOf("--");
  if (separator < 0 || args.length - separator - 1 < command.length)
    throw new Failure("USAGE", `put -- before the command, which begins with ${quote(command[0] ?? "")}`);
  if (process.platform === "win32") throw new Failure("USAGE", "this needs process groups, which Windows lacks");
  if (inherited.hasGarbledArguments)
    throw new Failure("USAGE", "an argument is not UTF-8, so Node would change it; put the command in a script");
}

export function warningsOf({ garbledVariables }: Inheritance): string[] {
  const asInit =
    "this is process 1, and cannot reap the orphans of the command; use an init, such as docker run --init";
  const garbled = garbledVariables.map(
    (name) => `the variable ${quote(name)} is not UTF-8, so the command will find it changed`,
  );
  return process.pid === 1 ? [asInit, ...garbled] : garbled;
}

export function requireStarted([file = ""]: readonly string[], { errno }: Ending): void {
  if (errno === "ENOENT") throw new Failure("COMMAND_NOT_FOUND", `cannot run ${quote(file)}: it was not found`);
  if (errno) throw new Failure("CANNOT_EXECUTE", `cannot run ${quote(file)}: ${errno}`);
}

/** One that outlasted SIGKILL has no status of its own. */
export function statusOf({ status }: Ending): number {
  return status ?? 1;
}

export function exitOf(ending: Ending): Exit {
  return ending.signal ? { signal: ending.signal } : { status: statusOf(ending) };
}

export class Child {
  /** Resolves once it has ended, and whatever it left running has been killed. It rejects if it could not start. */
  readonly ended: Promise<Ending>;
  private readonly warden: WardenLink;
  private readonly sent: Promise<unknown>;

  constructor(command: string[], inherited: Inheritance, given: { env: NodeJS.ProcessEnv; graceMs: number }) {
    const warden = new WardenLink(inherited.descriptors);
    const start = { command, env: { ...inherited.env, ...given.env }, graceMs: given.graceMs, killsLeftovers: true };
    this.warden = warden;
    this.ended = warden.ready
      .then(() => warden.run({ ...start, deadline: endOf(NO_DEADLINE) }))
      .then((ending) => {
        requireStarted(command, ending);
        return ending;
      })
      .finally(() => warden.dismiss());
    this.ended.catch(() => {});
    this.sent = warden.ready.catch(() => {});
  }

  signal(signal: NodeJS.Signals): void {
    void this.sent.then(() => this.warden.send({ type: "signal", signal }));
  }

  /** SIGTERM, and SIGKILL after the grace. */
  stop(): Promise<Ending> {
    void this.sent.then(() => this.warden.send({ type: "stop" }));
    return this.ended;
  }
}
