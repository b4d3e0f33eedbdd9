/** Nothing that a client or an owner sends ends the process. Vitest fails the run on any uncaught error. */
import { createServer } from "node:http";
import { createServer as createRawServer } from "node:net";
import { expect } from "vitest";
import { routeSessions } from "../../shared/http/index.ts";
import { type Fleet, httpTest as test } from "../support/fleet.ts";
import { exchange, listen } from "../support/sockets.ts";

const OK = "200 OK\r\nX-From: owner\r\nContent-Length: 0\r\n\r\n";
const UPGRADE = "GET /room HTTP/1.1\r\nHost: h\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n";

const requests = [
  "GET /room HTTP/1.1\r\nHost: h\r\nConnection: close\r\n\r\n",
  "GET /room HTTP/1.1\r\nHost: h\r\nConnection: close\r\nTrailer: x\r\n\r\n",
  "GET /room HTTP/1.0\r\nHost: h\r\nTrailer: x\r\n\r\n",
  "GET /room HTTP/1.0\r\n\r\n",
  "HEAD /room HTTP/1.1\r\nHost: h\r\nConnection: close\r\nTrailer: x\r\n\r\n",
  "DELETE /room HTTP/1.1\r\nHost: h\r\nConnection: close\r\nTrailer: x\r\n\r\n",
  "POST /room HTTP/1.1\r\nHost: h\r\nConnection: close\r\nTrailer: x\r\nContent-Length: 1\r\n\r\na",
  "POST /room HTTP/1.1\r\nHost: h\r\nConnection: close\r\nTrailer: x\r\nExpect: 100-continue\r\nContent-Length: 1\r\n\r\na",
  "POST /room HTTP/1.1\r\nHost: h\r\nConnection: close\r\nTrailer: x\r\nTransfer-Encoding: chunked\r\n\r\n0\r\nx: \xff\r\n\r\n",
  'GET /r%e9om?%ff HTTP/1.1\r\nHost: h:99999\r\nConnection: close\r\n__proto__: \xff\r\nContent-Disposition: "\xe9"\r\n\r\n',
  "POST /room HTTP/1.1\r\nHost: h\r\nConnection: close\r\nContent-Length: 1\r\nContent-Disposition: \xe9\r\n\r\na",
  "OPTIONS * HTTP/1.1\r\nHost: h\r\nConnection: close\r\nTenure-Hops: -Infinity\r\n\r\n",
  `${UPGRADE}\r\n`,
  `${UPGRADE}Trailer: x\r\n\r\n`,
];

const replies = [
  OK,
  "200 OK\r\nTrailer: x\r\nContent-Length: 2\r\n\r\nok",
  "200 OK\r\nTrailer: x\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nx: \xff\r\n\r\n",
  "200 OK\r\nTrailer: x\r\n\r\nuntil the end",
  "204 No Content\r\nTrailer: x\r\n\r\n",
  "304 Not Modified\r\nTrailer: x\r\nTransfer-Encoding: chunked\r\n\r\n",
  "099 Low\r\nContent-Length: 0\r\n\r\n",
  "000 Zero\r\nContent-Length: 0\r\n\r\n",
  "999 High\r\nContent-Length: 0\r\n\r\n",
  "200 \x01\x7f\r\nContent-Length: 0\r\n\r\n",
  "200 OK\r\nContent-Length: 2\r\nContent-Disposition: \xe9\r\n\r\nok",
  "200 OK\r\nX: \x01\r\n\r\n",
  "200 OK\r\nContent-Length: 9\r\n\r\nshort",
  "200 OK\r\nTransfer-Encoding: chunked\r\n\r\nnot a size\r\n",
  "101 Switching Protocols\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n",
  "101 Switching Protocols\r\n\r\n",
  `103 \x01\r\nLink: nonsense\r\n\r\nHTTP/1.1 ${OK}`,
  "nonsense",
];

/** A peer in front of an owner that answers every request with `owner.reply`, and then closes. */
async function peerOfRawOwner(fleet: Fleet) {
  const owner = { reply: OK };
  const { url } = await listen(
    createRawServer((socket) => {
      socket.on("error", () => {}).once("data", () => socket.end(`HTTP/1.1 ${owner.reply}`, "latin1"));
    }),
  );
  const joined = await fleet.raw("joinCluster", { nodeId: "owner", uris: [url] });
  await fleet.raw("createRecord", { primaryKey: "room", node: joined.node });
  const router = routeSessions((await fleet.member("peer")).node.sessions(), { keyOf: () => "room" });
  const server = createServer((request, response) => router(request, response, () => response.end("served here")));
  server.on("upgrade", (request, socket, head) => router.upgrade(request, socket, head, () => socket.destroy()));
  return { owner, port: (await listen(server)).port };
}

test("an odd request, such as one with a Trailer header and no body, gets the owner's reply", async ({ fleet }) => {
  const { owner, port } = await peerOfRawOwner(fleet);
  owner.reply = OK.replace("\r\n", "\r\nConnection: close\r\n");
  for (const request of requests) expect(await exchange(port, request), request).toContain("HTTP/1.1 200 OK");
});

test.for(replies)("the peer outlives an owner that replies %j", async (reply, { fleet }) => {
  const { owner, port } = await peerOfRawOwner(fleet);
  owner.reply = reply.replace("\r\n", "\r\nConnection: close\r\n");
  for (const request of requests) expect(await exchange(port, request), request).not.toContain("served here");
  owner.reply = OK.replace("\r\n", "\r\nConnection: close\r\n");
  expect(await exchange(port, requests[0])).toMatch(/^HTTP\/1.1 200 OK.*x-from: owner/is);
});
