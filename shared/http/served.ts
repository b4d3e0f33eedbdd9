/** A session's requests and upgraded sockets, as its work and its connections. */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Socket } from "node:net";
import type { Duplex } from "node:stream";
import type { Connection, Gate, Work } from "../client/sessions/gate.ts";
import type { Admission } from "../client/sessions/seeker.ts";
import type { Entrance } from "../client/sessions/sessions.ts";
import { sleep, systemRuntime } from "../runtime/runtime.ts";
import { hasBody } from "./headers.ts";
import { gateReply, gateSocket } from "./output-gate.ts";
import { closeSoon, onceOver } from "./sockets.ts";

/** For messages that a WebSocket library has read already, and delivers a turn or two later. */
const SETTLE_MS = 20;
/** WebSocket close codes. After "service restart", a client should connect again. */
const NORMAL_CLOSURE = 1000;
const SERVICE_RESTART = 1012;

function closeFrame(code: number): Uint8Array {
  return Buffer.of(0x88, 2, code >> 8, code);
}

/** A request is work in flight until its handler ends the reply. */
export function serveRequest(
  entrance: Entrance,
  admission: Admission,
  request: IncomingMessage,
  response: ServerResponse,
  next: () => void,
): void {
  const work = admission.enter();
  gateReply(request, response, admission.gate);
  try {
    work.run(next);
  } finally {
    if (response.writableEnded) work.finish();
    else follow(entrance, work, request, response);
  }
}

function follow({ context, graceMs }: Entrance, work: Work, request: IncomingMessage, response: ServerResponse): void {
  const { end } = response;
  const { emit } = request;
  let stopWaiting: (() => void) | undefined;
  if (!work.isInFlight) return void response.destroy();
  work.onCut = () => response.writableEnded || response.destroy();
  response.end = (...values: unknown[]): ServerResponse => {
    // After a pause, the handler can wake before the timer that would have cut it off.
    if (!work.isCut) work.finish();
    stopWaiting?.();
    return Reflect.apply(end, response, values);
  };
  if (work.turn) onceEventStream(response, () => work.endTurn());
  // A body's events come from the socket, and so would not be seen to be part of the work.
  if (hasBody(request)) request.emit = (...values: unknown[]) => work.run(() => Reflect.apply(emit, request, values));
  onceOver(response, () => {
    // Its client has hung up, and its handler may be half way through a change. But it may also never end the reply.
    if (response.writableEnded || !work.isInFlight) work.finish();
    else stopWaiting = context.runtime.setTimer(graceMs, () => work.finish(), { background: true });
  });
}

/** An event stream stays open as a socket does, so it must not keep a serial session's turn. */
function onceEventStream(response: ServerResponse, listener: () => void): void {
  const { writeHead } = response;
  const look = (): void => {
    // Headers that were given to `writeHead` alone are only in the text of the head.
    const head = `content-type: ${response.getHeader("content-type")}\n${Reflect.get(response, "_header")}`;
    if (response.headersSent && /^content-type: text\/event-stream/im.test(head)) listener();
  };
  look();
  response.writeHead = (...values: unknown[]): ServerResponse => {
    Reflect.apply(writeHead, response, values);
    look();
    return response;
  };
}

/** An upgrade is work in flight until it is answered, though it takes no turn. From then on it is only a connection. */
export function serveUpgrade(gate: Gate, request: IncomingMessage, socket: Duplex, next: () => void): void {
  const work = gate.enter();
  new ServedSocket(gate, request, socket);
  for (const name of ["write", "end"] as const) {
    const send = socket[name];
    const answer = (...values: unknown[]): unknown => {
      if (socket[name] === answer) Reflect.set(socket, name, send);
      work.finish();
      return Reflect.apply(send, socket, values);
    };
    Reflect.set(socket, name, answer);
  }
  socket.once("close", () => work.finish());
  work.run(next);
}

class ServedSocket implements Connection {
  /** A library resumes its socket whenever its own buffer empties. */
  private readonly pauseAgain = (): unknown => this.socket.pause();
  /** How much had been written before the handshake, if it is a WebSocket. */
  private readonly handshakeAt: number | undefined;

  constructor(
    gate: Gate,
    { headers }: IncomingMessage,
    private readonly socket: Duplex,
  ) {
    this.handshakeAt = headers.upgrade?.toLowerCase() === "websocket" ? (socket as Socket).bytesWritten : undefined;
    gateSocket(socket, gate, this.handshakeAt === undefined ? undefined : closeFrame(SERVICE_RESTART));
    gate.connect(this);
    socket.once("close", () => gate.disconnect(this));
  }

  pause(): Promise<void> {
    this.socket.pause().on("resume", this.pauseAgain);
    return sleep(systemRuntime, SETTLE_MS);
  }

  resume(): void {
    this.socket.off("resume", this.pauseAgain);
    // A library that has yet to listen expects the socket to start when it does.
    if (this.socket.listenerCount("data") > 0) this.socket.resume();
    else Object.assign(this.socket, { readableFlowing: null });
  }

  /** A turn later, so that `onLost` can send a close frame of its own. A client heeds only the first. */
  close(hasEnded: boolean): void {
    const { socket, handshakeAt = Number.POSITIVE_INFINITY } = this;
    const code = hasEnded ? NORMAL_CLOSURE : SERVICE_RESTART;
    socket.pause();
    setImmediate(() => {
      if (socket.writable && (socket as Socket).bytesWritten > handshakeAt) socket.write(closeFrame(code));
      closeSoon(socket.off("resume", this.pauseAgain));
    });
  }
}
