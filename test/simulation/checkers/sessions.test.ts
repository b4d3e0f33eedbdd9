import { expect, test } from "vitest";
import { emptyHistory } from "../history.ts";
import { ownWritesWait, receiversRunIt, told } from "./sessions.ts";
import { cleanHandOver, kept, outageIsNoLoss } from "./state.ts";

const node = { nodeId: "a", epoch: 1 };
const historyOf = (parts) => ({ ...emptyHistory(), sessionKeys: ["k"], areKept: true, ...parts });
const stay = (parts = {}) => ({
  node: "a/1",
  key: "k",
  token: 1,
  life: "",
  at: 0,
  loaded: 0,
  work: [],
  saves: [],
  updates: [],
  process: 1,
  ...parts,
});
const belief = (until) => ({ client: "a", kind: "record", key: "k", token: 1, from: 0, until });
const ending = { at: 100, kind: "record", key: "k", call: 0, before: { token: 1, owner: "a/1" }, after: {} };
const endedBy = (client) => ({ id: 0, client, operation: "deleteRecord", input: {}, start: 90, end: 110 });
const beats = (times) =>
  times.map((at) => ({ client: "a", operation: "heartbeat", input: { node }, result: {}, start: at, end: at + 5 }));

const ownDelete = (parts) => historyOf({ calls: [endedBy("a")], effects: [ending], ...parts });
const override = (until, times) =>
  historyOf({ calls: [endedBy("operator"), ...beats(times)], effects: [ending], beliefs: [belief(until)] });
const work = [{ at: 10, count: 1, isAcknowledged: true }];
const saves = [{ at: 20, done: { at: 30, count: 1 } }];
const left = { at: 40, kind: "move", inDrain: false };
const nesting = (nested, until = 100) =>
  historyOf({
    graceMs: 2000,
    calls: beats([-1000]),
    beliefs: [belief(until)],
    stays: [stay({ work: [{ at: 10, nested }] })],
  });

test.for([
  [
    "a signal that outlasts its own delete",
    ownWritesWait,
    [100, 101].map((until) => ownDelete({ beliefs: [belief(until)] })),
  ],
  [
    "work that begins after it",
    ownWritesWait,
    [100, 101].map((at) => ownDelete({ stays: [stay({ work: [{ at }] })] })),
  ],
  [
    "a move with work unsaved",
    cleanHandOver,
    [saves, []].map((each) => historyOf({ stays: [stay({ work, saves: each, left })] })),
  ],
  [
    "an end with work unsaved, unless the application asked for it",
    cleanHandOver,
    [true, false].map((wasEnded) => historyOf({ stays: [stay({ work, wasEnded, left: { ...left, kind: "end" } })] })),
  ],
  ["nested work that is kept waiting", cleanHandOver, [30, 2030].map((beganAt) => nesting({ askedAt: 30, beganAt }))],
  ["the same, though not after a lost hold", cleanHandOver, [30, 31].map((until) => nesting({ askedAt: 30 }, until))],
  [
    "a save that is stored after its time is up",
    cleanHandOver,
    [undefined, { at: 5830, count: 1 }].map((done) =>
      historyOf({ stays: [stay({ saves: [{ at: 20, asked: { at: 5820, count: 1 }, done }] })] }),
    ),
  ],
  [
    "a move to a node that does not run the session",
    receiversRunIt,
    ["b", "c"].map((toNodeId) =>
      historyOf({
        strangers: { b: ["other"], c: ["k"] },
        calls: [{ ...endedBy("a"), operation: "transferRecords", input: { toNodeId } }],
        effects: [ending],
        stays: [stay({ left })],
      }),
    ),
  ],
  [
    "an arrival that misses the save",
    cleanHandOver,
    [1, 0].map((loaded) => historyOf({ stays: [stay({ saves }), stay({ at: 50, loaded })] })),
  ],
  [
    "a save that lands on later work",
    cleanHandOver,
    [35, 25].map((at) =>
      historyOf({ stays: [stay({ saves, work: [{ at: 22, count: 2 }], updates: [{ at, count: 2 }] })] }),
    ),
  ],
  [
    "a drain that hides a failed save",
    cleanHandOver,
    [["k"], []].map((unsaved) =>
      historyOf({
        stays: [stay({ work, saves: [{ at: 20 }], left: { ...left, inDrain: true } })],
        drains: [{ node: "a/1", at: 15, unsaved }],
      }),
    ),
  ],
  [
    "a stored session that begins afresh with no delete",
    kept,
    [[{ ...ending, at: 40, after: { revision: 2 } }], []].map((effects) =>
      historyOf({ effects, stays: [stay({ saves }), stay({ at: 50, token: 3, life: "new" })] }),
    ),
  ],
  [
    "an outage with no save, unless the process was paused",
    outageIsNoLoss,
    [true, false].map((wasPaused) =>
      historyOf({ stays: [stay({ work, wasPaused, left: { ...left, kind: "outage" } })] }),
    ),
  ],
  [
    "an outage whose last save is forgotten",
    outageIsNoLoss,
    [1, 0].map((loaded) =>
      historyOf({
        stays: [
          stay({ work, saves: [{ at: 20, asked: { at: 20, count: 1 } }], left: { ...left, kind: "outage" } }),
          stay({ at: 50, loaded }),
        ],
      }),
    ),
  ],
  [
    "the same, though not a save whose time was up",
    outageIsNoLoss,
    [5020, 5019].map((at) =>
      historyOf({
        stays: [
          stay({ work, saves: [{ at: 20, asked: { at, count: 1 } }], left: { ...left, kind: "outage" } }),
          stay({ at: 6000 }),
        ],
      }),
    ),
  ],
  ["a calm node that is told late", told, [2900, 3100].map((until) => override(until, [500, 1500, 2500]))],
  ["the same, though not one that was cut off", told, [[500], [500, 1500, 2500]].map((times) => override(9000, times))],
  [
    "a moved session that never arrives, unless the node's own last save of it still hangs",
    told,
    [undefined, 200].map((endedAt) =>
      historyOf({
        calls: [{ ...endedBy("operator"), operation: "transferRecords" }, ...beats([500, 1500, 2500])],
        effects: [{ ...ending, after: { token: 2, owner: "a/1", expiresAt: 60_000 } }],
        stays: [stay({ saves: [{ at: 20, endedAt }] })],
      }),
    ),
  ],
])("a checker rejects %s", ([, checker, [good, bad]]) => {
  expect([...checker(good)]).toEqual([]);
  expect([...checker(bad)]).toHaveLength(1);
});
