import { willPass } from "../../contract/errors.ts";
import { type Backoff, Controller } from "../../runtime/controller.ts";
import { Countdown } from "../../runtime/countdown.ts";
import { Watcher } from "../../runtime/watcher.ts";
import type { Context } from "../core/context.ts";
import type { Membership } from "./membership.ts";

/**
 * A controller for a node's background work. It reports only the failures that will not pass by themselves.
 * Recovers: while heartbeats are slow the work waits, though not for more than a timeout at a time.
 */
export function tending<Key = void>(
  { context: { runtime, report }, membership }: { context: Context; membership: Membership },
  signal: AbortSignal,
  backoff: Backoff,
  tend: (key: Key) => unknown,
): Controller<Key> {
  const { heartbeatTimeoutMs } = membership.input;
  async function afterStrain(key: Key): Promise<unknown> {
    const deadline = Countdown.start(runtime, heartbeatTimeoutMs);
    const pace = { everyMs: heartbeatTimeoutMs / 5, jitter: 1, background: true };
    await new Watcher(runtime, { ...pace, deadline, signal }).until(() => !membership.isStrained);
    return tend(key);
  }
  const reconcile = (key: Key): unknown => (membership.isStrained ? afterStrain(key) : tend(key));
  const onFailure = (error: unknown): unknown => willPass(error) || report(error);
  return new Controller(runtime, { reconcile, backoff, onFailure, signal, background: true });
}
