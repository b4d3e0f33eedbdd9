import { willPass } from "../../contract/errors.ts";
import { type Backoff, Controller } from "../../runtime/controller.ts";
import type { Context } from "./context.ts";

/** A controller for a node's background work. It reports only the failures that will not pass by themselves. */
export function tending<Key = void>(
  { runtime, report }: Context,
  signal: AbortSignal,
  backoff: Backoff,
  reconcile: (key: Key) => unknown,
): Controller<Key> {
  const onFailure = (error: unknown): unknown => willPass(error) || report(error);
  return new Controller(runtime, { reconcile, backoff, onFailure, signal, background: true });
}
