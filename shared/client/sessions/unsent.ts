/** Outage is no loss: stores what a session had not, when its hold ended. It is refused if anybody else has had the session since. */
import { isDeepStrictEqual } from "node:util";
import { isRefusal, quote, TenureError } from "../../contract/errors.ts";
import type { Content } from "../../contract/fields.ts";
import type { Hold } from "../holds/hold.ts";
import type { Durable } from "./durable.ts";
import type { Home } from "./home.ts";
import { hookFailure } from "./hooks.ts";

export interface Unsent {
  /** What its last save asked to update. */
  content: Content | undefined;
  /** Why that save failed, if it did. */
  failure: unknown;
  storage: Durable | undefined;
}

function refusalIn(error: unknown): unknown {
  const refusal = [error, (error as Error).cause].find(isRefusal);
  return refusal ?? Promise.reject(error);
}

/** "later" while the node is suspended. It rejects if Tenure cannot be reached. */
export async function storeUnsent(home: Home<never>, hold: Hold, unsent: Unsent): Promise<"stored" | "lost" | "later"> {
  const { membership, context, saves } = home;
  const { key, record } = hold.handle;
  const storage = unsent.storage?.journal.isSettled ? undefined : unsent.storage;
  // A record that has yet to be kept may have expired, and an update makes it again.
  const content = unsent.content ?? (storage?.mustKeep ? {} : undefined);
  if ((content || storage) && !membership.term.isRunning && membership.isCurrent(record.owner)) return "later";

  const updating = content && (await saves.run(() => hold.storeAfterwards(content)).then(() => {}, refusalIn));
  const isUpdated = !updating || isDeepStrictEqual({ ...record, ...content }, record);
  const cause = (await storage?.storeAfterwards().catch(refusalIn)) ?? (isUpdated ? undefined : updating);
  const message = `the last save of ${quote(key)} before an outage was lost: somebody else has had the session since`;
  if (cause) context.report(new TenureError("NOT_OWNER", message, { cause }));
  else if (unsent.failure && !unsent.content) context.report(hookFailure("onSave", key, unsent.failure));
  else return "stored";
  return "lost";
}
