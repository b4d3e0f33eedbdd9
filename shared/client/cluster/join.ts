import { hasCode, type TenureError } from "../../contract/errors.ts";
import type { Input, Result, ValidInput } from "../../contract/operations.ts";
import { Stopwatch } from "../../runtime/countdown.ts";
import { Watcher } from "../../runtime/watcher.ts";
import type { Context } from "../core/context.ts";
import type { OwnCallOptions } from "../transport/caller.ts";
import { tellSupervisor } from "./supervisor.ts";

/** An earlier run that leaves cleanly frees its ID long before its deadline. */
const ID_POLL_MS = 500;
/** An ID that is still in use this long after the deadline first seen belongs to a live twin. */
const TWIN_PATIENCE_MS = 60_000;

export type JoinRequest = ValidInput<"joinCluster">;
export type Joined = Result<"joinCluster"> & { sinceSent: Stopwatch };

/** Waits for the ID. It keeps one request ID in `request`, so that a join whose reply was lost never waits for itself. */
export async function join(
  context: Context,
  request: Input<"joinCluster">,
  options: OwnCallOptions,
  waitMs?: number,
): Promise<Joined> {
  const { caller, runtime } = context;
  const waiting = new Stopwatch(runtime);
  const deadline = { remainingMs: 0 };
  const watcher = new Watcher(runtime, { everyMs: ID_POLL_MS, signal: options.signal, deadline });
  let refusal: TenureError | undefined;
  const joined = await watcher.until(async () => {
    request.requestId ??= runtime.randomId();
    const sinceSent = new Stopwatch(runtime);
    try {
      return { ...(await caller.ownCall("joinCluster", request, options)), sinceSent };
    } catch (error) {
      if (!hasCode(error, "NODE_ID_IN_USE", "SUPERSEDED")) throw error;
      if (error.code === "SUPERSEDED") request.requestId = undefined;
      refusal = error;
      waitMs ??= (error.retryAfterMs ?? 0) + TWIN_PATIENCE_MS;
      deadline.remainingMs = waitMs - waiting.elapsedMs;
      watcher.lookWithin(error.retryAfterMs ?? 0);
    }
  });
  if (!joined) throw refusal;
  try {
    tellSupervisor(joined);
  } catch (cause) {
    context.report(new Error("the supervisor cannot be told of this node, whose death will take a timeout", { cause }));
  }
  return joined;
}
