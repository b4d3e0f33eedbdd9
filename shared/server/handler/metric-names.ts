/** What the handlers publish and the construct watches. */
export const METRICS_NAMESPACE = "Tenure";

/** The only dimension, since CloudWatch bills each value of each one as a metric. Powertools chooses its name. */
export const METRICS_DIMENSION = "service";

export const countNames = [
  "Adoptions",
  "Fences",
  "MissedHeartbeats",
  "Conflicts",
  "UnknownOutcomes",
  "Unavailable",
  "InternalErrors",
  "Wakings",
  "MissingParts",
  "FailedLoads",
  "FailedSaves",
  "SlowCommits",
  "OverdueTimers",
] as const;
export type CountName = (typeof countNames)[number];

export const LATENCY = "Latency";
