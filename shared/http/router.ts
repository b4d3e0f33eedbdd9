import type { EventEmitter } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import * as z from "zod/mini";
import { aFunction, requireFunction, waitMs } from "../client/core/arguments.ts";
import type { Session } from "../client/sessions/hooks.ts";
import type { Admission } from "../client/sessions/seeker.ts";
import { type Entrance, entrance as entranceOf, type Sessions } from "../client/sessions/sessions.ts";
import { TenureError } from "../contract/errors.ts";
import { isObject, key as keyRule } from "../contract/fields.ts";
import { parseFields } from "../contract/parse.ts";
import { Dispatcher, type DispatchOptions } from "./dispatcher.ts";
import { type Exchange, requestExchange, upgradeExchange } from "./exchange.ts";
import { hopsOf } from "./headers.ts";
import { refusals } from "./refusal.ts";
import { serveRequest, serveUpgrade } from "./served.ts";
import { Shutdown } from "./shutdown.ts";

/** For `routeSessions`. */
export interface RoutingOptions extends DispatchOptions {
  /** The request's session key. With none, the request is passed on to the application. If it throws, the answer is 400. */
  keyOf(request: IncomingMessage): string | null | undefined;
}

/** Routes a whole server with `attach`, or is middleware. */
export interface SessionRouter<Served extends Session = Session> {
  /** Middleware. It calls `next` only for a request that this server may serve, and never with an error. */
  (request: IncomingMessage, response: ServerResponse, next: () => void): void;
  /** The same for a server's `upgrade` event. The socket is closed when the session leaves. */
  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer, next: () => void): void;
  /** Routes the server's requests and upgrades ahead of all its listeners, whenever they were added. */
  attach(server: EventEmitter): void;
  /** The session of a request that was passed on, if it had a key. */
  of(request: IncomingMessage): Served | undefined;
  /** Resolves once nothing that it proxies, or keeps open, stands in the way of the process's exit. Drain the node first. */
  close(): Promise<void>;
}

const hook = z.optional(aFunction);
const routingOptions = z.object({
  keyOf: aFunction,
  create: hook,
  waitMs: z.optional(waitMs),
  onElsewhere: hook,
  tls: z.optional(z.custom(isObject, { error: "must be an object such as { ca }" })),
});

const REQUEST_EVENTS: ReadonlySet<unknown> = new Set(["request", "checkContinue", "checkExpectation"]);

/**
 * Serves each request here, sends it on to its session's live owner, or adopts the session.
 *
 * @example
 * const router = routeSessions(rooms, { keyOf: (request) => request.url?.split("/")[2] });
 * router.attach(server);
 */
export function routeSessions<State>(
  sessions: Sessions<State>,
  options: RoutingOptions,
): SessionRouter<Session<State>> {
  const entrance: Entrance | undefined = Object(sessions)[entranceOf]?.();
  if (!entrance) throw new TenureError("INVALID_INPUT", "sessions must be what node.sessions() gave");
  parseFields("routeSessions", routingOptions, options);
  return createRouter(entrance, options);
}

function createRouter<State>(entrance: Entrance, options: RoutingOptions): SessionRouter<Session<State>> {
  const { seeker } = entrance;
  const dispatcher = new Dispatcher(entrance, options);
  const shutdown = new Shutdown(dispatcher, entrance.graceMs);
  // A property, since a WeakMap of short-lived keys costs more than all the rest of serving a held session.
  const served = Symbol("session");
  type Request = IncomingMessage & { [served]?: Session<State> };

  /** Nothing, for a request that is not the router's, or that it has routed already. */
  function keyOf(request: Request): string | undefined {
    try {
      return request[served] ? undefined : (options.keyOf(request) ?? undefined);
    } catch {
      return "";
    }
  }

  function dispatch(key: string, exchange: Exchange): void {
    const isValid =
      dispatcher.routes.cached(key) || (keyRule.safeParse(key).success && key.startsWith(entrance.prefix));
    if (isValid) void dispatcher.dispatch(key, exchange);
    else exchange.refuse(refusals.badKey);
  }

  function serve(admission: Admission, request: Request, response: ServerResponse, next: () => void): void {
    request[served] = admission.session as Session<State>;
    serveRequest(entrance, admission, request, response, next);
  }

  function middleware(request: Request, response: ServerResponse, next: () => void): void {
    shutdown.noteRequest(request, response);
    const key = keyOf(request);
    if (key === undefined) return void next();
    // Its client hung up during earlier middleware, so nothing would ever say that it was over.
    if (request.socket?.destroyed) return;
    const ready = seeker.ready(key);
    if (ready) serve(ready, request, response, next);
    else
      dispatch(
        key,
        requestExchange(request, response, (found) => serve(found, request, response, next)),
      );
  }

  function upgrade(request: Request, socket: Duplex, head: Buffer, next: () => void): void {
    // Node hands over an upgrade's socket with no error listener, so a reset would end the process.
    socket.on("error", () => {});
    const key = keyOf(request);
    if (key === undefined) {
      next();
      return;
    }
    if (socket.destroyed) return;
    const exchange = upgradeExchange(request, socket, head, ({ session, gate }) => {
      request[served] = session as Session<State>;
      serveUpgrade(gate, request, socket, next);
    });
    shutdown.noteUpgrade(socket);
    const ready = seeker.ready(key);
    if (shutdown.hasBegun) exchange.refuse(hopsOf(request) > 0 ? refusals.closing : refusals.moving);
    else if (ready) exchange.serve(ready);
    else dispatch(key, exchange);
  }

  function attach(server: EventEmitter): void {
    requireFunction("server.emit", server?.emit);
    const { emit } = server;
    // A listener could only be first until the next was prepended, and could not keep the event from the others.
    server.emit = (event: string, ...values: unknown[]): boolean => {
      const [request, second, head] = values as [Request, ServerResponse & Duplex, Buffer];
      const next = (): boolean => emit.call(server, event, ...values);
      if (REQUEST_EVENTS.has(event)) middleware(request, second, next);
      else if (event === "upgrade") upgrade(request, second, head, next);
      else return next();
      return true;
    };
  }

  return Object.assign(middleware, {
    upgrade,
    attach,
    of: (request: Request) => request[served],
    close: () => shutdown.close(),
  });
}
