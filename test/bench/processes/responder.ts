/** Grants every claim and renewal, in the contract's shapes. The real stack would take minutes over 100,000 of them. */
import { createServer } from "node:http";
import { json } from "node:stream/consumers";
import { listenOnLoopback } from "../../../infra/loopback/loopback.ts";
import { defaults } from "../../../shared/contract/limits.ts";
import { type OperationName, operations } from "../../../shared/contract/operations.ts";
import { serve } from "./serve.ts";

type Input = { primaryKey: string; ttlMs: number; expectedRevision?: number };

const node = { cluster: defaults.cluster, nodeId: "holder", epoch: 1 };
const firstRevision = Date.now() * 1000;
const checked = new Set<OperationName>();
const renewalsBySecond = new Map<number, number>();
let answersRenewals = true;
let isSilent = false;

function recordFor({ primaryKey, ttlMs, expectedRevision }: Input, now: number): object {
  return {
    primaryKey,
    additionalKeys: [`sip:from-${primaryKey}`, `sip:to-${primaryKey}`],
    sequence: 1,
    revision: expectedRevision === undefined ? firstRevision : expectedRevision + 1,
    owner: { ...node, token: firstRevision, viewId: 1, since: firstRevision / 1000 },
    previousOwner: null,
    ownerUris: ["http://10.20.30.40:8080"],
    attributes: { state: "answered" },
    updatedAt: now,
    expiresAt: now + ttlMs,
  };
}

function answer(operation: OperationName, input: Input, now: number): object {
  const term = { viewId: 1, expiresAt: now + defaults.heartbeatTimeoutMs, notices: 0 };
  switch (operation) {
    case "getConfig":
      return { defaultTtlMs: defaults.ttlMs, clockSkewMs: defaults.clockSkewMs, limits: {} };
    case "joinCluster":
      return { node, joinedAt: now, ...term };
    case "heartbeat":
      return { missed: false, ...term };
    case "updateNode": {
      const times = { joinedAt: now, lastHeartbeatAt: now, expiresAt: term.expiresAt };
      return { node: { ...node, uris: [], state: "alive", ...times }, viewId: 1 };
    }
    case "listNodes":
      return { nodes: [], viewId: 1 };
    case "retrieveRecordsByOwner":
      return { records: [] };
    case "claimRecord":
      return { outcome: "CREATED", owned: true, record: recordFor(input, now) };
    case "updateRecord": {
      const second = Math.floor(now / 1000);
      renewalsBySecond.set(second, (renewalsBySecond.get(second) ?? 0) + 1);
      return { record: recordFor(input, now) };
    }
    default:
      throw new Error(`the responder does not serve ${operation}`);
  }
}

const server = createServer(async (request, response) => {
  const operation = request.url?.split("/").at(-1) as OperationName;
  const input = (await json(request).catch(() => undefined)) as Input | undefined;
  if (!input) return void response.destroy();
  if (isSilent || (operation === "updateRecord" && !answersRenewals)) return;
  const now = Date.now();
  const result = { ...answer(operation, input, now), now };
  if (!checked.has(operation)) operations[operation].result.parse(result);
  checked.add(operation);
  response.setHeader("content-type", "application/json").end(JSON.stringify(result));
});

const api = {
  start: () => listenOnLoopback(server, 0),
  ignoreRenewals() {
    answersRenewals = false;
  },
  fallSilent() {
    isSilent = true;
  },
  /** For each whole second between the two times. */
  renewals(from: number, to: number) {
    const first = Math.ceil(from / 1000);
    return Array.from({ length: Math.floor(to / 1000) - first }, (_, at) => renewalsBySecond.get(first + at) ?? 0);
  },
};
export type ResponderApi = typeof api;
serve(api);
