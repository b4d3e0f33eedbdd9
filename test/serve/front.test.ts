/** What clients see of an application behind `tenure serve`, and what it sees of them. */
import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import fc from "fast-check";
import { expect } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import { watched } from "../support/durable.ts";
import { legal, play, scripts } from "../support/exchanges.ts";
import { exchange } from "../support/sockets.ts";
import { until } from "../support/until.ts";
import { test } from "./served.ts";

const sessionOf = ({ headers }) => ({ key: headers["tenure-key"], token: headers["tenure-token"] });
const get = (port, target, headers = "") =>
  exchange(port, `GET ${target} HTTP/1.1\r\nHost: x\r\nConnection: close\r\n${headers}\r\n`);

test("[slow] seeded exchanges are the same directly, through serve, and through a peer's", async ({ stack }) => {
  const options = { keys: ["header:host"], sessions: { graceMs: 100 } };
  const [a, b] = [await stack.serve("a", options), await stack.serve("b", options)];
  const property = fc.asyncProperty(scripts.map(legal), async (script) => {
    const direct = await play(a.app, a.app.address().port, script);
    for (const { port } of [a, b]) expect(await play(a.app, port, script)).toEqual(direct);
  });
  await fc.assert(property, { seed: 3, numRuns: 120, timeout: 20_000, endOnFailure: true });
  expect([a.hooks.length, a.warnings, b.warnings]).toEqual([1, [], []]);
});

test("no client can name a session, a token or a hook", async ({ stack }) => {
  const [a, b] = [await stack.serve("a"), await stack.serve("b")];
  const { token } = await a.enter("/rooms/k");
  const forged =
    "Tenure-Key: x\r\ntenure_key: x\r\nTENURE.TOKEN: 1\r\nTenure-Secret: s\r\nTenure-Hops: 1\r\nConnection: Tenure-Key\r\n";
  const ownIn = (reply) =>
    Object.entries(JSON.parse(/\{.*\}/.exec(reply)[0])).filter(([name]) => name.startsWith("tenure"));
  for (const { port } of [a, b]) {
    expect(ownIn(await get(port, "/rooms/%6B", forged))).toEqual([
      ["tenure-key", "k"],
      ["tenure-token", token],
    ]);
    expect(ownIn(await get(port, "/about", forged))).toEqual([]);
    for (const target of ["/hooks/timer", "/rooms/k/../../%68ooks/timer"])
      expect(await get(port, target)).toMatch(/^HTTP\/1.1 404/);
    expect(await get(port, "/hooks/timer", "Upgrade: websocket\r\nConnection: Upgrade\r\n")).toMatch(/^HTTP\/1.1 404/);
    expect(await get(port, "/rooms/k/../other")).toMatch(/^HTTP\/1.1 400/);
  }
  expect([a.hooks.length, b.hooks.length]).toEqual([1, 0]);
});

test("a reply and a WebSocket message wait for what the application wrote before them", async ({ stack }) => {
  const [a, b] = [await stack.serve("a"), await stack.serve("b")];
  await a.enter("/rooms/k");
  const write = (request) => a.local("write", { ...sessionOf(request), set: { n: 1 } });
  a.app.on("exchange", async (request, out, head) => {
    if (!head) return write(request).then(() => out.end("stored"));
    new WebSocketServer({ noServer: true }).handleUpgrade(request, out, head, (ws) =>
      ws.on("error", () => {}).on("message", () => write(request).then(() => ws.send("stored"))),
    );
  });
  const ws = new WebSocket(`${b.url}/rooms/k`);
  await once(ws, "open");
  for (const ask of [() => fetch(`${b.url}/rooms/k`), () => [ws.send("x"), once(ws, "message")][1]]) {
    const release = a.wire.hold("commitStorage", "reply");
    const answer = watched(ask());
    await until("the commit", () => a.wire.hanging.size > 0).then(() => sleep(40));
    expect(answer.state).toBe("waiting");
    await release();
    await until("the answer", () => answer.state === "resolved");
  }
  a.service.stop();
  expect((await once(ws, "close"))[0]).toBe(1012);
});

test("under --serial, the handler of a client that hung up keeps the turn until it answers, and a broken stream keeps none", async ({
  stack,
}) => {
  const a = await stack.serve("a", { sessions: { serial: true, graceMs: 600_000 }, waitMs: 600_000 });
  const open = () =>
    httpRequest(`${a.url}/rooms/k`)
      .on("error", () => {})
      .end();
  const first = open();
  const [, slow] = await once(a.app, "exchange");
  first.destroy();
  const second = open();
  const arrival = watched(once(a.app, "exchange"));
  await sleep(100);
  expect(arrival.state).toBe("waiting");
  slow.end();
  await until("the second", () => arrival.value);
  arrival.value[1].write("the start");
  await once(second, "response");
  second.destroy();
  expect((await fetch(`${a.url}/rooms/k`)).status).toBe(200);
});

test("it is ready until it drains, and live while the application answers", async ({ stack }) => {
  const a = await stack.serve("a", { healthPath: "/health" });
  const statuses = () =>
    Promise.all(["ready", "live"].map(async (path) => (await fetch(`${a.url}/.tenure/${path}`)).status));
  expect(await statuses()).toEqual([200, 200]);
  a.app.once("exchange", (_, response) => response.writeHead(500).end());
  expect(await statuses()).toEqual([200, 503]);
  const reply = fetch(`${a.url}/rooms/k`);
  const [, response] = await once(a.app, "exchange");
  a.service.stop();
  await expect.poll(statuses).toEqual([503, 200]);
  response.end("finished");
  expect([await (await reply).text(), await a.exited]).toEqual(["finished", 0]);
});

test("when the application dies, its epoch ends as exited, and a peer serves its sessions with no timeout", async ({
  stack,
}) => {
  const joining = (nodeId) => (port) => ({ nodeId, uris: [`http://127.0.0.1:${port}`], heartbeatTimeoutMs: 3_600_000 });
  const [a, b] = [await stack.serve("a", { joining: joining("a") }), await stack.serve("b", { joining: joining("b") })];
  await a.local("write", { ...(await a.enter("/rooms/k")), set: { n: 1 }, flush: true });
  await b.enter("/rooms/k");
  await a.die({ status: 137, signal: "SIGKILL" });
  expect(await a.exited).toBe(137);
  expect((await b.local("read", await b.enter("/rooms/k"))).values).toEqual({ n: 1 });
  const { node } = await stack.tenure.call("getNode", { nodeId: "a", history: true });
  expect([node.history, a.hooks.length]).toMatchObject([[{ how: "exited", exit: { signal: "SIGKILL" } }], 1]);
});
