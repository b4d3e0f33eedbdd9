/** The SDK's requests, handed to the embedded engine with no socket between. That is a third of the cost of a call. */
import { channel } from "node:diagnostics_channel";
import { EventEmitter } from "node:events";
import type { IncomingMessage, RequestListener, ServerResponse } from "node:http";
import { setImmediate as nextTurn } from "node:timers/promises";
import { abortable } from "../../shared/runtime/signals.ts";
import type { Connection } from "../../shared/server/store/client.ts";
import type { InFlight } from "./in-flight.ts";

/** Each request's `{ endpoint, target, body }`, since Node's own channels for HTTP see none of them. */
export const TABLE_REQUESTS = "tenure:local:table-request";
const requests = channel(TABLE_REQUESTS);

/** dynalite checks that a request has a signature, and not what it is. */
const UNSIGNED = { authorization: "AWS4-HMAC-SHA256 Credential=-, SignedHeaders=-, Signature=-", date: "-" };

interface SdkRequest {
  method: string;
  headers: Record<string, string>;
  body: Uint8Array;
}

export function inProcess(local: Connection, serve: RequestListener, inFlight: InFlight): Connection {
  function exchange({ method, headers, body }: SdkRequest): Promise<unknown> {
    return new Promise((resolve) => {
      const request = Object.assign(new EventEmitter(), { method, url: "/", headers: { ...headers, ...UNSIGNED } });
      const response = {
        statusCode: 200,
        setHeader(): void {},
        end: (text: string = "") =>
          resolve({ response: { statusCode: response.statusCode, headers: {}, body: Buffer.from(text) } }),
      };
      const bytes = Buffer.from(body.buffer, body.byteOffset, body.length);
      requests.publish({ endpoint: local.endpoint, target: headers["x-amz-target"], body: bytes });
      serve(request as unknown as IncomingMessage, response as unknown as ServerResponse);
      request.emit("data", bytes);
      request.emit("end");
    });
  }

  // Tables in memory answer without a turn of the event loop, so a long call would keep heartbeats from being read.
  const handle = (request: SdkRequest, options?: { abortSignal?: AbortSignal }): Promise<unknown> =>
    abortable(inFlight.add(nextTurn(request).then(exchange)), options?.abortSignal);
  return { ...local, signer: { sign: async (request) => request }, requestHandler: { handle } as never };
}
