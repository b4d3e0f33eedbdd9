/** What a hop could change: the origin, an early reply and a large head. And addresses that cannot work. */
import { once } from "node:events";
import { createServer, request as httpRequest, maxHeaderSize } from "node:http";
import { connect as connectHttp2, createServer as createHttp2Server } from "node:http2";
import { createServer as createRawServer } from "node:net";
import { text } from "node:stream/consumers";
import { describe, expect, onTestFinished } from "vitest";
import { TIMEOUT_MS, httpTest as test } from "../support/fleet.ts";
import { ownerAndPeer, routed } from "../support/routed.ts";
import { exchange, listen } from "../support/sockets.ts";

const get = (port: number, lines = "") =>
  exchange(port, `GET /k HTTP/1.1\r\nHost: app.test\r\n${lines}Connection: close\r\n\r\n`);
const statusOf = (reply: string) => Number(reply.split(" ")[1]);

describe("what the owner is told of the client", () => {
  const ADDRESS = { "x-forwarded-for": "127.0.0.1" };
  const SCHEME = { "x-forwarded-proto": "http" };

  test("leaves out whatever could contradict a front end", async ({ fleet }) => {
    const { owner, peer } = await ownerAndPeer(fleet);
    owner.server.on("exchange", (_, response) => response.end());
    const headersAt = async (port: number, line: string) => {
      const [[request]] = await Promise.all([once(owner.server, "exchange"), get(port, `${line}\r\n`)]);
      const { connection: _, "tenure-hops": _hops, ...headers } = request.headers;
      return headers;
    };
    for (const [line, added] of [
      ["X-Forwarded-Proto: https", ADDRESS],
      ["X-Forwarded-Ssl: on", ADDRESS],
      ["CloudFront-Forwarded-Proto: https", ADDRESS],
      ["X-Forwarded-Host: public.test:8443", { ...ADDRESS, ...SCHEME }],
      ["X-Forwarded-Port: 8080", { ...ADDRESS, ...SCHEME }],
      ["Forwarded: for=192.0.2.1;proto=https;host=public.test", {}],
      ["X-Real-IP: 192.0.2.1", { ...SCHEME, "x-forwarded-host": "app.test" }],
    ] as const)
      expect(await headersAt(peer.port, line), line).toEqual({ ...(await headersAt(owner.port, line)), ...added });
  });

  test("gives an upgrade the scheme of HTTP, and the port that Host names", async ({ fleet }) => {
    const { owner, peer } = await ownerAndPeer(fleet);
    void exchange(peer.port, "GET /k HTTP/1.1\r\nHost: h:81\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n");
    const [{ headers }] = await once(owner.server, "exchange");
    expect(headers).toMatchObject({ ...ADDRESS, ...SCHEME, "x-forwarded-host": "h:81", "x-forwarded-port": "81" });
  });
});

test("a reply that comes before an 8 MB upload is read gets through, however the owner closes", async ({ fleet }) => {
  const { owner, peer } = await ownerAndPeer(fleet);
  owner.server.on("exchange", (request, response) => {
    const { socket, headers } = request;
    if (headers["x-then"] === "close") response.setHeader("connection", "close");
    response.writeHead(413).end("too large", () => headers["x-then"] === "reset" && socket.destroy());
  });
  const body = Buffer.alloc(8 << 20);
  for (const then of ["close", "reset", "stay"])
    for (const framing of [{ "content-length": body.length }, { "transfer-encoding": "chunked" }]) {
      const upload = httpRequest(`${peer.url}/k`, { method: "POST", headers: { "x-then": then, ...framing } });
      const [reply] = await once(upload.end(body), "response");
      expect([reply.statusCode, await text(reply)], then).toEqual([413, "too large"]);
      upload.on("error", () => {}).destroy();
    }
  expect(peer.errors).toEqual([]);
});

test("over HTTP/2, a request is told to continue once, and a reply keeps its trailers", async ({ fleet }) => {
  const { owner, peer } = await ownerAndPeer(fleet);
  owner.server.on("exchange", (_, response) => {
    response.write("body");
    response.addTrailers({ "x-sum": "1" });
    response.end();
  });
  const second = createHttp2Server((_, response) => response.end("served here"));
  peer.router.attach(second);
  const client = connectHttp2((await listen(second)).url);
  onTestFinished(() => client.destroy());
  let continues = 0;
  const stream = client.request({ ":method": "POST", expect: "100-continue" }).on("continue", () => continues++);
  const [[trailers]] = await Promise.all([once(stream, "trailers"), text(stream.end("body"))]);
  expect({ continues, trailers: Object.entries(trailers) }).toEqual({ continues: 1, trailers: [["x-sum", "1"]] });
});

test("a request whose expectation is left to the owner keeps the bytes of its headers", async ({ fleet }) => {
  const { owner, peer } = await ownerAndPeer(fleet);
  for (const { server } of [owner, peer]) server.on("checkContinue", (_, response) => response.end());
  const [[{ headers }]] = await Promise.all([
    once(owner.server, "checkContinue"),
    get(peer.port, "Expect: 100-continue\r\nX-Name: \xe9\r\n"),
  ]);
  expect(headers["x-name"]).toBe("\xe9");
});

describe("a large head", () => {
  test("of a reply gets through, be it 20 KB of cookies or 2,500 headers", async ({ fleet }) => {
    const { owner, peer } = await ownerAndPeer(fleet);
    for (const [count, bytes] of [
      [5, 4000],
      [2500, 1],
    ]) {
      const cookies = Array.from({ length: count }, (_, index) => `c${index}=${"x".repeat(bytes)}`);
      owner.server.once("exchange", (_, response) => response.setHeader("set-cookie", cookies).end());
      expect((await get(peer.port)).match(/(?<=^set-cookie: ).*/gm)).toEqual(cookies);
    }
  });

  test("of a request meets the server's limit at the same byte through either node", async ({ fleet }) => {
    const { owner, peer } = await ownerAndPeer(fleet);
    owner.server.on("exchange", (_, response) => response.end());
    const plain = await listen(createServer((_, response) => response.end()));
    const statusesAt = async ({ port }) => {
      const statuses = [];
      for (const spare of [200, 50, 37, 36, 35, 34, 33, 0, -2000])
        statuses.push(statusOf(await get(port, `Cookie: ${"x".repeat(maxHeaderSize - spare)}\r\n`)));
      return statuses;
    };
    const expected = await statusesAt(plain);
    expect(new Set(expected.slice(2, 7))).toEqual(new Set([200, 431]));
    expect([await statusesAt(owner), await statusesAt(peer)]).toEqual([expected, expected]);
  });
});

describe("an owner's address", () => {
  async function peerOf(fleet, uris: string[]) {
    const { node } = await fleet.raw("joinCluster", { nodeId: "owner", uris, heartbeatTimeoutMs: 10 * TIMEOUT_MS });
    await fleet.raw("createRecord", { primaryKey: "k", node });
    return routed(fleet, "peer");
  }

  async function twice({ port, errors }, between = async () => {}) {
    const first = statusOf(await get(port));
    await between();
    return { statuses: [first, statusOf(await get(port))], reported: errors.map(({ message }) => message) };
  }

  test("that has no scheme is reported once", async ({ fleet }) => {
    expect(await twice(await peerOf(fleet, ["sip:edge.test", "127.0.0.1:8080"]))).toEqual({
      statuses: [502, 502],
      reported: [expect.stringMatching(/"owner".*http:\/\/.*"127.0.0.1:8080"/)],
    });
  });

  test("may follow one that is not for HTTP, and have spaces around it", async ({ fleet }) => {
    const { url } = await listen(createServer((_, response) => response.end()));
    expect(await twice(await peerOf(fleet, ["sip:edge.test", ` ${url}\n`]))).toEqual({
      statuses: [200, 200],
      reported: [],
    });
  });

  test("that another node has too is reported once", async ({ fleet }) => {
    const peer = await routed(fleet, "peer");
    const { node } = await fleet.member("owner", { uris: [peer.url] });
    await node.sessions().run("k", () => {});
    expect(await twice(peer)).toEqual({
      statuses: [503, 503],
      reported: [expect.stringMatching(`"owner".*${peer.url}.*leads to another node`)],
    });
  });

  test("that speaks only HTTP/2 is reported as that", async ({ fleet }) => {
    const { url } = await listen(createHttp2Server());
    expect(await twice(await peerOf(fleet, [url]))).toEqual({
      statuses: [502, 502],
      reported: [expect.stringMatching(/speaks only HTTP\/2.*HTTP\/1.1/)],
    });
  });

  test("that hangs up on every request, as a TLS port does, is reported once that has lasted", async ({ fleet }) => {
    const { url } = await listen(createRawServer((socket) => socket.once("data", () => socket.destroy())));
    expect(await twice(await peerOf(fleet, [url]), () => fleet.advance(2 * TIMEOUT_MS))).toEqual({
      statuses: [503, 503],
      reported: [expect.stringMatching(`${url}.*hang up`)],
    });
  });
});
