/** Stored before sent, for real clients: under each framework, directly and through a peer. */
import { once } from "node:events";
import { Agent, createServer, get } from "node:http";
import { connect as connectHttp2, createServer as createHttp2Server } from "node:http2";
import { createServer as createTlsServer, get as getTls } from "node:https";
import { connect } from "node:net";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { createAdaptorServer } from "@hono/node-server";
import compression from "compression";
import express from "express";
import fastify from "fastify";
import { Hono } from "hono";
import { streamText } from "hono/streaming";
import { Server as SocketServer } from "socket.io";
import { io } from "socket.io-client";
import { describe, expect, onTestFinished } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { routeSessions } from "../../shared/http/index.ts";
import { certificate } from "../support/certificate.ts";
import { durable, watched } from "../support/durable.ts";
import { type Fleet, httpTest as test, times } from "../support/fleet.ts";
import { listen } from "../support/sockets.ts";
import { until } from "../support/until.ts";

/** Long enough for a reply that was wrongly let go to cross loopback. On a slower machine the test passes all the same. */
const LEAK_MS = 40;

/** `build` gets `add`, which counts in the request's session and gives the count, and `of`. */
async function serve(fleet: Fleet, name: string, build, options = {}) {
  const of = (request) => router.of(request);
  const add = (request) => {
    const { storage } = of(request);
    storage.set("n", (storage.get("n") ?? 0) + 1);
    return `${storage.get("n")}`;
  };
  const server = await build(add, of);
  const listening = await listen(server);
  const member = await durable(fleet, name, options, { uris: [listening.url] });
  const keyOf = (request) => new URL(request.url, listening.url).searchParams.get("id");
  const router = routeSessions(member.sessions, { keyOf });
  router.attach(server);
  await member.sessions.run("k", () => {});
  return { ...member, ...listening, server };
}

/** Resolves once a commit has been made, with its reply kept from the node. */
async function holdCommit({ wire }, cause: () => unknown) {
  const release = wire.hold("commitStorage", "reply");
  const seen = watched(Promise.resolve(cause()));
  await until("the commit", () => wire.hanging.size > 0);
  await sleep(LEAK_MS);
  return Object.assign(seen, { release });
}

/** Nothing that `cause` waits for may come before the commit's reply. Gives what does come. */
async function gated(owner, cause: () => Promise<unknown>) {
  let outcome: Promise<unknown>;
  const held = await holdCommit(owner, () => (outcome = cause()));
  expect(held.state).toBe("waiting");
  await held.release();
  return outcome;
}

const padding = " ".repeat(5000);
const frameworks = {
  http: (add) => createServer((request, response) => response.end(add(request))),
  "http, with its head sent first": (add) =>
    createServer((request, response) => {
      const count = add(request);
      response.flushHeaders();
      setImmediate(() => response.end(count));
    }),
  "Express with compression": (add) =>
    createServer(express().use(compression(), (request, response) => response.send(add(request) + padding))),
  Fastify: async (add) => {
    const app = fastify().get("/", async ({ raw }) => add(raw));
    await app.ready();
    return app.server;
  },
  "Hono, streaming": (add) => {
    const app = new Hono().get("/", (c) => {
      const count = add(c.env.incoming);
      return streamText(c, (stream) => stream.write(count));
    });
    return createAdaptorServer({ fetch: app.fetch, overrideGlobalObjects: false });
  },
};
test.for(Object.entries(frameworks))("%s: not even a status leaves before the commit", async ([, build], { fleet }) => {
  const [owner, peer] = [await serve(fleet, "owner", build), await serve(fleet, "peer", build)];
  const counts = [];
  for (const { url } of [owner, peer])
    counts.push(Number(await (await gated(owner, () => fetch(`${url}/?id=k`))).text()));
  expect([counts, owner.errors]).toEqual([[1, 2], []]);
});

test("over TLS too", async ({ fleet }) => {
  const { key, cert } = certificate();
  const a = await serve(fleet, "a", (add) =>
    createTlsServer({ key, cert }, (request, response) => response.end(add(request))),
  );
  const ask = () => once(getTls(`https://127.0.0.1:${a.port}/?id=k`, { ca: cert, servername: "" }), "response");
  expect(await text((await gated(a, ask))[0])).toBe("1");
});

test("each part of a stream waits for the changes before it, and for no later one", async ({ fleet }) => {
  const a = await serve(fleet, "a", () => createServer());
  const [[, response], replying] = await Promise.all([once(a.server, "request"), { reply: fetch(`${a.url}/?id=k`) }]);
  const session = await a.run("k", (session) => session);
  const say = (word) => [session.storage.set("said", word), response.write(word)];
  const first = await holdCommit(a, () => say("one"));
  const releaseSecond = a.wire.hold("commitStorage", "reply");
  say("two");
  await first.release();
  const reader = (await replying.reply).body.pipeThrough(new TextDecoderStream()).getReader();
  expect((await reader.read()).value).toBe("one");
  const second = watched(reader.read());
  await fleet.settle().then(() => sleep(LEAK_MS));
  expect(second.state).toBe("waiting");
  await releaseSecond();
  await expect.poll(() => second.value?.value).toBe("two");
});

describe("a connection that is kept alive", () => {
  const counting = (add, of) =>
    createServer((request, response) =>
      response.end(request.url.includes("add") ? add(request) : `${of(request)?.key}`),
    );

  test("waits for the session of each reply, and outlives one that it has served", async ({ fleet }) => {
    const a = await serve(fleet, "a", counting);
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    onTestFinished(() => agent.destroy());
    const ask = async (query) => text((await once(get(`${a.url}/?${query}`, { agent }), "response"))[0]);
    expect(await ask("id=k&add")).toBe("1");
    await holdCommit(a, () => a.set("k", { n: 2 }));
    expect([await ask("id=other"), await ask("")]).toEqual(["other", "undefined"]);
    await a.tenure.deleteRecord("k");
    await fleet.advanceUntil(() => a.log.includes("takeover k"));
    expect([await ask("id=other&add"), a.sockets.size]).toEqual(["1", 1]);
  });

  test("holds a pipelined reply for its own session", async ({ fleet }) => {
    const a = await serve(fleet, "a", counting);
    await a.run("other", () => {});
    let received = "";
    const socket = connect(a.port, "127.0.0.1").on("data", (bytes) => (received += bytes));
    const requests = ["id=other", "id=k&add", "id=other"].map((query) => `GET /?${query} HTTP/1.1\r\nHost: x\r\n\r\n`);
    const held = await holdCommit(a, () => socket.write(requests.join("")));
    const bodies = () => received.match(/(?<=\r\n\r\n)(other|\d)/g);
    await expect.poll(bodies).toEqual(["other"]);
    await held.release();
    await expect.poll(bodies).toEqual(["other", "1", "other"]);
  });
});

test("over HTTP/2 one stream's head and body wait, and its neighbours do not", async ({ fleet }) => {
  const a = await serve(fleet, "a", (add) =>
    createHttp2Server((request, response) => {
      const count = request.url.includes("id=k") ? add(request) : "free";
      response.writeHead(request.url.includes("empty") ? 204 : 200);
      response.end(response.headersSent && count);
    }),
  );
  const client = connectHttp2(a.url);
  onTestFinished(() => client.destroy());
  const ask = async (query) => {
    const stream = client.request({ ":path": `/?${query}` });
    return [(await once(stream, "response"))[0][":status"], stream];
  };
  expect((await gated(a, () => ask("id=k&empty")))[0]).toBe(204);
  const held = await holdCommit(a, () => ask("id=k"));
  expect([await text((await ask("id=other"))[1]), held.state]).toEqual(["free", "waiting"]);
  await held.release();
  await until("the reply", () => held.value);
  expect(await text(held.value[1])).toBe("2");
  await a.tenure.deleteRecord("k");
  await expect(ask("id=k")).rejects.toThrow("NGHTTP2_INTERNAL_ERROR");
});

test("if the session is lost, a reply that was held is destroyed, directly and through a peer", async ({ fleet }) => {
  const [owner, peer] = [await serve(fleet, "owner", frameworks.http), await serve(fleet, "peer", frameworks.http)];
  const release = owner.wire.hold("commitStorage", "request");
  let arrived = 0;
  owner.server.on("request", () => arrived++);
  const replies = Promise.allSettled([owner, peer].map(({ url }) => fetch(`${url}/?id=k`, { method: "POST" })));
  await until("both requests", () => arrived === 2 && owner.wire.hanging.size > 0);
  await peer.tenure.deleteRecord("k");
  await release();
  expect(await replies).toMatchObject([{ status: "rejected" }, { value: { status: 502 } }]);
});

describe.for([false, true])("WebSockets, with compression %s", (perMessageDeflate) => {
  async function room(fleet: Fleet) {
    const sockets = new Set();
    const build = (add) => {
      const server = createServer();
      new WebSocketServer({ server, perMessageDeflate }).on("connection", (ws, request) =>
        sockets.add(ws.on("message", () => ws.send(add(request) + padding))),
      );
      return server;
    };
    function onTimer({ storage }) {
      storage.set("closed", true);
      for (const ws of sockets) ws.send("closed");
    }
    const nodes = [await serve(fleet, "owner", build, { onTimer }), await serve(fleet, "peer", build)];
    const clients = nodes.map(({ url }) => new WebSocket(`${url}/?id=k`).on("error", () => {}));
    await Promise.all(clients.map((ws) => once(ws, "open")));
    return { owner: nodes[0], clients, sockets, onTimer };
  }
  const next = async (ws) => String((await once(ws, "message"))[0]).trim();

  test("answers, and a broadcast from a timer, wait", async ({ fleet }) => {
    const { owner, clients } = await room(fleet);
    for (const [place, ws] of clients.entries())
      expect(await gated(owner, () => [ws.send("add"), next(ws)][1])).toBe(`${place + 1}`);
    await owner.run("k", ({ timers }) => timers.set("close", { inMs: 10 }));
    const heard = clients.map(next);
    await gated(owner, () => fleet.advance(15).then(() => Promise.any(heard)));
    expect(await Promise.all(heard)).toEqual(["closed", "closed"]);
  });

  test("under steady traffic every message gets through, in order", async ({ fleet }) => {
    const { clients } = await room(fleet);
    const counts = [];
    for (const _ of times(8, () => 0)) clients[1].send("add");
    clients[1].on("message", (count) => counts.push(Number(count)) <= 192 && clients[1].send("add"));
    await until("every answer", () => counts.length === 200);
    expect(counts).toEqual(times(200, (n) => n + 1));
  });

  test("what can never be stored is never sent, and the client is told to connect again", async ({ fleet }) => {
    const { owner, clients, onTimer } = await room(fleet);
    const session = await owner.run("k", (session) => session);
    const heard = watched(Promise.any(clients.map(next)));
    const closes = clients.map(async (ws) => (await once(ws, "close"))[0]);
    await owner.tenure.deleteRecord("k");
    onTimer(session);
    expect([await Promise.all(closes), heard.state]).toEqual([[1012, 1012], "waiting"]);
  });
});

test.for(["polling", "websocket"])("Socket.IO over %s", async (transport, { fleet }) => {
  const build = (add) => {
    const server = createServer();
    new SocketServer(server).on("connection", (socket) => socket.on("add", (answer) => answer(add(socket.request))));
    return server;
  };
  const [owner, peer] = [await serve(fleet, "owner", build), await serve(fleet, "peer", build)];
  const client = io(peer.url, { transports: [transport], query: { id: "k" }, reconnection: false });
  onTestFinished(() => client.close());
  expect(await gated(owner, () => client.emitWithAck("add"))).toBe("1");
});
