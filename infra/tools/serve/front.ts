/** The server that clients and peers reach. The router decides where a request belongs, and this passes on those that belong here. */
import { createServer, type IncomingMessage, type Server, type ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import type { Session } from "../../../shared/client/sessions/hooks.ts";
import type { Forwarded, Forwarding } from "../../../shared/http/forward.ts";
import type { SessionRouter } from "../../../shared/http/index.ts";
import { type Refusal, refusals, refuseRequest, refuseUpgrade } from "../../../shared/http/refusal.ts";
import { Relay } from "../../../shared/http/relay.ts";
import { onceOver } from "../../../shared/http/sockets.ts";
import { Tunnel } from "../../../shared/http/tunnel.ts";
import { type Application, sessionHeaders } from "./application.ts";
import { OWN_HEADER } from "./keys.ts";
import { couldBeUnder, pathOf, segmentsOf } from "./paths.ts";

export const READY_PATH = "/.tenure/ready";
export const LIVE_PATH = "/.tenure/live";
/** Longer than a load balancer keeps an idle connection, so that it is the one to close it. */
const KEEP_ALIVE_MS = 65_000;
const REQUEST_EVENTS = ["request", "checkContinue", "checkExpectation"];

const answers = {
  ok: { status: 200, text: "OK" },
  starting: { status: 503, text: "The server is starting. Try again.", headers: { "retry-after": "1" } },
  notReady: { status: 503, text: "The server is stopping, or cannot reach Tenure." },
  unwell: { status: 503, text: "The application is not answering." },
  hidden: { status: 404, text: "Not found." },
} as const satisfies Record<string, Refusal>;

export interface Serving {
  readonly router: SessionRouter;
  readonly application: Application;
  /** How long a serial session waits for the handler of a client that has hung up. */
  readonly outlastsClientMs: number | undefined;
  isReady(): boolean;
}

function refusalFor(outcome: Exclude<Forwarded, "answered">): Refusal {
  return typeof outcome === "string" ? refusals.moving : outcome;
}

/** Python's and PHP's servers take `Tenure_Key` for `Tenure-Key`, so a client may send neither. */
function withSession(headers: string[], session: Session | undefined): string[] {
  const kept: string[] = [];
  for (let at = 0; at < headers.length; at += 2)
    if (!OWN_HEADER.test(headers[at] as string)) kept.push(headers[at] as string, headers[at + 1] as string);
  return session ? kept.concat(sessionHeaders(session)) : kept;
}

function forwarding(
  { application, outlastsClientMs }: Serving,
  request: IncomingMessage,
  session: Session | undefined,
  onOutcome: Forwarding["onOutcome"],
): Forwarding {
  return {
    request,
    route: application.route,
    lastHop: (headers) => withSession(headers, session),
    outlastsClientMs: session && outlastsClientMs,
    onStale: () => {},
    onOutcome,
  };
}

export class Front {
  /** An upload may take as long as the application allows. */
  readonly server: Server = createServer({
    keepAliveTimeout: KEEP_ALIVE_MS,
    requestTimeout: 0,
    headersTimeout: 70_000,
  });
  private serving: Serving | undefined;
  private readonly hooks: string[] | undefined;

  constructor(hooksPath: string | undefined) {
    this.hooks = hooksPath === undefined ? undefined : segmentsOf(hooksPath);
    for (const event of REQUEST_EVENTS) this.server.on(event, (request, response) => this.request(request, response));
    this.server.on("upgrade", (request, socket, head) => this.upgrade(request, socket, head));
  }

  open(serving: Serving): void {
    this.serving = serving;
    serving.router.attach(this.server);
  }

  /** Whether it is answered here, whatever key it has. */
  isOwn({ url = "" }: IncomingMessage): boolean {
    return url.startsWith("/.tenure/") || (this.hooks !== undefined && couldBeUnder(this.hooks, url));
  }

  private async ownAnswer(path: string): Promise<Refusal> {
    const { serving } = this;
    if (path === READY_PATH) return serving ? (serving.isReady() ? answers.ok : answers.notReady) : answers.starting;
    if (path === LIVE_PATH) return (await serving?.application.trouble()) ? answers.unwell : answers.ok;
    return answers.hidden;
  }

  private request(request: IncomingMessage, response: ServerResponse): void {
    const { serving } = this;
    const session = serving?.router.of(request);
    if (!session && this.isOwn(request))
      return void this.ownAnswer(pathOf(request.url ?? "")).then((answer) => refuseRequest(response, answer));
    if (!serving) return void refuseRequest(response, answers.starting);
    // The session's work lasts until its reply is ended, even one that nobody will read.
    const endWork = (): unknown => response.writableEnded || response.end();
    const send = (mayRepeat: boolean): unknown => {
      const onOutcome = (outcome: Forwarded): void => {
        if (outcome === "repeatable" && mayRepeat) send(false);
        else if (outcome !== "answered") refuseRequest(response, refusalFor(outcome));
        else if (response.headersSent) onceOver(response, endWork);
        else if (serving.outlastsClientMs) endWork();
      };
      return new Relay(forwarding(serving, request, session, onOutcome), response);
    };
    send(true);
  }

  private upgrade(request: IncomingMessage, socket: Duplex, head: Buffer): void {
    const { serving } = this;
    const session = serving?.router.of(request);
    socket.on("error", () => {});
    if (!session && this.isOwn(request)) return void refuseUpgrade(socket, answers.hidden);
    if (!serving) return void refuseUpgrade(socket, answers.starting);
    const send = (mayRepeat: boolean): unknown => {
      const onOutcome = (outcome: Forwarded): unknown =>
        outcome === "repeatable" && mayRepeat
          ? send(false)
          : outcome === "answered" || refuseUpgrade(socket, refusalFor(outcome));
      return new Tunnel(forwarding(serving, request, session, onOutcome), socket, head);
    };
    send(true);
  }
}
