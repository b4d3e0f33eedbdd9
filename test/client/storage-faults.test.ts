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
