/** The room server with no storage: each room is in memory, and only `onSave` stores it. So only a clean hand-over keeps it. */
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { type WebSocket, WebSocketServer } from "ws";
import { connect } from "../../shared/client/index.ts";
import { routeSessions } from "../../shared/http/index.ts";

const LONGEST_LINE = 500;
const LINES_KEPT = 20;

interface Line {
  number: number;
  text: string;
}

class Room {
  readonly members = new Set<WebSocket>();

  constructor(public lines: Line[]) {}

  say(text: string): Line {
    const line = { number: (this.lines.at(-1)?.number ?? 0) + 1, text: text.slice(0, LONGEST_LINE) };
    this.lines = [...this.lines, line].slice(-LINES_KEPT);
    for (const member of this.members) member.send(JSON.stringify(line));
    return line;
  }
}

const [nodeId, port = "0"] = process.argv.slice(2);
const server = createServer({ keepAliveTimeout: 65_000 });
await once(server.listen(Number(port), "127.0.0.1"), "listening");
const url = `http://127.0.0.1:${(server.address() as AddressInfo).port}`;

const tenure = connect().on("error", (error) => console.error(error));
const node = await tenure.join({ nodeId, uris: [url] });

const rooms = node.sessions({
  onArrive: (session) => new Room(JSON.parse(session.record.attributes.lines ?? "[]")),
  onSave: (session) => session.update({ attributes: { lines: JSON.stringify(session.state.lines) } }),
  idleMs: 15 * 60_000,
  outageGraceMs: 60_000,
});

const router = routeSessions(rooms, { keyOf: (request) => request.url?.match(/^\/rooms\/([\w-]+)$/)?.[1] });
router.attach(server);

server.on("request", (request, response) => {
  const room = router.of(request)?.state;
  if (!room) return void response.writeHead(404).end();
  if (request.method !== "POST") return void response.end(JSON.stringify(room.lines));
  let text = "";
  request.setEncoding("utf8").on("data", (part) => {
    text = (text + part).slice(0, LONGEST_LINE);
  });
  request.on("end", () => response.end(JSON.stringify(room.say(text))));
});

new WebSocketServer({ server, maxPayload: 4 * LONGEST_LINE }).on("connection", (socket, request) => {
  socket.on("error", () => {});
  const room = router.of(request)?.state;
  if (!room) return socket.close(1008);
  room.members.add(socket);
  socket.on("message", (text) => room.say(String(text)));
  socket.on("close", () => room.members.delete(socket));
});

process.once("SIGTERM", async () => {
  await node.drain();
  await router.close();
  server.close();
});
console.log(url);
