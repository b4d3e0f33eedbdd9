import type { Calls } from "../../../shared/client/core/paging.ts";
import { quote } from "../../../shared/contract/errors.ts";
import { Failure } from "./failure.ts";
import { type Audience, settle } from "./outcomes.ts";

export function noSuchSession(key: string): Failure {
  return new Failure("NOT_FOUND", `there is no session ${quote(key)}`);
}

/** Deletes it with all that it has stored. A node that is running it is told. */
export async function endSession(calls: Calls, primaryKey: string, audience: Audience): Promise<void> {
  const { deleted } = await settle<{ deleted: boolean }>(
    calls,
    audience,
    () => calls.call("deleteRecord", { primaryKey }),
    async (reads) => !(await reads.call("retrieveRecord", { primaryKey })).record && { deleted: true },
  );
  if (!deleted) throw noSuchSession(primaryKey);
}
