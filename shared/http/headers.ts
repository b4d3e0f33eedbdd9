/** Same through a peer: which headers cross a hop. They stay in Node's raw form, so order, case and repeats survive. */
import type { IncomingMessage } from "node:http";
import type { TLSSocket } from "node:tls";

/** How many nodes have passed a request on. */
export const HOPS_HEADER = "tenure-hops";
/** On a reply to a peer: "stale" if the session is not here, and "closing" if this node will soon be gone. */
export const ROUTE_HEADER = "tenure-route";

const HOP_BY_HOP: ReadonlySet<string> = new Set([
  "connection",
  "keep-alive",
  "proxy-connection",
  "proxy-authenticate",
  "proxy-authorization",
  "te",
  "upgrade",
  HOPS_HEADER,
  ROUTE_HEADER,
]);

/** The headers in which front ends give each fact about a client. */
const ADDRESS = /^(forwarded|x-forwarded-for|x-real-ip)$/;
const SCHEME = /^(forwarded|front-end-https|x-(url-)?scheme|.+-forwarded-(proto|protocol|scheme|ssl))$/;
const AUTHORITY = /^x-forwarded-(host|port)$/;

export function hopsOf(request: IncomingMessage): number {
  return Math.max(0, Number(request.headers[HOPS_HEADER]) || 0);
}

export function isChunked({ headers }: IncomingMessage): boolean {
  return /chunked\s*$/i.test(headers["transfer-encoding"] ?? "");
}

export function hasBody(request: IncomingMessage): boolean {
  const { headers, stream } = request as IncomingMessage & { stream?: { endAfterHeaders: boolean } };
  if (stream) return !stream.endAfterHeaders;
  return headers["transfer-encoding"] !== undefined || Number(headers["content-length"]) > 0;
}

/** A message's headers, less those that were meant for one hop. `stays` keeps those that only chunks, or an upgrade, allow. */
export function endToEnd(
  message: IncomingMessage,
  stays: "chunked" | "upgrade" | false,
  alsoDropped?: string,
): string[] {
  const { rawHeaders, headers } = message;
  const { connection = "keep-alive", "content-length": length } = headers;
  const named = connection === "keep-alive" ? [] : connection.toLowerCase().split(/\s*,\s*/);
  const kept: string[] = [];
  let lengthName: string | undefined;
  for (let at = 0; at < rawHeaders.length; at += 2) {
    const name = rawHeaders[at] as string;
    const lower = name.toLowerCase();
    // What frames the body is never the sender's to drop: the next hop would take the body for another request.
    const frames = lower === "transfer-encoding" || lower === "trailer";
    const isDropped = frames ? stays !== "chunked" : HOP_BY_HOP.has(lower) || lower === alsoDropped || lower[0] === ":";
    if (lower === "content-length") lengthName = name;
    else if (lower === "upgrade" && stays === "upgrade") kept.push(name, rawHeaders[at + 1] as string);
    else if (!isDropped && (frames || lower === "host" || !named.includes(lower)))
      kept.push(name, rawHeaders[at + 1] as string);
  }
  // Last, since Node garbles a Content-Disposition that is not ASCII and comes after it.
  if (lengthName && length !== undefined) kept.push(lengthName, length);
  return kept;
}

/**
 * What the hop would hide from the owner: the client's address, and the origin that it asked for. An application prefers
 * these headers to others, so each is added only where no front end has given that fact, under any of its usual names.
 */
export function forwarding(request: IncomingMessage, ownerHost: string): string[] {
  const { headers, socket } = request;
  const host = headers.host ?? (headers[":authority"] as string | undefined);
  const names = Object.keys(headers);
  const isGiven = (fact: RegExp): boolean => names.some((name) => fact.test(name));
  const added = [HOPS_HEADER, String(hopsOf(request) + 1)];
  const add = (name: string, value: string | undefined): unknown => value && added.push(name, value);
  if (headers.host === undefined) add("host", host ?? ownerHost);
  if (!isGiven(ADDRESS)) add("x-forwarded-for", socket.remoteAddress);
  if (isGiven(SCHEME)) return added;
  add("x-forwarded-proto", (socket as TLSSocket).encrypted ? "https" : "http");
  if (isGiven(AUTHORITY)) return added;
  add("x-forwarded-host", host);
  add("x-forwarded-port", /:(\d+)$/.exec(host ?? "")?.[1]);
  return added;
}

export function pairsOf(raw: readonly string[]): [string, string][] {
  return Array.from({ length: raw.length / 2 }, (_, at) => [raw[2 * at] as string, raw[2 * at + 1] as string]);
}

/** A reply's head, for a socket that Node's server is not writing to. */
export function rawHead(status: number | undefined, reason: string | undefined, raw: readonly string[]): Buffer {
  const lines = pairsOf(raw).map(([name, value]) => `${name}: ${value}\r\n`);
  return Buffer.from(`HTTP/1.1 ${status} ${reason ?? ""}\r\n${lines.join("")}\r\n`, "latin1");
}
