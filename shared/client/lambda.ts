/** `tenure/lambda`: the same client, by direct invoke. */
import * as z from "zod/mini";
import { id } from "../contract/fields.ts";
import { parseFields } from "../contract/parse.ts";
import { urlRule } from "./connect.ts";
import { type ClientOptions, clientOptionRules } from "./options.ts";
import { createTenure, type Tenure } from "./tenure.ts";
import { Caller } from "./transport/caller.ts";
import { HttpTransport } from "./transport/http.ts";
import { invokeApi } from "./transport/lambda.ts";
import { type AwsOptions, awsOptionRules } from "./transport/signer.ts";

export * from "./exports.ts";

/** For `connect`, by direct invoke. */
export interface ConnectOptions extends ClientOptions, AwsOptions {
  /** The functions are `<namePrefix>-records` and so on. Default: `"tenure"`. */
  namePrefix?: string;
  /** Default: Lambda's own. For the local stack, give its URL: no Region or credentials are then needed. */
  endpoint?: string;
}

const connectOptions = z.object({
  namePrefix: z._default(id, "tenure"),
  endpoint: z.optional(urlRule("")),
  ...awsOptionRules,
  ...clientOptionRules,
});

/**
 * A client that invokes the functions. It sends nothing until it is used.
 *
 * @example
 * const tenure = connect({ namePrefix: "tenure", region: "eu-west-2" });
 */
export function connect(options: ConnectOptions = {}): Tenure {
  const valid = parseFields("connect", connectOptions, options);
  return createTenure(new Caller(new HttpTransport(invokeApi(valid, valid.runtime), valid.agent), valid), valid);
}
