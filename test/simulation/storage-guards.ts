/** The guards of storage, timers and `serial`. */
import type { Guard } from "./guard.ts";

const SPILL =
  "  if (spill && !isRepeat) await putParts(call, primaryKey, requireNext(call, first?.item, next), spill);\n";
const RETIRING = "  await retireRuns(call, primaryKey, next.dropped, item);\n";
const RECEIPT = `  if (spill.reserve !== undefined)
    await writeSurely(records, deadline, receiptKey(name), reserving(name, spill.reserve, call.now()));
`;
const PARTS = "  await records.putAll(deadline, items);\n";

const guards: Guard[] = [
  {
    name: "the wait of a run's result for its commit",
    edits: [["client/sessions/sessions.ts", "await gate.session.journal.owedStored();", ";"]],
    seed: 10,
  },
  {
    name: "the wait of a reply for its commit",
    edits: [["http/output-gate.ts", "if (!journal || (held === 0 && !journal.isOwing))", "if (true)"]],
    seed: 10,
    needs: ["serve a request"],
  },
  {
    name: "the commit of lazy changes before a move",
    edits: [["client/sessions/lifecycle.ts", "if (!this.stored || this.journal?.isSettled) return;", "return;"]],
    seed: 10,
    needs: ["skew in bound", "hand a session over"],
  },
  {
    name: "the token in a commit's condition",
    edits: [["server/store/storage-writes.ts", 'equals("token", commit.token), follows)', "follows)"]],
    seed: 38,
    needs: ["move a session from outside"],
  },
  {
    name: "the version in a commit's condition",
    edits: [["server/store/storage-writes.ts", "), follows)", "))"]],
    seed: 38,
  },
  {
    name: "a spill before its commit",
    edits: [
      ["server/rules/storage/commits.ts", SPILL, ""],
      ["server/rules/storage/commits.ts", RETIRING, SPILL + RETIRING],
    ],
    seed: 3,
    needs: ["spills"],
  },
  {
    name: "a receipt before its parts",
    edits: [
      ["server/rules/storage/parts.ts", RECEIPT, ""],
      ["server/rules/storage/parts.ts", PARTS, PARTS + RECEIPT],
    ],
    seed: 3,
    needs: ["spills"],
  },
  {
    name: "a receipt's entry in the index by due time",
    edits: [["server/store/part-item.ts", ', duePk, dueSk: storedOr("dueSk", dueSk) }', " }"]],
    seed: 8,
    needs: ["spills"],
  },
  {
    name: "the tidying's look at what the record names",
    edits: [["server/store/storage-writes.ts", "if (namesRun(item, runId)) return false;", ""]],
    seed: 3,
    needs: ["spills"],
  },
  {
    name: "an idle session's entry in the index by due time",
    edits: [["server/store/storage-writes.ts", "const soonest =", "if (isIdle) return noDueEntry;\n  const soonest ="]],
    seed: 26,
    needs: ["timers", "idleness"],
  },
  {
    name: "a running session's entry in the index by due time",
    edits: [
      ["server/store/storage-writes.ts", "const soonest =", "if (!isIdle) return noDueEntry;\n  const soonest ="],
    ],
    seed: 156,
    needs: ["timers"],
  },
  {
    name: "the wait for onTimer before its timer is deleted",
    edits: [["client/sessions/ringer.ts", '=== "function") await result;', '=== "function") result.catch(() => {});']],
    seed: 123,
    needs: ["timers"],
  },
  {
    name: "a timer's turn in a serial session",
    edits: [
      [
        "client/sessions/ringer.ts",
        "const { serial, settings } = this.home;",
        "const { settings } = this.home, serial = null;",
      ],
    ],
    seed: 22,
    needs: ["timers", "serial"],
  },
];

export const storageGuards: Guard[] = guards.map(({ needs = [], ...guard }) => ({
  ...guard,
  needs: ["storage", ...needs],
}));
