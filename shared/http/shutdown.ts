import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import { Countdown } from "../runtime/countdown.ts";
import { systemRuntime } from "../runtime/runtime.ts";
import { Watcher } from "../runtime/watcher.ts";
import type { Dispatcher } from "./dispatcher.ts";
import { HOPS_HEADER, ROUTE_HEADER } from "./headers.ts";
import { refusals } from "./refusal.ts";
import { closeSoon } from "./sockets.ts";
import { Tunnel } from "./tunnel.ts";

const POLL_MS = 10;
/** A peer closes a connection that has been idle for four seconds. */
const PEER_PATIENCE_MS = 5000;

/** What a router has open, and the order in which it lets go of that. It waits on real sockets, so in real time. */
export class Shutdown {
  private closed: Promise<void> | undefined;
  private readonly fromPeers = new Set<Duplex>();
  /** With how much had been written to each before its upgrade. */
  private readonly upgraded = new Map<Duplex, number>();

  constructor(
    private readonly dispatcher: Dispatcher,
    private readonly graceMs: number,
  ) {}

  get hasBegun(): boolean {
    return this.closed !== undefined;
  }

  /** Once closing has begun, each reply ends its connection, and tells a peer to use no other. */
  noteRequest(request: IncomingMessage, response: ServerResponse): void {
    const isFromPeer = request.headers?.[HOPS_HEADER] !== undefined;
    if (isFromPeer) this.notePeer(request.socket);
    if (!this.closed || response.headersSent || request.httpVersionMajor > 1) return;
    response.setHeader("connection", "close");
    if (isFromPeer) response.setHeader(ROUTE_HEADER, "closing");
  }

  noteUpgrade(socket: Duplex): void {
    this.fromPeers.delete(socket);
    if (this.upgraded.has(socket)) return;
    this.upgraded.set(socket, writtenTo(socket));
    socket.once("close", () => this.upgraded.delete(socket));
  }

  close(): Promise<void> {
    this.closed ??= this.letGo();
    return this.closed;
  }

  private notePeer(socket: Duplex): void {
    if (this.fromPeers.has(socket) || socket.destroyed) return;
    this.fromPeers.add(socket);
    socket.once("close", () => this.fromPeers.delete(socket));
  }

  private async letGo(): Promise<void> {
    const { routes, waiting } = this.dispatcher;
    const peersLetGo = Countdown.start(systemRuntime, PEER_PATIENCE_MS);
    const deadline = Countdown.start(systemRuntime, Math.max(this.graceMs, PEER_PATIENCE_MS));
    // Peers close first. A pooled connection that this side closed could be in the middle of being reused, by a POST.
    await new Watcher(systemRuntime, { everyMs: POLL_MS, deadline }).until(() => {
      // An upgrade is answered first, as any request is.
      for (const open of routes.open()) if (open instanceof Tunnel && open.isOpen) open.abandon();
      for (const [socket, before] of this.upgraded)
        if (socket.writable && writtenTo(socket) > before) closeSoon(socket);
      const isBusy = waiting.size > 0 || this.upgraded.size > 0 || routes.open().length > 0;
      return !isBusy && (this.fromPeers.size === 0 || peersLetGo.remainingMs <= 0);
    });
    for (const open of routes.open()) open.abandon();
    await Promise.resolve();
    for (const stop of waiting) stop.abort(refusals.moving);
    for (const socket of this.upgraded.keys()) closeSoon(socket);
    routes.letGo();
  }
}

function writtenTo(socket: Duplex): number {
  return (socket as Socket).bytesWritten;
}
