import fc from "fast-check";
import { describe, expect } from "vitest";
import { movesFor } from "../../shared/client/sessions/rebalancer.ts";
import { counters } from "../support/counters.ts";
import { type Fleet, SKEW_MS, TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";

async function server(fleet: Fleet, nodeId: string, count: number, options = {}) {
  const member = await fleet.member(nodeId);
  const app = counters(member.node, options);
  await Promise.all(times(count, (index) => app.add(`${nodeId}${index}`)));
  return { ...member, ...app };
}

const sizesOf = (servers) => servers.map(({ sessions }) => sessions.size);
const movesIn = (servers) => servers.flatMap(({ log }) => log.filter((line) => line.startsWith("save")));

describe("rebalance", () => {
  test("two servers with 24 sessions become four, with their state, and then nothing moves", async ({ fleet }) => {
    const servers = [];
    for (const [nodeId, count] of Object.entries({ a: 12, b: 12, c: 0, d: 0 }))
      servers.push(await server(fleet, nodeId, count, { rebalance: true }));
    await fleet.advance(4 * TIMEOUT_MS);
    expect(sizesOf(servers)).toEqual([6, 6, 6, 6]);
    expect(tally(servers.flatMap(({ counts }) => Object.values(counts())))).toEqual({ 1: 24 });
    const moves = movesIn(servers).length;
    expect(moves).toBeLessThanOrEqual(15);
    await fleet.advance(4 * TIMEOUT_MS);
    expect(movesIn(servers)).toHaveLength(moves);
  });

  test("follows weight, canMove and maxMovesPerSecond", async ({ fleet }) => {
    const canMove = ({ key }) => key !== "a0";
    const a = await server(fleet, "a", 8, { rebalance: { canMove, maxMovesPerSecond: 1 } });
    const b = await server(fleet, "b", 0, { rebalance: { weight: 3 } });
    await fleet.advanceUntil(() => a.sessions.size < 8);
    await fleet.advance(2500);
    expect(a.sessions.size).toBe(5);
    await fleet.advance(2 * TIMEOUT_MS);
    expect({ sizes: sizesOf([a, b]), kept: a.counts().a0 }).toEqual({ sizes: [2, 6], kept: 1 });
  });

  test("is off by default, skips a cordoned node, and does not send a session straight back", async ({ fleet }) => {
    const a = await server(fleet, "a", 6);
    const [b, c] = [await server(fleet, "b", 0, { rebalance: true }), await server(fleet, "c", 0)];
    await c.node.cordon();
    await fleet.advance(2 * TIMEOUT_MS);
    expect(sizesOf([a, b, c])).toEqual([6, 0, 0]);
    for (const key of Object.keys(a.counts())) await a.sessions.handOver(key, "b");
    await fleet.advance(4 * TIMEOUT_MS);
    expect(sizesOf([a, b, c])).toEqual([0, 6, 0]);
  });

  test("bad options are refused by name", async ({ fleet }) => {
    const { node } = await fleet.member("a");
    for (const bad of [{ weight: 0 }, { weight: 101 }, { maxMovesPerSecond: 0 }, { canMove: 1 }, { wait: 1 }])
      expect(() => node.sessions({ rebalance: bad })).toThrow(Object.keys(bad)[0]);
    expect(() => node.sessions({ rebalance: "yes" })).toThrow("rebalance must be true, false or an object");
  });

  test("no round leaves a receiver with more than its sender", () => {
    const standing = fc.record({ count: fc.nat(500), share: fc.integer({ min: 1, max: 500 }) });
    const property = fc.property(standing, fc.array(standing, { maxLength: 4 }), fc.nat(99), (own, peers, luck) => {
      let left = own.count;
      for (const [at, moves] of movesFor(own, peers, () => luck / 100).entries()) {
        left -= moves;
        if (moves > 0) expect((peers[at].count + moves) / peers[at].share).toBeLessThanOrEqual(left / own.share);
      }
    });
    fc.assert(property, { seed: 1 });
  });
});

test.for(["drain", "crash"])("a %s gives most to the least loaded", async (how, { fleet }) => {
  const [a, b, c] = [await server(fleet, "a", 40), await server(fleet, "b", 30), await server(fleet, "c", 0)];
  await fleet.advance(TIMEOUT_MS);
  await fleet.run(how === "drain" ? a.node.drain() : a.tenure.close());
  await fleet.advance(TIMEOUT_MS + SKEW_MS);
  expect(b.sessions.size + c.sessions.size).toBe(70);
  // A failover splits by hash, so its shares are right only on average.
  expect(Math.abs(b.sessions.size - c.sessions.size)).toBeLessThanOrEqual(how === "drain" ? 0 : 10);
});
