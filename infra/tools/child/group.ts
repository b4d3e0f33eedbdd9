import { Stopwatch } from "../../../shared/runtime/countdown.ts";
import { sleep, systemRuntime } from "../../../shared/runtime/runtime.ts";

const POLL_MS = 10;
const REAPING_MS = 2000;

/** Whether there was anything to signal. Another user's process counts, though the signal misses it. */
function send(target: number, signal: NodeJS.Signals | 0): boolean {
  try {
    return process.kill(target, signal);
  } catch (error) {
    return (error as NodeJS.ErrnoException).code !== "ESRCH";
  }
}

export function signalGroup(pid: number, signal: NodeJS.Signals | 0): boolean {
  return send(-pid, signal);
}

export function hasProcess(pid: number): boolean {
  return send(pid, 0);
}

/** SIGTERM, then SIGKILL once `graceLeftMs` runs out. Resolves to whether the group is gone. */
export async function stopGroup(pid: number, graceLeftMs: () => number): Promise<boolean> {
  if (graceLeftMs() > 0) signalGroup(pid, "SIGTERM");
  if (await isGoneWithin(pid, graceLeftMs)) return true;
  signalGroup(pid, "SIGKILL");
  const sinceKilled = new Stopwatch(systemRuntime);
  return isGoneWithin(pid, () => REAPING_MS - sinceKilled.elapsedMs);
}

async function isGoneWithin(pid: number, leftMs: () => number): Promise<boolean> {
  while (signalGroup(pid, 0)) {
    if (leftMs() <= 0) return false;
    await sleep(systemRuntime, Math.min(POLL_MS, leftMs()));
  }
  return true;
}
