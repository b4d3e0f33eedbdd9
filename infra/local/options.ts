import * as z from "zod/mini";
import { integer, ttlMs } from "../../shared/contract/fields.ts";
import { defaults } from "../../shared/contract/limits.ts";
import type { Runtime } from "../../shared/runtime/runtime.ts";
import { clockSkewMs } from "../../shared/server/handler/environment.ts";
import { type LogLevel, logLevels } from "../../shared/server/handler/log.ts";

export interface LocalStackOptions {
  /** Default: 0, which takes any free port. */
  port?: number;
  /** The embedded engine's folder, created if it is missing. Default: in memory. */
  dataDir?: string;
  /** A DynamoDB server to use in place of the embedded engine. It is sent dummy credentials. */
  dynamodbEndpoint?: string;
  /** The tables are `<prefix>-records` and `<prefix>-heartbeats`. Default: `tenure`. */
  tablePrefix?: string;
  /** Default: one hour. */
  defaultTtlMs?: number;
  /** Default: 500. */
  clockSkewMs?: number;
  /** Default: `WARN`. */
  logLevel?: LogLevel;
  /** The functions' clock and randomness. Default: the system's. */
  runtime?: Runtime;
}

export const DEFAULT_TABLE_PREFIX = "tenure";

/** As in the contract, a message finishes a sentence that begins with the option's name. */
export const optionRules = {
  port: integer(0, 65_535),
  dataDir: z.string({ error: "must name a folder" }).check(z.minLength(1, { error: "must name a folder" })),
  dynamodbEndpoint: z.url({ protocol: /^https?$/, error: "must be a URL such as http://127.0.0.1:8000" }),
  tablePrefix: z.stringFormat("table prefix", /^[\w.-]{1,200}$/, {
    error: "must be 1 to 200 letters, digits, dots, dashes or underscores",
  }),
  defaultTtlMs: ttlMs,
  clockSkewMs,
  logLevel: z.enum(logLevels, { error: `must be one of ${logLevels.join(", ")}` }),
};

const schema = z.object({
  port: z._default(optionRules.port, 0),
  dataDir: z.optional(optionRules.dataDir),
  dynamodbEndpoint: z.optional(optionRules.dynamodbEndpoint),
  tablePrefix: z._default(optionRules.tablePrefix, DEFAULT_TABLE_PREFIX),
  defaultTtlMs: z._default(optionRules.defaultTtlMs, defaults.ttlMs),
  clockSkewMs: z._default(optionRules.clockSkewMs, defaults.clockSkewMs),
  logLevel: z._default(optionRules.logLevel, "WARN"),
});

export type ValidOptions = z.output<typeof schema>;

/** Fills in the defaults, or throws an error that names each bad option. */
export function checkOptions(options: LocalStackOptions): ValidOptions {
  const { data, error } = schema.safeParse(options);
  if (error) throw new Error(error.issues.map((issue) => `${issue.path.join(".")} ${issue.message}`).join("; "));
  return data;
}
