import { defaults } from "../../shared/contract/limits.ts";
import { DEPLOYMENT_VARIABLE, environmentFor } from "../../shared/server/handler/environment.ts";
import type { TableNames } from "../../shared/server/store/tables.ts";

/** What a deployment gives a function's bundle, with metrics on. */
export function functionEnvironment(tables: TableNames): Record<string, string> {
  return {
    ...environmentFor({ tables, defaultTtlMs: defaults.ttlMs, clockSkewMs: defaults.clockSkewMs }),
    [DEPLOYMENT_VARIABLE]: "bench",
    AWS_LAMBDA_LOG_LEVEL: "INFO",
  };
}
