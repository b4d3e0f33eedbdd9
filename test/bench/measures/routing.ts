import { connect } from "node:net";
import type { WebApi } from "../processes/web.ts";
import { atLeast, atMost, exactly, figure, heading, note } from "../report.ts";
import { type Bench, startRig } from "../rig.ts";
import { interleave, ratios } from "../rounds.ts";

const CONNECTIONS = 16;
const sides = ["bare", "routed"] as const;
type Side = (typeof sides)[number];
const BACKGROUND = ["heartbeat", "listNodes", "retrieveRecordsByOwner"];

/** On a plain socket, since Node's HTTP client is slower than its server and would hide the difference. */
function repliesUntil(url: URL, session: number, until: number): Promise<number> {
  const request = Buffer.from(`GET / HTTP/1.1\r\nHost: ${url.host}\r\nX-Session: session-${session}\r\n\r\n`);
  return new Promise((resolve, reject) => {
    const socket = connect({ host: url.hostname, port: Number(url.port), noDelay: true, timeout: 15_000 });
    let replies = 0;
    let reply = "";
    socket.on("error", reject).on("close", () => resolve(replies));
    socket.on("timeout", () => socket.destroy(new Error(`the server did not serve the request: ${reply}`)));
    socket.on("data", (chunk) => {
      reply += chunk.toString("latin1");
      if (!reply.startsWith("HTTP/1.1 200") || !reply.endsWith("served")) return;
      reply = "";
      replies++;
      if (performance.now() < until) socket.write(request);
      else socket.destroy();
    });
    socket.write(request);
  });
}

export async function perSecond(url: string, forMs: number): Promise<number> {
  const startedAt = performance.now();
  const counts = await Promise.all(
    Array.from({ length: CONNECTIONS }, (_, session) => repliesUntil(new URL(url), session, startedAt + forMs)),
  );
  return (sum(counts) * 1000) / (performance.now() - startedAt);
}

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
    const load = (side: Side): Promise<number> => perSecond(urls[side], forMs);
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
