import { type Outcome, TenureError } from "../../contract/errors.ts";
import { limits } from "../../contract/limits.ts";

/** An event of either kind. `operation` and `input` throw the contract's error if the event is malformed. */
export interface Request {
  /** For the log only: a direct invoke's caller writes the whole event, and so can pose as the gateway. */
  caller: string;
  /** The IAM caller, if the event names one. */
  identity?: string;
  operation(): string;
  input(): unknown;
  reply(outcome: Outcome): unknown;
}

export function checkBodySize(bytes: number): void {
  if (bytes > limits.bodyBytes) throw new TenureError("TOO_LARGE", "the request body must be at most 1 MiB");
}
