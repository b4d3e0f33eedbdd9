/**
 * The page's server. It calls the deployment with the operator's credentials, so it serves nothing but the page's own files
 * without this run's secret. That is in no cookie, since a browser sends those to every port of a host.
 */
import { randomBytes, timingSafeEqual } from "node:crypto";
import { once } from "node:events";
import { createServer, type IncomingMessage, type ServerResponse } from "node:http";
import { extname } from "node:path";
import type { Tenure } from "../../../shared/client/index.ts";
import { errorCodes, TenureError } from "../../../shared/contract/errors.ts";
import { digest } from "../../../shared/runtime/digest.ts";
import { readBody, targetOf } from "../../loopback/exchange.ts";
import { isFromForeignPage, listenOnLoopback, listenProblem } from "../../loopback/loopback.ts";
import { parseAction, perform } from "./actions.ts";
import { pageFiles } from "./assets.ts";
import { Feed } from "./feed.ts";
import type { Problem, Readings, Settings, Step } from "./protocol.ts";
import { type Query, readers } from "./readings.ts";

const MOST_BODY_BYTES = 128 * 1024;

const HEADERS = {
  "content-security-policy":
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; base-uri 'none'; " +
    "form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'",
  "cross-origin-opener-policy": "same-origin",
  "cross-origin-resource-policy": "same-origin",
  "x-content-type-options": "nosniff",
  "referrer-policy": "no-referrer",
  "cache-control": "no-store",
};
const TYPES: Record<string, string> = {
  ".html": "text/html; charset=utf-8",
  ".js": "text/javascript; charset=utf-8",
  ".css": "text/css; charset=utf-8",
  ".svg": "image/svg+xml",
};

export interface Dashboard {
  /** With the secret, after a `#` so that it reaches no log. */
  url: string;
  close(): Promise<void>;
}

class Denied extends Error {
  constructor(
    readonly status: number,
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

function problemOf(error: unknown): Problem & { status: number } {
  const { message } = error as Error;
  if (error instanceof Denied) return { status: error.status, code: error.code, message };
  if (!(error instanceof TenureError)) return { status: 500, code: "FAILED", message };
  return { status: errorCodes[error.code].status, code: error.code, message, requestId: error.requestId };
}

function sendJson(response: ServerResponse, status: number, value: unknown): void {
  response.writeHead(status, { "content-type": "application/json" }).end(JSON.stringify(value));
}

async function actionIn(request: IncomingMessage): Promise<ReturnType<typeof parseAction>> {
  const body = await readBody(request, (bytes) => {
    if (bytes > MOST_BODY_BYTES) throw new TenureError("TOO_LARGE", "an action must be at most 128 KiB");
  });
  try {
    return parseAction(JSON.parse(body.toString()));
  } catch (error) {
    throw error instanceof SyntaxError ? new TenureError("INVALID_INPUT", "an action must be JSON") : error;
  }
}

export async function startDashboard(tenure: Tenure, settings: Settings, port: number): Promise<Dashboard> {
  const secret = randomBytes(24).toString("base64url");
  const fingerprint = (text: string): Buffer => Buffer.from(digest(text, 43));
  const feed = new Feed(tenure);
  let files: ReturnType<typeof pageFiles> | undefined;

  async function act(request: IncomingMessage, response: ServerResponse): Promise<void> {
    if (!settings.allowsActions) throw new Denied(403, "READ_ONLY", "start `tenure ui` with --allow-actions");
    const action = await actionIn(request);
    const send = (step: Step): unknown => response.write(`${JSON.stringify(step)}\n`);
    response.writeHead(200, { "content-type": "application/x-ndjson" });
    const last = await perform(tenure, action, (text) => send({ text })).catch(
      (error: Error): Step => ({ text: error.message, outcome: "failed" }),
    );
    feed.forget();
    send(last);
    response.end();
  }

  async function serveApi(
    request: IncomingMessage,
    response: ServerResponse,
    name: string,
    query: string,
  ): Promise<void> {
    if (isFromForeignPage(request.headers)) throw new Denied(403, "FOREIGN", "another page may not use this one");
    if (!timingSafeEqual(fingerprint(request.headers.authorization ?? ""), fingerprint(`Bearer ${secret}`)))
      throw new Denied(401, "NO_SECRET", "open the whole address that the command printed");
    if (request.method === "POST" && name === "action") return act(request, response);
    if (request.method === "GET" && name === "settings") return sendJson(response, 200, { data: settings });
    if (request.method !== "GET" || !Object.hasOwn(readers, name))
      throw new Denied(404, "NOT_FOUND", "there is no such view");
    const fields = { cluster: settings.cluster, ...Object.fromEntries(new URLSearchParams(query)) } as Query;
    sendJson(response, 200, await feed.get(name as keyof Readings, fields));
  }

  /** A link from anywhere may open the page, which holds nothing. Every view's address gives the same file. */
  async function servePage(request: IncomingMessage, response: ServerResponse, path: string): Promise<void> {
    if (isFromForeignPage({ host: request.headers.host }))
      throw new Denied(403, "FOREIGN", "the Host must be loopback");
    files ??= pageFiles();
    const all = await files;
    const name = Object.hasOwn(all, path.slice(1)) ? path.slice(1) : "index.html";
    response.writeHead(200, { "content-type": TYPES[extname(name)] }).end(all[name]);
  }

  const server = createServer((request, response) => {
    const { path, query } = targetOf(request);
    for (const [name, value] of Object.entries(HEADERS)) response.setHeader(name, value);
    const served = path.startsWith("/api/")
      ? serveApi(request, response, path.slice(5), query)
      : servePage(request, response, path);
    served.catch((error: unknown) => {
      const { status, ...problem } = problemOf(error);
      if (response.headersSent) response.destroy();
      else sendJson(response, status, { error: problem });
    });
  });
  const origin = await listenOnLoopback(server, port).catch(listenProblem(port));
  return {
    url: `${origin}/#secret=${secret}`,
    async close() {
      const closed = once(server.close(), "close");
      server.closeAllConnections();
      await closed;
    },
  };
}
