import { TenureError } from "../../contract/errors.ts";
import { failuresOf } from "../../runtime/concurrency.ts";
import { abortable, ended } from "../../runtime/signals.ts";
import type { Context } from "../core/context.ts";
import { priorities } from "../transport/retries.ts";
import type { Membership } from "./membership.ts";

export const LEAVING = "the node has left, or is leaving";

/** Waits for the steps with the heartbeat running, and ends the epoch. Each step resolves to what failed in it. */
export async function leaveAfter(
  { caller, orphans }: Context,
  membership: Membership,
  steps: Promise<unknown[]>[],
  signal: AbortSignal | undefined,
): Promise<void> {
  const failed = await abortable(Promise.all(steps), signal).finally(() => {
    membership.stop(ended(LEAVING));
    orphans.forget(membership.node);
  });
  const settledNotices = caller.claims.hasAny ? undefined : membership.inbox.settledUpTo;
  const leaving = caller.ownCall(
    "leaveCluster",
    { node: membership.node, settledNotices },
    { signal, priority: priorities.heartbeat },
  );
  const failures = [...(await failuresOf([leaving])), ...failed.flat()];
  const [first] = failures;
  if (failures.length === 0) return;
  if (failures.length === 1) throw first;
  const message = `${failures.length} steps of leaving failed; the first: ${(first as Error)?.message}`;
  const code = first instanceof TenureError ? first.code : "INTERNAL";
  throw new TenureError(code, message, { cause: new AggregateError(failures) });
}
