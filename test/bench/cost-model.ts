/** From measured usage to an estimated month. The prices and the constants here are assumptions. */
import { randomUUID } from "node:crypto";
import type { accessLogFields } from "../../infra/cdk/api.ts";
import { checkProps } from "../../infra/cdk/props.ts";
import { functionFor, type OperationName, routeOf } from "../../shared/contract/operations.ts";
import { CALLER, LINE_OVERHEAD_BYTES, latencyBytes, type Usage } from "./cost-meter.ts";
import { sum } from "./cost-units.ts";

export type Way = "http" | "direct";
/** A kind of call, and how many there are a second. */
export type Load = [usage: Usage, perSecond: number];

const MONTH_S = 730 * 3600;
const GB = 2 ** 30;

/** Dollars in US East, with no free tier and no discount for volume. */
const prices = {
  writeUnit: 0.625e-6,
  readUnit: 0.125e-6,
  invoke: 0.2e-6,
  gbSecond: 0.0000133,
  httpRequest: 1e-6,
  logGb: 0.5 + 0.03,
  storedGb: 0.25 + 0.2,
  metric: 0.3,
  alarmMetric: 0.1,
  dashboard: 3,
};

const HANDLER_MS = 5;
const TABLE_REQUEST_MS = 5;
/** From an item's last write until TTL has removed it. */
const LINGER_S = 2 * 86_400;
/** A metric is billed only for the hours in which it is written, and a healthy fleet writes only `Latency`. */
const METRICS_WRITTEN = 1;
/** An alarm on a sum is billed for each metric in it. */
const ALARM_METRICS = 28;

/** The stage's own format, filled with values of the usual length. */
export function accessLogBytes(operation: OperationName): number {
  const samples: Record<keyof typeof accessLogFields, string> = {
    requestId: "Xy1AbCdEIAMEJkw=",
    at: "1798233611000",
    caller: CALLER,
    sourceIp: "203.0.113.100",
    route: `POST ${routeOf(operation)}`,
    status: "200",
    latencyMs: "25",
    gatewayError: "-",
    lambdaStatus: "200",
    awsRequestId: randomUUID(),
  };
  return JSON.stringify(samples).length + LINE_OVERHEAD_BYTES;
}

export function tableCost(readsPerSecond: number, writesPerSecond: number): number {
  return MONTH_S * (readsPerSecond * prices.readUnit + writesPerSecond * prices.writeUnit);
}

/** What a million more such calls add to the bill of a fleet that is busy already. */
export async function millionOf(usage: Usage, way: Way): Promise<number> {
  const perSecond = 100;
  const [busy, idle] = [await monthOf([[usage, perSecond]], way), await monthOf([], way)];
  return (1e6 * (sum(Object.values(busy)) - sum(Object.values(idle)))) / (perSecond * MONTH_S);
}

export async function monthOf(loads: readonly Load[], way: Way): Promise<Record<string, number>> {
  const rate = (of: (usage: Usage) => number) => sum(loads.map(([usage, perSecond]) => of(usage) * perSecond));
  const calls = MONTH_S * rate(() => 1);
  const seconds = (MONTH_S * rate(({ requests }) => HANDLER_MS + requests * TABLE_REQUEST_MS)) / 1000;
  const logRate = rate((each) => each.logBytes[way] + (way === "http" ? accessLogBytes(each.operation) : 0));
  let metricRate = rate((each) => each.metricBytes);
  for (const name of new Set(loads.map(([{ operation }]) => functionFor(operation)))) {
    const perSecond = rate(({ operation }) => Number(functionFor(operation) === name));
    metricRate += perSecond * (await latencyBytes(perSecond));
  }
  const fixed = METRICS_WRITTEN * prices.metric + ALARM_METRICS * prices.alarmMetric + prices.dashboard;
  return {
    Tables: tableCost(
      rate((each) => each.reads),
      rate((each) => each.writes + each.indexWrites),
    ),
    Lambda: calls * prices.invoke + seconds * (checkProps({}).memoryMb / 1024) * prices.gbSecond,
    Gateway: way === "http" ? calls * prices.httpRequest : 0,
    Logs: ((MONTH_S * logRate) / GB) * prices.logGb,
    "Metrics, alarms": fixed + ((MONTH_S * metricRate) / GB) * prices.logGb,
    "Storage, backup": ((LINGER_S * rate((each) => each.storedBytes)) / GB) * prices.storedGb,
  };
}
