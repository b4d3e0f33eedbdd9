import { quote, TenureError } from "../../contract/errors.ts";
import { functionFor } from "../../contract/operations.ts";
import { isLoopback } from "../../runtime/network.ts";
import type { Clock } from "../../runtime/runtime.ts";
import type { Api } from "./http.ts";
import * as settings from "./settings.ts";
import { type AwsOptions, profileOf, Signer } from "./signer.ts";

type Settings = AwsOptions & { namePrefix: string; endpoint?: string };
type Endpoint = { base: URL; signer: Signer };

/** The local stack checks neither. */
const localIdentity = { region: "us-east-1", credentials: { accessKeyId: "local", secretAccessKey: "local" } };

export function invokeApi(options: Settings, clock: Clock): Api {
  let endpoint: Promise<Endpoint> | undefined;
  return async (operation, inputJson) => {
    endpoint ??= locate(options, clock).catch((cause: Error) => {
      endpoint = undefined;
      throw new TenureError("INVALID_INPUT", cause.message);
    });
    const to = `${options.namePrefix}-${functionFor(operation)}`;
    const path = `/2015-03-31/functions/${encodeURIComponent(to)}/invocations`;
    return { ...(await endpoint), to, path, body: `{"operation":"${operation}","input":${inputJson}}`, isInvoke: true };
  };
}

async function locate({ endpoint, ...given }: Settings, clock: Clock): Promise<Endpoint> {
  const local = endpoint && !given.profile && isLoopback(new URL(endpoint)) ? localIdentity : undefined;
  const region = given.region ?? local?.region ?? (await findRegion(given));
  const base = new URL(endpoint ?? (await findEndpoint(region, given)));
  const credentials = given.credentials ?? local?.credentials;
  return { base, signer: new Signer("lambda", clock, { ...given, region, credentials }) };
}

async function findRegion(options: AwsOptions): Promise<string> {
  const inEnvironment = settings.fromEnvironment(settings.region, "AWS_REGION");
  if (inEnvironment) return inEnvironment;
  const profile = profileOf(options);
  const found = await (await import("#aws")).configuredRegion(profile);
  if (found.trim()) return settings.checked("the profile's region", settings.region, found);
  const where = `the profile ${quote(profile ?? "default")} gives none`;
  throw new Error(`region is required, such as eu-west-2, since ${where}; or set AWS_REGION`);
}

async function findEndpoint(region: string, options: AwsOptions): Promise<string> {
  const inEnvironment = settings.fromEnvironment(settings.address, "AWS_ENDPOINT_URL_LAMBDA", "AWS_ENDPOINT_URL");
  if (inEnvironment) return inEnvironment;
  const found = await (await import("#aws")).lambdaEndpoint(region, profileOf(options));
  return settings.checked("the profile's endpoint_url", settings.address, found);
}
