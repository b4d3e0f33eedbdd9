/**
 * The server that the crash test kills. Another program can stand in for it, in any language, if it does the same.
 *
 * It is given TENURE_URL, NODE_ID, PORT and HEARTBEAT_TIMEOUT_MS, listens on 127.0.0.1, and reaches any session from there.
 *
 *   GET /health            200, once it is ready
 *   POST /sessions/KEY     Takes a change, { id, values }. Each value is a string, or null to delete it. All at once, it gives
 *                          the change the next number from 1, adds its ID to the log, and stores its values.
 *                          It sends { number, id } as the reply, and to each of the session's WebSockets.
 *   GET /sessions/KEY      { number, id, digests }: the latest change, or 0 and null, and each value's SHA-1 in hex.
 *   GET /sessions/KEY/log  The same, and `log`: the ID of each change, in order.
 *   WebSocket, same path   A message is a change, or `read`, which is answered as a GET is.
 */
import { createHash } from "node:crypto";
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { type WebSocket, WebSocketServer } from "ws";
import { connect, type Session } from "../../shared/client/index.ts";
import { routeSessions } from "../../shared/http/index.ts";
import type { Change, Sighting } from "./checker.ts";

type Ledger = Session<Set<WebSocket>>;

/** For the control run: output never waits for a lazy change. */
const options = { lazy: process.argv.includes("--no-gate") };

function apply({ storage, state: sockets }: Ledger, { id, values }: Change): string {
  const number = (storage.get<number>("count") ?? 0) + 1;
  storage.set("count", number, options);
  // A deletion cannot be lazy, and would hold output back.
  for (const [name, value] of Object.entries(values))
    if (value !== null || options.lazy) storage.set(`value:${name}`, value, options);
    else storage.delete(`value:${name}`);
  storage.set(`log:${number}`, id, options);
  const news = JSON.stringify({ number, id });
  for (const socket of sockets) socket.send(news);
  return news;
}

function read({ storage }: Ledger): Sighting {
  const number = storage.get<number>("count") ?? 0;
  const digests: Record<string, string> = {};
  for (const [name, value] of storage.entries<string | null>("value:"))
    if (value !== null) digests[name.slice("value:".length)] = createHash("sha1").update(value).digest("hex");
  return { number, id: storage.get<string>(`log:${number}`) ?? null, digests };
}

function logOf({ storage }: Ledger): unknown[] {
  return Array.from({ length: storage.get<number>("count") ?? 0 }, (_, at) => storage.get(`log:${at + 1}`));
}

const { NODE_ID: nodeId, PORT: port, HEARTBEAT_TIMEOUT_MS: timeoutMs } = process.env;
const tenure = connect().on("error", (error) => console.error(`${nodeId}: ${error.message}`));
const node = await tenure.join({ nodeId, uris: [`http://127.0.0.1:${port}`], heartbeatTimeoutMs: Number(timeoutMs) });
const ledgers = node.sessions({ onArrive: () => new Set<WebSocket>() });
const router = routeSessions(ledgers, { keyOf: ({ url }) => url?.match(/^\/sessions\/([\w-]+)/)?.[1] });

const server = createServer(async (request, response) => {
  const ledger = router.of(request);
  if (!ledger) return void response.end();
  if (request.url?.endsWith("/log")) return void response.end(JSON.stringify({ ...read(ledger), log: logOf(ledger) }));
  if (request.method === "GET") return void response.end(JSON.stringify(read(ledger)));
  const change = await json(request).catch(() => undefined);
  if (change) response.end(apply(ledger, change as Change));
  else response.writeHead(400).end();
});
new WebSocketServer({ server }).on("connection", (socket, request) => {
  const ledger = router.of(request) as Ledger;
  ledger.state.add(socket);
  socket.on("error", () => {}).on("close", () => ledger.state.delete(socket));
  socket.on("message", (data) => {
    if (String(data) === "read") socket.send(JSON.stringify(read(ledger)));
    else apply(ledger, JSON.parse(String(data)));
  });
});
router.attach(server);
server.listen(Number(port), "127.0.0.1");
