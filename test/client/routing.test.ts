import { EventEmitter, once } from "node:events";
import { createServer, request as httpRequest } from "node:http";
import { connect } from "node:net";
import express from "express";
import { describe, expect, onTestFinished } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { routeSessions } from "../../shared/http/index.ts";
import { type Fleet, SKEW_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { until } from "../support/processes.ts";
import { listen } from "../support/sockets.ts";
import { always, throttle } from "../support/wire.ts";

/** An Express server with WebSockets. Its sessions are at /rooms/<key>. */
async function serve(fleet: Fleet, name: string, { create, waitMs = 0, ...hooks } = {}, uris?: string[]) {
  const app = express();
  const server = createServer(app);
  const { url, kill } = await listen(server);
  const member = await fleet.member(name, { uris: uris ?? [`sip:${name}`, url] });
  const log: string[] = [];
  const webSockets = new WebSocketServer({ noServer: true });
  const rooms = member.node.sessions({
    onArrive: (session) => log.push(`arrived ${session.key}`),
    onLost: (session) => log.push(`lost ${session.key}`),
    ...hooks,
  });
  const keyOf = (request) => {
    const key = /^\/rooms\/([^/?]*)/.exec(request.originalUrl ?? request.url)?.[1];
    return key === undefined ? undefined : decodeURIComponent(key);
  };
  const sessions = routeSessions(rooms, { keyOf, create, waitMs });
  await fleet.settle();
  app.get("/health", (request, response) => sessions(request, response, () => response.send("ok")));
  app.use("/rooms", sessions);
  app.post("/rooms/:key/echo", (request, response) => request.pipe(response));
  app.all("/rooms/:key", express.json(), (request, response) => {
    const { query, body, headers } = request;
    response.status(201).set("x-server", name);
    response.json({ token: sessions.of(request)?.token, query, body, from: headers["x-forwarded-for"] });
  });
  server.on("upgrade", (request, socket, head) =>
    sessions.upgrade(request, socket, head, () =>
      webSockets.handleUpgrade(request, socket, head, (ws) => ws.on("message", (text) => ws.send(`${name}:${text}`))),
    ),
  );
  const get = async (path: string, init?: RequestInit) => {
    const response = await fetch(`${url}${path}`, init);
    return {
      status: response.status,
      by: response.headers.get("x-server"),
      headers: response.headers,
      text: await response.text(),
    };
  };
  return { ...member, server, url, kill, log, sessions, get, webSockets };
}

async function openSocket(url: string) {
  const socket = new WebSocket(url);
  onTestFinished(() => socket.terminate());
  await once(socket, "open");
  const ask = async (text: string) => {
    socket.send(text);
    return String((await once(socket, "message"))[0]);
  };
  return { socket, ask, closed: once(socket, "close") };
}

const pair = async (fleet: Fleet) => [await serve(fleet, "a"), await serve(fleet, "b")] as const;

describe("requests", () => {
  test("for a held session, or for none, make no call to Tenure", async ({ fleet }) => {
    const a = await serve(fleet, "a");
    const replies = await Promise.all(times(10, () => a.get("/rooms/1")));
    expect([tally(replies.map(({ by }) => by)), a.log]).toEqual([{ a: 10 }, ["arrived 1"]]);
    const calls = a.wire.calls.length;
    expect(JSON.parse((await a.get("/rooms/1")).text).token).toBe(a.node.heldRecord("1")?.token);
    expect([(await a.get("/health")).text, a.wire.operations(calls)]).toEqual(["ok", []]);
  });

  test("that come while onArrive is loading their session wait for it", async ({ fleet }) => {
    const loaded: (() => void)[] = [];
    const a = await serve(fleet, "a", { onArrive: () => new Promise<void>((resolve) => loaded.push(resolve)) });
    const served: string[] = [];
    const ask = (label: string) =>
      a.sessions({ url: "/rooms/1", headers: {} }, new EventEmitter(), () => served.push(label));
    ask("first");
    await until("onArrive", () => loaded.length > 0);
    ask("second");
    await fleet.settle();
    expect(served).toEqual([]);
    loaded[0]();
    await until("both are served", () => served.length === 2);
    expect([served, loaded.length]).toEqual([["first", "second"], 1]);
  });

  test("are proxied to the live owner, with their path, query, body and reply", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    await a.get("/rooms/a%2Fb");
    const init = { method: "PUT", headers: { "content-type": "application/json" }, body: '{"move":"é4"}' };
    const reply = await b.get("/rooms/a%2Fb?x=1", init);
    expect([reply.status, reply.by, b.log]).toEqual([201, "a", []]);
    expect(JSON.parse(reply.text)).toMatchObject({ query: { x: "1" }, body: { move: "é4" }, from: "127.0.0.1" });
  });

  test("stream their bodies both ways", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    await a.get("/rooms/1");
    const outgoing = httpRequest(`${b.url}/rooms/1/echo`, { method: "POST" });
    outgoing.write("first");
    const [response] = await once(outgoing, "response");
    expect(String((await once(response, "data"))[0])).toBe("first");
    outgoing.end("second");
    expect(String((await once(response, "data"))[0])).toBe("second");
  });

  test("get 503 while the owner is unreachable but not fenced, and then adopt the session", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const first = JSON.parse((await a.get("/rooms/1")).text).token;
    a.kill();
    await a.tenure.close();
    const refused = await b.get("/rooms/1", { method: "POST", body: "x" });
    expect([refused.status, refused.headers.get("retry-after"), b.log]).toEqual([503, "1", []]);
    await fleet.advance(TIMEOUT_MS + SKEW_MS);
    const adopted = await b.get("/rooms/1");
    expect([adopted.by, b.log, a.log]).toEqual(["b", ["arrived 1"], ["arrived 1", "lost 1"]]);
    expect(JSON.parse(adopted.text).token).toBeGreaterThan(first);
  });

  test("to a frozen owner are given up once it is fenced, and a POST is not invited to repeat", async ({ fleet }) => {
    let received = 0;
    const frozen = await listen(createServer(() => received++));
    const { node } = await fleet.raw("joinCluster", { nodeId: "frozen", uris: [frozen.url] });
    await fleet.raw("createRecord", { primaryKey: "1", node });
    const b = await serve(fleet, "b");
    const replies = Promise.all([b.get("/rooms/1"), b.get("/rooms/1", { method: "POST" })]);
    await until("both to arrive", () => received === 2);
    await fleet.advance(TIMEOUT_MS + SKEW_MS + 1000);
    expect((await replies).map(({ status }) => status)).toEqual([503, 502]);
    expect(tally(b.wire.operations()).getNode).toBeLessThan(4);
  });

  test("do not go round in a loop when an owner's address leads back", async ({ fleet }) => {
    const b = await serve(fleet, "b");
    const { node } = await fleet.raw("joinCluster", { nodeId: "wrong", uris: [b.url] });
    await fleet.raw("createRecord", { primaryKey: "1", node });
    expect([(await b.get("/rooms/1")).status, tally(b.wire.operations()).claimRecord]).toEqual([503, 5]);
  });

  test("with a bad key, an owner with no address, or no right to create, are refused plainly", async ({ fleet }) => {
    const create = (request) => request.method === "POST" && { additionalKeys: ["lobby"] };
    const [a, b] = [await serve(fleet, "a", { create }, ["sip:a"]), await serve(fleet, "b")];
    for (const key of ["%E0%A4%A", "k".repeat(513), "/"]) expect((await a.get(`/rooms/${key}`)).status).toBe(400);
    expect((await a.get("/rooms/1")).status).toBe(404);
    expect((await a.get("/rooms/1", { method: "POST" })).status).toBe(201);
    expect(await b.node.retrieveRecordsByAdditionalKey("lobby")).toHaveLength(1);
    expect([(await b.get("/rooms/1")).status, a.errors, b.errors]).toMatchObject([
      502,
      [],
      [{ message: expect.stringContaining("sip:a") }],
    ]);
  });

  test("follow a session that was drained away, even through the server that drained", async ({ fleet }) => {
    const [a, b] = [await serve(fleet, "a", { waitMs: 5000 }), await serve(fleet, "b")];
    await a.get("/rooms/1");
    const transfer = a.wire.hold("transferRecords", "request");
    const draining = a.node.drain();
    await fleet.settle();
    const during = a.get("/rooms/1");
    await once(a.server, "request");
    await transfer();
    await draining;
    await fleet.advance(100);
    expect([(await during).by, (await a.get("/rooms/1")).by, (await a.get("/rooms/new")).by]).toEqual(["b", "b", "b"]);
    expect([a.log, b.log]).toEqual([
      ["arrived 1", "lost 1"],
      ["arrived 1", "arrived new"],
    ]);
  });
});

describe("a session that is not owned is never served", () => {
  test("on the first request after a pause", async ({ fleet }) => {
    const a = await serve(fleet, "a");
    await a.get("/rooms/1");
    a.machine.isPaused = true;
    await fleet.advance(TIMEOUT_MS);
    expect([(await a.get("/rooms/1")).status, a.log]).toEqual([503, ["arrived 1", "lost 1"]]);
  });

  test("while Tenure is down", async ({ fleet }) => {
    const a = await serve(fleet, "a");
    a.wire.inject("claimRecord", throttle, always);
    const reply = a.get("/rooms/1");
    await until("the claim", () => a.wire.operations().includes("claimRecord"));
    await fleet.advance(15_000);
    expect([(await reply).status, a.log]).toEqual([503, []]);
  });

  test("if it is lost while onArrive loads it, or if onArrive fails", async ({ fleet }) => {
    const onArrive = (session) => (session.record.primaryKey === "lost" ? session.release() : JSON.parse("{"));
    const a = await serve(fleet, "a", { onArrive });
    expect([(await a.get("/rooms/lost")).status, (await a.get("/rooms/broken")).status]).toEqual([503, 503]);
    expect([a.log, a.errors[0].cause.name]).toEqual([["lost lost"], "SyntaxError"]);
  });
});

test("a node is refused in place of its sessions", async ({ fleet }) => {
  const { node } = await fleet.member("a");
  expect(() => routeSessions(node, { keyOf() {} })).toThrow("sessions must be what node.sessions() gave");
});

describe("WebSockets", () => {
  test("reach the owner from any server, and are closed with 1012 when the session moves", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    const [direct, proxied] = [await openSocket(`${a.url}/rooms/1`), await openSocket(`${b.url}/rooms/1`)];
    expect([await direct.ask("x"), await proxied.ask("y")]).toEqual(["a:x", "a:y"]);
    await fleet.advance(3 * TIMEOUT_MS);
    expect(await proxied.ask("still")).toBe("a:still");
    await a.node.drain();
    expect([(await direct.closed)[0], (await proxied.closed)[0]]).toEqual([1012, 1012]);
    expect(await (await openSocket(`${a.url}/rooms/1`)).ask("z")).toBe("b:z");
  });

  test("are closed on a loss, and when the owner freezes", async ({ fleet }) => {
    const [a, b] = [await serve(fleet, "a"), await serve(fleet, "b")];
    const [direct, proxied] = [await openSocket(`${a.url}/rooms/1`), await openSocket(`${b.url}/rooms/1`)];
    a.machine.isPaused = true;
    await fleet.advance(TIMEOUT_MS + SKEW_MS + 1000);
    await proxied.closed;
    expect(direct.socket.readyState).toBe(WebSocket.OPEN);
    expect(a.node.isAlive).toBe(false);
    await direct.closed;
  });

  test("get 503 while the owner is unreachable", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    await a.get("/rooms/1");
    a.kill();
    const [, response] = await once(new WebSocket(`${b.url}/rooms/1`), "unexpected-response");
    expect([response.statusCode, response.headers["retry-after"]]).toEqual([503, "1"]);
  });

  test("that the client drops leave nothing open at the owner, and crash nothing", async ({ fleet }) => {
    const [a, b] = await pair(fleet);
    await a.get("/rooms/1");
    (await openSocket(`${b.url}/rooms/1`)).socket.terminate();
    await until("the owner's side to close", () => a.webSockets.clients.size === 0);

    await a.get("/rooms/2");
    const claimed = b.wire.hold("claimRecord", "reply");
    const socket = connect(Number(new URL(b.url).port), "127.0.0.1");
    socket.write("GET /rooms/2 HTTP/1.1\r\nHost: b\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    await until("the claim", () => b.wire.hanging.size === 1);
    await once(socket.resetAndDestroy(), "close");
    await claimed();
    expect((await b.get("/rooms/2")).by).toBe("a");
  });
});
