/** Behind a real front end, each request goes to the owner and through a peer, and what arrives at each end must match. */
import { once } from "node:events";
import * as http from "node:http";
import { createServer as createHttp2Server } from "node:http2";
import * as https from "node:https";
import { buffer, text } from "node:stream/consumers";
import fc from "fast-check";
import { describe, expect, onTestFinished } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { type Fleet, httpTest as test } from "../support/fleet.ts";
import { ownerAndPeer } from "../support/routed.ts";
import { listen } from "../support/sockets.ts";
import { type FrontEnd, frontEnds, start } from "./front-ends.ts";

const PER_HOP = /^(:.*|connection|keep-alive|transfer-encoding|content-length|date|host|x-forwarded-.*|tenure-hops)$/;

const headers = fc.array(
  fc.tuple(
    fc.constantFrom("X-One", "x-one", "Set-Cookie", "Cookie", "Via", "Accept", "Cache-Control"),
    fc.constantFrom("a", "b=2", "a, b", '"q\\"', "\xe9\xff", "x".repeat(2000)),
  ),
  { maxLength: 5 },
);
const parts = fc.array(fc.constantFrom("a", "\0\xff\r\n", "0\r\n\r\n", "big".repeat(30_000)), { maxLength: 3 });
const message = fc.record({ headers, parts, isSized: fc.boolean(), hasTrailer: fc.boolean() });
const scripts = fc.record({
  method: fc.constantFrom("GET", "POST", "POST", "PUT", "DELETE", "HEAD", "OPTIONS", "PATCH"),
  path: fc.constantFrom("/k", "/k?a=1&a=2", "//k/x/../%2e/%ff", "/k?{}|^`", "/k;x"),
  host: fc.constantFrom("app.test", "app.test:8443"),
  expects: fc.boolean(),
  sent: message,
  reply: message,
  status: fc.constantFrom(200, 200, 201, 204, 304, 307, 404, 500),
});

const endToEnd = (all: object) => Object.fromEntries(Object.entries(all).filter(([name]) => !PER_HOP.test(name)));

/** Who asked for which site, as an application that trusts its proxies works it out. */
function clientOf({ headers, socket }) {
  const forwarded = Object.fromEntries(headers.forwarded?.split(";").map((pair) => pair.split("=")) ?? []);
  const scheme = headers["x-forwarded-proto"] ?? forwarded.proto ?? "http";
  const url = new URL(`${scheme}://${headers["x-forwarded-host"] ?? headers.host ?? headers[":authority"]}`);
  url.port = headers["x-forwarded-port"] ?? url.port;
  const address = headers["x-forwarded-for"] ?? headers["x-real-ip"] ?? forwarded.for ?? socket.remoteAddress;
  return { origin: url.origin, address };
}

async function write(out, { headers, parts, isSized, hasTrailer }) {
  for (const [name, value] of headers) out.appendHeader(name, value);
  if (isSized) out.setHeader("content-length", parts.join("").length);
  if (out.hasHeader("expect")) {
    out.flushHeaders();
    await once(out, "continue");
  }
  for (const part of parts) out.write(Buffer.from(part, "latin1"));
  if (hasTrailer && !isSized) out.addTrailers({ "x-sum": "1" });
  out.end();
}

async function rig(fleet: Fleet, front: FrontEnd) {
  const { owner, peer } = await ownerAndPeer(fleet);
  /** Peers go on using the node's first listener. */
  async function portOf({ port, router, server }) {
    if (!front.speaksHttp2) return port;
    const second = createHttp2Server((...both) => server.emit("exchange", ...both));
    router.attach(second);
    return (await listen(second)).port;
  }
  const { port, ca } = await start(front, { owner: await portOf(owner), peer: await portOf(peer) });
  const protocol = front.endsTls ? https : http;
  // Its address differs from the front end's and the peer's, so that neither can pass for it.
  const agent = new protocol.Agent({ keepAlive: true, ca, servername: "", localAddress: "127.0.0.2" });
  onTestFinished(() => agent.destroy());
  const url = `${front.endsTls ? "https" : "http"}://127.0.0.1:${port}`;
  const open = (to: string, options = {}) =>
    protocol.request(url, { agent, ...options, headers: { ...options.headers, "x-to": to } }).on("error", () => {});
  /** Plays one exchange each way, and gives what both came to. */
  async function both(play: (to: string) => Promise<unknown>) {
    const direct = await play("owner");
    expect(await play("peer")).toEqual(direct);
    expect([...owner.errors, ...peer.errors]).toEqual([]);
    return direct;
  }
  return { owner, peer, url, agent, open, both, arrival: () => once(owner.server, "exchange") };
}

describe.for(frontEnds)("$name", (front) => {
  const scheme = front.endsTls ? "https" : "http";

  test("200 seeded exchanges are the same", async ({ fleet }) => {
    const { open, both, arrival } = await rig(fleet, front);
    const property = fc.asyncProperty(scripts, async ({ method, path, host, expects, sent, reply, status }) => {
      const sends = ["POST", "PUT", "PATCH"].includes(method);
      const answers = method !== "HEAD" && ![204, 304].includes(status);
      const nothing = { parts: [], isSized: false, hasTrailer: false };
      const seen = await both(async (to) => {
        const outgoing = open(to, { method, path, headers: { host } });
        if (expects && sends && sent.parts.length > 0) outgoing.setHeader("expect", "100-continue");
        const arrived = arrival();
        const replied = once(outgoing, "response");
        await write(outgoing, sends ? sent : { ...sent, ...nothing });
        const [request, response] = await arrived;
        const body = (await buffer(request)).toString("latin1");
        const { expect: _, ...headers } = endToEnd(request.headers);
        const atOwner = { ...clientOf(request), line: [request.method, request.url], headers, body };
        response.statusCode = status;
        await write(response, answers ? reply : { ...reply, ...nothing });
        const [incoming] = await replied;
        const atClient = { status: incoming.statusCode, body: (await buffer(incoming)).toString("latin1") };
        const trailers = [request, incoming].map((each) => Object.entries(each.trailers));
        return { atOwner, atClient, replyHeaders: endToEnd(incoming.headers), trailers };
      });
      expect(seen).toMatchObject({
        atOwner: { address: "127.0.0.2", origin: expect.stringContaining(`${scheme}://app.test`) },
        atClient: { status, body: answers ? reply.parts.join("") : "" },
      });
    });
    await fc.assert(property, { seed: 1, numRuns: 200, timeout: 10_000, endOnFailure: true });
  });

  test("20 KB of cookies reach the client", async ({ fleet }) => {
    const { open, both, arrival } = await rig(fleet, front);
    const cookies = ["a", "b", "c", "d", "e"].map((name) => `${name}=${"x".repeat(4000)}`);
    const received = await both(async (to) => {
      const replied = once(open(to, { maxHeaderSize: 65_536 }).end(), "response");
      const [, response] = await arrival();
      response.setHeader("set-cookie", cookies);
      response.end();
      return (await replied)[0].resume().headers["set-cookie"];
    });
    expect(received).toEqual(cookies);
  });

  test("an upload that is refused unread gets its 413", async ({ fleet }) => {
    const { open, both, arrival } = await rig(fleet, front);
    const received = await both(async (to) => {
      const upload = open(to, { method: "POST", headers: { "content-length": 8 << 20 } });
      const replied = once(upload, "response");
      // A front end that streams may reset a client that is still writing, so that one sends only the start.
      upload.write(Buffer.alloc(front.streams || front.speaksHttp2 ? 1000 : 8 << 20));
      const [request, response] = await arrival();
      // Over HTTP/1.0 Node closes at once, and whether nginx reads the reply first is then a race, on any route.
      if (request.httpVersion === "1.0") await buffer(request);
      response.writeHead(413).end("too large");
      const [reply] = await replied;
      return [reply.statusCode, await text(reply).finally(() => upload.destroy())];
    });
    expect(received).toEqual([413, "too large"]);
  });

  test.runIf(front.streams || front.speaksHttp2)(
    "events arrive one by one, and a hang-up is heard",
    async ({ fleet }) => {
      const { open, both, arrival } = await rig(fleet, front);
      const events = await both(async (to) => {
        const replied = once(open(to).end(), "response");
        const [, response] = await arrival();
        response.writeHead(200, { "content-type": "text/event-stream" }).write("one");
        const [reply] = await replied;
        const [first] = await once(reply, "data");
        response.write("two");
        const [second] = await once(reply, "data");
        reply.destroy();
        const beat = setInterval(() => response.write(":"), 20);
        await once(response, "close").finally(() => clearInterval(beat));
        return `${first} ${second}`;
      });
      expect(events).toBe("one two");
    },
  );

  test.runIf(front.streams)("a WebSocket has the same origin, and closes with 1012 at a move", async ({ fleet }) => {
    const { owner, url, agent, both, arrival } = await rig(fleet, front);
    const closes = [];
    const seen = await both(async (to) => {
      const ws = new WebSocket(url, { agent, headers: { "x-to": to, host: "app.test" } });
      closes.push(once(ws, "close").then(([code]) => code));
      const [request, socket, head] = await arrival();
      new WebSocketServer({ noServer: true }).handleUpgrade(request, socket, head, (served) =>
        served.on("error", () => {}).on("message", (bytes) => served.send(`${bytes}!`)),
      );
      await once(ws, "open");
      ws.send("hello");
      return { ...clientOf(request), echo: String((await once(ws, "message"))[0]) };
    });
    expect(seen).toEqual({ origin: `${scheme}://app.test`, address: "127.0.0.2", echo: "hello!" });
    await owner.sessions.handOver("k", "peer");
    expect(await Promise.all(closes)).toEqual([1012, 1012]);
  });
});
