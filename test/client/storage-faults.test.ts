/** Storage and timers under faults that the simulation found. */
import { expect } from "vitest";
import { durable, watched } from "../support/durable.ts";
import { TIMEOUT_MS, httpTest as test } from "../support/fleet.ts";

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
