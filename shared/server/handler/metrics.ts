/**
 * Metrics in CloudWatch's embedded format. A function can be frozen for good once it replies, so a call's counts are
 * written before that. Latencies wait to share a line, which costs a call a few bytes rather than a few hundred.
 */
import { Metrics, MetricUnit } from "@aws-lambda-powertools/metrics";
import { type ErrorCode, TenureError } from "../../contract/errors.ts";
import { type OperationName, operations } from "../../contract/operations.ts";
import type { Clock } from "../../runtime/runtime.ts";
import type { ServiceEvent } from "../rules/events.ts";
import { type CountName, LATENCY, METRICS_NAMESPACE } from "./metric-names.ts";

/** At 100, the format's limit, the library writes a line by itself. */
const LATENCIES_PER_LINE = 99;
const LINE_INTERVAL_MS = 60_000;

/** LEASE_HELD and NODE_ID_IN_USE are left out: they are how callers wait, and every poll would pay for a line. */
const countsByCode: Partial<Record<ErrorCode, CountName>> = {
  RECORD_EXISTS: "Conflicts",
  NOT_OWNER: "Conflicts",
  SEQUENCE_MISMATCH: "Conflicts",
  SUPERSEDED: "Conflicts",
  LEASE_LOST: "Conflicts",
  OUTCOME_UNKNOWN: "UnknownOutcomes",
  UNAVAILABLE: "Unavailable",
  INTERNAL: "InternalErrors",
};

const countsByTrouble = {
  load: "FailedLoads",
  save: "FailedSaves",
  slow: "SlowCommits",
  timer: "OverdueTimers",
} as const;

function countFor(event: ServiceEvent): CountName | undefined {
  switch (event.event) {
    case "owner changed":
      return event.how === "adopted" ? "Adoptions" : event.how === "woken" ? "Wakings" : undefined;
    case "part missing":
      return "MissingParts";
    case "state trouble":
      return countsByTrouble[event.kind];
    case "node fenced":
      return "Fences";
    case "heartbeat missed":
      return "MissedHeartbeats";
    case "race lost":
      return "Conflicts";
    case "failed":
      return countsByCode[event.error instanceof TenureError ? event.error.code : "INTERNAL"];
    default:
      return undefined;
  }
}

/** The metrics of one function instance. Only names from this file and numbers reach a line. */
export class Meter {
  private readonly metrics: Metrics;
  private readonly counts = new Map<CountName, number>();
  private readonly latenciesMs: number[] = [];
  private lastLineAt = Number.NEGATIVE_INFINITY;

  constructor(
    deployment: string,
    private readonly clock: Clock,
  ) {
    this.metrics = new Metrics({ namespace: METRICS_NAMESPACE, serviceName: deployment });
  }

  count(event: ServiceEvent): void {
    const name = countFor(event);
    if (name) this.counts.set(name, (this.counts.get(name) ?? 0) + ("sessions" in event ? event.sessions : 1));
  }

  /** A batch is not timed: it may rightly take seconds, and would hide a slow heartbeat. */
  endCall(operation: OperationName | undefined, elapsedMs: number): void {
    if (operation && !operations[operation].batch) this.latenciesMs.push(Math.round(elapsedMs));
    if (this.isLineDue()) this.writeLine();
  }

  private isLineDue(): boolean {
    if (this.counts.size > 0 || this.latenciesMs.length >= LATENCIES_PER_LINE) return true;
    // By the wall clock, since the monotonic one can stand still while the function is frozen.
    return this.latenciesMs.length > 0 && this.clock.now() - this.lastLineAt >= LINE_INTERVAL_MS;
  }

  private writeLine(): void {
    for (const [name, count] of this.counts) this.metrics.addMetric(name, MetricUnit.Count, count);
    for (const ms of this.latenciesMs.splice(0)) this.metrics.addMetric(LATENCY, MetricUnit.Milliseconds, ms);
    this.counts.clear();
    this.lastLineAt = this.clock.now();
    // It writes straight to stdout. Through `console`, Lambda's JSON format would wrap the line and hide it.
    this.metrics.publishStoredMetrics();
  }
}
