/**
 * Same through a peer: a peer adds headers, which could take a request past the owner's limit. So the server reads a little
 * more than its limit, and clients alone are held to that.
 */
import type { EventEmitter } from "node:events";
import { type IncomingMessage, maxHeaderSize, type ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import { hopsOf } from "./headers.ts";
import { refusals, refuseRequest, refuseUpgrade } from "./refusal.ts";

/** For the headers that peers add, one of which repeats `Host`, and for the path in an owner's URI. */
const HEADROOM_BYTES = 1024;
const REQUEST_EVENTS: ReadonlySet<unknown> = new Set(["request", "checkContinue", "checkExpectation"]);

/** Each server's own limit, since several routers can share a server. */
const limits = new WeakMap<EventEmitter, number>();

/** As Node's parser counts it. */
function headBytesOf({ url = "", rawHeaders }: IncomingMessage): number {
  return rawHeaders.reduce((sum, text) => sum + text.length, url.length);
}

/** Call it after whatever else wraps `server.emit`, so that it sees each request first. */
export function leaveHeadroom(server: EventEmitter & { maxHeaderSize?: number }): void {
  const limit = limits.get(server) ?? (server.maxHeaderSize || maxHeaderSize);
  limits.set(server, limit);
  server.maxHeaderSize = limit + HEADROOM_BYTES;
  const isTooLarge = (request: IncomingMessage): boolean =>
    request.httpVersionMajor === 1 && headBytesOf(request) >= limit && hopsOf(request) === 0;
  const { emit } = server;
  server.emit = (event: string, ...values: unknown[]): boolean => {
    const [request, second] = values as [IncomingMessage, ServerResponse & Duplex];
    const hasHead = event === "upgrade" || REQUEST_EVENTS.has(event);
    if (!hasHead || !isTooLarge(request)) return emit.call(server, event, ...values);
    second.on("error", () => {});
    (event === "upgrade" ? refuseUpgrade : refuseRequest)(second, refusals.headTooLarge);
    return true;
  };
}
