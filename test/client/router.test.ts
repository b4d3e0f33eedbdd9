/** The router over `node.sessions`: the route cache, waiting, redirects, addresses and closing. */
import { once } from "node:events";
import { createServer, get } from "node:http";
import { connect as connectHttp2, createServer as createHttp2Server } from "node:http2";
import { createServer as createTlsServer } from "node:https";
import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { routeSessions } from "../../shared/http/index.ts";
import { certificate } from "../support/certificate.ts";
import { counters } from "../support/counters.ts";
import { type Fleet, SKEW_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { until } from "../support/processes.ts";
import { exchange, listen } from "../support/sockets.ts";
import { always, everything, hang, throttle } from "../support/wire.ts";

/** Each request to /<key>, and each WebSocket message, adds one. */
async function serve(fleet: Fleet, name: string, { routing = {}, sessions = {}, server = createServer() } = {}) {
  const listening = await listen(server);
  const member = await fleet.member(name, { uris: [listening.url] });
  const app = counters(member.node, sessions);
  const router = routeSessions(app.sessions, { keyOf: (request) => request.url.slice(1), ...routing });
  const add = (request) => `${name} ${++router.of(request).state.count}`;
  server.on("request", (request, response) => response.end(add(request)));
  new WebSocketServer({ server }).on("connection", (ws, request) => ws.on("message", () => ws.send(add(request))));
  router.attach(server);
  const post = async (key: string) => {
    const response = await fetch(`${listening.url}/${key}`, { method: "POST", body: "x", redirect: "manual" });
    return { status: response.status, text: await response.text(), headers: response.headers };
  };
  return { ...member, ...app, ...listening, server, router, post };
}

async function ownedAt(fleet: Fleet, uri: string) {
  const { node } = await fleet.raw("joinCluster", { nodeId: "owner", uris: [uri] });
  await fleet.raw("createRecord", { primaryKey: "k", node });
}

async function openSocket(url: string) {
  const ws = new WebSocket(url);
  onTestFinished(() => ws.terminate());
  await once(ws, "open");
  return ws;
}

describe("the route cache", () => {
  test("makes a forwarded request cost no call", async ({ fleet }) => {
    const [a, b] = [await serve(fleet, "a"), await serve(fleet, "b")];
    await a.post("k");
    await b.post("k");
    const calls = b.wire.calls.length;
    for (const count of times(50, (index) => index + 3)) expect((await b.post("k")).text).toBe(`a ${count}`);
    expect(b.wire.operations(calls)).toEqual([]);
  });

  test("is corrected by the first reply after a move", async ({ fleet }) => {
    const [a, c] = [await serve(fleet, "a"), await serve(fleet, "c"), await serve(fleet, "b")];
    await a.post("k");
    await c.post("k");
    await a.sessions.handOver("k", "b");
    const stale = await c.post("k");
    expect({ text: stale.text, leaked: stale.headers.get("tenure-route") }).toEqual({ text: "b 3", leaked: null });
    let throughA = 0;
    a.server.on("connection", () => throughA++);
    const calls = a.wire.calls.length;
    expect((await c.post("k")).text).toBe("b 4");
    expect({ throughA, calls: a.wire.operations(calls) }).toEqual({ throughA: 0, calls: [] });
  });

  test("sends a POST again, whole, when the owner that it knew refuses the connection", async ({ fleet }) => {
    const [a, c] = [await serve(fleet, "a"), await serve(fleet, "c"), await serve(fleet, "b")];
    await a.post("k");
    await c.post("k");
    await a.sessions.handOver("k", "b");
    a.kill();
    await until("the connections to close", () => a.sockets.size === 0);
    expect((await fleet.run(c.post("k"))).text).toBe("b 3");
  });
});

describe("waitMs", () => {
  test("holds a request until a dead owner can be fenced, or answers 503 when it runs out", async ({ fleet }) => {
    const [a, b] = [await serve(fleet, "a"), await serve(fleet, "b")];
    const hasty = await serve(fleet, "hasty", { routing: { waitMs: 0 }, sessions: { prefix: "k" } });
    await a.post("k");
    a.kill();
    await a.tenure.close();
    const refused = await hasty.post("k");
    expect([refused.status, refused.headers.get("retry-after")]).toEqual([503, "1"]);
    await hasty.node.leave();
    const waiting = b.post("k");
    await until("the claim", () => b.wire.operations().includes("claimRecord"));
    await fleet.advance(TIMEOUT_MS + SKEW_MS + 1000);
    expect((await waiting).text).toBe("b 1");
  });
});

test("create may be async, and false answers 404", async ({ fleet }) => {
  const create = async ({ url }) => url === "/allowed" && { attributes: { count: "7" } };
  const a = await serve(fleet, "a", { routing: { create } });
  expect([(await a.post("other")).status, (await a.post("allowed")).text]).toEqual([404, "a 8"]);
  expect(await a.node.retrieveRecord("other")).toBeNull();
});

test("onElsewhere redirects in place of proxying", async ({ fleet }) => {
  const onElsewhere = ({ url }, record) => url !== "/proxied" && record.ownerUris[0] + url;
  const [a, b] = [await serve(fleet, "a"), await serve(fleet, "b", { routing: { onElsewhere } })];
  await Promise.all([a.post("k"), a.post("proxied")]);
  const { status, headers } = await b.post("k");
  expect({ status, to: headers.get("location") }).toEqual({ status: 307, to: `${a.url}/k` });
  expect((await b.post("proxied")).text).toBe("a 2");
});

test("a bad key gets 400, and a bad option is refused by name", async ({ fleet }) => {
  const a = await serve(fleet, "a", { sessions: { prefix: "room" } });
  for (const key of ["", "call", "room".repeat(200)]) expect((await a.post(key)).status).toBe(400);
  for (const bad of [{ waitMs: -1 }, { onElsewhere: "x" }, { tls: 1 }, { onArrive() {} }])
    expect(() => routeSessions(a.sessions, { keyOf() {}, ...bad })).toThrow(Object.keys(bad)[0]);
});

test("[slow] a flood of requests for unknown keys is shed with 503, while held ones are served", async ({ fleet }) => {
  const a = await serve(fleet, "a", { routing: { create: () => false } });
  await a.add("k");
  a.wire.inject("tryAdoptRecord", hang, always);
  for (const key of times(1000, String)) a.add(key, { create: false }).catch(() => {});
  const shed = await a.post("one-too-many");
  expect([shed.status, shed.headers.get("retry-after"), (await a.post("k")).text]).toEqual([503, "1", "a 2"]);
});

describe("an owner's address", () => {
  test("may be IPv6", async ({ fleet, skip }) => {
    const owner = createServer((_, response) => response.end("over IPv6"));
    const { url } = await listen(owner, "::1").catch(() => skip("this machine has no IPv6 loopback"));
    await ownedAt(fleet, url);
    expect((await (await serve(fleet, "b")).post("k")).text).toBe("over IPv6");
  });

  async function httpsOwner(fleet: Fleet) {
    const { key, cert } = certificate();
    const { port } = await listen(createTlsServer({ key, cert }, ({ headers }, reply) => reply.end(headers.host)));
    await ownedAt(fleet, `https://127.0.0.1:${port}`);
    return cert;
  }

  test("that is https is checked against the URI and a private authority, and not against Host", async ({ fleet }) => {
    const b = await serve(fleet, "b", { routing: { tls: { ca: await httpsOwner(fleet) } } });
    const [response] = await once(get(`${b.url}/k`, { headers: { host: "public.example" } }), "response");
    expect(await text(response)).toBe("public.example");
  });

  test("with a certificate that is not trusted gives 502, and is reported once", async ({ fleet }) => {
    await httpsOwner(fleet);
    const b = await serve(fleet, "b");
    expect([(await b.post("k")).status, (await b.post("k")).status]).toEqual([502, 502]);
    expect(b.errors.map(({ message }) => message)).toEqual([expect.stringMatching(/cannot forward to.*certificate/)]);
  });
});

test("hop-by-hop headers are dropped in both directions", async ({ fleet }) => {
  const owner = createServer(({ headers }, response) => {
    response.writeHead(200, { connection: "x-inner", "x-inner": "1", "x-kept": "1" }).end(Object.keys(headers).join());
  });
  await ownedAt(fleet, (await listen(owner)).url);
  const { port } = await serve(fleet, "b");
  const headers = "Connection: close, x-secret\r\nX-Secret: 1\r\nProxy-Authorization: 1\r\nX-Sent: 1";
  const reply = await exchange(port, `GET /k HTTP/1.1\r\nHost: h\r\n${headers}\r\n\r\n`);
  expect(reply).toMatch(/x-kept.*x-sent/s);
  expect(reply).not.toMatch(/x-inner|x-secret|proxy-authorization/i);
});

test("a request that came by HTTP/2 is forwarded", async ({ fleet }) => {
  const [a, b] = [await serve(fleet, "a"), await serve(fleet, "b", { server: createHttp2Server() })];
  await a.post("k");
  const client = connectHttp2(b.url);
  onTestFinished(() => client.destroy());
  expect(await text(client.request({ ":path": "/k", ":method": "POST" }).end("body"))).toBe("a 2");
});

test("no message is acknowledged after the save, however fast they come", async ({ fleet }) => {
  const [a, b] = [await serve(fleet, "a"), await serve(fleet, "b")];
  await a.post("k");
  const sockets = [await openSocket(`${a.url}/k`), await openSocket(`${b.url}/k`)];
  let highest = 0;
  for (const ws of sockets) {
    ws.on("message", (reply) => {
      highest = Math.max(highest, Number(String(reply).slice(2)));
      ws.send("again");
    });
    for (const _ of times(20, String)) ws.send("first");
  }
  await until("traffic", () => highest > 200);
  await Promise.all([a.node.drain(), ...sockets.map((ws) => once(ws, "close"))]);
  expect((await b.add("k")).value).toBe(highest + 1);
});

test("with outageGraceMs, an outage of one heartbeat timeout drops no socket", async ({ fleet }) => {
  const options = { sessions: { outageGraceMs: 60_000 } };
  const [a, b] = [await serve(fleet, "a", options), await serve(fleet, "b", options)];
  await a.post("k");
  const sockets = [await openSocket(`${a.url}/k`), await openSocket(`${b.url}/k`)];
  for (const { wire } of [a, b]) wire.inject(everything, throttle, always);
  await fleet.advance(TIMEOUT_MS + 2 * SKEW_MS);
  const replies = Promise.all(sockets.map(async (ws) => String((await once(ws, "message"))[0])));
  for (const ws of sockets) ws.send("during the outage");
  await fleet.advance(1000);
  expect({ events: a.events, counts: a.counts() }).toEqual({ events: ["suspended"], counts: { k: 1 } });
  for (const { wire } of [a, b]) wire.heal();
  await fleet.advance(2 * TIMEOUT_MS);
  expect(tally(await replies)).toEqual({ "a 2": 1, "a 3": 1 });
});

test("rebalancing moves the sessions that have no socket first", async ({ fleet }) => {
  const a = await serve(fleet, "a", { sessions: { rebalance: true } });
  for (const key of ["talking", "quiet", "listening", "still"]) await a.add(key);
  await Promise.all([openSocket(`${a.url}/talking`), openSocket(`${a.url}/listening`)]);
  const b = await serve(fleet, "b");
  await fleet.advanceUntil(() => b.sessions.size === 2);
  expect(Object.keys(b.counts()).sort()).toEqual(["quiet", "still"]);
});

test("close ends what it proxies, and has its peers let go of their connections", async ({ fleet }) => {
  const [a, b] = [await serve(fleet, "a"), await serve(fleet, "b")];
  await Promise.all([a.add("on-a"), b.add("on-b")]);
  const proxied = await openSocket(`${a.url}/on-b`);
  await b.post("on-a");
  await a.node.drain();
  const closing = a.router.close();
  await Promise.all([closing, once(proxied, "close")]);
  await until("a to have no connection", () => a.sockets.size === 0);
  expect((await b.post("on-a")).text).toBe("b 3");
});

test("close lets a handshake that it is proxying finish first", async ({ fleet }) => {
  const a = await serve(fleet, "a");
  const owner = createServer();
  await ownedAt(fleet, (await listen(owner)).url);
  const ws = new WebSocket(`${a.url}/k`);
  const opened = once(ws, "open").then(() => once(ws, "close").then(() => "opened, and closed"), String);
  const [request, socket, head] = await once(owner, "upgrade");
  const closing = a.router.close();
  new WebSocketServer({ noServer: true }).handleUpgrade(request, socket, head, () => {});
  expect(await opened).toBe("opened, and closed");
  await closing;
});

test("an upgrade whose stale route leads to a closing router goes to the new owner", async ({ fleet }) => {
  const [a, b] = [await serve(fleet, "a"), await serve(fleet, "b")];
  await a.add("k");
  await b.post("k");
  await a.node.drain();
  const closing = a.router.close();
  const ws = await openSocket(`${b.url}/k`);
  ws.send("add");
  expect(String(await once(ws, "message"))).toMatch(/^b 3\b/);
  await closing;
});
