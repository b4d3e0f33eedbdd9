import type { IncomingMessage, ServerResponse } from "node:http";
import type { Duplex } from "node:stream";
import type { Admission } from "../client/sessions/seeker.ts";
import type { Forwarding } from "./forward.ts";
import { hopsOf, ROUTE_HEADER } from "./headers.ts";
import { type Refusal, refuseRequest, refuseUpgrade } from "./refusal.ts";
import { Relay } from "./relay.ts";
import { onceOver } from "./sockets.ts";
import { Tunnel } from "./tunnel.ts";

/** A request or an upgrade whose session is not ready here, and the three things that can become of it. */
export interface Exchange {
  readonly request: IncomingMessage;
  serve(admission: Admission): void;
  forward(forwarding: Forwarding): void;
  refuse(refusal: Refusal): void;
  /** Calls `listener` if the client hangs up. Returns the function that stops listening. */
  onHangUp(listener: () => void): () => void;
}

export function requestExchange(
  request: IncomingMessage,
  response: ServerResponse,
  serve: Exchange["serve"],
): Exchange {
  const sayStale = (): void => {
    if (hopsOf(request) > 0 && !response.headersSent && !response.hasHeader(ROUTE_HEADER))
      response.setHeader(ROUTE_HEADER, "stale");
  };
  return {
    request,
    serve,
    forward(forwarding) {
      if (request.readableDidRead) throw new Error("the session router must come before anything that reads the body");
      sayStale();
      new Relay(forwarding, response);
    },
    refuse(refusal) {
      sayStale();
      refuseRequest(response, refusal);
    },
    onHangUp(listener) {
      if (response.destroyed) listener();
      return onceOver(response, listener);
    },
  };
}

export function upgradeExchange(
  request: IncomingMessage,
  socket: Duplex,
  head: Buffer,
  serve: Exchange["serve"],
): Exchange {
  return {
    request,
    serve,
    forward: (forwarding) => void new Tunnel(forwarding, socket, head),
    refuse: (refusal) => refuseUpgrade(socket, refusal),
    onHangUp(listener) {
      // Node keeps an upgrade's socket half open.
      const hangUp = (): void => {
        socket.destroy();
        listener();
      };
      if (socket.destroyed || socket.readableEnded) hangUp();
      socket.once("end", hangUp).once("close", hangUp);
      return () => void socket.off("end", hangUp).off("close", hangUp);
    },
  };
}
