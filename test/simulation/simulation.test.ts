import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { checkTableRequest } from "../support/table-check.ts";
import { guards } from "./guards.ts";
import { range } from "./pool.ts";
import { describeFailure, simulate } from "./run.ts";
import { Simulation } from "./simulation.ts";

async function expectSound(seed: number) {
  const problems: string[] = [];
  const run = await simulate(seed, (...request) => problems.push(...checkTableRequest(...request)));
  expect(problems).toEqual([]);
  expect(run.violations, run.violations.length > 0 ? describeFailure(run) : "").toEqual([]);
  const count = (name: string) => run.history.calls.filter(({ operation }) => operation === name).length;
  expect(count("listNodes"), "no node spins").toBeLessThan(8 * count("heartbeat"));
  expect(run.history.effects.length).toBeGreaterThan(10);
}

test.for(range(1, 6))("seed %i keeps every promise, and recovers", expectSound);
test.for([7, 8, 9, 10, 11, 12])("[scale] seed %i keeps every promise, and recovers", expectSound);

test("one seed replays a run exactly", async () => {
  const first = await simulate(7);
  expect((await simulate(2)).history).not.toEqual(first.history);
  expect(await simulate(7)).toEqual(first);
});

test("a crash ends what a server believes, with a signal or by its own count, and lengthens nothing", () => {
  const { operator: server, scheduler, history } = new Simulation(1);
  const { now } = scheduler;
  server.believe("lease", "signalled", 1, new AbortController().signal);
  server.hold({ kind: "lease", key: "counted", token: 2, until: now + 4000 });
  server.hold({ kind: "lease", key: "over", token: 3, until: now - 1 });
  server.crash();
  expect(history.beliefs.map(({ until }) => until - now)).toEqual([0, 0, -1]);
});

test("the checkers import nothing from the product", () => {
  const files = ["history.ts", ...readdirSync(new URL("checkers", import.meta.url)).map((name) => `checkers/${name}`)];
  const imports = files.flatMap(
    (file) => readFileSync(new URL(file, import.meta.url), "utf8").match(/from ".*"/g) ?? [],
  );
  expect(imports.filter((each) => !/^from "(\.\/|\.\.\/history|vitest)/.test(each))).toEqual([]);
  expect(imports.length).toBeGreaterThan(5);
});

test("every guard that can be removed is still where its edit expects it", () => {
  for (const [file, find] of guards.flatMap((guard) => guard.edits)) {
    expect(readFileSync(new URL(`../../shared/${file}`, import.meta.url), "utf8"), file).toContain(find);
  }
});
