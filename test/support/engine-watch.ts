import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { TABLE_REQUESTS } from "../../infra/local/in-process.ts";
import type { Json } from "./proxy.ts";
import { checkTableRequest } from "./table-check.ts";

/**
 * Checks the requests that a local stack makes of its embedded engine. It sees no replies, and the
 * stack's functions share one access key, so a request passes if any of their policies allows it.
 */
export function watchEngine(endpoint: string) {
  const problems: string[] = [];
  function onRequest(message: Json) {
    if (message.endpoint !== endpoint) return;
    problems.push(...checkTableRequest(undefined, message.target.split(".")[1], JSON.parse(message.body)));
  }
  subscribe(TABLE_REQUESTS, onRequest);
  return { problems, close: () => void unsubscribe(TABLE_REQUESTS, onRequest) };
}
