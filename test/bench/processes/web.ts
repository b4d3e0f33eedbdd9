/** One process with two ports: a bare server or proxy, and the same behind the router. */
import { Agent, createServer, type IncomingMessage, request, type Server, type ServerResponse } from "node:http";
import { listenOnLoopback } from "../../../infra/loopback/loopback.ts";
import { connect } from "../../../shared/client/index.ts";
import { routeSessions } from "../../../shared/http/index.ts";
import { serve } from "./serve.ts";

function application(_request: IncomingMessage, response: ServerResponse): void {
  response.end("served");
}

function bareProxy(target: URL): Server {
  const agent = new Agent({ keepAlive: true });
  return createServer((incoming, response) => {
    const { method, url: path, headers } = incoming;
    const outgoing = request({ host: target.hostname, port: target.port, agent, method, path, headers }, (reply) =>
      reply.pipe(response.writeHead(reply.statusCode ?? 502, reply.headers)),
    );
    incoming.pipe(outgoing.on("error", () => response.destroy()));
  });
}

const api = {
  proxyTo: (target: string) => listenOnLoopback(bareProxy(new URL(target)), 0),
  /** Given `owner`, the bare port is a proxy to it. */
  async start(url: string, owner?: string) {
    const server = createServer(application);
    const routed = await listenOnLoopback(server, 0);
    const node = await connect({ url }).join({ nodeId: owner ? "peer" : "owner", uris: [routed] });
    routeSessions(node.sessions(), { keyOf: ({ headers }) => headers["x-session"] as string }).attach(server);
    return { bare: await listenOnLoopback(owner ? bareProxy(new URL(owner)) : createServer(application), 0), routed };
  },
};
export type WebApi = typeof api;
serve(api);
