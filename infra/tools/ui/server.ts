/**
 * The page's server. It calls the deployment with the operator's credentials, so it serves nothing but the page's own files
 * without this run's secret. That is in no cookie, since a browser sends those to every port of a host.
 */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { getRequestListener, type HttpBindings } from "@hono/node-server";
import { type Context, Hono } from "hono";
import { bodyLimit } from "hono/body-limit";
import { timingSafeEqual } from "hono/utils/buffer";
import type { ContentfulStatusCode } from "hono/utils/http-status";
import { getMimeType } from "hono/utils/mime";
import type { Tenure } from "../../../shared/client/index.ts";
import { errorCodes, TenureError } from "../../../shared/contract/errors.ts";
import { isFromForeignPage, listenOnLoopback, listenProblem } from "../../loopback/loopback.ts";
import { parseAction, parseTarget } from "./actions.ts";
import { pageFiles } from "./assets.ts";
import { Feed } from "./feed.ts";
import { Ledger } from "./ledger.ts";
import { propose } from "./proposals.ts";
import type { Problem, Settings } from "./protocol.ts";
import type { Query } from "./readings.ts";

const WHILE_WORKING_MS = 400;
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

export interface Dashboard {
  /** With the secret, after a `#` so that it reaches no log. */
  url: string;
  close(): Promise<void>;
}

function refuse(c: Context, status: number, error: Problem): Response {
  return c.json({ error }, status as ContentfulStatusCode);
}

function bodyOf(c: Context): Promise<unknown> {
  return c.req.json().catch(() => Promise.reject(new TenureError("INVALID_INPUT", "an action must be JSON")));
}

function createApp(tenure: Tenure, settings: Settings, secret: string): Hono<{ Bindings: HttpBindings }> {
  const app = new Hono<{ Bindings: HttpBindings }>();
  const feed = new Feed(tenure);
  const ledger = new Ledger(tenure, () => feed.forget());
  let files: ReturnType<typeof pageFiles> | undefined;

  app.use(async (c, next) => {
    const { headers } = c.env.incoming;
    const isApi = c.req.path.startsWith("/api/");
    for (const [name, value] of Object.entries(HEADERS)) c.header(name, value);
    // A link from anywhere may open the page, which holds nothing.
    if (isFromForeignPage(isApi ? headers : { host: headers.host }))
      return refuse(c, 403, { code: "FOREIGN", message: "another page or host may not use this one" });
    if (isApi && !(await timingSafeEqual(headers.authorization ?? "", `Bearer ${secret}`)))
      return refuse(c, 401, { code: "NO_SECRET", message: "open the whole address that the command printed" });
    if (c.req.method === "POST" && !settings.allowsActions)
      return refuse(c, 403, { code: "READ_ONLY", message: "start `tenure ui` with --allow-actions" });
    return next();
  });
  const tooLarge = { code: "TOO_LARGE", message: "an action must be at most 128 KiB" };
  app.post("/api/*", bodyLimit({ maxSize: MOST_BODY_BYTES, onError: (c) => refuse(c, 413, tooLarge) }));
  app.post("/api/proposal", async (c) => c.json({ data: await propose(tenure, parseTarget(await bodyOf(c))) }));
  app.post("/api/action", async (c) => c.json({ data: await ledger.begin(parseAction(await bodyOf(c))) }));
  app.get("/api/settings", (c) => c.json({ data: settings }));
  app.get("/api/deeds", (c) => {
    const data = ledger.list();
    return c.json({ data, againInMs: data.some(({ ending }) => !ending) ? WHILE_WORKING_MS : undefined });
  });
  app.get("/api/:name", async (c) => {
    const name = c.req.param("name");
    if (!feed.has(name)) return refuse(c, 404, { code: "NOT_FOUND", message: "there is no such view" });
    return c.json(await feed.get(name, { cluster: settings.cluster, ...c.req.query() } as Query));
  });
  // Every view's address gives the same file.
  app.get("*", async (c) => {
    files ??= pageFiles();
    const all = await files;
    const name = Object.hasOwn(all, c.req.path.slice(1)) ? c.req.path.slice(1) : "index.html";
    return c.body(all[name] ?? "", 200, { "content-type": getMimeType(name) ?? "" });
  });
  return app.onError((error, c) => {
    if (!(error instanceof TenureError)) return refuse(c, 500, { code: "FAILED", message: error.message });
    return refuse(c, errorCodes[error.code].status, {
      code: error.code,
      message: error.message,
      requestId: error.requestId,
    });
  });
}

export async function startDashboard(tenure: Tenure, settings: Settings, port: number): Promise<Dashboard> {
  const secret = randomBytes(24).toString("base64url");
  const { fetch } = createApp(tenure, settings, secret);
  const server = createServer(getRequestListener(fetch, { overrideGlobalObjects: false }));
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
