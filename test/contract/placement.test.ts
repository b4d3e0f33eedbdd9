import fc from "fast-check";
import { expect, test } from "vitest";
import { place } from "../../shared/contract/placement.ts";

const node = (nodeId, fields = {}) => ({ nodeId, state: "alive", ...fields });
const runs = (prefix, weight) => ({ runs: { sessions: [{ prefix, weight }] } });
const idsFor = (thing, nodes) => place(thing, nodes).map(({ node }) => node.nodeId);
const room = { kind: "session", key: "room:1" };

test("a session goes only to a node that runs it and is staying, and to a cordoned one only if there is no other", () => {
  const unable = [
    node("silent"),
    node("calls", runs("call:")),
    node("late", { ...runs("room:"), state: "late" }),
    node("evicted", { ...runs("room:"), evictedAt: 1 }),
    node("leaving", { runs: { ...runs("room:").runs, leaving: true } }),
  ];
  const cordoned = node("cordoned", { ...runs("room:"), cordoned: true });
  expect(idsFor(room, unable)).toEqual([]);
  expect(idsFor(room, [...unable, cordoned])).toEqual(["cordoned"]);
  expect(idsFor(room, [...unable, cordoned, node("all", runs(""))])).toEqual(["all"]);
  expect(idsFor({ ...room, kind: "record" }, unable)).toEqual(["silent", "calls"]);
});

test("the shares add up to the amount, and leave those that get any level, and below the rest", () => {
  const loads = fc.array(fc.tuple(fc.nat(1000), fc.integer({ min: 1, max: 100 })), { minLength: 1, maxLength: 20 });
  const property = fc.property(loads, fc.integer({ min: 1, max: 5000 }), (loads, amount) => {
    const nodes = loads.map(([records, weight], id) => node(id, { ...runs("room:", weight), load: { records } }));
    const takers = place(room, nodes, { amount });
    const levelOf = ({ load, share, weight }) => (load + share) / weight;
    const level = Math.min(...takers.map(levelOf));
    expect(takers.reduce((sum, { share }) => sum + share, 0)).toBeCloseTo(amount);
    for (const taker of takers) if (taker.share > 0) expect(levelOf(taker)).toBeCloseTo(level);
  });
  fc.assert(property, { seed: 1 });
});
