/** Finds a low limit on Lambda's concurrency, such as a new account's, which calls made one at a time never meet. */
import type { Caller } from "../../../shared/client/transport/caller.ts";
import { isOutage, TenureError } from "../../../shared/contract/errors.ts";

/** Four times a new account's limit. All the rounds together fit the burst of the route. */
const CALLS_AT_ONCE = 40;
/** Calls that each open a connection arrive spread out, and can slip under a limit. Later rounds arrive together. */
const ROUNDS = 3;
/** Fewer failures than this, in all, may be chance. */
const TELLING_FAILURES = 5;

const ADVICE =
  "See ConcurrentExecutions in `aws lambda get-account-settings`. A new account's can be as low as 10. Raise it with " +
  "`aws service-quotas request-service-quota-increase --service-code lambda --quota-code L-B99A9384 --desired-value 1000`";

/** A route's own throttle is a bare 429. Lambda's is a 5xx from the gateway, and by direct invoke a 429 that is named. */
function mayBeLambdas({ message }: Error): boolean {
  return /answered 5\d\d|TooManyRequestsException|ConcurrentInvocationLimit/.test(message);
}

/** It only reads, and tries each call once, since a retry would hide the limit. */
export async function probeConcurrency(caller: Pick<Caller, "call">): Promise<string> {
  const failures: Error[] = [];
  const read = (_: unknown, index: number): Promise<unknown> =>
    caller
      .call("retrieveRecord", { primaryKey: `tenure-check-absent-${index}` }, { attempts: 1 })
      .catch((error: Error) => (isOutage(error) ? failures.push(error) : Promise.reject(error)));
  for (let round = 1; round <= ROUNDS; round++) {
    await Promise.all(Array.from({ length: CALLS_AT_ONCE }, read));
    const refused = failures.filter(mayBeLambdas).length;
    if (refused < TELLING_FAILURES) continue;
    const found = `${refused} of ${round * CALLS_AT_ONCE} reads failed when sent ${CALLS_AT_ONCE} at once`;
    throw new TenureError("UNAVAILABLE", `${found}, so Lambda's concurrency is probably too low or used up. ${ADVICE}`);
  }
  const [first] = failures;
  if (!first) return `${CALLS_AT_ONCE} reads at once were all served`;
  return `no low limit showed, but ${failures.length} of ${ROUNDS * CALLS_AT_ONCE} reads failed: ${first.message}`;
}
