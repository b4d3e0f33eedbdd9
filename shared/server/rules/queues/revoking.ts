/** Full term: revoking ends nothing. It has the holder told, and refuses its renewals, so the grant ends soon by itself. */
import { quote, TenureError } from "../../../contract/errors.ts";
import type { ValidInput } from "../../../contract/operations.ts";
import type { Lease, Ticket } from "../../../contract/shapes.ts";
import { chunksOf } from "../../../runtime/concurrency.ts";
import { keepingNode, type LeaseItem, leaseKey, leaseOf, revokedAt, revoking } from "../../store/lease-item.ts";
import { ifNotDead } from "../../store/node-item.ts";
import { entriesOf, queueKey, ticketOf } from "../../store/queue-item.ts";
import { revokingTickets, SLOTS_PER_WRITE } from "../../store/queue-writes.ts";
import type { Call, Rule } from "../call.ts";
import { commit, writeSurely } from "../commit.ts";
import { standingOf } from "../leases/lease-state.ts";
import { describeNode, readNode } from "../nodes/liveness.ts";
import { tell } from "../records/telling.ts";
import { overAt } from "./queue-place.ts";
import { readQueue } from "./tickets.ts";

type Revocation = ValidInput<"revokeLease">;

/** A heartbeat knows nothing of the leases that it keeps. So their node must be told, or else be on its way out. */
async function tellKeepingNode(call: Call, lease: Lease, item: LeaseItem): Promise<void> {
  const node = keepingNode(item);
  if (!node) return;
  if (node.listens)
    return void (await tell(call, node, { kind: "lease", subjects: [{ key: lease.name, token: lease.token }] }));
  const living = ifNotDead(await readNode(call, node), node.epoch);
  if (!living || living.evictedAt !== undefined) return;
  const message = `${quote(lease.name)} is kept by ${describeNode(node)}, which cannot be told; evict that node first`;
  throw new TenureError("LEASE_HELD", message, { current: lease });
}

async function revokeGrant(call: Call, input: Revocation): Promise<{ lease: Lease | null; freeAt: number }> {
  const { cluster, name } = input;
  const key = leaseKey(input);
  const first = await call.records.get<LeaseItem>(call.deadline, key);
  const token = input.token ?? first?.token;
  const done = await commit<LeaseItem, LeaseItem | undefined>(call, {
    table: call.records,
    key,
    seen: { item: first },
    decide: async (seen) => {
      const item = seen?.item;
      if (!item || token === undefined || item.token !== token) return { answer: undefined };
      // A late node's lease cannot be seen, but would come back with the node.
      const { freeAt, nodeState } = await standingOf(call, cluster, item);
      if (freeAt <= call.now() && !(keepingNode(item) && nodeState === "late")) return { answer: undefined };
      if (revokedAt(item) !== undefined) return { answer: item };
      await tellKeepingNode(call, leaseOf(cluster, item), item);
      return { write: revoking(call.now(), token) };
    },
  });
  const item = done.applied ? done.item : done.answer;
  if (item?.token === undefined || revokedAt(item) === undefined) return { lease: null, freeAt: 0 };
  if (done.applied && done.byThisCall) call.report({ event: "lease revoked", cluster, name, token: item.token });
  return { lease: leaseOf(cluster, item), freeAt: (await standingOf(call, cluster, item)).freeAt };
}

/** The one with the token, even if it is waiting, or else all that hold the lock. */
async function revokeTickets(call: Call, input: Revocation): Promise<{ tickets: Ticket[]; freeAt: number }> {
  const { cluster, name } = input;
  const item = await readQueue(call, input);
  if (!item) return { tickets: [], freeAt: 0 };
  const now = call.now();
  const chosen = entriesOf(item).filter(
    (entry) =>
      entry.expiresAt > now && (input.token ?? (ticketOf(cluster, item, entry).granted && entry.token)) === entry.token,
  );
  const tickets: Ticket[] = [];
  let freeAt = 0;
  for (const chunk of chunksOf(chosen, SLOTS_PER_WRITE)) {
    let entries = chunk;
    // Each refusal means that one of them has gone.
    while (entries.length > 0) {
      call.hasWritten();
      const written = await writeSurely(call.records, call.deadline, queueKey(input), revokingTickets(now, entries));
      const tokens = new Set(entries.map(({ token }) => token));
      entries = entriesOf(written ?? (await readQueue(call, input))).filter(({ token }) => tokens.has(token));
      if (written) break;
    }
    for (const entry of entries) {
      call.report({ event: "lease revoked", cluster, name, token: entry.token });
      tickets.push(ticketOf(cluster, item, entry));
      freeAt = Math.max(freeAt, overAt(call, entry));
    }
  }
  return { tickets, freeAt };
}

export const revokeLease: Rule<"revokeLease"> = async (call, input) => {
  const { lease, freeAt: leaseFreeAt } = await revokeGrant(call, input);
  const { tickets, freeAt } = await revokeTickets(call, input);
  return { lease, tickets, retryAfterMs: Math.max(0, Math.max(leaseFreeAt, freeAt) - call.now()) };
};
