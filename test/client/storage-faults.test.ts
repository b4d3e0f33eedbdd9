/** Storage and timers under faults that the simulation found. */
import { expect } from "vitest";
import { DUE_SHARDS } from "../../shared/contract/limits.ts";
import { durable, itemsOf, watched } from "../support/durable.ts";
import { HOUR_MS, TIMEOUT_MS, httpTest as test } from "../support/fleet.ts";
import { always, loseRequest } from "../support/wire.ts";

test.for([
  ["is withheld if it could show a change that is not stored", true, { code: "OUTCOME_UNKNOWN", cause: "sold" }],
  ["is passed on if all is stored", false, "sold"],
] as const)("the error of work that was cut off %s", async ([, changes, expected], { fleet }) => {
  const a = await durable(fleet, "a");
  await a.set("k", { bid: 1 });
  let carryOn = () => {};
  const outcome = watched(
    a.run("k", async ({ storage }) => {
      await new Promise<void>((resolve) => (carryOn = resolve));
      if (changes) storage.set("bid", 2);
      throw "sold";
    }),
  );
  a.wire.cutOff();
  await fleet.advance(2 * TIMEOUT_MS);
  carryOn();
  await fleet.settle();
  expect(outcome).toMatchObject({ state: "rejected", value: expected });
});

test("a timer that is set just after a short suspend has its whole wait, and later ones are exact again", async ({
  fleet,
}) => {
  const a = await durable(fleet, "a", { onTimer: () => {} });
  const waitMs = () =>
    a.run("k", ({ timers }) => {
      timers.set("t", { inMs: 60_000 });
      return timers.get("t") - fleet.clock.now;
    });
  const isExact = expect.toSatisfy((ms) => ms >= 60_000 && ms <= 60_010, "the whole wait, and little more");
  expect(await waitMs()).toEqual(isExact);
  fleet.clock.now += 2000;
  a.machine.monotonicOffsetMs -= 2000;
  expect(await waitMs()).toEqual(isExact);
  // A wall clock that jumps looks the same, and can only make a timer late, until the next heartbeat.
  await fleet.advance(TIMEOUT_MS);
  a.machine.wallOffsetMs += 2000;
  await fleet.advance(TIMEOUT_MS);
  expect(await waitMs()).toEqual(isExact);
});

test("parts that an idle session's last owner never committed are freed, and can no longer be named", async ({
  fleet,
}) => {
  const a = await durable(fleet, "a", { graceMs: 0 });
  const kept = "k".repeat(20_000);
  await a.set("k", { kept });
  const named = await itemsOf(fleet, "p#", "g#");
  a.wire.inject("commitStorage", loseRequest, always);
  const releasing = a.run("k", (session) => {
    session.storage.set("lost", "l".repeat(70_000));
    session.release();
  });
  await expect(fleet.run(releasing)).rejects.toMatchObject({ code: "OUTCOME_UNKNOWN" });
  await fleet.advanceUntil(async () => (await a.tenure.retrieveRecord("k")).idle);
  const { input: late } = a.wire.calls.findLast(({ operation }) => operation === "commitStorage");
  a.crash();
  expect((await itemsOf(fleet, "p#", "g#")).length).toBeGreaterThan(named.length);

  for (const _ of ["retire", "delete"]) {
    fleet.clock.now += 2 * HOUR_MS;
    for (let shard = 0; shard < DUE_SHARDS; shard++) await fleet.raw("tidyStorage", { shard });
  }
  const pks = (items) => items.map(({ pk }) => pk).sort();
  expect(pks(await itemsOf(fleet, "p#", "g#"))).toEqual(pks(named));
  expect((await fleet.raw("commitStorage", late)).results).toMatchObject([{ error: { code: "NOT_OWNER" } }]);
  expect(await (await durable(fleet, "b")).all("k")).toEqual({ kept });
});

test("a plain failover leaves a session with storage and a TTL, even when no node says that it runs such keys", async ({
  fleet,
}) => {
  const rings: string[] = [];
  const options = { ttlMs: HOUR_MS, onTimer: ({ key }) => void rings.push(key) };
  const a = await durable(fleet, "a", options);
  await a.run("k", ({ timers }) => timers.set("t", { inMs: 3 * TIMEOUT_MS }));
  a.crash();
  await fleet.advance(2 * TIMEOUT_MS);
  const adopted: string[] = [];
  (await fleet.member("a")).node.failover({ onAdopt: ({ primaryKey }) => void adopted.push(primaryKey) });
  await fleet.advance(TIMEOUT_MS);
  expect(adopted).toEqual([]);
  await durable(fleet, "b", options);
  await fleet.advanceUntil(() => rings.length > 0);
  expect(rings).toEqual(["k"]);
});
