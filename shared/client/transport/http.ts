import * as http from "node:http";
import * as https from "node:https";
import { text } from "node:stream/consumers";
import { type Outcome, TenureError } from "../../contract/errors.ts";
import { type OperationName, routeOf } from "../../contract/operations.ts";
import { droppingIdle, pools } from "../../runtime/pool.ts";
import type { Signer } from "./signer.ts";
import { foreignReply, jsonIn, noReply, outcomeOf, type Transport } from "./transport.ts";

/** `to` is what errors call the other end. */
type Post = { to: string; base: URL; path: string; body: string; signer?: Signer; isInvoke?: true };
type Reply = { status: number; headers: http.IncomingHttpHeaders; body: string };
/** How the HTTP API, or Lambda's own, takes a call. */
export type Api = (operation: OperationName, inputJson: string) => Promise<Post>;

export function gatewayApi(base: URL, signer?: Signer): Api {
  return async (operation, body) => ({ to: base.origin, base, path: routeOf(operation), body, signer });
}

export class HttpTransport implements Transport {
  private readonly agents: Record<"httpAgent" | "httpsAgent", http.Agent>;

  constructor(
    private readonly api: Api,
    agent?: http.Agent,
  ) {
    this.agents = agent ? { httpAgent: droppingIdle(agent), httpsAgent: agent } : pools();
  }

  async send(operation: OperationName, inputJson: string, signal: AbortSignal): Promise<Outcome> {
    const { to, base, path, body, signer, isInvoke } = await this.api(operation, inputJson);
    const url = new URL(`${base.origin}${base.pathname.replace(/\/+$/, "")}${path}`);
    const signed = (await signer?.headersFor(url, body)) ?? {};
    const reply = await this.post(url, signed, body, signal).catch((cause) => Promise.reject(noReply(to, cause)));
    const json = jsonIn(reply.body) ?? {};
    // A function that crashed or timed out is a 200 with no outcome, and may have written first.
    const outcome = outcomeOf(reply.status === 200 && (isInvoke ? json.result : json), json.error);
    if (outcome) return outcome;
    if (reply.status === 403 && signer?.learnTime(signed, reply.headers.date))
      throw new TenureError("UNAVAILABLE", "the signature was refused because this machine's clock is wrong");
    const said = [reply.headers["x-amzn-errortype"], reply.body].filter(Boolean).join(": ");
    // Lambda's 409 is a function that is still being created or updated.
    throw foreignReply(to, reply.status, said, isInvoke ? { 409: "UNAVAILABLE" } : { 404: "UNKNOWN_OPERATION" });
  }

  close(): void {
    for (const agent of Object.values(this.agents)) agent.destroy();
  }

  private post(url: URL, signed: Record<string, string>, body: string, signal: AbortSignal): Promise<Reply> {
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      const { httpAgent, httpsAgent } = this.agents;
      const [protocol, agent] = url.protocol === "https:" ? [https, httpsAgent] : [http, httpAgent];
      const headers = { "content-type": "application/json", ...signed };
      const request = protocol.request(url, { method: "POST", headers, agent, signal }, (response) => {
        const { statusCode: status = 0, headers } = response;
        text(response).then((body) => resolve({ status, headers, body }), reject);
      });
      request.on("error", reject).end(body);
    });
  }
}
