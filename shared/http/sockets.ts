/** A session's requests and upgraded sockets, as its work and its connections. These wait on real sockets, so in real time. */
import type { ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import type { LocalSession } from "../client/sessions/local-session.ts";
import type { Connection, Work } from "../client/sessions/traffic.ts";
import { sleep, systemRuntime } from "../runtime/runtime.ts";

/** For messages that a WebSocket library has read already, and delivers a turn or two later. */
const SETTLE_MS = 20;
/** How long the other side has to close in its turn. */
const LINGER_MS = 1000;

/** Calls `listener` when the reply has ended, or its client has gone. Returns the function that stops listening. */
export function onceOver(response: ServerResponse, listener: () => void): () => void {
  // A pipelined reply that is waiting for its connection hears nothing if that closes.
  const sources = response.socket === null ? [response, response.req.socket.setMaxListeners(0)] : [response];
  const stop = (): void => {
    for (const source of sources) source.off("close", over);
  };
  const over = (): void => {
    stop();
    listener();
  };
  for (const source of sources) source.on("close", over);
  return stop;
}

/** Sends what is written, and drops what comes. Closing with unread bytes would reset the connection, and could lose both. */
export function closeSoon(socket: Duplex): void {
  if (socket.destroyed) return;
  socket.unpipe().removeAllListeners("data").resume().end();
  socket.once(
    "close",
    systemRuntime.setTimer(LINGER_MS, () => socket.destroy()),
  );
}

/** A request is work in flight until its reply ends. */
export class ServedRequest implements Work {
  constructor(
    local: LocalSession,
    private readonly response: ServerResponse,
  ) {
    const finish = (): void => local.finish(this);
    local.begin(this);
    if (response.socket === null) onceOver(response, finish);
    else response.on("close", finish);
  }

  cut(): void {
    if (!this.response.writableEnded) this.response.destroy();
  }
}

export class ServedSocket implements Connection {
  /** A library resumes its socket whenever its own buffer empties. */
  private readonly pauseAgain = (): unknown => this.socket.pause();

  constructor(
    local: LocalSession,
    private readonly socket: Duplex,
  ) {
    local.connect(this);
    socket.once("close", () => local.disconnect(this));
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

  /** A turn later, so that `onLost` can send a close frame first. The client then connects again, and finds the new owner. */
  close(): void {
    this.socket.pause();
    setImmediate(() => closeSoon(this.socket.off("resume", this.pauseAgain)));
  }
}
