import { once } from "node:events";
import { createServer, type IncomingMessage } from "node:http";
import { TenureError } from "../../shared/contract/errors.ts";
import { openApiDocument } from "../../shared/contract/openapi.ts";
import type { HttpReply } from "../../shared/server/handler/http.ts";
import { errorReply, sendReply, targetOf } from "../loopback/exchange.ts";
import { isFromForeignPage, listenOnLoopback, listenProblem } from "../loopback/loopback.ts";
import type { Functions } from "./functions.ts";
import { serveHttpApi } from "./gateway.ts";
import { isInvoke, serveInvoke } from "./invoke-api.ts";

/** How long a client that has stalled in mid-request can hold up a stop. */
const STALLED_CLIENT_MS = 1000;

export interface LocalServer {
  url: string;
  /** Answers the calls in progress first. */
  close(): Promise<void>;
}

/** Both APIs on one port. */
export async function startServer(functions: Functions, port: number): Promise<LocalServer> {
  const server = createServer(async (request, response) => {
    const reply = await route(request, functions).catch(errorReply);
    if (!server.listening) response.setHeader("connection", "close");
    await sendReply(response, reply).catch(() => response.destroy());
  });

  const url = await listenOnLoopback(server, port).catch(listenProblem(port));

  async function close(): Promise<void> {
    const closed = once(server.close(), "close");
    await functions.finished();
    const timer = setTimeout(() => server.closeAllConnections(), STALLED_CLIENT_MS);
    await closed;
    clearTimeout(timer);
  }

  return { url, close };
}

async function route(request: IncomingMessage, functions: Functions): Promise<HttpReply> {
  if (isFromForeignPage(request.headers)) {
    throw new TenureError(
      "FORBIDDEN",
      "the local stack has no authentication, so it refuses web pages on other origins, and any Host but localhost or 127.0.0.1",
    );
  }
  if (request.method === "GET" && targetOf(request).path === "/openapi.json") {
    const body = JSON.stringify(openApiDocument(), null, 2);
    return { statusCode: 200, headers: { "content-type": "application/json" }, body };
  }
  if (isInvoke(request)) return serveInvoke(request, functions);
  return serveHttpApi(request, functions);
}
