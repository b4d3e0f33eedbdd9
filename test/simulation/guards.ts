/** The guards that the simulation is shown to need. */
import type { Guard } from "./guard.ts";
import { recoveryGuards } from "./recovery-guards.ts";
import { sessionGuards } from "./session-guards.ts";
import { storageGuards } from "./storage-guards.ts";

export const guards: Guard[] = [
  {
    name: "the fence before an adoption",
    edits: [
      [
        "server/rules/nodes/liveness.ts",
        "return { answer: item };",
        "return { answer: item };\nreturn { answer: undefined };",
      ],
    ],
    seed: 4,
  },
  {
    name: "the wait for skew before a fence",
    edits: [
      ["server/rules/nodes/liveness.ts", "item.expiresAt + call.settings.clockSkewMs", "item.expiresAt"],
      ["server/store/node-writes.ts", "now - clockSkewMs", "now"],
    ],
    seed: 8,
    needs: ["skew at its bound"],
  },
  {
    name: "the wait for skew before a lease is taken",
    edits: [
      ["server/rules/leases/lease-state.ts", "item.expiresAt + call.settings.clockSkewMs", "item.expiresAt"],
      ["server/store/lease-item.ts", "now - clockSkewMs", "now"],
    ],
    seed: 21,
    needs: ["skew at its bound", "use a bare lease"],
  },
  {
    name: "the deadline that only moves forward",
    edits: [["server/store/node-writes.ts", "movesForward, isOnTime", "isOnTime"]],
    seed: 7,
    needs: ["skew at its bound"],
  },
  {
    name: "the refusal of a fenced node's heartbeat",
    edits: [
      [
        "server/store/node-writes.ts",
        'previousExpiresAt: storedOr("expiresAt", 0),\n',
        'previousExpiresAt: storedOr("expiresAt", 0), ended: REMOVE,\n',
      ],
      ["server/store/node-writes.ts", 'all(isNotDead(epoch), missing("evictedAt"))', 'equals("epoch", epoch)'],
    ],
    seed: 30,
  },
  {
    name: "the request history",
    edits: [["server/store/history.ts", "all(notYetApplied, write.condition)", "write.condition"]],
    seed: 1,
  },
  {
    name: "the tombstone",
    edits: [["server/store/record-writes.ts", "ttl: purgeAfter(now),", "ttl: 1,"]],
    seed: 1,
    needs: ["delete", "create"],
  },
  {
    name: "a new key's revision, taken from the clock",
    edits: [["server/store/revision.ts", "now * 1000", "0"]],
    seed: 17,
    needs: ["delete"],
  },
  {
    name: "links before the record",
    edits: [
      ["server/rules/records/linking.ts", "await writeLinks(call.records, call.deadline, set);", ""],
      [
        "server/rules/records/linking.ts",
        "onApplied: same ? expireOld : (item) => discard(call, item.dropped)",
        "onApplied: () => bestEffort(call, writeLinks(call.records, call.deadline, set))",
      ],
    ],
    seed: 5,
    needs: ["look up by key"],
  },
  {
    name: "links that outlast their record",
    edits: [["server/store/links.ts", 'any(missing("links"), lasts)', "undefined"]],
    seed: 235,
    needs: ["update", "create"],
  },
  {
    name: "the lookup's filter",
    edits: [["server/rules/records/lookups.ts", "?.keys?.includes(additionalKey)", ""]],
    seed: 5,
    needs: ["look up by key", "update"],
  },
  {
    name: "the condition of a create",
    edits: [["server/store/record-writes.ts", "condition: not(isLive(at.now))", "condition: undefined"]],
    seed: 1,
    needs: ["create"],
  },
  {
    name: "the compare-and-set of an adoption or a transfer",
    edits: [["server/store/record-writes.ts", "at.now, { expectedRevision: revision }", "at.now, {}"]],
    seed: 1,
  },
  {
    name: "the expiry in a write's condition",
    edits: [
      [
        "server/store/record-writes.ts",
        "all(isLive(now), isOwnedBy(node)",
        'all(not(missing("sequence")), isOwnedBy(node)',
      ],
    ],
    seed: 5,
    needs: ["update", "create"],
  },
  {
    name: "the token in a release's condition",
    edits: [["server/store/lease-item.ts", 'all(equals("token", token), isHeldAt(now)),', "isHeldAt(now),"]],
    seed: 18,
    needs: ["use a bare lease"],
  },
  {
    name: "the function's doubt after an unanswered attempt",
    edits: [["server/rules/commit.ts", "inDoubt.push(decision);", ""]],
    seed: 528,
    needs: ["create", "update"],
  },
  {
    name: "the client's doubt after an unanswered attempt",
    edits: [["client/transport/caller.ts", "inDoubt = true;", ""]],
    seed: 1,
    needs: ["create", "update"],
  },
  {
    name: "counting from the first attempt",
    edits: [
      [
        "client/terms/term.ts",
        "new Countdown(sinceSent, promisedMs - marginMs)",
        "new Countdown(sinceSent, sinceSent.elapsedMs + promisedMs - marginMs)",
      ],
    ],
    seed: 35,
    needs: ["skew in bound", "hold a lease", "hold a record"],
  },
  {
    name: "the wall clock in a countdown",
    edits: [["runtime/countdown.ts", "this.clock.now() - this.wall, ", ""]],
    seed: 28,
    needs: ["skew in bound", "hold a lease"],
  },
  {
    name: "the search for an acquire that landed late",
    edits: [["client/core/orphans.ts", "if (!this.caller.isOpen) return;", "return;"]],
    seed: 7,
    needs: ["hold a lease"],
  },
  {
    name: "a cursor that goes on from the last row shown",
    edits: [
      [
        "server/rules/paging.ts",
        "else return cutShort();",
        "else { position = listing.positionOf(rows[index] as Row); return cutShort(); }",
      ],
      [
        "server/rules/paging.ts",
        "if (entries.length === limit || passedOver",
        "if (entries.length === limit) position = listing.positionOf(waiting[0] as Row);\nif (entries.length === limit || passedOver",
      ],
    ],
    seed: 9,
    needs: ["look up by key", "store"],
  },
  {
    name: "the end of a hold before its node's own write",
    edits: [["client/holds/own-writes.ts", "holds.get(key)?.end();", ""]],
    seed: 3,
    needs: ["skew in bound", "write over a hold"],
  },
  {
    name: "the turn that stops an abandoned write",
    edits: [["client/holds/holds.ts", "turn: ++this.writes", "turn: 1"]],
    seed: 1,
    needs: ["skew in bound", "write over a hold"],
  },
  {
    name: "the shortening of a hold by its node's own update",
    edits: [
      ["client/holds/hold.ts", "if (deadline.remainingMs < this.term.remainingMs) this.term.confirm(deadline);", ""],
      ["client/holds/own-writes.ts", "if (outcome.record) hold?.saw(outcome.record, sinceSent, outcome.now);", ""],
    ],
    seed: 1,
    needs: ["skew in bound", "write over a hold"],
  },
  {
    name: "a partition's signal before its release",
    edits: [
      [
        "client/workers/partitioner.ts",
        "await this.hooks.activate({ partition, ...grant });",
        "await this.hooks.activate({ partition, ...grant, signal: membership.term.signal });",
      ],
    ],
    seed: 8,
    needs: ["skew in bound", "partitions"],
  },
  {
    name: "the release of partitions over a quota",
    edits: [["client/workers/partitioner.ts", "Math.max(0, held.length - quota)", "0"]],
    seed: 37,
    needs: ["skew in bound", "partitions"],
  },
  {
    name: "the rebalancer's rule against a move that would be undone",
    edits: [["client/sessions/rebalancer.ts", "(count + moves) / share > (left - moves) / own.share", "false"]],
    seed: 196,
    needs: ["skew in bound", "rebalance"],
  },
  {
    name: "the listing after a gap in the change log",
    edits: [["client/cluster/roster.ts", "if (viewId > this.viewId && !this.gap) {", "if (false) {"]],
    seed: 37,
    needs: ["large fleet"],
  },
  {
    name: "the watch on a node's neighbours",
    edits: [["client/cluster/lookout.ts", "rank < WATCHERS &&", "false &&"]],
    seed: 1169,
    needs: ["large fleet"],
  },
  {
    name: "the order of a queue's tickets",
    edits: [["server/rules/queues/queue-place.ts", "token < own.token", "token < own.token && token % 2 === 0"]],
    seed: 7,
    needs: ["skew in bound", "hold permits"],
  },
  {
    name: "the turn before a fair lease is asked for",
    edits: [["server/rules/queues/queue-place.ts", "if (isLease && own.fits) {", "if (isLease) {"]],
    seed: 7,
    needs: ["hold a fair lease", "hold a lease"],
  },
  {
    name: "the count of a ticket's own permits against the limit",
    edits: [["server/rules/queues/queue-place.ts", "sum + permits, own.permits)", "sum + permits, 1)"]],
    seed: 7,
    needs: ["skew in bound", "read or write under a lock"],
  },
  {
    name: "the removal of a dead waiter's ticket",
    edits: [["server/rules/queues/queue-place.ts", "expiresAt + call.settings.clockSkewMs", "expiresAt + 1e10"]],
    seed: 4,
    needs: ["locks"],
  },
  {
    name: "the wait for skew before a ticket is removed",
    edits: [["server/rules/queues/queue-place.ts", "expiresAt + call.settings.clockSkewMs", "expiresAt"]],
    seed: 31,
    needs: ["skew at its bound", "hold permits"],
  },
  {
    name: "the term that a revoked lease keeps",
    edits: [
      [
        "server/store/lease-item.ts",
        "changes: { revoked: { token, at: now },",
        "changes: { heldUntil: 0, revoked: { token, at: now },",
      ],
    ],
    seed: 7,
    needs: ["skew in bound", "revoke a lock", "hold a fair lease"],
  },
  {
    name: "the term that a leasing owner asks for",
    edits: [["client/adapters/leasing-holder.ts", "termOnly: true } : { ttlMs };", "termOnly: true } : { ttlMs: 1 };"]],
    seed: 7,
    needs: ["skew in bound", "use leasing"],
  },
  {
    name: "the renewal of a leasing owner's shorter leases",
    edits: [["client/adapters/leasing-holder.ts", "if (node?.epoch !== this.node?.epoch) return;", "return;"]],
    seed: 222,
    needs: ["skew in bound", "use leasing"],
  },
  {
    name: "the report of a leasing owner's missed heartbeat",
    edits: [["client/adapters/leasing-holder.ts", "return !wasLate;", "return true;"]],
    seed: 7,
    needs: ["skew in bound", "use leasing"],
  },
  ...sessionGuards,
  ...recoveryGuards,
  ...storageGuards,
];
