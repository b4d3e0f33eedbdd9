import { TenureError } from "../../contract/errors.ts";
import { functionFor } from "../../contract/operations.ts";
import { isLoopback } from "../../runtime/network.ts";
import type { Clock } from "../../runtime/runtime.ts";
import type { Api } from "./http.ts";
import { type AwsOptions, Signer } from "./signer.ts";

type Settings = AwsOptions & { namePrefix: string; endpoint?: string };
type Endpoint = { base: URL; signer: Signer };

/** The local stack checks neither. */
const localIdentity = { region: "us-east-1", credentials: { accessKeyId: "local", secretAccessKey: "local" } };

export function invokeApi(settings: Settings, clock: Clock): Api {
  let endpoint: Promise<Endpoint> | undefined;
  return async (operation, inputJson) => {
    endpoint ??= locate(settings, clock).catch((cause: Error) => {
      endpoint = undefined;
      throw new TenureError("INVALID_INPUT", cause.message);
    });
    const to = `${settings.namePrefix}-${functionFor(operation)}`;
    const path = `/2015-03-31/functions/${encodeURIComponent(to)}/invocations`;
    return { ...(await endpoint), to, path, body: `{"operation":"${operation}","input":${inputJson}}`, isInvoke: true };
  };
}

async function locate({ endpoint, ...given }: Settings, clock: Clock): Promise<Endpoint> {
  const { profile } = given;
  const local = endpoint && !profile && isLoopback(new URL(endpoint)) ? localIdentity : undefined;
  const region = given.region ?? local?.region ?? (await (await import("#aws")).configuredRegion(profile));
  // It becomes part of a host name.
  if (!/^[a-z\d-]+$/.test(region)) throw new Error("region is required, such as eu-west-2; or set AWS_REGION");
  const base = new URL(endpoint ?? (await (await import("#aws")).lambdaEndpoint(region, profile)));
  const credentials = given.credentials ?? local?.credentials;
  return { base, signer: new Signer("lambda", clock, { ...given, region, credentials }) };
}
