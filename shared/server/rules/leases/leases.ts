/** Acquiring, renewing and releasing. Each writes first, and reads only if its condition fails. */
import { quote, TenureError } from "../../../contract/errors.ts";
import { defaults, historyCovers } from "../../../contract/limits.ts";
import { provided } from "../../store/expression.ts";
import {
  acquiring,
  hasNoListener,
  isInTerm,
  keepingNode,
  type LeaseItem,
  leaseKey,
  leaseOf,
  type NewGrant,
  releasing,
  renewingBound,
  renewingTerm,
  revokedAt,
} from "../../store/lease-item.ts";
import type { NodeItem } from "../../store/node-item.ts";
import type { Call, Rule } from "../call.ts";
import { commit, commitWrite, needing, superseded } from "../commit.ts";
import { fenceIfOverdue, fencesFrom, overdueAt, requireCaller } from "../nodes/liveness.ts";
import { tell } from "../records/telling.ts";
import { standingOf, termOverAt } from "./lease-state.ts";

/** Fence first, and Full term: the term must be over, and only then is the node fenced, if its time is up too. */
async function requireFree(
  call: Call,
  { cluster, holder }: NewGrant,
  item: LeaseItem,
  caller?: NodeItem,
): Promise<void> {
  let freeAt: number;
  if (call.now() < termOverAt(call, item)) {
    ({ freeAt } = await standingOf(call, cluster, item));
  } else {
    const node = keepingNode(item);
    const living = node && (await fenceIfOverdue(call, node, caller, holder));
    if (!living) return;
    freeAt = Math.max(overdueAt(call, living), fencesFrom(caller, call.now()));
  }
  const current = leaseOf(cluster, item);
  const message = `the lease ${quote(current.name)} is held by ${quote(current.holder)}`;
  throw new TenureError("LEASE_HELD", message, { current, retryAfterMs: Math.max(1, freeAt - call.now()) });
}

export const acquireLease: Rule<"acquireLease"> = async (call, input) => {
  const grant = { ...input, cluster: input.node?.cluster ?? input.cluster ?? defaults.cluster };
  const { cluster, name, holder } = grant;
  const { item, laterWrites, byThisCall, mayLandAgain } = await commitWrite<LeaseItem>(call, {
    table: call.records,
    key: leaseKey(grant),
    decide: async (seen) => {
      const caller = input.node && (await requireCaller(call, input.node));
      const granted = seen?.item?.token === undefined ? undefined : seen.item;
      if (granted) await requireFree(call, grant, granted, caller);
      const revision = granted?.revision;
      return needing(revision, { write: acquiring(call.now(), call.settings.clockSkewMs, grant, revision) });
    },
  });
  // Later writes that were only renewals leave this request's grant standing.
  const token = item.revision - laterWrites;
  if (item.token !== token) throw superseded((await standingOf(call, cluster, item)).lease);
  if (byThisCall) call.report({ event: "lease acquired", cluster, name, holder, token });
  // The caller cannot see this hop, and its heartbeat would keep a second grant for good.
  return { lease: leaseOf(cluster, item), mayLandAgain: mayLandAgain || undefined };
};

/** The grant is over, and every write since it began is still in the history. */
function hasEndedInSight(token: number, item: LeaseItem): boolean {
  return item.token !== token && historyCovers(token, item.revision);
}

export const renewLease: Rule<"renewLease"> = async (call, input) => {
  const { cluster, name, token, ttlMs } = input;
  const done = await commit<LeaseItem, LeaseItem>(call, {
    table: call.records,
    key: leaseKey(input),
    decide: async (seen) => {
      const item = seen?.item;
      if (seen && (item?.token !== token || !(await standingOf(call, cluster, item)).lease)) {
        throw new TenureError("LEASE_LOST", `the lease ${quote(name)} is no longer held with token ${token}`);
      }
      if (item && revokedAt(item) !== undefined)
        throw new TenureError("LEASE_LOST", `the lease ${quote(name)} was revoked`, {
          current: leaseOf(cluster, item),
        });
      const now = call.now();
      const expiresAt = now + ttlMs;
      const renewal = { ...input, expiresAt };
      if (item && (item.expiresAt ?? 0) > expiresAt && !(input.bind && item.node?.termOnly)) return { answer: item };
      return {
        write: item?.node ? renewingBound(now, item, renewal) : renewingTerm(now, renewal),
        isRuledOutBy: (later) =>
          hasEndedInSight(token, later) || (later.token === token && (later.expiresAt ?? 0) > expiresAt),
      };
    },
  });
  const item = done.applied ? done.item : done.answer;
  if (item.token !== token) throw superseded((await standingOf(call, cluster, item)).lease);
  return { lease: leaseOf(cluster, item) };
};

export const releaseLease: Rule<"releaseLease"> = async (call, input) => {
  const { cluster, name, token, from } = input;
  const done = await commit<LeaseItem, false>(call, {
    table: call.records,
    key: leaseKey(input),
    decide: async (seen) => {
      const item = seen?.item;
      if (seen && (item?.token !== token || !(item.node || isInTerm(item, call.now())))) return { answer: false };
      if (item?.node?.listens && !from)
        await tell(call, item.node, { kind: "lease", subjects: [{ key: name, token }] });
      const write = provided(item || from ? undefined : hasNoListener, releasing(call.now(), token));
      return { write, isRuledOutBy: (later) => hasEndedInSight(token, later) };
    },
  });
  if (done.applied && done.byThisCall) call.report({ event: "lease released", cluster, name, token });
  return { released: done.applied };
};
