import type { ClientRequest, IncomingMessage, InformationEvent, OutgoingMessage, ServerResponse } from "node:http";
import type { Http2Stream } from "node:http2";
import { systemRuntime } from "../runtime/runtime.ts";
import { Forward, type Forwarding } from "./forward.ts";
import { endToEnd, forwarding, hasBody, isChunked, pairsOf, rawHead } from "./headers.ts";
import { onceOver } from "./sockets.ts";

/** Node would call a body-less request with any other method chunked. */
const BODILESS_METHODS = ["GET", "HEAD", "DELETE", "OPTIONS", "TRACE"];

/** Pairs keep their order and case, but a reply over HTTP/2 takes only an object. */
function trailersFor(to: OutgoingMessage, from: IncomingMessage): Parameters<OutgoingMessage["addTrailers"]>[0] {
  return "stream" in to ? from.trailersDistinct : pairsOf(from.rawTrailers);
}

/** Node answers an expectation by itself, unless the application listens for it. */
function hasToldToContinue(response: ServerResponse & { _sent100?: boolean; stream?: Http2Stream }): boolean {
  return response._sent100 ?? response.stream?.sentInfoHeaders?.some((each) => each[":status"] === 100) ?? false;
}

/** Streams a body, and then its trailers. The head goes at once, even if the body is slow to begin. */
function stream(from: IncomingMessage, to: OutgoingMessage): void {
  from.pipe(to, { end: false });
  from.once("end", () => {
    try {
      if (from.rawTrailers.length > 0) to.addTrailers(trailersFor(to, from));
      to.end();
    } catch {
      to.destroy();
    }
  });
  // `flushHeaders` would send them as UTF-8.
  process.nextTick(() => from.complete || from.readableDidRead || to.destroyed || to.write("", "latin1"));
}

/** Passes an ordinary request on, and its reply back. */
export class Relay extends Forward {
  constructor(
    given: Forwarding,
    private readonly response: ServerResponse,
  ) {
    super(given);
    const { request, route } = given;
    const answered = hasToldToContinue(response) ? "expect" : undefined;
    const headers = endToEnd(request, isChunked(request) && "chunked", answered);
    const isFramed = (request.headers["content-length"] ?? request.headers["transfer-encoding"]) !== undefined;
    if (!isFramed && hasBody(request)) headers.push("transfer-encoding", "chunked");
    else if (!isFramed && !BODILESS_METHODS.includes(request.method ?? "")) headers.push("content-length", "0");
    this.start([...forwarding(request, route.url.host), ...headers]);
    this.outgoing?.on("information", (interim) => this.inform(interim)).once("response", (reply) => this.reply(reply));
    this.stopListening = onceOver(response, () => this.clientGone());
  }

  private stopListening: () => void;

  protected sendBody(outgoing: ClientRequest): void {
    const { request } = this.forwarding;
    if (hasBody(request)) stream(request, outgoing);
    else outgoing.end();
  }

  protected cutClient(): void {
    this.response.destroy();
  }

  protected override end(...outcome: Parameters<Forward["end"]>): void {
    const { request } = this.forwarding;
    this.stopListening?.();
    // What the owner did not wait for is read and dropped, so that the client can finish sending, and hear the reply.
    if (request.readableFlowing !== null && !request.readableEnded) request.unpipe().resume();
    super.end(...outcome);
  }

  private clientGone(): void {
    const { request, outlastsClientMs } = this.forwarding;
    const isBeingHandled = !this.response.headersSent && request.complete && this.outgoing?.writableEnded;
    if (outlastsClientMs && isBeingHandled)
      this.stopListening = systemRuntime.setTimer(outlastsClientMs, () => this.end());
    else this.end();
  }

  private inform({ statusCode, statusMessage, rawHeaders }: InformationEvent): void {
    const { request } = this.forwarding;
    if (statusCode === 100 && request.httpVersion !== "1.0") this.response.writeContinue();
    else if (request.httpVersion === "1.1") this.response.socket?.write(rawHead(statusCode, statusMessage, rawHeaders));
  }

  private reply(reply: IncomingMessage): void {
    const { response } = this;
    if (response.destroyed) return void this.end();
    try {
      this.writeHead(reply);
    } catch (error) {
      this.fail(error);
      return;
    }
    this.answered(reply);
    stream(reply, response);
    // What did arrive is sent first, as the owner sent it.
    reply.on("error", () => response.destroyed || response.write("", "latin1", () => response.destroy()));
  }

  private writeHead(reply: IncomingMessage): void {
    const { response } = this;
    const { httpVersion } = this.forwarding.request;
    const { statusCode: status = 0, statusMessage = "" } = reply;
    if (status < 200) throw new Error(`the reply had the status ${status}`);
    const staysChunked = httpVersion === "1.1" && isChunked(reply) && status !== 204 && status !== 304;
    const headers = endToEnd(reply, staysChunked && "chunked");
    const reason = statusMessage.replace(/[^\t -~\x80-\xff]/g, "");
    response.sendDate = false;
    if (httpVersion !== "2.0" && response.getHeaderNames().length === 0)
      return void response.writeHead(status, reason, headers);
    // Headers that earlier middleware has set stay, unless the owner's replace them.
    const pairs = pairsOf(headers);
    for (const [name] of pairs) response.removeHeader(name);
    for (const [name, value] of pairs) response.appendHeader(name, value);
    if (httpVersion === "2.0") response.writeHead(status);
    else response.writeHead(status, reason);
  }
}
