/** Outage is no loss, under default options. */
import { expect } from "vitest";
import { gate, pair, server } from "../support/counters.ts";
import { type Fleet, HOUR_MS, TIMEOUT_MS, httpTest as test } from "../support/fleet.ts";
import { always, everything, hang, throttle } from "../support/wire.ts";

const faults = { refuses: throttle, "is silent": hang };

/** After its first half minute, the time passes at a stroke. */
async function outage(fleet: Fleet, servers, ms: number, fault = hang) {
  for (const { wire } of servers) wire.inject(everything, fault, always);
  await fleet.advance(Math.min(ms, 30_000));
  fleet.clock.advance(Math.max(0, ms - 30_000));
  for (const { wire } of servers) wire.heal();
}

test.for(Object.keys(faults))("nothing is lost while Tenure %s for 30 s", async (fault, { fleet }) => {
  const { a, b } = await pair(fleet);
  for (const _ of [1, 2, 3]) await Promise.all([a.add("on a"), b.add("on b")]);
  await outage(fleet, [a, b], 30_000, faults[fault]);
  expect({ inMemory: a.counts(), losses: a.losses }).toEqual({ inMemory: {}, losses: ["outage"] });
  await fleet.advance(2 * TIMEOUT_MS);
  expect([a.counts(), b.counts(), a.errors, b.errors]).toEqual([{ "on a": 3 }, { "on b": 3 }, [], []]);
});

test("nor in an outage that outlasts a record which had yet to be kept", async ({ fleet }) => {
  const a = await server(fleet, "a");
  await a.add("k", { create: { additionalKeys: ["alias"] } });
  await outage(fleet, [a], 5 * HOUR_MS);
  expect(await fleet.run(a.add("k"))).toEqual({ here: true, value: 2 });
  expect(await a.node.retrieveRecord("k")).toMatchObject({ additionalKeys: ["alias"], kept: true });
});

test("nor in one that outlasts outageGraceMs", async ({ fleet }) => {
  const a = await server(fleet, "a", { outageGraceMs: 5000 });
  await a.add("k");
  await outage(fleet, [a], 30_000);
  expect([a.losses, await fleet.run(a.add("k"))]).toEqual([["outage"], { here: true, value: 2 }]);
});

test("nor if the node was fenced for the sake of some other key", async ({ fleet }) => {
  const [a, b] = [await server(fleet, "a", { prefix: "k" }), await fleet.member("b")];
  await Promise.all([a.add("k"), a.node.claimRecord("other")]);
  await outage(fleet, [a], 30_000);
  expect((await b.node.claimRecord("other")).owned).toBe(true);
  expect([await fleet.run(a.add("k")), a.events]).toEqual([
    { here: true, value: 2 },
    ["suspended", "fenced", "joined"],
  ]);
});

test("nor if a hand-over's save was on its way, or onSave is slower than what is left of the term", async ({
  fleet,
}) => {
  const { opened, open } = gate();
  const { a, b } = await pair(fleet, { onSave: ({ key }) => key === "slow" && opened });
  await Promise.all([a.add("moving"), a.add("slow")]);
  a.wire.inject("updateRecord", hang, always);
  a.sessions.handOver("moving", "b").catch(() => {});
  await fleet.settle();
  await outage(fleet, [a, b], TIMEOUT_MS);
  open();
  await fleet.advance(2 * TIMEOUT_MS);
  expect(a.counts()).toEqual({ moving: 1, slow: 1 });
});

test("work that is stuck is cut off in time for the save", async ({ fleet }) => {
  const a = await server(fleet, "a");
  await a.add("k");
  a.wire.cutOff();
  const stuck = a.sessions.run("k", (session) => session.update({ ownerUris: ["x"] })).catch(() => "not acknowledged");
  await outage(fleet, [a], 30_000);
  expect([await stuck, await fleet.run(a.add("k"))]).toEqual(["not acknowledged", { here: true, value: 2 }]);
});

test("the last save never overwrites a node that took the session, and its loss is reported", async ({ fleet }) => {
  const { a, b } = await pair(fleet);
  for (const _ of [1, 2, 3]) await a.add("k");
  await outage(fleet, [a], 30_000);
  await b.sessions.run("k", (session) => session.update({ attributes: { count: "100" } }));
  await fleet.advance(2 * TIMEOUT_MS);
  expect((await b.node.retrieveRecord("k"))?.attributes).toEqual({ count: "100" });
  expect(a.errors.map(({ message }) => message)).toEqual([expect.stringContaining('last save of "k"')]);
});

test("nor does it bring back a session that was ended meanwhile", async ({ fleet }) => {
  const { a, b } = await pair(fleet);
  await a.add("k");
  a.wire.cutOff();
  await fleet.advanceUntil(() => b.sessions.size === 1);
  await b.sessions.run("k", (session) => session.end());
  await fleet.run(b.node.leave());
  await outage(fleet, [a], 5 * HOUR_MS);
  await fleet.advance(2 * TIMEOUT_MS);
  expect(await a.node.retrieveRecord("k")).toBeNull();
});

test("a heartbeat that is answered at the last moment leaves the session running, with its signal", async ({
  fleet,
}) => {
  const a = await server(fleet, "a");
  const { value: signal } = await a.sessions.run("k", ({ signal, state }) => ++state.count && signal);
  a.wire.inject("heartbeat", hang);
  const answer = a.wire.hold("heartbeat", "reply");
  a.wire.inject("heartbeat", hang, always);
  await fleet.advanceUntil(() => a.log.includes("save k"));
  const waiting = a.add("k");
  await answer();
  a.wire.heal();
  expect([await fleet.run(waiting), signal.aborted, a.events]).toEqual([{ here: true, value: 2 }, false, []]);
});

test.for([
  [2000, []],
  [30_000, ["k"]],
])("a drain that must wait %i ms for Tenure says that %j went unsaved", async ([waitMs, unsaved], { fleet }) => {
  const a = await server(fleet, "a");
  await a.add("k");
  a.wire.inject(everything, throttle, always);
  await fleet.advance(2 * TIMEOUT_MS);
  const draining = a.node.drain();
  await fleet.advance(Math.min(waitMs, 12_000));
  a.wire.heal();
  expect((await fleet.run(draining)).unsaved).toEqual(unsaved);
  expect((await a.tenure.retrieveRecord("k"))?.attributes).toEqual(unsaved.length > 0 ? {} : { count: "1" });
});
