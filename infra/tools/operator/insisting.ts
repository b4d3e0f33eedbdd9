/** What the steps of `tenure check` demand things with. */
import { hasCode } from "../../../shared/contract/errors.ts";
import { Countdown } from "../../../shared/runtime/countdown.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { Watcher } from "../../../shared/runtime/watcher.ts";

export const INDEX_PATIENCE_MS = 15_000;

export function insist(holds: unknown, otherwise: string): asserts holds {
  if (!holds) throw new Error(otherwise);
}

export async function requireRefusal(call: Promise<unknown>, code: Parameters<typeof hasCode>[1]): Promise<void> {
  const outcome = await call.then(
    () => "success",
    (error: unknown) => hasCode(error, code) || Promise.reject(error),
  );
  insist(outcome === true, `a call that should have got ${code} succeeded`);
}

export function within<T>(limitMs: number, look: () => Promise<T | false>): Promise<T | undefined> {
  const deadline = Countdown.start(systemRuntime, limitMs);
  return new Watcher(systemRuntime, { firstMs: 50, everyMs: 500, deadline }).until(look);
}
