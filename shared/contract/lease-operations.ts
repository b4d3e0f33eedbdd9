import * as z from "zod/mini";
import {
  batchOf,
  cluster,
  counter,
  flag,
  id,
  inNodesCluster,
  key,
  node,
  paging,
  prefixOf,
  sentBy,
  ttlMs,
} from "./fields.ts";
import { limits } from "./limits.ts";
import { cursor, type Definition, input, result } from "./operation.ts";
import { lease, nodeRef, nodeState, queue, ticket } from "./shapes.ts";

const named = { cluster, name: key };
const grant = z.strictObject({ name: key, token: counter }, { error: "must be an object with name and token" });

export const leaseOperations = {
  acquireLease: {
    summary: "Take a lease for a term, for as long as a node lives, or for the longer of the two.",
    home: "leases",
    access: "use",
    input: () =>
      input({
        cluster: z.optional(id),
        name: key,
        holder: key,
        ttlMs: z.optional(ttlMs),
        node: z.optional(node),
        termOnly: flag,
        ...sentBy,
      }).check(
        z.refine((acquire) => (acquire.ttlMs ?? acquire.node) !== undefined, {
          error: "acquireLease needs ttlMs, node or both",
        }),
        z.refine(({ termOnly, ttlMs }) => !termOnly || ttlMs !== undefined, {
          path: ["termOnly"],
          error: "needs ttlMs",
        }),
        inNodesCluster,
      ),
    result: () => result({ lease, mayLandAgain: z.optional(z.boolean()) }),
    refusals: ["LEASE_HELD", "NODE_FENCED", "SUPERSEDED"],
  },
  renewLease: {
    summary: "Lengthen the term of a lease that is still held.",
    home: "leases",
    access: "use",
    input: () => input({ ...named, token: counter, ttlMs, bind: flag }),
    result: () => result({ lease }),
    refusals: ["LEASE_LOST", "SUPERSEDED"],
  },
  releaseLease: {
    summary: "End the grant that has this token.",
    home: "leases",
    access: "use",
    input: () => input({ ...named, token: counter, ...sentBy }),
    result: () => result({ released: z.boolean() }),
    refusals: [],
  },
  getLease: {
    summary: "Read who holds a lease, who held it before, and when it could be free.",
    home: "leases",
    access: "read",
    input: () => input(named),
    result: () =>
      result({
        lease: z.nullable(lease),
        nodeState: z.nullable(nodeState),
        previousHolder: z.nullable(z.string()),
        /** With no lease, the node that the last one was bound to. `nodeState` is then its state. */
        previousNode: z.optional(nodeRef),
        retryAfterMs: z.int(),
      }),
    refusals: [],
  },
  getLeases: {
    summary: "Read who holds each of up to 100 leases, and when it could be free.",
    home: "leases",
    access: "read",
    batch: true,
    input: () => input({ cluster, names: batchOf(key) }),
    result: () =>
      result({
        leases: z.array(z.object({ name: z.string(), lease: z.nullable(lease), retryAfterMs: z.int() })),
      }),
    refusals: [],
  },
  checkLeases: {
    summary: "Learn which of up to 100 grants are lost.",
    home: "leases",
    access: "read",
    batch: true,
    input: () => input({ cluster, leases: batchOf(grant) }),
    result: () => result({ lost: z.array(z.string()) }),
    refusals: [],
  },
  listLeases: {
    summary: "List a cluster's held leases and its queues, or the held leases that are bound to one node.",
    home: "leases",
    access: "read",
    input: () => input({ cluster, nodeId: z.optional(id), prefix: z.optional(prefixOf(limits.keyBytes)), ...paging }),
    result: () => result({ leases: z.array(lease), queues: z.optional(z.array(queue)), cursor }),
    refusals: [],
  },
  revokeLease: {
    summary: "Tell whoever holds a lease or a fair lock to stop, and let no renewal keep it.",
    home: "leases",
    access: "admin",
    input: () => input({ ...named, token: z.optional(counter) }),
    result: () => result({ lease: z.nullable(lease), tickets: z.array(ticket), retryAfterMs: z.int() }),
    refusals: ["LEASE_HELD"],
  },
} as const satisfies Record<string, Definition>;
