import { isThrottlingError, isTransientError } from "@smithy/core/retry";
import { neverConnected } from "../../runtime/network.ts";

/**
 * What a failed request to DynamoDB says about its effect.
 * - `rejected`: it did nothing, and may work if sent again.
 * - `broken`: it did nothing, and will fail again: a missing table, a missing permission, a bug.
 * - `unanswered`: it may have been applied, or may yet be.
 */
export type Fault = "rejected" | "broken" | "unanswered";

type SdkError = Parameters<typeof isTransientError>[0];

export function faultOf(error: unknown): Fault {
  const sdkError = error as SdkError;
  if (neverConnected(error)) return "rejected";
  if (sdkError.name === "CredentialsProviderError") return "broken";
  const status = sdkError.$metadata?.httpStatusCode ?? 0;
  if (status < 400 || status >= 500 || status === 408 || sdkError.name.includes("Timeout")) return "unanswered";
  return isThrottlingError(sdkError) || isTransientError(sdkError) ? "rejected" : "broken";
}
