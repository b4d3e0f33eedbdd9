import { expect } from "vitest";
import { TIMEOUT_MS, tally, httpTest as test, times } from "../support/fleet.ts";

function holders(semaphore, count: number) {
  const running = new Map<number, { signal: AbortSignal; token: number; finish(): void }>();
  const all = times(count, (index) =>
    semaphore
      .withPermit({}, (grant) => new Promise((finish) => running.set(index, { ...grant, finish })))
      .finally(() => running.delete(index)),
  );
  return { running, settled: Promise.allSettled(all) };
}

test("of 300 tasks that ask a semaphore of 250, 250 run and the rest wait, in order", async ({ fleet }) => {
  const { tenure } = await fleet.client();
  const { running } = holders(tenure.semaphore("pool", { limit: 250 }), 300);
  await fleet.advance(1000);
  expect(running.size).toBe(250);
  const other = (await fleet.client()).tenure.semaphore("pool", { limit: 250 });
  expect(await fleet.run(other.tryWithPermit({ waitMs: 100 }, () => {}))).toMatchObject({ acquired: false });
  for (const index of times(20, Number)) running.get(index).finish();
  await fleet.advanceUntil(() => running.has(269), TIMEOUT_MS);
  expect([...running.keys()].sort((a, b) => a - b)).toEqual(times(250, (index) => index + 20));
});

test("a client renews its tickets for one queue together, and loses only the one that is revoked", async ({
  fleet,
}) => {
  const { tenure, wire } = await fleet.client();
  const semaphore = tenure.semaphore("pool", { limit: 20 });
  const groups = [];
  for (const _ of times(5, Number)) {
    groups.push(holders(semaphore, 2));
    await fleet.advance(500);
  }
  const all = groups.flatMap(({ running }) => [...running.values()]);
  await fleet.raw("revokeLease", { name: "pool", token: all[0].token });
  const from = wire.calls.length;
  await fleet.advance(3 * TIMEOUT_MS);
  expect(tally(wire.operations(from))).toEqual({ renewTickets: 9 });
  expect(all.map(({ signal }) => signal.aborted)).toEqual(times(10, (index) => index === 0));
  expect(all[0].signal.reason.message).toContain("was revoked");
});

test("a limit that single permits could never reach is refused, and one that larger ones can is not", async ({
  fleet,
}) => {
  const semaphore = (await fleet.client()).tenure.semaphore("pool", { limit: 1000 });
  await expect(semaphore.withPermit({}, () => 1)).rejects.toThrow(
    "limit is 1000, but a semaphore has 256 holders at most",
  );
  expect(await fleet.run(semaphore.withPermit({ permits: 10 }, () => 1))).toBe(1);
});
