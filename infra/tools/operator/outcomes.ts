/** Finding out what became of a change, when the service drops out in the middle of it. */
import type { Calls } from "../../../shared/client/core/paging.ts";
import { hasCode, isOutage, TenureError } from "../../../shared/contract/errors.ts";
import { Countdown } from "../../../shared/runtime/countdown.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { retrying, Watcher } from "../../../shared/runtime/watcher.ts";
import { Failure } from "./failure.ts";

/** How long a write that went unanswered is given to show, once the service answers again. */
const SHOWING_MS = 3000;

/** Whoever is waiting for a change. */
export interface Audience {
  tell(text: string): void;
  /** How long they will wait for the service to come back. */
  patienceMs: number;
}

export function inFull(error: unknown): string {
  if (!(error instanceof TenureError)) return error instanceof Error ? error.message : String(error);
  return `${error.message} (${error.code}${error.requestId ? `, request ${error.requestId}` : ""})`;
}

function doubtInWords(error: unknown): string {
  return `${hasCode(error, "OUTCOME_UNKNOWN") ? "Unknown" : "Tenure is not answering"}: ${inFull(error)}. Looking again.`;
}

/** For reads, and writes that can safely be made twice. A write that was ever in doubt fails as that. */
export function patiently(calls: Calls, { tell, patienceMs }: Audience): Calls {
  let isDown = false;
  return {
    async call(name, input, options) {
      let result: unknown;
      let doubt: unknown;
      const attempt = async (): Promise<void> => {
        result = await calls.call(name, input, options);
        isDown = false;
      };
      function mayPass(error: unknown): boolean {
        if (!isOutage(error)) return false;
        if (!isDown) tell(doubtInWords(error));
        if (hasCode(error, "OUTCOME_UNKNOWN")) doubt ??= error;
        isDown = true;
        return true;
      }
      await retrying(systemRuntime, Countdown.start(systemRuntime, patienceMs), attempt, mayPass).catch(
        (error: unknown) => {
          throw doubt ?? error;
        },
      );
      return result as never;
    },
  };
}

/** For a write that is made once. If its reply is lost, `look` says whether it took effect, and gives its result. */
export async function settle<T>(
  calls: Calls,
  audience: Audience,
  write: () => Promise<T>,
  look: (calls: Calls) => Promise<T | false>,
): Promise<T> {
  try {
    return await write();
  } catch (doubt) {
    if (!hasCode(doubt, "OUTCOME_UNKNOWN")) throw doubt;
    audience.tell(doubtInWords(doubt));
    const reads = patiently(calls, { ...audience, tell: () => {} });
    const again = (): Promise<T | undefined> => {
      const deadline = Countdown.start(systemRuntime, Math.min(SHOWING_MS, audience.patienceMs));
      return new Watcher(systemRuntime, { everyMs: SHOWING_MS / 3, deadline }).waitUntil(() => look(reads));
    };
    const found = await look(reads)
      .then(async (first) => first || again())
      .catch(() => Promise.reject(doubt));
    if (found) return found;
    throw new Failure("INCOMPLETE", "Tenure answers again, and the change has not been made; it is safe to try again");
  }
}
