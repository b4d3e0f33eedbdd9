/** Counts the sessions that arrive, and tells that and its process ID at /about. Behind `serve`, or by itself if given a URL. */
import { createServer } from "node:http";
import { listenOnLoopback } from "../../../infra/loopback/loopback.ts";
import { connect } from "../../../shared/client/index.ts";
import { routeSessions } from "../../../shared/http/index.ts";

const [url, nodeId] = process.argv.slice(2);
let arrived = 0;
const server = createServer((request, response) => {
  if (request.url === "/hooks/arrive") arrived++;
  response.end(request.url === "/about" ? JSON.stringify({ arrived, pid: process.pid, own }) : "served");
});
const own = await listenOnLoopback(server, Number(process.env.PORT ?? 0));
if (url) {
  const sessions = (await connect({ url }).join({ nodeId, uris: [own] })).sessions({ onArrive: () => arrived++ });
  routeSessions(sessions, { keyOf: ({ headers }) => headers["x-session"] as string }).attach(server);
  console.log(own);
}
