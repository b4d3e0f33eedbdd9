import { expect } from "vitest";
import { precededBy, recordWrite } from "../support/proxy.ts";
import { test } from "../support/world.ts";
import { causeEverything, countsIn, metered } from "./metered.ts";

const latenciesIn = (lines) => lines.map((line) => [line.Latency].flat().length);

test("each call's counts go out on one line, with no zero and no text of the user's", async ({ world }) => {
  const functions = metered(world);
  await causeEverything(world, functions);
  expect(countsIn(functions.lines)).toEqual([
    { Fences: 1, Conflicts: 1 },
    { Adoptions: 3 },
    { MissedHeartbeats: 1 },
    { Conflicts: 1 },
    { Wakings: 1 },
    { MissingParts: 1 },
    { Unavailable: 1 },
    { UnknownOutcomes: 1 },
    { InternalErrors: 1 },
  ]);
  expect(JSON.stringify(functions.lines)).not.toContain("s3cret");
  for (const { _aws, service, ...values } of functions.lines) {
    const Metrics = Object.keys(values).map((Name) => ({ Name, Unit: Name === "Latency" ? "Milliseconds" : "Count" }));
    expect([service, _aws]).toEqual([
      "test",
      {
        Timestamp: expect.any(Number),
        CloudWatchMetrics: [{ Namespace: "Tenure", Dimensions: [["service"]], Metrics }],
      },
    ]);
  }
});

test("a count is written before the reply, after which the function may never run again", async ({ world }) => {
  const { handlers, lines } = metered(world);
  await world.call("createRecord", { primaryKey: "k" });
  for (const calls of [1, 2]) {
    await handlers.records({ operation: "createRecord", input: { primaryKey: "k" } });
    expect(countsIn(lines)).toHaveLength(calls);
  }
});

test("polls of a held lease share a line, which is written when it is full or a minute has passed", async ({
  world,
}) => {
  const { codeOf, lines } = metered(world);
  const lease = { name: "job", holder: "a", ttlMs: 600_000 };
  await world.call("acquireLease", lease);
  for (let poll = 0; poll < 105; poll++) expect(await codeOf("acquireLease", lease)).toBe("LEASE_HELD");
  expect(latenciesIn(lines)).toEqual([1, 99]);
  world.clock.advance(60_000);
  await codeOf("acquireLease", lease);
  expect([latenciesIn(lines), countsIn(lines)]).toEqual([[1, 99, 6], []]);
});

test("latency is the time that a call took, and a batch has none", async ({ world }) => {
  const { lines } = metered(world);
  const runtime = { ...world.clock.runtime(), monotonic: () => world.clock.now };
  const { call } = world.cold({ runtime, settings: { ...world.settings, deployment: "test" } });
  await call("checkLeases", { leases: [] });
  world.proxy.inject(
    recordWrite,
    precededBy(() => world.clock.advance(37)),
  );
  await call("storeRecord", { primaryKey: "k" });
  expect(lines.map((line) => line.Latency)).toEqual([37]);
});

test("a function with no deployment name, as on the local stack, writes no metrics", async ({ world }) => {
  const { lines } = metered(world);
  await causeEverything(world, world);
  expect(lines).toEqual([]);
});
