/** The local HTTP API, logging at the level of a deployment. */
import { subscribe } from "node:diagnostics_channel";
import type { IncomingMessage } from "node:http";
import { type LocalStack, startLocalStack } from "../../../infra/local/stack.ts";
import { serve } from "./serve.ts";

const calls: Record<string, number> = {};
subscribe("http.server.request.start", (message) => {
  const operation = (message as { request: IncomingMessage }).request.url?.split("/").at(-1) ?? "";
  calls[operation] = (calls[operation] ?? 0) + 1;
});

let stack: LocalStack;

const api = {
  async start(dynamodbEndpoint: string) {
    stack = await startLocalStack({ dynamodbEndpoint, logLevel: "INFO" });
    return { url: stack.url, tables: stack.tables };
  },
  skip: (ms: number) => stack.skip(ms),
  /** How often each operation has been called so far. */
  calls: () => calls,
};
export type StackApi = typeof api;
serve(api);
