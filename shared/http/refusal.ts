import { type ServerResponse, STATUS_CODES, validateHeaderName, validateHeaderValue } from "node:http";
import type { Duplex } from "node:stream";
import { ROUTE_HEADER, rawHead } from "./headers.ts";
import { closeSoon } from "./sockets.ts";

/** An answer that the router gives in place of the application's. Its text is fixed, and never holds a caller's own. */
export interface Refusal {
  status: number;
  text: string;
  headers?: Record<string, string>;
}

export const refusals = {
  badKey: { status: 400, text: "The request has no valid session key." },
  badRequest: { status: 400, text: "The request cannot be passed on." },
  noSession: { status: 404, text: "There is no such session." },
  headTooLarge: { status: 431, text: "The request's headers are too large.", headers: { connection: "close" } },
  failed: { status: 500, text: "The session could not be opened." },
  noAddress: { status: 502, text: "The session's owner has no HTTP address." },
  unreachable: { status: 502, text: "The session's owner gave no usable reply." },
  cutOff: { status: 502, text: "The session's owner was lost. It may have handled the request." },
  moving: { status: 503, text: "The session is between servers. Try again.", headers: { "retry-after": "1" } },
  /** For a peer's upgrade, which the peer then sends elsewhere. */
  closing: { status: 503, text: "The server is closing.", headers: { "retry-after": "1", [ROUTE_HEADER]: "closing" } },
} as const satisfies Record<string, Refusal>;

/** Where `onElsewhere` sends a client: a URL for a 307, or a whole answer. */
export type Redirect = string | URL | { status: number; headers?: Record<string, string> };

/** It throws at a header that could not be sent, since a location is often made from a stored URI. */
export function redirection(redirect: Redirect): Refusal {
  const isUrl = typeof redirect === "string" || redirect instanceof URL;
  const { status, headers = {} } = isUrl ? { status: 307, headers: { location: String(redirect) } } : redirect;
  if (!(Number.isInteger(status) && status >= 200 && status < 600)) throw new Error("onElsewhere gave a bad status");
  for (const [name, value] of Object.entries(headers)) {
    validateHeaderName(name);
    validateHeaderValue(name, value);
  }
  return { status, headers, text: "The session is on another server." };
}

function headersOf({ headers }: Refusal): Record<string, string> {
  return { "content-type": "text/plain", "cache-control": "no-store", ...headers };
}

export function refuseRequest(response: ServerResponse, refusal: Refusal): void {
  if (response.headersSent) response.destroy();
  else response.writeHead(refusal.status, headersOf(refusal)).end(`${refusal.text}\n`);
}

export function refuseUpgrade(socket: Duplex, refusal: Refusal): void {
  const headers = { ...headersOf(refusal), connection: "close", "content-length": String(refusal.text.length) };
  const head = rawHead(refusal.status, STATUS_CODES[refusal.status], Object.entries(headers).flat());
  if (socket.writable) socket.write(Buffer.concat([head, Buffer.from(refusal.text)]));
  closeSoon(socket);
}
