/** When an HTTP request counts as work in flight, and what its client is told. */
import { once } from "node:events";
import { createServer, request as httpRequest } from "node:http";
import { setTimeout as delay } from "node:timers/promises";
import { expect } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { routeSessions } from "../../shared/http/index.ts";
import { gate, pair } from "../support/counters.ts";
import { type Fleet, TIMEOUT_MS, httpTest as test } from "../support/fleet.ts";
import { listen } from "../support/sockets.ts";
import { until } from "../support/until.ts";

const GRACE_MS = 10_000;

/** Node a serves the session "k" with `handler`, after the middleware `before`. */
async function serve(fleet: Fleet, handler, before = (_request, next) => next()) {
  const { a, b } = await pair(fleet);
  await a.add("k");
  const router = routeSessions(a.sessions, { keyOf: () => "k" });
  const server = createServer((request, response) =>
    before(request, () => router(request, response, () => handler(router.of(request).state, response, request, a))),
  );
  const { url, sockets } = await listen(server);
  const post = async () => {
    const outgoing = httpRequest(url, { method: "POST" });
    const reply = once(outgoing, "response").then(
      ([{ statusCode }]) => statusCode,
      ({ code }) => code,
    );
    outgoing.write("first half");
    await once(server, "request");
    const hangUp = () => outgoing.destroy() && until("the hang-up to be seen", () => sockets.size === 0);
    return { outgoing, reply, hangUp };
  };
  return { a, b, post, server, router, url };
}

test("a reply is cut off if its session is lost first", async ({ fleet }) => {
  const { opened, open } = gate();
  const { a, post } = await serve(fleet, (_, response) => opened.then(() => response.end()));
  const { reply } = await post();
  a.wire.cutOff();
  await fleet.advance(TIMEOUT_MS);
  open();
  expect(await reply).toBe("ECONNRESET");
});

test("also if the handler wakes from a pause before any timer does", async ({ fleet }) => {
  const { opened, open } = gate();
  const { a, post } = await serve(fleet, (_, response) => opened.then(() => response.end()));
  const { reply } = await post();
  a.machine.isPaused = true;
  await fleet.advance(TIMEOUT_MS);
  open();
  expect(await reply).toBe("ECONNRESET");
});

test("a handler whose client has hung up finishes before the save", async ({ fleet }) => {
  const { opened, open } = gate();
  const { a, b, post } = await serve(fleet, async (state, response) => {
    state.count += 10;
    await opened;
    state.count += 100;
    response.end();
  });
  await (await post()).hangUp();
  const moving = a.sessions.handOver("k", "b");
  await fleet.advance(1000);
  open();
  await fleet.run(moving, 0);
  expect((await b.add("k")).value).toBe(112);
});

test("one that never ends its reply stops counting graceMs after the hang-up", async ({ fleet }) => {
  const { a, post } = await serve(fleet, (_, response) => response.write("an event"));
  await (await post()).hangUp();
  await fleet.advance(GRACE_MS);
  expect(await fleet.run(a.sessions.handOver("k", "b"), 0)).toBe("b");
});

test("a request whose client hung up in earlier middleware does not count", async ({ fleet }) => {
  const { opened, open } = gate();
  const { a, post } = await serve(
    fleet,
    () => {},
    (_, next) => opened.then(next),
  );
  await (await post()).hangUp();
  open();
  await fleet.settle();
  expect(await fleet.run(a.sessions.handOver("k", "b"), 0)).toBe("b");
});

test("a handler can run more work in its session during a hand-over, even from its body's events", async ({
  fleet,
}) => {
  const { a, b, post } = await serve(fleet, (_, response, request, { add }) =>
    request.resume().on("end", () => add("k").then(() => response.end())),
  );
  const { outgoing, reply } = await post();
  const moving = a.sessions.handOver("k", "b");
  await fleet.settle();
  outgoing.end();
  await until("the hand-over", () => a.log.includes("lost k"), 5000);
  expect([await reply, await moving, (await b.add("k")).value]).toEqual([200, "b", 3]);
});

test("a WebSocket keeps the close code that the application gives it, and an end is a normal closure", async ({
  fleet,
}) => {
  const { a, server, router, url } = await serve(fleet, () => {});
  const sockets = new WebSocketServer({ server });
  router.attach(server);
  const clients = [new WebSocket(url)];
  const [own] = await once(sockets, "connection");
  clients.push(new WebSocket(url));
  await once(clients[1], "open");
  const closed = Promise.all(clients.map(async (client) => (await once(client, "close"))[0]));
  await a.sessions.run("k", (session) => Promise.all([session.end(), own.close(4000)]));
  expect(await closed).toEqual([4000, 1000]);
});

test("a WebSocket's handshake is answered before its session moves, and may itself call run", async ({ fleet }) => {
  const { opened, open } = gate();
  const { a, b, server, router, url } = await serve(fleet, () => {});
  const sockets = new WebSocketServer({ noServer: true });
  server.on("upgrade", (request, socket, head) =>
    router.upgrade(request, socket, head, async () => {
      await opened;
      await a.add("k");
      sockets.handleUpgrade(request, socket, head, () => {});
    }),
  );
  const closed = once(new WebSocket(url), "close").then(([code]) => code, String);
  await once(server, "upgrade");
  const moving = a.sessions.handOver("k", "b");
  // A paused socket settles in real time.
  await delay(100);
  await fleet.advance(1000);
  open();
  await fleet.run(moving, 0);
  expect([await closed, (await b.add("k")).value]).toEqual([1012, 3]);
});
