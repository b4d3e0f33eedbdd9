/** Reading a request and writing its reply. */
import type { IncomingMessage, ServerResponse } from "node:http";
import { finished } from "node:stream/promises";
import { wireErrorOf } from "../../shared/contract/errors.ts";
import { type HttpReply, httpReply } from "../../shared/server/handler/http.ts";

export function targetOf(request: IncomingMessage): { path: string; query: string } {
  const [path = "", ...query] = (request.url ?? "").split("?");
  return { path, query: query.join("?") };
}

/** `checkSize` sees the running total, and throws to stop the reading: an oversized body is never held whole. */
export async function readBody(request: IncomingMessage, checkSize: (bytes: number) => void): Promise<Buffer> {
  const chunks: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of request.iterator({ destroyOnReturn: false })) {
    bytes += chunk.length;
    checkSize(bytes);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks);
}

export function errorReply(error: unknown): HttpReply {
  return httpReply({ ok: false, error: wireErrorOf(error) });
}

/**
 * The reply leaves at once, but the exchange ends only when the rest of the request has been read and dropped.
 * A socket that closes with bytes unread is reset, and a client that is still sending would lose the reply.
 * Rejects if the client hangs up first.
 */
export async function sendReply(response: ServerResponse, { statusCode, headers, body }: HttpReply): Promise<void> {
  response.writeHead(statusCode, { ...headers, "content-length": Buffer.byteLength(body) }).write(body);
  await finished(response.req.resume());
  response.end();
}
