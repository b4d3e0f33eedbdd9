/** Prints the tables of docs/performance.md: what each operation uses, and what three workloads and stored writes would cost. */
import { DEFAULT_POLL_MS } from "../../shared/client/locks/acquire.ts";
import { defaults } from "../../shared/contract/limits.ts";
import { latencyBytes, type Usage } from "./cost-meter.ts";
import { accessLogBytes, type Load, millionOf, monthOf, tableCost } from "./cost-model.ts";
import { measureOperations, NODES } from "./cost-operations.ts";
import { sum } from "./cost-units.ts";

const measured = await measureOperations();

function usageOf(name: string): Usage {
  const usage = measured.get(name);
  if (!usage) throw new Error(`${name} was not measured`);
  return usage;
}

function print(head: string[], rows: (string | number)[][]): void {
  const lines = [head, head.map(() => "---"), ...rows].map((cells) => `| ${cells.join(" | ")} |`);
  console.log(`${lines.join("\n")}\n`);
}

function dollars(amount: number): string {
  const digits = amount > 0 && amount < 100 ? 2 : 0;
  return amount.toLocaleString("en-US", { minimumFractionDigits: digits, maximumFractionDigits: digits });
}

print(
  ["Call", "Read units", "Write units", "Index write units", "Largest item, bytes", "Log bytes", "Metric bytes"],
  [...measured].map(([name, each]) => [
    name,
    each.reads,
    each.writes,
    each.indexWrites,
    each.largestItemBytes,
    each.logBytes.http,
    each.metricBytes,
  ]),
);
const [busy, idle] = [await latencyBytes(100), await latencyBytes(0.3)].map(Math.round);
console.log(`Latency adds ${busy} bytes a call at 100 calls a second, and ${idle} at 0.3.`);
console.log(`The access log adds about ${accessLogBytes("heartbeat")} bytes a call.\n`);

const BEATS = 3000 / defaults.heartbeatTimeoutMs;
/** A node reads its neighbours at the first of their deadlines, which is about three quarters of a timeout away. */
const LOOKS = 1000 / (0.75 * defaults.heartbeatTimeoutMs);
/** Jitter shortens a wait by a twentieth on average. */
const POLLS = 1000 / (DEFAULT_POLL_MS * 0.95);
const CALLS = 50_000 / 180;
const beats = (nodes: number): Load => [usageOf("heartbeat"), nodes * BEATS];
const callsBegun: Load[] = [
  beats(NODES),
  [usageOf("listNodes, four neighbours"), NODES * LOOKS],
  [usageOf("claimRecord, new, two keys"), CALLS],
  [usageOf("retrieveRecordsByAdditionalKey, one hit"), CALLS],
];

/** The cheaper peer's measured requests a second for one 10 s lease, taken as one write unit each. */
const PEER_WRITES = 0.294;
/** Assumed: a peer's standby makes one read and one failed write in each lease length. */
const PEER_POLLS = 0.1;

const workloads: [name: string, loads: Load[], peer?: number][] = [
  [
    "Singleton",
    [beats(3), [usageOf("listNodes, two neighbours"), 3 * LOOKS], [usageOf("getLease, on a node"), 2 * POLLS]],
    tableCost(2 * PEER_POLLS, PEER_WRITES + 2 * PEER_POLLS),
  ],
  ["1,000 leases", [beats(1)], tableCost(0, 1000 * PEER_WRITES)],
  ["Calls, deleted", [...callsBegun, [usageOf("deleteRecord, two keys"), CALLS]]],
  ["Calls, left to expire", callsBegun],
];

const rows = [];
let parts: string[] = [];
for (const [name, loads, peer] of workloads) {
  for (const way of ["http", "direct"] as const) {
    const month = await monthOf(loads, way);
    const amounts = Object.values(month);
    parts = Object.keys(month);
    const total = `**${dollars(sum(amounts))}**`;
    const label = `${name}, ${way === "http" ? "HTTP" : way}`;
    rows.push([label, ...amounts.map(dollars), total, peer === undefined ? "cannot" : dollars(peer)]);
  }
}
print(["Estimated dollars a month", ...parts, "Total", "A peer"], rows);

/** A session's writes share a commit while one is out, and a node's commits share a call. */
const groups: [name: string, call: string, writes: number][] = [
  ["Each alone", "commitStorage, one", 1],
  ["100 sessions to a call", "commitStorage, 100 sessions", 100],
  ["32 writes of one session to a commit", "commitStorage, one", 32],
];
const millions = [];
for (const [name, call, writes] of groups) {
  const each = [await millionOf(usageOf(call), "http"), await millionOf(usageOf(call), "direct")];
  millions.push([name, ...each.map((amount) => dollars(amount / writes))]);
}
print(["Estimated dollars for a million stored writes", "HTTP", "Direct"], millions);
