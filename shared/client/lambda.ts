/** `tenure/lambda`: the same client, by direct invoke. */
import { type InvokeOptions, invokingClient } from "./connect.ts";
import type { Tenure } from "./tenure.ts";

export type { InvokeOptions as ConnectOptions } from "./connect.ts";
export * from "./exports.ts";

/**
 * A client that invokes the functions. It sends nothing until it is used.
 *
 * @example
 * const tenure = connect({ namePrefix: "tenure", region: "eu-west-2" });
 */
export function connect(options: InvokeOptions = {}): Tenure {
  return invokingClient(options).tenure;
}
