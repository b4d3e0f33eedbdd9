import {
  type ErrorCode,
  errorCodes,
  type Outcome,
  printable,
  TenureError,
  type WireError,
} from "../../contract/errors.ts";
import { isObject } from "../../contract/fields.ts";
import type { OperationName } from "../../contract/operations.ts";
import { neverConnected } from "../../runtime/network.ts";

/** One way to reach the service. */
export interface Transport {
  /**
   * Makes exactly one attempt. What the service says is the outcome. Any other failure rejects with a `TenureError`,
   * whose code is `UNAVAILABLE` only if the function cannot have run.
   */
  send(operation: OperationName, inputJson: string, signal: AbortSignal): Promise<Outcome>;
  close(): void;
}

/** The call was turned away for its rate, before any function ran. */
export class Throttled extends TenureError {}

export function jsonIn(text: string): Record<string, unknown> | undefined {
  try {
    const value: unknown = JSON.parse(text);
    return isObject(value) ? value : undefined;
  } catch {
    return undefined;
  }
}

/** The outcome, if it is Tenure that speaks here: every result has `now`, and every error has a known code. */
export function outcomeOf(result: unknown, error: unknown): Outcome | undefined {
  if (isObject(result) && typeof result.now === "number") return { ok: true, result };
  const isTenures = isObject(error) && Object.hasOwn(errorCodes, String(error.code));
  return isTenures ? { ok: false, error: error as unknown as WireError } : undefined;
}

const codesByStatus: Record<number, ErrorCode> = {
  401: "FORBIDDEN",
  403: "FORBIDDEN",
  408: "OUTCOME_UNKNOWN",
  413: "TOO_LARGE",
  429: "UNAVAILABLE",
};

/** AWS answers a signature that does not match with the request as it saw it, session token and all. */
function withoutSecrets(text: string): string {
  return text.replace(/(x-amz-security-token\W+)[\w+/=]+/gi, "$1…");
}

const HARMLESS_FIELDS = ["name", "code", "errno", "syscall", "address", "port", "hostname", "$metadata"];

/** Another library's error can lead to the signed request, or to the keys. This copy only says what went wrong. */
function summaryOf(error: unknown): Error {
  const copy = new Error(withoutSecrets(error instanceof Error ? error.message : String(error)));
  const fields = HARMLESS_FIELDS.map((field) => [field, Object(error)[field]]);
  return Object.assign(copy, Object.fromEntries(fields.filter(([, value]) => value !== undefined)));
}

/** For a reply that is not Tenure's own, but comes from the gateway, from Lambda, or from something in between. */
export function foreignReply(from: string, status: number, text: string, own: typeof codesByStatus): TenureError {
  const wasTurnedAway = status >= 300 && status < 500;
  const code = own[status] ?? codesByStatus[status] ?? (wasTurnedAway ? "INTERNAL" : "OUTCOME_UNKNOWN");
  return new (status === 429 ? Throttled : TenureError)(
    code,
    `${from} answered ${status}: ${printable(withoutSecrets(text.slice(0, 300)))}`,
  );
}

export function noReply(from: string, error: unknown): TenureError {
  const cause: NodeJS.ErrnoException = summaryOf(error);
  const text = `no reply from ${from}: ${printable(cause.message || cause.code || cause.name)}`;
  return new TenureError(neverConnected(error) ? "UNAVAILABLE" : "OUTCOME_UNKNOWN", text, { cause });
}

/** Any error but the chain's own is a provider's, which went to the network and may do better next time. */
export function noCredentials(error: unknown, mayPass: boolean): TenureError {
  const cause = summaryOf(error);
  const code = cause.name === "CredentialsProviderError" && !mayPass ? "FORBIDDEN" : "UNAVAILABLE";
  return new TenureError(code, `no AWS credentials to sign with: ${printable(cause.message)}`, { cause });
}
