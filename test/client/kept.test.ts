/** Kept, as an application sees it. */
import { expect } from "vitest";
import { pair, server } from "../support/counters.ts";
import { type Fleet, HOUR_MS, TIMEOUT_MS, httpTest as test } from "../support/fleet.ts";

const YEAR_MS = 366 * 24 * HOUR_MS;

/** Nobody is running meanwhile. */
async function stopFor(fleet: Fleet, ms: number, ...servers) {
  for (const { node } of servers) await fleet.run(node.drain());
  await fleet.advance(ms);
}

test("a session that went idle has its state, and its additional keys, years later", async ({ fleet }) => {
  const a = await server(fleet, "a", { idleMs: 1000 });
  await a.add("k", { create: { additionalKeys: ["alias"] } });
  await fleet.advanceUntil(() => a.sessions.size === 0);
  await stopFor(fleet, 3 * YEAR_MS, a);
  const b = await server(fleet, "b");
  await fleet.advance(TIMEOUT_MS);
  expect({ woken: b.log, found: await b.node.retrieveRecordsByAdditionalKey("alias") }).toMatchObject({
    woken: [],
    found: [{ primaryKey: "k", kept: true }],
  });
  expect(await b.add("k")).toEqual({ here: true, value: 2 });
});

test("a fleet that was stopped for 61 minutes runs its sessions again, with their state", async ({ fleet }) => {
  const { a, b } = await pair(fleet);
  await Promise.all([a.add("on a"), b.add("on b")]);
  await stopFor(fleet, 61 * 60_000, a, b);
  const c = await server(fleet, "c");
  await fleet.advance(TIMEOUT_MS);
  expect(c.counts()).toEqual({ "on a": 1, "on b": 1 });
});

test.for([undefined, 30 * 24 * HOUR_MS])(
  "an operator's update leaves its life alone, with ttlMs %s",
  async (ttlMs, { fleet }) => {
    const a = await server(fleet, "a", { ttlMs, idleMs: 1000 });
    await a.add("k");
    await fleet.advanceUntil(() => a.sessions.size === 0);
    await stopFor(fleet, 0, a);
    const saved = await a.tenure.retrieveRecord("k");
    expect((await a.tenure.updateRecord(saved, { ownerUris: ["x"] })).record.expiresAt).toBe(saved.expiresAt);
    await fleet.advance(2 * HOUR_MS);
    expect(await (await server(fleet, "b")).add("k")).toEqual({ here: true, value: 2 });
  },
);

test("a session that has stored nothing still expires", async ({ fleet }) => {
  const { node, tenure } = await fleet.member("a");
  const sessions = node.sessions();
  await sessions.run("stray", () => {});
  await sessions.run("stored", (session) => session.update({ attributes: {} }));
  await stopFor(fleet, HOUR_MS, { node });
  expect([await tenure.retrieveRecord("stray"), (await tenure.retrieveRecord("stored"))?.kept]).toEqual([null, true]);
});

test("a kept session is never renewed", async ({ fleet }) => {
  const { node, wire } = await fleet.member("a", { heartbeatTimeoutMs: HOUR_MS });
  const sessions = node.sessions();
  await sessions.run("k", (session) => session.update({ attributes: { n: "1" } }));
  const calls = wire.calls.length;
  await fleet.advance(3 * HOUR_MS);
  expect(wire.operations(calls)).not.toContain("updateRecord");
  expect(await sessions.run("k", ({ isHeld }) => isHeld)).toEqual({ here: true, value: true });
});

test("ending it frees its key, and a program that names a ttlMs has it expire again", async ({ fleet }) => {
  const a = await server(fleet, "a");
  for (const key of ["ended", "expires"]) await a.add(key);
  await stopFor(fleet, 0, a);
  const b = await server(fleet, "b", { ttlMs: 60_000 });
  await b.sessions.run("ended", (session) => session.end());
  expect([(await b.add("ended")).value, (await b.add("expires")).value]).toEqual([1, 2]);
  await stopFor(fleet, 60_000, b);
  expect(await b.tenure.retrieveRecord("expires")).toBeNull();
});
