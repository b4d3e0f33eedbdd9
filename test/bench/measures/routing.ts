import { perSecond } from "../callers.ts";
import type { WebApi } from "../processes/web.ts";
import { atLeast, atMost, exactly, figure, heading, note } from "../report.ts";
import { type Bench, startRig } from "../rig.ts";
import { interleave, ratios } from "../rounds.ts";

const CONNECTIONS = 16;
const SESSIONS = Array.from({ length: CONNECTIONS }, (_, index) => `session-${index}`);
const sides = ["bare", "routed"] as const;
type Side = (typeof sides)[number];
const BACKGROUND = ["heartbeat", "listNodes", "retrieveRecordsByOwner"];

function sum(values: number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

/** Leaves out what an idle node does anyway. */
function callsForRequests(calls: Record<string, number>): number {
  return sum(Object.entries(calls).map(([name, count]) => (BACKGROUND.includes(name) ? 0 : count)));
}

export async function routing(bench: Bench): Promise<void> {
  const { url, stack } = await startRig(bench);
  const forMs = bench.size(250, 100);
  async function compare(urls: Record<Side, string>) {
    const load = (side: Side): Promise<number> => perSecond(urls[side], SESSIONS, forMs);
    await interleave(sides, bench.size(8, 1), load);
    const before = await stack.call("calls");
    const rates = await interleave(sides, bench.size(30, 2), load);
    const after = await stack.call("calls");
    for (const side of sides) figure(`${side}, requests a second`, rates[side], "");
    return {
      ratio: ratios(rates.routed, rates.bare),
      calls: callsForRequests(after) - callsForRequests(before),
      allCalls: sum(Object.values(after)) - sum(Object.values(before)),
      requests: (sum(rates.routed) * forMs) / 1000,
    };
  }

  heading("routing: tenure/http serving held sessions, against a bare server");
  const owner = await bench.children.start<WebApi>("web").call("start", url);
  const held = await compare(owner);
  figure("routed / bare", held.ratio, "×", atLeast(0.9));
  figure("calls to Tenure, but for an idle node's own", held.calls, "", exactly(0));

  heading("routing: tenure/http forwarding to that server, against a bare keep-alive proxy");
  const forwarded = await compare(await bench.children.start<WebApi>("web").call("start", url, owner.routed));
  figure("routed / bare", forwarded.ratio, "×", atLeast(0.8));
  figure(
    "calls to Tenure of any kind, for 1,000 requests",
    (1000 * forwarded.allCalls) / forwarded.requests,
    "",
    atMost(10),
  );
  note(`${CONNECTIONS} kept connections with a session each, and an application that does nothing`);
}
