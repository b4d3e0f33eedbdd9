import type { ClientRequest, IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { Forward, type Forwarding } from "./forward.ts";
import { endToEnd, forwarding, hopsOf, ROUTE_HEADER, rawHead } from "./headers.ts";
import { closeSoon } from "./sockets.ts";

/** Passes an upgrade on, and then bytes in both directions. */
export class Tunnel extends Forward {
  private ownerSocket: Socket | undefined;
  private readonly hangUp = (): void => this.end();

  constructor(
    given: Forwarding,
    private readonly socket: Duplex,
    private readonly head: Buffer,
  ) {
    super(given);
    const { request, route } = given;
    const headers = ["Connection", "Upgrade", ...endToEnd(request, "upgrade", "expect")];
    this.start([...forwarding(request, route.url.host), ...headers]);
    this.outgoing?.once("upgrade", (reply, ownerSocket, ownerHead) => this.open(reply, ownerSocket, ownerHead));
    this.outgoing?.once("response", (reply) => this.decline(reply));
    socket.once("close", this.hangUp).once("end", this.hangUpEarly);
  }

  get isOpen(): boolean {
    return this.ownerSocket !== undefined;
  }

  private readonly hangUpEarly = (): unknown => this.ownerSocket ?? this.socket.destroy();

  protected sendBody(outgoing: ClientRequest): void {
    outgoing.end();
  }

  protected cutClient(): void {
    closeSoon(this.socket);
  }

  protected override end(...outcome: Parameters<Forward["end"]>): void {
    this.socket.off("close", this.hangUp).off("end", this.hangUpEarly);
    this.ownerSocket?.destroy();
    super.end(...outcome);
  }

  private writeHead(reply: IncomingMessage, connection: "Upgrade" | "close"): void {
    const stale = hopsOf(this.forwarding.request) > 0 && !this.forwarding.lastHop ? [ROUTE_HEADER, "stale"] : [];
    const headers = ["Connection", connection, ...stale, ...endToEnd(reply, "upgrade")];
    this.socket.write(rawHead(reply.statusCode, reply.statusMessage, headers));
    this.answered(reply);
  }

  private open(reply: IncomingMessage, ownerSocket: Socket, ownerHead: Buffer): void {
    const { socket } = this;
    this.ownerSocket = ownerSocket;
    this.writeHead(reply, "Upgrade");
    ownerSocket.setTimeout(0).setNoDelay(true).setKeepAlive(true);
    ownerSocket.on("error", () => {}).once("close", () => closeSoon(socket));
    if (ownerHead.length > 0) socket.write(ownerHead);
    if (this.head.length > 0) ownerSocket.write(this.head);
    ownerSocket.pipe(socket).pipe(ownerSocket);
  }

  /** Node has taken the body out of any chunks, so the end of the connection marks its end. */
  private decline(reply: IncomingMessage): void {
    if (reply.headers[ROUTE_HEADER] === "closing" && !this.forwarding.lastHop) {
      this.forwarding.onStale();
      this.end("unsent");
      return;
    }
    this.writeHead(reply, "close");
    reply.on("error", () => {}).once("close", () => closeSoon(this.socket));
    reply.pipe(this.socket, { end: false });
  }
}
