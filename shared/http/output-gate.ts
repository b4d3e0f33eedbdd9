/**
 * Stored before sent: holds a session's output until the changes before it are stored. It does so where a stream hands
 * bytes to the kernel, below any framework or compression, so the stream's own order and backpressure go on working.
 */
import type { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import type { Gate } from "../client/sessions/gate.ts";

const gateOf = Symbol("gate");
const isGated = Symbol("is gated");
const cutOff = Symbol("cut off");

/** The last two send an HTTP/2 stream's headers. */
const SENDERS = ["_write", "_writev", "_final", "respond", "additionalHeaders"] as const;

const BODILESS = [204, 205, 304];

type Sender = (...values: unknown[]) => unknown;
type Gated = { [gateOf]?: Gate };
type Stream = Duplex & { [isGated]?: true; [cutOff]?: () => void; _httpMessage?: Gated | null } & Gated;

/** What an HTTP/2 stream's `respond` does at once, and the code that follows it relies on. */
function actAsResponded(stream: Stream, values: unknown[]): void {
  const [headers, options] = values as [{ ":status"?: number }?, { endStream?: boolean }?];
  if (stream.destroyed) return;
  Object.defineProperty(stream, "headersSent", { value: true, configurable: true });
  if (options?.endStream || Reflect.get(stream, "headRequest") || BODILESS.includes(Number(headers?.[":status"])))
    stream.end();
}

function gate(stream: Stream): void {
  const senders = stream as unknown as Record<string, Sender | undefined>;
  const isHttp2 = "respond" in stream;
  let held = 0;
  const fail = (error: unknown): unknown =>
    // Without an error, HTTP/2 would say that the stream had ended well.
    stream[cutOff] ? stream[cutOff]() : stream.destroy(isHttp2 ? (error as Error) : undefined);
  stream[isGated] = true;
  for (const name of SENDERS) {
    const send = senders[name];
    if (!send) continue;
    senders[name] = (...values): unknown => {
      // A kept-alive connection's bytes are those of the reply that has it now.
      const journal = (stream._httpMessage?.[gateOf] ?? stream[gateOf])?.session.journal;
      if (!journal || (held === 0 && !journal.isOwing)) return send.apply(stream, values);
      held++;
      journal.afterOwed((failure) => {
        held--;
        if (name === "respond") Reflect.deleteProperty(stream, "headersSent");
        try {
          if (failure) throw failure;
          send.apply(stream, values);
        } catch (error) {
          fail(error);
          const callback = values.at(-1);
          if (typeof callback === "function") callback(error);
        }
      });
      if (name === "respond") actAsResponded(stream, values);
    };
  }
}

export function gateReply(request: IncomingMessage, response: ServerResponse, session: Gate): void {
  const own = request.httpVersionMajor === 2 ? (request as IncomingMessage & { stream: Stream }).stream : undefined;
  // A request that a test has made up may have no socket.
  const stream: Stream | undefined = own ?? request.socket;
  (own ?? (response as Gated))[gateOf] = session;
  if (stream && !stream[isGated]) gate(stream);
}

/** If what is held can never leave, `lastWords` are sent in its place, provided that the handshake has gone. */
export function gateSocket(socket: Duplex, session: Gate, lastWords?: Uint8Array): void {
  const stream: Stream = socket;
  const sentBytes = (): number => (socket as Duplex & { _bytesDispatched: number })._bytesDispatched;
  const before = sentBytes();
  stream[gateOf] = session;
  stream[cutOff] = () => {
    if (!lastWords || stream.destroyed || sentBytes() === before) return void stream.destroy();
    Object.getPrototypeOf(stream)._write.call(stream, lastWords, "buffer", () => {});
    stream.destroy();
  };
  if (!stream[isGated]) gate(stream);
}
