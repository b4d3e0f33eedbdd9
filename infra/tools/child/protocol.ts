/** What a subcommand and its warden, which runs the user's command, tell each other. */
import { constants } from "node:os";
import type { Countdown } from "../../../shared/runtime/countdown.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";

export const WARDEN_ARGUMENT = "--warden";

export const STOP_SIGNALS = ["SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT"] as const;
export const PASSED_SIGNALS = [...STOP_SIGNALS, "SIGUSR1", "SIGUSR2", "SIGWINCH"] as const;

/** A time on both of the machine's clocks. Unlike a duration, it stays true however long its message is delayed. */
export interface Instant {
  wall: number;
  monotonic: number;
}

export interface Start {
  type: "start";
  command: string[];
  env: NodeJS.ProcessEnv;
  descriptors: number[];
  deadline: Instant;
  graceMs: number;
  /** What the command leaves running when it ends is killed at once, and gets no grace. */
  killsLeftovers?: boolean;
}

export type Order =
  | Start
  | { type: "extend"; deadline: Instant }
  | { type: "signal"; signal: NodeJS.Signals }
  /** The lease lasts to its deadline, and the command is to end before then. */
  | { type: "stop" }
  | { type: "lost" };

export interface Ending {
  /** The command's exit status, if it ran and ended. */
  status?: number;
  /** The signal that ended it, if one did. */
  signal?: NodeJS.Signals;
  /** Why it could not start, such as ENOENT. */
  errno?: string;
  /** It was stopped, or never started, for want of the lease. */
  wasLost: boolean;
  /** Nothing is left in its process group. */
  isClear: boolean;
}

export type News = { type: "ready" } | { type: "started"; pid: number } | { type: "ended"; ending: Ending };

export function exitCodeOfSignal(signal: NodeJS.Signals): number {
  return 128 + constants.signals[signal];
}

/** `hrtime` has one origin for the whole machine, where the runtime's monotonic clock has one for each process. */
function present(): Instant {
  return { wall: systemRuntime.now(), monotonic: Number(process.hrtime.bigint() / 1_000_000n) };
}

/** The clocks are read before the countdown, so that a pause in between errs early. */
export function endOf(countdown: Pick<Countdown, "remainingMs">): Instant {
  const { wall, monotonic } = present();
  const { remainingMs } = countdown;
  return { wall: wall + remainingMs, monotonic: monotonic + remainingMs };
}

export function msUntil(instant: Instant): number {
  const { wall, monotonic } = present();
  return Math.min(instant.wall - wall, instant.monotonic - monotonic);
}
