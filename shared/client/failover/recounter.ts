/** Lists a node's own records now and then, to find what no notice told of. */
import { willPass } from "../../contract/errors.ts";
import { Controller } from "../../runtime/controller.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Ring } from "../cluster/ring.ts";
import type { Context } from "../core/context.ts";
import type { Reconciler } from "./reconciler.ts";

/** The index lags, so a reason to recount is good for this many. */
const RECOUNTS = 2;
/** With no reason at all. A record outlasts this by default. */
const RECOUNT_EVERY_MS = 15 * 60_000;

/** Returns the function that asks for a recount. */
export function keepRecounting(
  { runtime, report }: Context,
  membership: Membership,
  ring: Ring,
  reconciler: Reconciler,
  signal: AbortSignal,
): () => void {
  const soonMs = membership.input.heartbeatTimeoutMs / 3;
  let left = 0;
  const controller: Controller = new Controller(runtime, {
    async reconcile() {
      if (!reconciler.wantsAny) return;
      if (!membership.term.isRunning) return controller.queueIn(soonMs);
      const asked = left;
      await reconciler.recount(signal, asked < RECOUNTS && ring.mayTake);
      if (left === asked) left = Math.max(0, left - 1);
      controller.queueIn(left > 0 ? soonMs : RECOUNT_EVERY_MS * (1 - runtime.random() / 10));
    },
    backoff: { firstMs: soonMs, everyMs: 4 * soonMs },
    onFailure: (error) => willPass(error) || report(error),
    signal,
    background: true,
  });
  return () => {
    left = RECOUNTS;
    controller.queue();
  };
}
