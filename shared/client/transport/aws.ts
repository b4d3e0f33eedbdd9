/** All that the client takes from the AWS SDK. It is loaded as `#aws`, on first use, and bundlers are led to an ES copy. */
import { partition } from "@aws-sdk/core/client";
import * as aws from "@smithy/core/config";

export { defaultProvider } from "@aws-sdk/credential-provider-node";

const configuredEndpoint: aws.LoadedConfigSelectors<string> = {
  environmentVariableSelector: () => undefined,
  configFileSelector: (profile) => profile.endpoint_url,
  default: "",
};

export async function hasProfile(profile: string): Promise<boolean> {
  return Object.hasOwn(await aws.parseKnownFiles({ profile }), profile);
}

/** Empty if there is none. */
export function configuredRegion(profile?: string): Promise<string> {
  const load = aws.loadConfig(aws.NODE_REGION_CONFIG_OPTIONS, { ...aws.NODE_REGION_CONFIG_FILE_OPTIONS, profile });
  return load().catch(() => "");
}

/** The profile's `endpoint_url`, or else Lambda's own. */
export async function lambdaEndpoint(region: string, profile?: string): Promise<string> {
  const setting = <T>(selectors: aws.LoadedConfigSelectors<T>): Promise<T> => aws.loadConfig(selectors, { profile })();
  const { dnsSuffix, dualStackDnsSuffix } = partition(region);
  const service = (await setting(aws.NODE_USE_FIPS_ENDPOINT_CONFIG_OPTIONS)) ? "lambda-fips" : "lambda";
  const domain = (await setting(aws.NODE_USE_DUALSTACK_ENDPOINT_CONFIG_OPTIONS)) ? dualStackDnsSuffix : dnsSuffix;
  return (await setting(configuredEndpoint)) || `https://${service}.${region}.${domain}`;
}
