import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { Controller } from "../../shared/runtime/controller.ts";
import { sleep, systemRuntime } from "../../shared/runtime/runtime.ts";

const runtime = { ...systemRuntime, monotonic: () => Date.now(), random: () => 1 };
beforeEach(() => void vi.useFakeTimers({ now: 0 }));
afterEach(() => void vi.useRealTimers());

function control(step: () => unknown = () => {}, options = {}) {
  const runs: string[] = [];
  const reconcile = (...keys) => runs.push(`${keys.join("")}@${Date.now()}`) && step();
  return {
    runs,
    controller: new Controller(runtime, { reconcile, backoff: { firstMs: 10, everyMs: 40 }, ...options }),
  };
}

test("a key that is queued several times runs once, at the earliest time", async () => {
  const { controller, runs } = control();
  for (const delayMs of [30, 10, 20]) controller.queueIn(delayMs, "a");
  for (const _ of [1, 2]) controller.queue("b");
  await vi.runAllTimersAsync();
  expect([runs, controller.size]).toEqual([["b@0", "a@10"], 0]);
});

test("a key that is queued while it runs goes again afterwards, and holds up no other", async () => {
  const { controller, runs } = control(() => sleep(runtime, 10));
  controller.queue("a");
  await vi.advanceTimersByTimeAsync(5);
  for (const key of ["a", "a", "b"]) controller.queue(key);
  await vi.runAllTimersAsync();
  expect(runs).toEqual(["a@0", "b@5", "a@10"]);
});

test("waits after failures double up to their longest, and start again after a success", async () => {
  const failures = [];
  const step = () => ![5, 7].includes(runs.length) && Promise.reject("no");
  const { controller, runs } = control(step, { onFailure: (error) => failures.push(error) });
  for (const _ of [1, 2]) {
    controller.queue("a");
    await vi.runAllTimersAsync();
  }
  expect([runs, failures.length]).toEqual([["a@0", "a@10", "a@30", "a@70", "a@110", "a@110", "a@120"], 5]);
});

test("keys that are due together go in batches, so many at once", async () => {
  const { controller, runs } = control(() => sleep(runtime, 10), { batch: 2, atOnce: 1 });
  for (const key of "abcde") controller.queue(key);
  await vi.runAllTimersAsync();
  expect(runs).toEqual(["ab@0", "cd@10", "e@20"]);
});

test("a key that is forgotten does not run, and an abort leaves no timer", async () => {
  const stop = new AbortController();
  const { controller, runs } = control(undefined, { signal: stop.signal });
  controller.queue("a");
  controller.forget("a");
  controller.queueIn(10, "b");
  await vi.advanceTimersByTimeAsync(1);
  stop.abort();
  controller.queue("c");
  expect([runs, vi.getTimerCount(), controller.size]).toEqual([[], 0, 0]);
});
