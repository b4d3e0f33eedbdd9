import { createHash } from "node:crypto";
import { describe, expect, test } from "vitest";
import { bundled } from "../support/bundles.ts";
import { History, type Sighting } from "./checker.ts";
import { runCrashes } from "./run.ts";

/** `npm run test:crash` has twenty, and a control. */
test("nothing that a client saw is lost to a kill and a freeze", { timeout: 180_000 }, async () => {
  const command = `"${process.execPath}" "${bundled("test/crash/server.ts")}"`;
  const { seen, ...report } = await runCrashes({ command, faults: 2, sessions: 2 });
  expect(report).toMatchObject({ lost: 0, torn: 0, stale: 0 });
  expect(Math.min(seen.httpWrites, seen.socketWrites)).toBeGreaterThan(0);
});

describe("the crash test's checker", () => {
  const [one, two] = ["1", "2"].map((value) => createHash("sha1").update(value).digest("hex"));
  const first = { number: 1, id: "a", digests: { x: one, y: one } };
  const second = { number: 2, id: "b", digests: { x: two } };

  test.for<[string, Sighting[], Sighting, (string | null)[], object]>([
    ["passes a true history", [{ number: 0, id: null, digests: {} }, first, second], second, ["a", "b"], {}],
    ["passes the loss of a change that nobody saw", [first], first, ["a"], {}],
    ["finds a write that was forgotten", [{ number: 2, id: "b" }], first, ["a"], { lost: 1 }],
    ["finds a read whose number was given again", [{ ...second, number: 1 }], first, ["a"], { lost: 1 }],
    ["finds a read of half a change", [{ ...second, digests: { x: two, y: one } }], second, ["a", "b"], { torn: 1 }],
    ["finds half a change at the end", [], { ...second, digests: first.digests }, ["a", "b"], { torn: 1 }],
    ["finds a gap in the log", [], second, [null, "b"], { torn: 1 }],
    ["finds a change that was made twice", [], { ...first, number: 2 }, ["a", "a"], { torn: 1 }],
    ["finds a read from the past", [second, first], second, ["a", "b"], { stale: 1 }],
  ])("%s", ([, sightings, last, log, found]) => {
    const history = new History();
    history.sent({ id: "a", values: { x: "1", y: "1" } });
    history.sent({ id: "b", values: { x: "2", y: null } });
    for (const sighting of sightings) history.saw(sighting, history.latest);
    expect(history.judge({ ...last, log })).toEqual({ lost: 0, torn: 0, stale: 0, ...found });
  });
});
