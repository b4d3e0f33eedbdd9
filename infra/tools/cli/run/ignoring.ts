/** Node starts every child with all signals back at their defaults, so a shell has to ignore them on the command's behalf. */
import { constants } from "node:os";
import { InvalidArgumentError } from "commander";
import { quote } from "../../../../shared/contract/errors.ts";
import { Failure } from "../../operator/failure.ts";

/** A shell sets these for itself, and may drop any variable whose name it could not use. */
const SHELLS_OWN = ["PWD", "OLDPWD", "SHLVL", "_", "IFS", "OPTIND", "PPID", "PS1", "PS2", "PS4", "LINENO"];
const CANNOT_BE_IGNORED = ["SIGKILL", "SIGSTOP", "SIGCHLD"];

/** A flag's parser. It takes names such as HUP or sighup, with commas between. */
export function signalNames(text: string, earlier: NodeJS.Signals[] = []): NodeJS.Signals[] {
  const names = text.split(",").map((name) => `SIG${name.trim().toUpperCase().replace(/^SIG/, "")}`);
  if (names.some((name) => !Object.hasOwn(constants.signals, name) || CANNOT_BE_IGNORED.includes(name)))
    throw new InvalidArgumentError("It must name signals that can be ignored, such as HUP or HUP,INT.");
  return [...earlier, ...(names as NodeJS.Signals[])];
}

/** The command, as one that starts with these signals ignored. The shell's script has only numbers in it. */
export function ignoring(signals: readonly NodeJS.Signals[], command: string[], env: NodeJS.ProcessEnv): string[] {
  if (signals.length === 0) return command;
  const [file = ""] = command;
  if (file.includes("="))
    throw new Failure("USAGE", `with --ignore-signal, a program's name has no "=": ${quote(file)}`);
  const script = `trap "" ${signals.map((signal) => constants.signals[signal]).join(" ")}; exec /usr/bin/env "$@"`;
  const atRisk = Object.keys(env).filter((name) => SHELLS_OWN.includes(name) || !/^[A-Za-z_]\w*$/.test(name));
  const restored = [
    ...SHELLS_OWN.flatMap((name) => ["-u", name]),
    "--",
    ...atRisk.map((name) => `${name}=${env[name]}`),
  ];
  return ["/bin/sh", "-c", script, "sh", ...restored, ...command];
}
