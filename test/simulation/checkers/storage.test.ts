import { expect, test } from "vitest";
import { emptyHistory } from "../history.ts";
import { check } from "./index.ts";
import { linearizable } from "./linearizable.ts";
import { NEVER } from "./models.ts";
import { namedPartsExist, nothingLeftBehind } from "./parts.ts";
import { allOrNothing, lazyChangesMove, storedBeforeSent, timersAreNotDropped } from "./storage.ts";
import { ringsInTime, serialWorkTakesTurns } from "./work.ts";

const historyOf = (parts) => ({ ...emptyHistory(), areKept: true, ...parts });
const stay = (token, at, ledger, parts = {}) => ({
  ...{ node: `a/${token}`, key: "k", token, at, ...parts },
  storage: { loaded: {}, groups: [], outputs: [], rings: [], turns: [], ...ledger },
});
const effect = (at, before, after) => ({ at, kind: "record", key: "k", call: 0, before, after });

const groups = [
  { at: 10, changes: { mark: "one", a: "1", b: "1" } },
  { at: 20, changes: { mark: "two", a: "2", b: null } },
];
const [one, two] = [groups[0].changes, { mark: "two", a: "2" }];
const showing = (owed, parts = {}) => stay(1, 0, { groups, outputs: [{ at: 30, owed, seen: 2 }] }, parts);
const loading = (first, loaded, parts = {}) => historyOf({ stays: [first, stay(5, 25, { loaded })], ...parts });
const reading = (start, contents) => ({ key: "k", start, end: start + 5, contents });
const read = (first, ...readings) => historyOf({ stays: [first], readings });
const emptiedBy = (operation, expiresAt = NEVER) => ({
  calls: [{ operation, input: {} }],
  effects: [effect(22, { revision: 2, expiresAt }, { revision: 3 })],
});
const committed = (token) => ({
  calls: [{ input: { commits: [{ primaryKey: "k", token }] } }],
  commits: [effect(1, { token: 5 }, { token: 5 })],
});

const timed = [{ at: 10, changes: { mark: "one", "timer:x": "110" }, waits: { x: 100 } }];
const ring = { at: 110, name: "x", after: 1, doneAfter: 1 };
const ringing = (rings, groups = timed) => stay(1, 0, { groups, rings });
const rung = (...ledger) => historyOf({ stays: [ringing(...ledger)], clockErrorMs: 5 });
const setAgain = [...timed, { at: 120, changes: { mark: "two", "timer:x": "110" } }];
const turns = (first, second) =>
  historyOf({
    isSerial: true,
    stays: [
      stay(1, 0, {
        turns: [
          { root: "1", at: 0, endedAt: 10, isWhole: true, ...first },
          { root: "2", at: 9, ...second },
        ],
      }),
    ],
  });

const receipt = (at, reserved = 1) => ({ at, stem: "kr", exists: true, receipt: { key: "k", run: "r", reserved } });
const part = (at, exists = true, part = 0) => ({ at, stem: "kr", part, exists });
const noReceipt = (at) => ({ at, stem: "kr", exists: false });
const naming = (at, expiresAt = NEVER) => effect(at, {}, { expiresAt, runs: [{ id: "r", parts: 1 }] });
const owned = (at, parts = {}) => effect(at, {}, { expiresAt: NEVER, token: 1, ...parts });
const table = (runWrites, commits = [], tidiedAt = undefined) => historyOf({ runWrites, commits, tidiedAt });
const run = [receipt(1), part(2)];

test.for([
  ["a result that the next owner lacks", storedBeforeSent, loading(showing(1), one), loading(showing(2), one)],
  [
    "a result that a later reader lacks",
    storedBeforeSent,
    read(showing(2), reading(29, one)),
    read(showing(2), reading(31, one)),
  ],
  [
    "storage that is emptied with no delete",
    storedBeforeSent,
    loading(showing(2), {}, emptiedBy("deleteRecord")),
    loading(showing(2), {}, emptiedBy("claimRecord")),
  ],
  [
    "storage that expires although it is kept",
    storedBeforeSent,
    loading(showing(2), {}, { ...emptiedBy("claimRecord", 21), areKept: false }),
    loading(showing(2), {}, emptiedBy("claimRecord", 21)),
  ],
  [
    "a result that a later group does not follow",
    storedBeforeSent,
    ...[two, one].map((loaded) =>
      historyOf({
        stays: [showing(2), stay(1, 25, { loaded, groups: [{ changes: { mark: "three" } }] })],
        readings: [reading(50, { ...loaded, mark: "three" })],
      }),
    ),
  ],
  [
    "a lazy change that a move leaves behind",
    lazyChangesMove,
    ...["outage", "move"].map((kind) => loading(showing(1, { left: { at: 40, kind } }), one)),
  ],
  ["half of a group", allOrNothing, loading(showing(0), two), loading(showing(0), { ...two, b: "1" })],
  ["values with no group", allOrNothing, loading(showing(0), {}), loading(showing(0), { a: "1" })],
  [
    "a former owner's group that turns up",
    allOrNothing,
    ...[one, two].map((contents) => loading(showing(0), one, { readings: [reading(50, contents)] })),
  ],
  [
    "a reader that goes back",
    allOrNothing,
    ...[44, 46].map((start) => read(showing(0), reading(40, two), reading(start, one))),
  ],
  [
    "storage that outlasts a delete",
    allOrNothing,
    ...[{}, one].map((loaded) => loading(showing(0), loaded, emptiedBy("deleteRecord"))),
  ],
  ["a commit with an old token", allOrNothing, historyOf(committed(5)), historyOf(committed(1))],
  ["a damaged load", allOrNothing, historyOf({}), historyOf({ damagedLoads: ['"k" cannot be loaded'] })],
  [
    "a timer that goes although its hook did not resolve",
    timersAreNotDropped,
    ...[ring, { ...ring, doneAfter: undefined }].map((each) => loading(ringing([each]), { mark: "one" })),
  ],
  [
    "a timer that goes without its hook's changes",
    timersAreNotDropped,
    ...[1, 2].map((doneAfter) => loading(ringing([{ ...ring, doneAfter }]), { mark: "one" })),
  ],
  [
    "a timer that goes although it was set again",
    timersAreNotDropped,
    ...["one", "two"].map((mark) => loading(ringing([ring], setAgain), { mark })),
  ],
  ["an early ring", ringsInTime, rung([{ ...ring, at: 104 }]), rung([{ ...ring, at: 103 }])],
  [
    "the ring of a deleted timer",
    ringsInTime,
    ...[1, 2].map((after) => rung([{ ...ring, after }], [...timed, { changes: { "timer:x": null } }])),
  ],
  ["a wait that is cut short", ringsInTime, ...[16, 17].map((at) => rung([], [{ ...timed[0], at }]))],
  ["work that begins too soon", serialWorkTakesTurns, turns({}, { at: 10 }), turns({}, {})],
  ["overlap that is not nested", serialWorkTakesTurns, turns({}, { root: "1" }), turns({}, {})],
  ["overlap with work that was not cut off", serialWorkTakesTurns, turns({ isWhole: false }, {}), turns({}, {})],
  ["a commit before its part", namedPartsExist, table(run, [naming(3)]), table(run, [naming(1.5)])],
  [
    "a part that is deleted while it is named",
    namedPartsExist,
    ...[4, 6].map((expiresAt) => table([...run, part(5, false)], [naming(3, expiresAt)])),
  ],
  ["a part before its receipt", nothingLeftBehind, table(run), table([part(1), receipt(2)])],
  ["a part beyond its receipt", nothingLeftBehind, ...[2, 1].map((n) => table([receipt(1, n), part(2, true, 1)]))],
  [
    "a receipt that goes before its part",
    nothingLeftBehind,
    table([...run, part(3, false), noReceipt(4)], [], 9),
    table([...run, noReceipt(3), part(4, false)], [], 9),
  ],
  ["a run that nothing names", nothingLeftBehind, table(run, [naming(3)], 9), table(run, [], 9)],
  ...[{ token: 2 }, { idle: true }].map((after) => [
    `an unnamed run whose record ${after.idle ? "is idle" : "has another token"}`,
    nothingLeftBehind,
    ...[{}, after].map((last) => table(run, [owned(0), owned(3, last)], 9)),
  ]),
  ["the run of an expired record", nothingLeftBehind, table(run, [naming(3, 10)], 9), table(run, [naming(3, 8)], 9)],
])("%s is found, and its nearest good history passes", ([, checker, good, bad]) => {
  expect([...checker(good)]).toEqual([]);
  expect([...checker(bad)]).not.toEqual([]);
});

const node = { nodeId: "a", epoch: 1 };
const record = (parts) => ({
  ...{ primaryKey: "k", revision: 5, sequence: 1, expiresAt: 60_000, attributes: {}, additionalKeys: [] },
  ...{ owner: { ...node, token: 5 }, ...parts },
});
const calls = (operation, input, result, shown) =>
  [
    { operation: "createRecord", input: { primaryKey: "k", node }, result: { record: record({}) } },
    { operation, input, result: { results: [{ primaryKey: "k", ...result }] } },
    { operation: "retrieveRecord", input: { primaryKey: "k" }, result: { record: record(shown) } },
  ].map((call, id) => ({ id, start: 10 * id, end: 10 * id + 5, ...call }));

test("only a commit that keeps its record takes a revision, and only with the record's token", () => {
  const isLegal = (commit, shown) =>
    linearizable(historyOf({ calls: calls("commitStorage", { commits: [{ primaryKey: "k", ...commit }] }, {}, shown) }))
      .length === 0;
  const kept = { revision: 6, expiresAt: NEVER };
  expect([isLegal({ token: 5 }, {}), isLegal({ token: 5, keep: true }, kept)]).toEqual([true, true]);
  expect([isLegal({ token: 5 }, kept), isLegal({ token: 4, keep: true }, kept)]).toEqual([false, false]);
});

test("a timer may take a session from a live owner only if it is idle", () => {
  const woken = { revision: 6, sequence: 2, owner: { nodeId: "b", epoch: 1, token: 6 } };
  const all = calls("wakeSessions", { primaryKeys: ["k"], toNodeId: "b", requestId: "w" }, { woken: true }, woken);
  const broken = (idle) => {
    const before = { revision: 5, token: 5, owner: "a/1", expiresAt: 60_000 };
    const waking = { ...effect(12, { ...before, idle }, { revision: 6, token: 6 }), call: 1 };
    return check(historyOf({ calls: all, effects: [effect(2, undefined, before), waking] })).map(
      ({ promise }) => promise,
    );
  };
  expect([broken(true), broken(false)]).toEqual([[], ["Fence first"]]);
});
