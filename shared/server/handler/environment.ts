import * as z from "zod/mini";
import { integer, ttlMs } from "../../contract/fields.ts";
import { defaults } from "../../contract/limits.ts";
import type { Settings } from "../rules/call.ts";

/** Clocks are assumed to be within ten minutes of true time, so two of them differ by twenty at most. */
export const clockSkewMs = integer(0, 20 * 60_000);

/** The construct sets this to the deployment's name. */
export const DEPLOYMENT_VARIABLE = "TENURE_DEPLOYMENT";

export interface FunctionSettings extends Settings {
  /** The name that metrics are published under. With none, as on the local stack, there are no metrics. */
  deployment?: string;
}

const tableName = z.string({ error: "must name a table" });
const environment = z.object({
  TENURE_RECORDS_TABLE: tableName,
  TENURE_HEARTBEATS_TABLE: tableName,
  TENURE_DEFAULT_TTL_MS: z._default(z.pipe(z.coerce.number(), ttlMs), defaults.ttlMs),
  TENURE_CLOCK_SKEW_MS: z._default(z.pipe(z.coerce.number(), clockSkewMs), defaults.clockSkewMs),
});

export function settingsFrom(variables: Record<string, string | undefined>): FunctionSettings {
  const { data, error } = environment.safeParse(variables);
  if (error) throw new Error(`The function's environment is wrong:\n${z.prettifyError(error)}`);
  return {
    tables: { records: data.TENURE_RECORDS_TABLE, heartbeats: data.TENURE_HEARTBEATS_TABLE },
    defaultTtlMs: data.TENURE_DEFAULT_TTL_MS,
    clockSkewMs: data.TENURE_CLOCK_SKEW_MS,
    deployment: variables[DEPLOYMENT_VARIABLE],
  };
}

export function environmentFor(settings: Settings): Record<keyof z.output<typeof environment>, string> {
  return {
    TENURE_RECORDS_TABLE: settings.tables.records,
    TENURE_HEARTBEATS_TABLE: settings.tables.heartbeats,
    TENURE_DEFAULT_TTL_MS: String(settings.defaultTtlMs),
    TENURE_CLOCK_SKEW_MS: String(settings.clockSkewMs),
  };
}
