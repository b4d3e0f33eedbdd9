import type * as http from "node:http";
import { type Outcome, printable, TenureError } from "../../contract/errors.ts";
import { type OperationName, routeOf } from "../../contract/operations.ts";
import { droppingIdle, pools } from "../../runtime/pool.ts";
import { abortable } from "../../runtime/signals.ts";
import { notSentInTime, type Outgoing, post } from "./post.ts";
import type { Signer } from "./signer.ts";
import { foreignReply, jsonIn, outcomeOf, type Transport } from "./transport.ts";

/** `to` is what errors call the other end. */
type Post = { to: string; base: URL; path: string; body: string; signer?: Signer; isInvoke?: true };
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
    const outgoing = await abortable(this.prepare(operation, inputJson), signal).catch((error: unknown) => {
      if (signal.aborted) throw notSentInTime();
      if (error instanceof TenureError) throw error;
      throw new TenureError("INTERNAL", `not sent: the request could not be made: ${printable(String(error))}`);
    });
    const { to, headers, signer, isInvoke } = outgoing;
    const reply = await post(outgoing, signal);
    const json = jsonIn(reply.body) ?? {};
    // A function that crashed or timed out is a 200 with no outcome, and may have written first.
    const outcome = outcomeOf(reply.status === 200 && (isInvoke ? json.result : json), json.error);
    if (outcome) return outcome;
    if (reply.status === 403 && signer?.learnTime(headers, reply.headers.date))
      throw new TenureError("UNAVAILABLE", "the signature was refused because this machine's clock is wrong");
    const said = [reply.headers["x-amzn-errortype"], reply.body].filter(Boolean).join(": ");
    // Lambda's 409 is a function that is still being created or updated.
    throw foreignReply(to, reply.status, said, isInvoke ? { 409: "UNAVAILABLE" } : { 404: "UNKNOWN_OPERATION" });
  }

  close(): void {
    for (const agent of Object.values(this.agents)) agent.destroy();
  }

  private async prepare(operation: OperationName, inputJson: string): Promise<Post & Outgoing> {
    const call = await this.api(operation, inputJson);
    const { base, path, body, signer } = call;
    const url = new URL(`${base.origin}${base.pathname.replace(/\/+$/, "")}${path}`);
    const headers = { "content-type": "application/json", ...(await signer?.headersFor(url, body)) };
    return { ...call, url, headers, agent: url.protocol === "https:" ? this.agents.httpsAgent : this.agents.httpAgent };
  }
}
