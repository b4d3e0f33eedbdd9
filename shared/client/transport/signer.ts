import { Agent } from "node:http";
import { AwsV4Signer } from "aws4fetch";
import * as z from "zod/mini";
import { quote, TenureError } from "../../contract/errors.ts";
import type { Clock } from "../../runtime/runtime.ts";
import * as settings from "./settings.ts";
import { noCredentials } from "./transport.ts";

/** AWS keys. */
export interface Credentials {
  accessKeyId: string;
  secretAccessKey: string;
  sessionToken?: string;
}

/** A function is called for every request, so it should cache, as the AWS SDK's providers do. */
export type CredentialSource = Credentials | (() => Promise<Credentials>);

export interface AwsOptions {
  /** Default: the one in the URL, or else `AWS_REGION`. By direct invoke, the profile's comes next. */
  region?: string;
  /** Default: the usual AWS credential chain. */
  credentials?: CredentialSource;
  /** The profile of the shared AWS files for that chain to use. Default: `AWS_PROFILE`. */
  profile?: string;
  /** Makes the connections, for example through a proxy. Closing the client destroys it. */
  agent?: Agent;
}

const KEYS_RULE = "must have an accessKeyId and a secretAccessKey, as text with no spaces, quotes or line breaks in it";
const CHAIN_PLACES = "AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN and the profile";

/** Checked before signing, since the error for a bad header would quote the token. */
const keys = z.object({
  accessKeyId: settings.keyText,
  secretAccessKey: settings.keyText,
  sessionToken: z.nullish(z.union([z.literal(""), settings.keyText])),
});

const credentials = z.custom<CredentialSource>(
  (value) => typeof value === "function" || keys.safeParse(value).success,
  { error: `${KEYS_RULE}, or be a function that gives them` },
);

export const awsOptionRules = {
  region: z.optional(settings.region),
  credentials: z.optional(credentials),
  profile: z.optional(settings.profile),
  agent: z.optional(z.instanceof(Agent, { error: "must be an http.Agent" })),
};

/** So many lookups must fail in a row before a client that has never had credentials is taken to have none. */
const LOOKUPS_BEFORE_GIVING_UP = 3;

/** AWS refuses a signature that is five minutes out. */
const TOLERATED_CLOCK_ERROR_MS = 4 * 60_000;

/** Signs requests with SigV4. */
export class Signer {
  readonly #options: AwsOptions & { region: string };
  #source: Promise<CredentialSource> | CredentialSource | undefined;
  private hasFound = false;
  private failures = 0;
  /** Calls that wait for one lookup share its error. */
  #lastFailure: unknown;
  private clockErrorMs = 0;

  constructor(
    private readonly service: "execute-api" | "lambda",
    private readonly clock: Clock,
    options: AwsOptions & { region: string },
  ) {
    this.#options = options;
  }

  async headersFor(url: URL, body: string): Promise<Record<string, string>> {
    const { accessKeyId, secretAccessKey, sessionToken } = await this.credentials();
    const datetime = new Date(this.clock.now() - this.clockErrorMs).toISOString().replace(/[:-]|\.\d+/g, "");
    const request = {
      url: url.href,
      method: "POST",
      body,
      service: this.service,
      region: this.#options.region,
      datetime,
    };
    const { headers } = await new AwsV4Signer({ ...request, accessKeyId, secretAccessKey, sessionToken }).sign();
    return Object.fromEntries(headers);
  }

  /** A caller's clock may be set to anything. True if a refusal's `Date` shows that `signed` bore the wrong time. */
  learnTime(signed: Record<string, string>, date: string | undefined): boolean {
    const trueTime = Date.parse(date ?? "");
    const signedAt = Date.parse(signed["x-amz-date"]?.replace(/(....)(..)(..T..)(..)/, "$1-$2-$3:$4:") ?? "");
    const wasWrong = Math.abs(signedAt - trueTime) > TOLERATED_CLOCK_ERROR_MS;
    if (wasWrong) this.clockErrorMs = this.clock.now() - trueTime;
    return wasWrong;
  }

  /** The SDK's chain gives one and the same error when there are no credentials, and when their endpoint is slow to answer. */
  private async credentials(): Promise<Credentials> {
    this.#source ??= this.#options.credentials ?? chainFor(this.#options);
    const source = await this.#source;
    const found = await (async () => (typeof source === "function" ? source() : source))().catch((cause: unknown) => {
      if (cause !== this.#lastFailure) this.failures++;
      this.#lastFailure = cause;
      throw noCredentials(cause, this.hasFound || this.failures < LOOKUPS_BEFORE_GIVING_UP);
    });
    const { data } = keys.safeParse(found);
    const advice = this.#options.credentials ? "" : `; check ${CHAIN_PLACES}`;
    if (!data) throw new TenureError("INVALID_INPUT", `credentials ${KEYS_RULE}${advice}`);
    this.hasFound = true;
    return { ...data, sessionToken: data.sessionToken || undefined };
  }
}

export function profileOf(options: AwsOptions): string | undefined {
  return options.profile ?? settings.fromEnvironment(settings.profile, "AWS_PROFILE");
}

/**
 * The SDK passes over a profile that does not exist, and goes on to the machine's own role. A program that names one is
 * refused instead. `AWS_PROFILE` means what it does to the SDK, and is named only if nothing is found.
 */
async function chainFor(options: AwsOptions): Promise<CredentialSource> {
  const { region, agent } = options;
  const profile = profileOf(options);
  const { defaultProvider, hasProfile } = await import("#aws");
  // A role is assumed in this Region, unless the profile has one, and through the same proxy.
  const clientConfig = agent && { requestHandler: { httpsAgent: agent } };
  const chain = { profile, clientConfig, parentClientConfig: { region, profile } };
  const provider = defaultProvider(chain);
  if (profile === undefined || profile === "default" || (await hasProfile(profile))) return provider;
  const absent = "is not in the shared AWS config or credentials file";
  if (options.profile) throw new TenureError("INVALID_INPUT", `profile ${quote(profile)} ${absent}`);
  const message = `AWS_PROFILE is ${quote(profile)}, which ${absent}`;
  return () => provider().catch((error: Error) => Promise.reject(Object.assign(error, { message })));
}
