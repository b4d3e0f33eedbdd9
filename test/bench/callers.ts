/** Callers that each keep a connection, and send their next request as soon as the last is answered with "served". */
import { connect } from "node:net";
import { sum } from "./cost-units.ts";

/** On a plain socket, since Node's HTTP client is slower than its server and would hide the difference. */
function repliesUntil(url: URL, session: string, until: number): Promise<number> {
  const request = Buffer.from(`GET / HTTP/1.1\r\nHost: ${url.host}\r\nX-Session: ${session}\r\n\r\n`);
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

/** One caller for each of `sessions`, which may repeat. */
export async function repliesIn(url: string, sessions: readonly string[], forMs: number) {
  const startedAt = performance.now();
  const counts = await Promise.all(sessions.map((session) => repliesUntil(new URL(url), session, startedAt + forMs)));
  return { replies: sum(counts), perSecond: (sum(counts) * 1000) / (performance.now() - startedAt) };
}

export async function perSecond(url: string, sessions: readonly string[], forMs: number): Promise<number> {
  return (await repliesIn(url, sessions, forMs)).perSecond;
}
