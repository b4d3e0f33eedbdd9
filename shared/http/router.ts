import type { EventEmitter } from "node:events";
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import * as z from "zod/mini";
import { aFunction, requireFunction, waitMs } from "../client/core/arguments.ts";
import type { HeldRecord } from "../client/holds/held-record.ts";
import { fleetsOfNodes, type TenureNode } from "../client/node.ts";
import { Directory } from "../client/sessions/directory.ts";
import type { Session } from "../client/sessions/hooks.ts";
import type { LocalSession } from "../client/sessions/local-session.ts";
import { directoriesOfSessions, type Sessions } from "../client/sessions/sessions.ts";
import { TenureError } from "../contract/errors.ts";
import { isObject, key as keyRule, ttlMs } from "../contract/fields.ts";
import { parseFields } from "../contract/parse.ts";
import { Dispatcher, type DispatchOptions } from "./dispatcher.ts";
import { type Exchange, requestExchange, upgradeExchange } from "./exchange.ts";
import { refusals } from "./refusal.ts";
import { Shutdown } from "./shutdown.ts";
import { ServedRequest, ServedSocket } from "./sockets.ts";

/** For `routeSessions`, given `node.sessions()`. */
export interface RoutingOptions extends DispatchOptions {
  /** The request's session key. With none, the request is passed on to the application. If it throws, the answer is 400. */
  keyOf(request: IncomingMessage): string | null | undefined;
}

/** For `routeSessions`, given a node. */
export interface RouterOptions extends RoutingOptions {
  /** Load the session here. Its requests wait until this is done, and fail if it throws. */
  onArrive?(session: HeldRecord): unknown;
  /** Drop the session here. It follows each `onArrive` that succeeded, whether the session moved, was lost or ended. */
  onLost?(session: HeldRecord, reason: unknown): unknown;
  /** How long a record outlasts its last renewal. Default: the deployment's. */
  ttlMs?: number;
}

/** Routes a whole server with `attach`, or is middleware. */
export interface SessionRouter<Served extends HeldRecord = HeldRecord> {
  /** Middleware. It calls `next` only for a request that this server may serve, and never with an error. */
  (request: IncomingMessage, response: ServerResponse, next: () => void): void;
  /** The same for a server's `upgrade` event. The socket is closed when the session leaves. */
  upgrade(request: IncomingMessage, socket: Duplex, head: Buffer, next: () => void): void;
  /** Routes the server's requests and upgrades ahead of all its listeners, whenever they were added. */
  attach(server: EventEmitter): void;
  /** The session of a request that was passed on, if it had a key. */
  of(request: IncomingMessage): Served | undefined;
  /** Brings an existing session here with no request, unless a live node has it. For a failover's `onAdopt`. */
  open(key: string): Promise<Served | undefined>;
  /** Resolves once nothing that it proxies, or keeps open, stands in the way of the process's exit. Drain the node first. */
  close(): Promise<void>;
}

const hook = z.optional(aFunction);
const routingFields = {
  keyOf: aFunction,
  create: hook,
  waitMs: z.optional(waitMs),
  onElsewhere: hook,
  tls: z.optional(z.custom(isObject, { error: "must be an object such as { ca }" })),
};
const routingOptions = z.object(routingFields);
const routerOptions = z.object({ ...routingFields, onArrive: hook, onLost: hook, ttlMs: z.optional(ttlMs) });

const REQUEST_EVENTS: ReadonlySet<unknown> = new Set(["request", "checkContinue", "checkExpectation"]);

function directoryOf(source: object, options: RouterOptions): Directory {
  const directory = directoriesOfSessions.get(source);
  const fleet = fleetsOfNodes.get(source);
  if (!directory && !fleet)
    throw new TenureError("INVALID_INPUT", "node must be what tenure.join() resolved to, or what node.sessions() gave");
  parseFields("routeSessions", directory ? routingOptions : routerOptions, options);
  return directory ?? new Directory(fleet as NonNullable<typeof fleet>, { hooks: options, ttlMs: options.ttlMs });
}

/**
 * Serves each request here, sends it on to its session's live owner, or adopts the session.
 *
 * @example
 * const router = routeSessions(rooms, { keyOf: (request) => request.url?.split("/")[2] });
 * router.attach(server);
 */
export function routeSessions<State>(sessions: Sessions<State>, options: RoutingOptions): SessionRouter<Session<State>>;
/** Given a node, it runs the sessions that requests bring, with hooks of its own. */
export function routeSessions(node: TenureNode, options: RouterOptions): SessionRouter;
export function routeSessions(source: object, options: RouterOptions): SessionRouter {
  const directory = directoryOf(source, options);
  const dispatcher = new Dispatcher(directory, options);
  const shutdown = new Shutdown(dispatcher, directory.graceMs);
  // A property, since a WeakMap of short-lived keys costs more than all the rest of serving a held session.
  const served = Symbol("session");
  type Request = IncomingMessage & { [served]?: HeldRecord };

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
      dispatcher.routes.cached(key) || (keyRule.safeParse(key).success && key.startsWith(directory.prefix ?? ""));
    if (isValid) void dispatcher.dispatch(key, exchange);
    else exchange.refuse(refusals.badKey);
  }

  function serveRequest(local: LocalSession, request: Request, response: ServerResponse, next: () => void): void {
    request[served] = local.session;
    new ServedRequest(local, response);
    next();
  }

  function middleware(request: Request, response: ServerResponse, next: () => void): void {
    shutdown.noteRequest(request, response);
    const key = keyOf(request);
    const local = key === undefined ? undefined : directory.ready(key);
    if (key === undefined) next();
    else if (local) serveRequest(local, request, response, next);
    else
      dispatch(
        key,
        requestExchange(request, response, (found) => serveRequest(found, request, response, next)),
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
    const exchange = upgradeExchange(request, socket, head, (local) => {
      request[served] = local.session;
      new ServedSocket(local, socket);
      next();
    });
    shutdown.noteUpgrade(socket);
    const local = directory.ready(key);
    if (shutdown.hasBegun) exchange.refuse(refusals.moving);
    else if (local) exchange.serve(local);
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

  async function open(key: string): Promise<HeldRecord | undefined> {
    const found = await directory.seek(key, { create: false }, (local) => local.session);
    return found.here ? found.value : undefined;
  }

  return Object.assign(middleware, {
    upgrade,
    attach,
    open,
    of: (request: Request) => request[served],
    close: () => shutdown.close(),
  });
}
