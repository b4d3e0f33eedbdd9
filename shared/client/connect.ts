import * as z from "zod/mini";
import { TenureError } from "../contract/errors.ts";
import { isObject } from "../contract/fields.ts";
import { parseFields } from "../contract/parse.ts";
import { isLoopback } from "../runtime/network.ts";
import { type ClientOptions, clientOptionRules, type ValidClientOptions } from "./options.ts";
import { type Client, createClient, type Tenure } from "./tenure.ts";
import { Caller } from "./transport/caller.ts";
import { gatewayApi, HttpTransport } from "./transport/http.ts";
import { invokeApi } from "./transport/lambda.ts";
import { address, fromEnvironment, namePrefix, region as regionRule } from "./transport/settings.ts";
import { type AwsOptions, awsOptionRules, Signer } from "./transport/signer.ts";

/** For `connect`, over HTTP. */
export interface ConnectOptions extends ClientOptions, AwsOptions {
  /** Default: `TENURE_URL`. On loopback, calls are unsigned unless `credentials` are given. */
  url?: string | URL;
}

/** For `connect`, by direct invoke. */
export interface InvokeOptions extends ClientOptions, AwsOptions {
  /** The functions are `<namePrefix>-records` and so on. Default: `"tenure"`. */
  namePrefix?: string;
  /** Default: Lambda's own. For the local stack, give its URL: no Region or credentials are then needed. */
  endpoint?: string;
}

const rules = { ...awsOptionRules, ...clientOptionRules };
const connectOptions = z.object({ url: z.optional(address), ...rules });
const invokeOptions = z.object({
  namePrefix: z._default(namePrefix, "tenure"),
  endpoint: z.optional(address),
  ...rules,
});

/**
 * A client that calls the HTTP API. It sends nothing until it is used.
 *
 * @example
 * const tenure = connect({ url: "http://127.0.0.1:4600" });
 */
export function connect(options: ConnectOptions = {}): Tenure {
  return httpClient(options).tenure;
}

export function httpClient(options: ConnectOptions): Client {
  const given = isObject(options as unknown) ? { ...options, url: options.url?.toString() } : options;
  const valid = parseFields("connect", connectOptions, given);
  const place = valid.url ?? fromEnvironment(address, "TENURE_URL");
  if (!place)
    throw new TenureError("INVALID_INPUT", "url is required, such as http://127.0.0.1:4600; or set TENURE_URL");
  const url = new URL(place);
  const signer = isLoopback(url) && !(valid.credentials ?? valid.profile) ? undefined : signerFor(url, valid);
  return createClient(new Caller(new HttpTransport(gatewayApi(url, signer), valid.agent), valid), valid);
}

export function invokingClient(options: InvokeOptions): Client {
  const valid = parseFields("connect", invokeOptions, options);
  return createClient(new Caller(new HttpTransport(invokeApi(valid, valid.runtime), valid.agent), valid), valid);
}

function signerFor({ host }: URL, options: AwsOptions & ValidClientOptions): Signer {
  const inHost = /\.execute-api\.([\w-]+)\./.exec(host)?.[1];
  const region = options.region ?? inHost ?? fromEnvironment(regionRule, "AWS_REGION", "AWS_DEFAULT_REGION");
  if (!region) throw new TenureError("INVALID_INPUT", `region is required to sign for ${host}; or set AWS_REGION`);
  return new Signer("execute-api", options.runtime, { ...options, region });
}
