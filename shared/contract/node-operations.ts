import * as z from "zod/mini";
import { batchOf, cluster, counter, flag, heartbeatTimeoutMs, id, integer, node, paging, uris } from "./fields.ts";
import { labels, load, runs, share } from "./fleet-fields.ts";
import { defaults, limits, PROTOCOL } from "./limits.ts";
import { cursor, type Definition, input, result } from "./operation.ts";
import { nodeInfo, nodeRef } from "./shapes.ts";

const named = { cluster, nodeId: id };
/** How many notices the epoch has been sent. Only a node that listens has the count. */
const notices = z.optional(z.int());
const protocol = counter.check(z.lte(PROTOCOL, { error: "is newer than this deployment: deploy Tenure first" }));
const signalError = 'must be the name of a signal, such as "SIGKILL"';
const signal = z.string({ error: signalError }).check(z.regex(/^SIG[A-Z0-9]{1,12}$/, { error: signalError }));
const exit = z.strictObject(
  { status: z.optional(integer(0, 255)), signal: z.optional(signal) },
  { error: "must be an object" },
);
const described = result({ node: z.nullable(nodeInfo) });

export const nodeOperations = {
  joinCluster: {
    summary: "Start a new epoch of a node.",
    home: "nodes",
    access: "use",
    input: () =>
      input({
        cluster,
        nodeId: id,
        uris: z._default(uris, []),
        heartbeatTimeoutMs: z._default(heartbeatTimeoutMs, defaults.heartbeatTimeoutMs),
        listens: flag,
        labels: z.optional(labels),
        runs: z.optional(runs),
        protocol: z.optional(protocol),
      }),
    result: () => result({ node: nodeRef, joinedAt: z.int(), viewId: z.int(), expiresAt: z.int(), notices }),
    refusals: ["NODE_ID_IN_USE", "SUPERSEDED"],
  },
  heartbeat: {
    summary: "Move a node's deadline forward, which keeps everything that it has.",
    home: "nodes",
    access: "use",
    input: () =>
      input({
        node,
        heartbeatTimeoutMs: z.optional(heartbeatTimeoutMs),
        listens: flag,
        load: z.optional(load),
      }),
    result: () => result({ missed: z.boolean(), viewId: z.int(), expiresAt: z.int(), notices }),
    refusals: ["NODE_FENCED"],
  },
  updateNode: {
    summary: "Cordon a node, or change what it says that it runs, and tell its peers.",
    home: "nodes",
    access: "use",
    input: () => input({ node, cordoned: flag, runs: z.optional(runs), turn: z._default(counter, 0) }),
    result: () => result({ node: nodeInfo, viewId: z.int() }),
    refusals: ["NODE_FENCED"],
  },
  sweepNode: {
    summary: "Take one step in clearing up after a node that is silent or dead.",
    home: "leases",
    access: "use",
    batch: true,
    input: () =>
      input({
        node,
        nodeId: id,
        step: z.enum(["announce", "share", "tidy"], { error: 'must be "announce", "share" or "tidy"' }),
        heirs: z._default(batchOf(id), []),
        kind: z.optional(id),
        cleanAsOf: z.optional(counter),
      }),
    result: () => result({ node: z.nullable(nodeInfo), share: z.optional(share) }),
    refusals: ["NODE_FENCED"],
  },
  leaveCluster: {
    summary:
      "End one's own epoch at once, or that of a child that is certainly dead, so that successors need not wait.",
    home: "nodes",
    access: "use",
    input: () => input({ node, settledNotices: z.optional(counter), exit: z.optional(exit) }),
    result: () => result({ left: z.boolean() }),
    refusals: [],
  },
  evictNode: {
    summary: "Refuse a node's heartbeats from now on. It keeps the time that it was promised.",
    home: "nodes",
    access: "admin",
    input: () => input({ ...named, epoch: z.optional(counter), by: z.optional(id) }),
    result: () => described,
    refusals: ["SUPERSEDED"],
  },
  getNode: {
    summary: "Read a node's latest epoch and its state.",
    home: "nodes",
    access: "read",
    input: () => input({ ...named, history: flag }),
    result: () => described,
    refusals: [],
  },
  listNodes: {
    summary: "List a cluster's nodes: all, the overdue, the named, or those that have changed.",
    home: "nodes",
    access: "read",
    input: () =>
      input({
        cluster,
        expiredForMs: z.optional(integer(0, limits.maxExpiredForMs)),
        nodeIds: z.optional(batchOf(id)),
        since: z.optional(counter),
        cached: flag,
        history: flag,
        ...paging,
      }).check(
        z.refine(
          ({ expiredForMs, nodeIds, since }) =>
            [expiredForMs, nodeIds, since].filter((each) => each !== undefined).length < 2,
          {
            error: "listNodes takes only one of expiredForMs, nodeIds and since",
          },
        ),
      ),
    result: () => result({ nodes: z.array(nodeInfo), viewId: z.int(), cursor, isPartial: z.optional(z.boolean()) }),
    refusals: [],
  },
} as const satisfies Record<string, Definition>;
