import { RemovalPolicy, Token } from "aws-cdk-lib";
import type { ICertificate } from "aws-cdk-lib/aws-certificatemanager";
import type { IAlarmAction } from "aws-cdk-lib/aws-cloudwatch";
import type { WarmThroughput } from "aws-cdk-lib/aws-dynamodb";
import type { IKey } from "aws-cdk-lib/aws-kms";
import { RetentionDays } from "aws-cdk-lib/aws-logs";
import * as z from "zod/mini";
import { integer, isObject, ttlMs } from "../../shared/contract/fields.ts";
import { defaults } from "../../shared/contract/limits.ts";
import { type OperationName, operationNames } from "../../shared/contract/operations.ts";
import { clockSkewMs } from "../../shared/server/handler/environment.ts";
import { defaultThrottle, type RouteThrottles, type Throttle } from "./throttles.ts";

export interface TenureProps {
  /**
   * How long a record lives when a write gives no `ttlMs`.
   * @default 3_600_000
   */
  readonly defaultTtlMs?: number;
  /**
   * How far the functions' clocks may differ. Every takeover waits this much longer.
   * @default 500
   */
  readonly clockSkewMs?: number;
  /**
   * Functions are named `<namePrefix>-records` and so on, so it must be unique in the account and Region.
   * @default "tenure"
   */
  readonly namePrefix?: string;
  /**
   * The limit of an ordinary route. Each route that has none of its own gets a multiple of it, by need.
   * @default { rateLimit: 350, burstLimit: 175 }
   */
  readonly defaultThrottle?: Throttle;
  /**
   * Limits for single routes, by operation. `heartbeat` keeps its default unless it is named here.
   * @default { heartbeat: { rateLimit: 1000, burstLimit: 500 } }
   */
  readonly routeThrottles?: RouteThrottles;
  /**
   * Lambda concurrency set aside for the `nodes` function, which is also the most that it can use.
   * @default - none, since an account with a low quota cannot reserve any
   */
  readonly nodesReservedConcurrency?: number;
  /**
   * Each function's memory, by which Lambda also shares out CPU. A call mostly waits for its table, and is billed meanwhile.
   * @default 512
   */
  readonly memoryMb?: number;
  /**
   * How long function logs and access logs are kept.
   * @default RetentionDays.ONE_MONTH
   */
  readonly logRetention?: RetentionDays;
  /**
   * Log every HTTP request, with its IAM caller. It adds about a sixth to the gateway's price.
   * @default true
   */
  readonly accessLogs?: boolean;
  /**
   * Create the dashboard and the alarms. The functions publish their metrics either way.
   * @default true
   */
  readonly monitoring?: boolean;
  /**
   * What every alarm does when it fires: CDK actions, or ARNs such as an SNS topic's.
   * @default - nothing
   */
  readonly alarmActions?: readonly (IAlarmAction | string)[];
  /**
   * Your own KMS key for both tables, or its ARN.
   * @default - a key that AWS owns
   */
  readonly encryptionKey?: IKey | string;
  /**
   * What becomes of the tables and the log groups when the stack is deleted. Only `RETAIN` protects the tables from deletion.
   * `RETAIN_ON_UPDATE_OR_DELETE` removes them if their first deploy fails, and `DESTROY` suits a preview stack.
   * @default RemovalPolicy.RETAIN
   */
  readonly removalPolicy?: RemovalPolicy;
  /**
   * Create the HTTP API. Without it, callers invoke the functions directly.
   * @default true
   */
  readonly httpApi?: boolean;
  /**
   * A domain of your own for the HTTP API, with a certificate in this Region, or its ARN. You create the DNS record.
   * @default - the API's own host name
   */
  readonly domain?: { readonly name: string; readonly certificate: ICertificate | string };
  /**
   * Have Lambda send X-Ray a trace of the calls that it samples.
   * @default false
   */
  readonly tracing?: boolean;
  /**
   * What the records table and each of its indexes can serve at once. It is billed once, and can never be lowered.
   * @default - DynamoDB's own: 12,000 read units and 4,000 write units a second
   */
  readonly warmThroughput?: WarmThroughput;
}

type WithoutDefault = "nodesReservedConcurrency" | "encryptionKey" | "domain" | "warmThroughput";
export type CheckedProps = Required<Omit<TenureProps, WithoutDefault>> & TenureProps;

export function only<Shape extends z.core.$ZodLooseShape>(shape: Shape): z.ZodMiniObject<Shape, z.core.$strict> {
  const known = Object.keys(shape).join(", ");
  return z.strictObject(shape, {
    error: (issue) =>
      issue.code === "unrecognized_keys"
        ? `cannot have ${issue.keys.join(", ")}; the choices are ${known}`
        : `must be an object; its fields are ${known}`,
  });
}

// A limit of zero is valid to API Gateway and to Lambda, and refuses every call.
const capacity = integer(1, 1_000_000);
const throttle = only({ rateLimit: capacity, burstLimit: capacity });
const throttleByOperation = Object.fromEntries(operationNames.map((name) => [name, z.optional(throttle)]));

// What both a function's name and a stack's name allow.
const prefixRule = "must be 1 to 40 letters, digits or hyphens, beginning with a letter";
export const namePrefix = z
  .string({ error: prefixRule })
  .check(z.regex(/^[a-z][a-z\d-]{0,39}$/i, { error: prefixRule }));

const retentions = Object.values(RetentionDays).filter((days) => typeof days === "number");
const logRetention = z.literal(retentions, { error: `must be one of these numbers of days: ${retentions.join(", ")}` });

export const flag = z.boolean({ error: "must be true or false" });

/** CDK context can hold nothing but JSON, so an ARN stands in for a construct. */
function arnOr<Construct>(member: string, error: string): z.ZodMiniType<Construct | string> {
  const matches = (value: unknown): boolean =>
    typeof value === "string"
      ? value.startsWith("arn:") || Token.isUnresolved(value)
      : isObject(value) && member in value;
  return z.custom<Construct | string>(matches, { error });
}

/** A value that is known only at deploy time passes. */
export function matching(pattern: RegExp, error: string): z.ZodMiniString<string> {
  return z.string({ error }).check(z.refine((text) => Token.isUnresolved(text) || pattern.test(text), { error }));
}

const policies = [RemovalPolicy.RETAIN, RemovalPolicy.RETAIN_ON_UPDATE_OR_DELETE, RemovalPolicy.DESTROY];
const domain = only({
  name: matching(/^([a-z\d-]+\.)+[a-z]+$/, "must be a host name in lower case, such as tenure.example.com"),
  certificate: arnOr<ICertificate>("certificateArn", "must be a certificate or its ARN"),
});
const warmThroughput = only({
  readUnitsPerSecond: z.optional(integer(12_000)),
  writeUnitsPerSecond: z.optional(integer(4000)),
}).check(
  z.refine((units) => Object.values(units).some(Boolean), {
    error: "needs readUnitsPerSecond, writeUnitsPerSecond or both",
  }),
);

const alarmActions = z
  .array(arnOr<IAlarmAction>("bind", "must be an alarm action or an ARN"), {
    error: "must be an array of alarm actions or ARNs",
  })
  .check(z.maxLength(5, { error: "must have at most 5 entries, which is CloudWatch's limit" }));

const schema = only({
  defaultTtlMs: z._default(ttlMs, defaults.ttlMs),
  clockSkewMs: z._default(clockSkewMs, defaults.clockSkewMs),
  namePrefix: z._default(namePrefix, "tenure"),
  defaultThrottle: z._default(throttle, defaultThrottle),
  routeThrottles: z._default(
    only(throttleByOperation as Record<OperationName, z.ZodMiniOptional<typeof throttle>>),
    {},
  ),
  nodesReservedConcurrency: z.optional(capacity),
  memoryMb: z._default(integer(512, 10_240), 512),
  logRetention: z._default(logRetention, RetentionDays.ONE_MONTH),
  accessLogs: z._default(flag, true),
  monitoring: z._default(flag, true),
  alarmActions: z._default(alarmActions, []),
  encryptionKey: z.optional(arnOr<IKey>("keyArn", "must be a KMS key or its ARN")),
  removalPolicy: z._default(
    z.literal(policies, { error: `must be one of ${policies.join(", ")}` }),
    RemovalPolicy.RETAIN,
  ),
  httpApi: z._default(flag, true),
  domain: z.optional(domain),
  tracing: z._default(flag, false),
  warmThroughput: z.optional(warmThroughput),
} satisfies Record<keyof TenureProps, z.ZodMiniType>).check(
  z.refine((props) => props.monitoring || props.alarmActions.length === 0, {
    path: ["alarmActions"],
    error: "would never run, since monitoring is false",
  }),
  z.refine((props) => props.httpApi || !props.domain, {
    path: ["domain"],
    error: "needs the HTTP API, and httpApi is false",
  }),
);

export const propNames = Object.keys(schema.shape) as (keyof TenureProps)[];

/** Fills in the defaults, or throws an error that names every bad field. */
export function checked<Schema extends z.ZodMiniType>(
  what: "props" | "options" | "attributes",
  rules: Schema,
  given: unknown,
): z.output<Schema> {
  const { data, error } = rules.safeParse(given);
  if (!error) return data;
  const faults = error.issues.map(({ path, message }) => `  ${path.join(".") || what} ${message}`);
  throw new Error([`Tenure's ${what} are wrong:`, ...new Set(faults)].join("\n"));
}

export function checkProps(props: unknown): CheckedProps {
  return checked("props", schema, props);
}
