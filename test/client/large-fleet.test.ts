/** Fleets that are larger than a node's few neighbours. */
import { expect } from "vitest";
import { type Fleet, HOUR_MS, SKEW_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";
import { always, hang } from "../support/wire.ts";

async function survivors(fleet: Fleet, count: number) {
  const adopted: string[] = [];
  const members = await Promise.all(times(count, (index) => fleet.member(`n${index}`)));
  for (const { node } of members) node.failover({ onAdopt: ({ primaryKey }) => adopted.push(primaryKey) });
  await fleet.advance(TIMEOUT_MS);
  return { members, adopted };
}

/** It says that it runs a failover, so the others count on it. It never heartbeats. */
async function doomed(fleet: Fleet, nodeId: string, records: number) {
  const { node } = await fleet.raw("joinCluster", { nodeId, runs: { adopts: true } });
  await Promise.all(times(records, (index) => fleet.raw("createRecord", { primaryKey: `${nodeId}-${index}`, node })));
  return node;
}

const keysIn = (members) => members.flatMap(({ wire }) => wire.calls.flatMap(({ input }) => input.primaryKeys ?? []));

test("[slow] twelve survivors share a dead node's records, and each record is tried once", async ({ fleet }) => {
  const { members, adopted } = await survivors(fleet, 12);
  await doomed(fleet, "dead", 120);
  await fleet.advance(2 * TIMEOUT_MS);
  expect({ adopted: adopted.length, tried: keysIn(members).length }).toEqual({ adopted: 120, tried: 120 });
  expect(members.filter((member) => keysIn([member]).length > 0).length).toBeGreaterThan(9);
  const listings = members.map(({ wire }) => wire.calls.filter(({ input }) => "cached" in input).length);
  expect(Math.max(...listings)).toBeLessThanOrEqual(4);
});

test("[scale] when nine nodes in ten die at once, the rest find every one", async ({ fleet }) => {
  const { members, adopted } = await survivors(fleet, 3);
  await Promise.all(times(27, (index) => doomed(fleet, `dead${index}`, 2)));
  await fleet.advance(2 * TIMEOUT_MS);
  expect(Object.values(tally(adopted))).toEqual(times(54, () => 1));
  expect(members.map(({ node }) => node.view.nodes.length)).toEqual([3, 3, 3]);
});

test("[slow] a failover is no later for all the node IDs that have come and gone", async ({ fleet }) => {
  for (const index of times(40, String))
    await fleet.raw("leaveCluster", { node: await doomed(fleet, `gone${index}`, 0) });
  await doomed(fleet, "dead", 10);
  await fleet.advance(TIMEOUT_MS - 1000);
  const adopted = [];
  const { node, wire } = await fleet.member("a");
  // The first sweep of a node that has gone never ends.
  wire.inject(({ input }) => input.nodeId?.startsWith("gone"), hang, always);
  node.failover({ onAdopt: (record) => adopted.push(record) });
  await fleet.advance(1000 + SKEW_MS);
  expect(adopted).toHaveLength(10);
});

test("a sweep that is finished is not repeated, even by a node that joins later", async ({ fleet }) => {
  const first = await fleet.member("first", { heartbeatTimeoutMs: HOUR_MS });
  first.node.failover({ onAdopt() {} });
  await fleet.raw("leaveCluster", { node: await doomed(fleet, "gone", 1) });
  await fleet.advance(2 * HOUR_MS);
  const { node, wire } = await fleet.member("later");
  node.failover({ onAdopt() {} });
  const calls = first.wire.calls.length;
  await fleet.advance(2 * TIMEOUT_MS);
  expect([...wire.calls, ...first.wire.calls.slice(calls)].filter(({ input }) => input.nodeId === "gone")).toEqual([]);
});

test("when a peer leaves, a node does not read its own records again", async ({ fleet }) => {
  const { members } = await survivors(fleet, 2);
  const { wire } = members[1];
  const calls = wire.calls.length;
  await members[0].node.drain();
  await fleet.advance(2 * TIMEOUT_MS);
  expect(wire.calls.slice(calls).filter(({ input }) => input.nodeId === "n1")).toEqual([]);
});

test("a node that is silent for half an hour is fenced, though nobody wants what it has", async ({ fleet }) => {
  await doomed(fleet, "silent", 0);
  await fleet.member("plain", { heartbeatTimeoutMs: HOUR_MS });
  const stateAfter = async (ms: number) => {
    await fleet.advance(ms);
    return (await fleet.raw("getNode", { nodeId: "silent" })).node.state;
  };
  expect([await stateAfter(HOUR_MS / 2 + SKEW_MS), await stateAfter(HOUR_MS)]).toEqual(["late", "fenced"]);
});
