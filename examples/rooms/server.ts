// A chat server. Each room runs on one server, and no line that anybody has seen is lost, even to `kill -9`.
//   TENURE_URL=http://127.0.0.1:4600 npx tsx examples/rooms/server.ts NAME [PORT]
// POST /rooms/<name>, or a WebSocket message there, says a line. GET gives the latest lines.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { connect, type Session } from "tenure";
import { routeSessions } from "tenure/http";
import { type WebSocket, WebSocketServer } from "ws";

const LONGEST_LINE = 500;
const LINES_KEPT = 20;

interface Line {
  number: number;
  text: string;
}

/** Its state is the sockets that are open on it. Everything that must last is in its storage. */
type Room = Session<Set<WebSocket>>;

/** Names are listed in order, so the numbers in them are all of one length. */
const nameOf = (number: number): string => `line:${String(number).padStart(12, "0")}`;

/** The three changes are stored together, and nobody hears the line until they are. */
function say({ storage, state: members }: Room, text: string): Line {
  const line = { number: (storage.get<number>("said") ?? 0) + 1, text: text.slice(0, LONGEST_LINE) };
  storage.set("said", line.number);
  storage.set(nameOf(line.number), line);
  storage.delete(nameOf(line.number - LINES_KEPT));
  for (const member of members) member.send(JSON.stringify(line));
  return line;
}

function linesOf({ storage }: Room): Line[] {
  return storage.entries<Line>("line:").map(([, line]) => line);
}

const [nodeId, port = "0"] = process.argv.slice(2);
// Longer than a load balancer keeps an idle connection, so that it is the one to close it.
const server = createServer({ keepAliveTimeout: 65_000 });
await once(server.listen(Number(port), "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

const tenure = connect().on("error", (error) => console.error(error));
const node = await tenure.join({ nodeId, uris: [url] });

const rooms = node.sessions({
  onArrive: () => new Set<WebSocket>(),
  idleMs: 15 * 60_000,
  outageGraceMs: 60_000,
});

const router = routeSessions(rooms, { keyOf: (request) => request.url?.match(/^\/rooms\/([\w-]+)$/)?.[1] });
router.attach(server);

server.on("request", (request, response) => {
  const room = router.of(request);
  if (!room) return void response.writeHead(404).end();
  if (request.method !== "POST") return void response.end(JSON.stringify(linesOf(room)));
  let text = "";
  request.setEncoding("utf8").on("data", (part) => {
    text = (text + part).slice(0, LONGEST_LINE);
  });
  request.on("end", () => response.end(JSON.stringify(say(room, text))));
});

new WebSocketServer({ server, maxPayload: 4 * LONGEST_LINE }).on("connection", (socket, request) => {
  socket.on("error", () => {});
  const room = router.of(request);
  if (!room) return socket.close(1008);
  room.state.add(socket);
  socket.on("message", (text) => say(room, String(text)));
  socket.on("close", () => room.state.delete(socket));
});

process.once("SIGTERM", async () => {
  await node.drain();
  await router.close();
  server.close();
});
console.log(url);
