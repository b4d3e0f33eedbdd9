/** These wait on real sockets, so in real time. */
import type { ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { systemRuntime } from "../runtime/runtime.ts";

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
