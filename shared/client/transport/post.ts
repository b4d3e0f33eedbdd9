/** Honest outcome: one POST, whose failure is in doubt only if the request could have left this process. */
import * as http from "node:http";
import * as https from "node:https";
import type { Socket } from "node:net";
import { text } from "node:stream/consumers";
import { printable, TenureError } from "../../contract/errors.ts";
import { noReply } from "./transport.ts";

export type Reply = { status: number; headers: http.IncomingHttpHeaders; body: string };
/** `to` is what errors call the other end. */
export type Outgoing = { to: string; url: URL; headers: Record<string, string>; body: string; agent: http.Agent };

export function notSentInTime(): TenureError {
  return new TenureError("UNAVAILABLE", "not sent: no credentials or no connection in time");
}

/** If the signal aborts once the request has left, it rejects with the signal's reason. */
export async function post(outgoing: Outgoing, signal: AbortSignal): Promise<Reply> {
  const request = open(outgoing, signal);
  const mayHaveLeft = watchDeparture(request);
  const reply = await replyTo(request, outgoing.body).catch((error: unknown) => {
    if (signal.aborted) throw mayHaveLeft() ? signal.reason : notSentInTime();
    const failure = noReply(outgoing.to, error);
    throw mayHaveLeft() ? failure : new TenureError("UNAVAILABLE", failure.message, { cause: failure.cause });
  });
  if (reply.status >= 500 && !mayHaveLeft())
    throw new TenureError("UNAVAILABLE", `not sent: the proxy to ${outgoing.to} answered ${reply.status}`);
  return reply;
}

/** Node throws here at an agent that is for another protocol, and at a header that it cannot write. */
function open({ to, url, headers, agent }: Outgoing, signal: AbortSignal): http.ClientRequest {
  try {
    return (url.protocol === "https:" ? https : http).request(url, { method: "POST", headers, agent, signal });
  } catch (error) {
    const { code, message } = error as NodeJS.ErrnoException;
    const what = code === "ERR_INVALID_PROTOCOL" ? "agent cannot make a request" : "no request can be made";
    throw new TenureError("INVALID_INPUT", `${what} to ${to}: ${printable(message)}`);
  }
}

/** Node holds a request back until its socket is connected and, over TLS, until the certificate has been accepted. */
function watchDeparture(request: http.ClientRequest): () => boolean {
  let isOpen = false;
  let isBarred = false;
  const opened = (): void => {
    isOpen = true;
  };
  // A proxy's agent passes a refusal of its tunnel off as the reply.
  request.once("proxyConnect", ({ statusCode }: { statusCode: number }) => {
    isBarred = statusCode !== 200;
  });
  request.once("socket", (socket: Socket & { secureConnecting?: boolean }) => {
    if (socket.secureConnecting) socket.prependOnceListener("secureConnect", opened);
    else if (socket.connecting) socket.prependOnceListener("connect", opened);
    else opened();
  });
  return () => isOpen && !isBarred;
}

function replyTo(request: http.ClientRequest, body: string): Promise<Reply> {
  return new Promise((resolve, reject) => {
    request.once("response", (response) => {
      const { statusCode: status = 0, headers } = response;
      text(response).then((body) => resolve({ status, headers, body }), reject);
    });
    request.on("error", reject).end(body);
  });
}
