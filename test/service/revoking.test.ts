/** Listing a cluster's leases, and revoking them. */
import { expect } from "vitest";
import { leaseKey } from "../../shared/server/store/lease-item.ts";
import { nameEntry } from "../../shared/server/store/name-index.ts";
import type { Json } from "../support/proxy.ts";
import { bothWays, HOUR_MS, SKEW_MS, TIMEOUT_MS, test, times, type World } from "../support/world.ts";

const name = "job";
const acquire = async (world: World, more = {}) =>
  (await world.call("acquireLease", { name, holder: "a", ttlMs: TIMEOUT_MS, ...more })).lease;
const listed = async (world: World, input = {}) =>
  (await world.list("listLeases", input)).map((each) => each.name).sort();

test("a cluster's held leases are listed by prefix, page by page, with no scan", async ({ world }) => {
  const names = times(40, (index) => `${index % 2 ? "odd" : "even"}/é${index}`);
  for (const each of names) await acquire(world, { name: each });
  await acquire(world, { name: "odd/elsewhere", cluster: "other" });
  await acquire(world, { name: "odd/expired", ttlMs: 1 });
  const { token } = await acquire(world, { name: "odd/released" });
  await world.call("releaseLease", { name: "odd/released", token });
  world.clock.advance(1);
  for (const limit of [1, 7, 100]) expect(await listed(world, { limit })).toEqual(names.toSorted());
  expect(await listed(world, { prefix: "odd/é", limit: 3 })).toEqual(names.filter((each) => each[0] === "o").sort());
  expect(await listed(world, { prefix: "zebra" })).toEqual([]);
  expect(world.proxy.requests.filter(({ action }) => action === "Scan")).toEqual([]);
  const partitions = new Set((await world.items()).map(({ linkPk }) => linkPk));
  expect(partitions.size).toBeGreaterThan(10);
});

test("queues are listed beside the leases, while they have tickets", async ({ world }) => {
  const id = { name, ticketId: "t" };
  await world.call("takeTicket", { ...id, kind: "semaphore", limit: 2, holder: "a", ttlMs: TIMEOUT_MS });
  expect((await world.call("listLeases", {})).queues).toMatchObject([{ name, limit: 2, tickets: [{ holder: "a" }] }]);
  await world.call("releaseTicket", id);
  expect(await world.call("listLeases", {})).toMatchObject({ leases: [], queues: [] });
});

test("a lease that has no entry gets one at its next renewal", async ({ world }) => {
  const { token } = await acquire(world);
  const [{ linkPk: _pk, linkSk: _sk, ...item }] = await world.items();
  await world.put("records", item);
  expect(await listed(world)).toEqual([]);
  await world.call("renewLease", { name, token, ttlMs: HOUR_MS });
  expect(await listed(world)).toEqual([name]);
});

test("an additional key that is the same as a listing's partition confuses neither", async ({ world }) => {
  const { linkPk } = nameEntry("lease", { cluster: "default", name });
  await acquire(world);
  await world.call("createRecord", { primaryKey: "r", additionalKeys: [linkPk] });
  expect({ leases: await listed(world), records: await world.find(linkPk) }).toEqual({
    leases: [name],
    records: ["r"],
  });
});

bothWays((test) => {
  test("a revoked lease cannot be renewed, and is nobody else's before its term is over", async ({ world }) => {
    const { token } = await acquire(world);
    const revoked = await world.call("revokeLease", { name });
    expect(revoked).toMatchObject({ lease: { token, revokedAt: world.clock.now }, retryAfterMs: TIMEOUT_MS + SKEW_MS });
    expect(await world.fail("renewLease", { name, token, ttlMs: HOUR_MS })).toMatchObject({
      code: "LEASE_LOST",
      current: revoked.lease,
    });
    expect((await world.call("checkLeases", { leases: [{ name, token }] })).lost).toEqual([name]);
    world.clock.advance(TIMEOUT_MS + SKEW_MS - 1);
    expect(await world.codeOf("acquireLease", { name, holder: "b", ttlMs: 100 })).toBe("LEASE_HELD");
    world.clock.advance(1);
    const next = await acquire(world);
    expect(next).not.toHaveProperty("revokedAt");
    await world.call("renewLease", { name, token: next.token, ttlMs: HOUR_MS });
  });

  test("with a token, it revokes that grant and no other", async ({ world }) => {
    const { token } = await acquire(world);
    expect((await world.call("revokeLease", { name, token: token - 1 })).lease).toBeNull();
    expect((await world.call("revokeLease", { name: "absent" })).lease).toBeNull();
    await world.call("renewLease", { name, token, ttlMs: HOUR_MS });
  });
});

test("a lease whose node cannot be told is revoked only once that node is evicted", async ({ world }) => {
  const node = await world.join("deaf");
  await acquire(world, { node, ttlMs: undefined });
  expect((await world.fail("revokeLease", { name })).message).toMatch(/cannot be told; evict that node first/);
  expect(
    (await world.items()).find(({ pk }) => pk === leaseKey({ cluster: "default", name }).pk).revoked,
  ).toBeUndefined();
  await world.call("evictNode", { nodeId: "deaf" });
  expect((await world.call("revokeLease", { name })).retryAfterMs).toBe(TIMEOUT_MS + SKEW_MS);
});

test("every holder of a semaphore is revoked, and a waiter only by its token", async ({ world }) => {
  const terms = { name, kind: "semaphore", limit: 20, ttlMs: TIMEOUT_MS } as const;
  const tickets: Json[] = [];
  for (const id of times(22, String))
    tickets.push((await world.call("takeTicket", { ...terms, ticketId: id, holder: id })).ticket);
  expect((await world.call("revokeLease", { name })).tickets).toHaveLength(20);
  expect(await world.codeOf("checkTicket", { name, ticketId: "19", ttlMs: HOUR_MS })).toBe("LEASE_LOST");
  expect((await world.call("checkTicket", { name, ticketId: "20" })).ticket.granted).toBe(false);
  expect((await world.call("revokeLease", { name, token: tickets[21].token })).tickets).toMatchObject([
    { holder: "21" },
  ]);
});
