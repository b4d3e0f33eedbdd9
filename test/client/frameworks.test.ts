/** `router.attach` under each framework, with that framework's own client. Each server says its name. */
import { once } from "node:events";
import { createServer, type Server } from "node:http";
import fastifyWebsocket from "@fastify/websocket";
import { createAdaptorServer } from "@hono/node-server";
import express from "express";
import fastify from "fastify";
import { Hono } from "hono";
import { Server as SocketServer } from "socket.io";
import { io } from "socket.io-client";
import { describe, expect, onTestFinished } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { routeSessions } from "../../shared/http/index.ts";
import { counters } from "../support/counters.ts";
import { type Fleet, httpTest as test } from "../support/fleet.ts";
import { listen } from "../support/sockets.ts";

/** `answer` counts in the request's session, and says who did. */
type Build = (answer: (request: unknown, text: unknown) => string) => Server | Promise<Server>;

function withWs(server: Server, answer) {
  new WebSocketServer({ server }).on("connection", (ws, request) =>
    ws.on("message", (text) => ws.send(answer(request, text))),
  );
  return server;
}

const frameworks: Record<string, Build> = {
  "http and ws": (answer) =>
    withWs(
      createServer(async (request, response) => response.end(answer(request, (await request.toArray()).join("")))),
      answer,
    ),
  Express: (answer) => {
    const app = express().post("/room", express.text(), (request, response) =>
      response.send(answer(request, request.body)),
    );
    return withWs(createServer(app), answer);
  },
  "Fastify and @fastify/websocket": async (answer) => {
    const app = fastify();
    await app.register(fastifyWebsocket);
    app.post("/room", async (request) => answer(request.raw, request.body));
    app.get("/room", { websocket: true }, (ws, request) =>
      ws.on("message", (text) => ws.send(answer(request.raw, text))),
    );
    await app.ready();
    return app.server;
  },
  Hono: (answer) => {
    const app = new Hono().post("/room", async (c) => c.text(answer(c.env.incoming, await c.req.text())));
    return withWs(createAdaptorServer({ fetch: app.fetch, overrideGlobalObjects: false }), answer);
  },
};

const socketIo: Build = (answer) => {
  const server = createServer();
  new SocketServer(server).on("connection", (socket) =>
    socket.on("say", (text, acknowledge) => acknowledge(answer(socket.request, text))),
  );
  return server;
};

async function serve(fleet: Fleet, name: string, build: Build) {
  const server = await build((request, text) => `${name} ${text} ${++router.of(request).state.count}`);
  const { url } = await listen(server);
  const { node, errors } = await fleet.member(name, { uris: [url] });
  const app = counters(node, { graceMs: 1000 });
  const router = routeSessions(app.sessions, {
    keyOf: (request) => new URL(request.url, url).searchParams.get("id"),
  });
  router.attach(server);
  return { ...app, url, node, errors };
}

describe.for(Object.keys(frameworks))("%s", (name) => {
  test("requests and WebSockets reach the owner from any server, before and after a drain", async ({ fleet }) => {
    const [a, b] = [await serve(fleet, "a", frameworks[name]), await serve(fleet, "b", frameworks[name])];
    const post = async ({ url }) => (await fetch(`${url}/room?id=1`, { method: "POST", body: "post" })).text();
    const say = async ({ url }) => {
      const ws = new WebSocket(`${url}/room?id=1`);
      await once(ws, "open");
      ws.send("ws");
      return { heard: String((await once(ws, "message"))[0]), closed: once(ws, "close") };
    };
    expect([await post(a), await post(b)]).toEqual(["a post 1", "a post 2"]);
    const sockets = [await say(a), await say(b)];
    expect(sockets.map(({ heard }) => heard)).toEqual(["a ws 3", "a ws 4"]);
    await a.node.drain();
    await Promise.all(sockets.map(({ closed }) => closed));
    expect([await post(a), await post(b), (await say(a)).heard]).toEqual(["b post 5", "b post 6", "b ws 7"]);
    expect([...a.errors, ...b.errors]).toEqual([]);
  });
});

describe("Socket.IO", () => {
  test.for([["polling"], ["websocket"], ["polling", "websocket"]].map((transports) => ({ transports })))(
    "over $transports, a client of a peer reaches the owner, and reconnects after a drain",
    async ({ transports }, { fleet }) => {
      const [a, b] = [await serve(fleet, "a", socketIo), await serve(fleet, "b", socketIo)];
      await a.add("1");
      const client = io(b.url, { query: { id: "1" }, transports, reconnectionDelay: 10, forceNew: true });
      onTestFinished(() => void client.close());
      await once(client, "connect");
      if (transports.length > 1 && client.io.engine.transport.name === "polling")
        await once(client.io.engine, "upgrade");
      expect(await client.emitWithAck("say", "one")).toBe("a one 2");
      const reconnected = once(client, "connect");
      await fleet.run(a.node.drain());
      await reconnected;
      expect(await client.emitWithAck("say", "two")).toBe("b two 3");
    },
  );
});
