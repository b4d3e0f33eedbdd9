/**
 * One try at passing a request to its owner. It is written on `node:http` itself, since no proxy library that we found
 * passes on trailers and interim replies, or leaves the body unread until it has a connection.
 */
import type { ClientRequest, IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { systemRuntime } from "../runtime/runtime.ts";
import { hasBody, ROUTE_HEADER } from "./headers.ts";
import { type Refusal, refusals } from "./refusal.ts";
import { isLasting, type Open, type Route } from "./upstream.ts";

/** The address of a machine that has gone may swallow packets, and not refuse them. */
const CONNECT_MS = 2000;
const SAFE_METHODS = ["GET", "HEAD", "OPTIONS"];

/** "unsent" and "repeatable" leave the request whole, to be sent elsewhere. With "repeatable", the owner may have seen it. */
export type Forwarded = "answered" | "unsent" | "repeatable" | Refusal;

export interface Forwarding {
  readonly request: IncomingMessage;
  readonly route: Route;
  /** Set if the route leads to the application behind this node, and not to a peer. It gives the headers to send. */
  lastHop?(headers: string[]): string[];
  /** A client that hangs up before the reply leaves the request running, until that reply or this long. */
  readonly outlastsClientMs?: number;
  /** The route turned out to be wrong. */
  onStale(): void;
  /** Called once, when the reply has begun or there will be none. */
  onOutcome(outcome: Forwarded): void;
}

export abstract class Forward implements Open {
  protected outgoing: ClientRequest | undefined;
  private state: "connecting" | "sent" | "answered" | "over" = "connecting";

  constructor(protected readonly forwarding: Forwarding) {}

  /** The owner is silent. */
  abandon(): void {
    if (this.state === "answered") this.cutClient();
    this.fail(undefined);
  }

  /** Nothing is written to the owner, or read from the client, before `sendBody`. */
  protected start(headers: string[]): void {
    const { request, route } = this.forwarding;
    // Express takes a mount path off `url`, and the owner needs it back.
    const path = (request as { originalUrl?: string }).originalUrl ?? request.url ?? "/";
    try {
      this.outgoing = route.request(request.method, path, this.forwarding.lastHop?.(headers) ?? headers);
    } catch {
      // Node will not write this request line or these headers, which only a lenient parser lets in.
      this.end(refusals.badRequest);
      return;
    }
    route.owner.add(this);
    this.outgoing.on("error", (error) => this.fail(error)).once("socket", (socket) => this.connect(socket));
    // A reply that switches protocols unasked gives no other event.
    this.outgoing.once("close", () => this.state !== "answered" && this.fail(new Error("the reply made no sense")));
  }

  protected abstract sendBody(outgoing: ClientRequest): void;

  /** Closes the client's side in the middle of a reply. */
  protected abstract cutClient(): void;

  protected answered({ headers }: IncomingMessage): void {
    const { route, onStale, onOutcome } = this.forwarding;
    this.state = "answered";
    route.owner.answered();
    if (headers[ROUTE_HEADER] !== undefined) onStale();
    if (headers[ROUTE_HEADER] === "closing" && !this.forwarding.lastHop) route.owner.letGo();
    onOutcome("answered");
  }

  /** A connection whose reply is complete has gone back to its pool by now, and is left alone. */
  protected end(outcome: Forwarded = "answered"): void {
    const { state } = this;
    this.state = "over";
    this.forwarding.route.owner.open.delete(this);
    this.outgoing?.destroy();
    if (state === "connecting" || state === "sent") this.forwarding.onOutcome(outcome);
  }

  protected fail(error: unknown): void {
    const { request, route, onStale } = this.forwarding;
    if (this.state === "over" || (this.state === "answered" && error)) return;
    const lasts = error !== undefined && isLasting(error);
    const isSafe = SAFE_METHODS.includes(request.method ?? "");
    // A pooled connection may have been closed just as it was taken.
    const mayRepeat = isSafe && !hasBody(request) && (error === undefined || this.outgoing?.reusedSocket);
    if (error && (lasts || !this.outgoing?.reusedSocket)) route.owner.failed(route, error);
    onStale();
    if (lasts) this.end(refusals.unreachable);
    else if (this.state === "connecting") this.end("unsent");
    // A 503 invites a repeat, so it is given only where a repeat can do no harm.
    else this.end(mayRepeat ? "repeatable" : isSafe ? refusals.moving : refusals.cutOff);
  }

  private connect(socket: Socket): void {
    const send = (): void => {
      if (this.state !== "connecting" || !this.outgoing) return;
      this.state = "sent";
      this.sendBody(this.outgoing);
    };
    if (this.outgoing?.reusedSocket) {
      send();
      return;
    }
    const late = (): unknown =>
      socket.destroy(Object.assign(new Error("no connection in time"), { code: "ETIMEDOUT" }));
    const cancel = systemRuntime.setTimer(CONNECT_MS, late);
    socket.once("close", cancel).once("encrypted" in socket ? "secureConnect" : "connect", () => {
      cancel();
      send();
    });
  }
}
