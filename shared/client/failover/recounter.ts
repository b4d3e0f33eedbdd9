/** Lists a node's own records now and then, to find what no notice told of. */
import { willPass } from "../../contract/errors.ts";
import { Watcher } from "../../runtime/watcher.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Roster } from "../cluster/roster.ts";
import type { Context } from "../core/context.ts";
import type { Reconciler } from "./reconciler.ts";

/** The index lags, so a reason to recount is good for this many. */
const RECOUNTS = 2;
/** With no reason at all. An older release's functions write no notices, and a record outlasts this by default. */
const RECOUNT_EVERY_MS = 15 * 60_000;

/** Returns the function that asks for a recount. */
export function keepRecounting(
  { runtime, report }: Context,
  membership: Membership,
  roster: Roster,
  reconciler: Reconciler,
  signal: AbortSignal,
): () => void {
  const watcher = new Watcher(runtime, { everyMs: RECOUNT_EVERY_MS, signal, background: true });
  const soonMs = membership.input.heartbeatTimeoutMs / 3;
  let left = 0;
  const ask = (): void => {
    left = RECOUNTS;
    watcher.wake();
  };
  const recount = async (): Promise<void> => {
    if (!reconciler.wantsAny) return;
    const isFirst = left === RECOUNTS;
    left = Math.max(0, left - 1);
    if (membership.term.isRunning) await reconciler.recount(signal, !isFirst);
    else left++;
    if (left > 0) watcher.lookWithin(soonMs);
  };
  // With no notices, the only sign that a peer has drained to this node is that the peer has gone.
  roster.onChange(() => membership.isTold || ask());
  void watcher.keepLooking(recount, (error) => {
    left = Math.min(RECOUNTS, left + 1);
    watcher.lookWithin(soonMs);
    if (!willPass(error)) report(error);
  });
  return ask;
}
