import { setTimeout as sleep } from "node:timers/promises";
import { HOUR_MS } from "../../../shared/contract/limits.ts";
import type { Child } from "../child.ts";
import { sum } from "../cost-units.ts";
import type { StorageFleetsApi } from "../processes/storage-fleets.ts";
import type { TimedApi } from "../processes/timed.ts";
import { atLeast, atMost, exactly, figure, heading, note } from "../report.ts";
import { type Bench, startRig } from "../rig.ts";

type Joining = Parameters<TimedApi["join"]>[2];

function startNodes({ children }: Bench, url: string, names: string[], options: Joining): Promise<Child<TimedApi>[]> {
  const start = async (name: string): Promise<Child<TimedApi>> => {
    const node = children.start<TimedApi>("timed");
    await node.call("join", url, name, options);
    return node;
  };
  return Promise.all(names.map(start));
}

/** Once so many have rung, or the time is up. */
async function ringsOf(nodes: Child<TimedApi>[], count: number, limitMs: number) {
  const rung = async (): Promise<number> => sum(await Promise.all(nodes.map((node) => node.call("rung"))));
  for (const endsAt = Date.now() + limitMs; Date.now() < endsAt && (await rung()) < count; ) await sleep(500);
  const seen = await Promise.all(nodes.map((node) => node.call("seen")));
  return {
    lateMs: Object.values<number>(Object.assign({}, ...seen.map(({ lateMs }) => lateMs))),
    byNode: seen.map(({ lateMs }) => Object.keys(lateMs).length),
    idled: sum(seen.map(({ idled }) => idled)),
    suspensions: sum(seen.map(({ suspensions }) => suspensions)),
    slowCommits: sum(seen.map(({ slowCommits }) => slowCommits)),
  };
}

export async function timerLateness(bench: Bench): Promise<void> {
  const { url } = await startRig(bench);
  const count = bench.size(100, 5);
  const cases = [
    { name: "running", fromMs: 3000, target: atMost(100) },
    { name: "idle", fromMs: 20_000, idleMs: 500, target: atMost(2000) },
    { name: "released just before its timer", fromMs: 2000, release: "release" as const },
  ];
  heading(`timer-lateness: ${count} sessions on two nodes, with timers spread over 5 s`);
  for (const [round, { name, fromMs, idleMs, release, target }] of cases.entries()) {
    const nodes = await startNodes(bench, url, [`a${round}`, `b${round}`], { prefix: `${round}-`, idleMs });
    const timerOf = (_: unknown, at: number): [string, number] => [
      `${round}-${at}`,
      Date.now() + fromMs + Math.round((5000 * at) / count),
    ];
    await nodes[0].call("set", Array.from({ length: count }, timerOf), release);
    if (idleMs) {
      await sleep(fromMs / 4);
      figure(`${name}: sessions that had gone idle`, (await nodes[0].call("seen")).idled, "", exactly(count));
    }
    const { lateMs } = await ringsOf(nodes, count, 60_000);
    if (lateMs.length < count) throw new Error(`only ${lateMs.length} timers rang, ${name}`);
    figure(`${name}: lateness`, lateMs, " ms");
    figure("  the most", Math.max(...lateMs), " ms", target);
    figure("  the least", Math.min(...lateMs), " ms", atLeast(0));
    for (const node of nodes) await node.call("leave");
  }
}

export async function timerCrowd(bench: Bench): Promise<void> {
  const { url, stack } = await startRig(bench);
  const count = bench.size(10_000, 200);
  const at = Date.now() + HOUR_MS;
  const [first] = await startNodes(bench, url, ["first"], {});
  const timers = Array.from({ length: count }, (_, index): [string, number] => [`session-${index}`, at]);
  await first.call("set", timers, "release");
  const { remaining } = await first.call("leave");
  // The fleet has time to form before it looks far enough ahead to see them.
  const aheadMs = at - Date.now() - 25_000;
  await stack.call("skip", aheadMs);
  const nodes = await startNodes(bench, url, ["a", "b", "c", "d"], { aheadMs });
  const { lateMs, byNode, suspensions, slowCommits } = await ringsOf(nodes, count, 600_000);

  heading(`timer-crowd: ${count} idle sessions whose timers fall due in one instant, on four nodes`);
  figure("sessions that were not idle", remaining, "", exactly(0));
  figure("sessions that rang", lateMs.length, "", exactly(count));
  figure("the busiest node's share / an even one", (Math.max(...byNode) * nodes.length) / count, "×", atMost(1.2));
  figure("suspensions of a node", suspensions, "", exactly(0));
  figure("commits that waited so long that they were reported", slowCommits, "");
  figure("lateness", lateMs, " ms");
  figure("  the most", Math.max(...lateMs), " ms");
  note(`the nodes rang ${byNode.join(", ")}; the wait is the local stack's, which wakes and loads each`);
}

export async function timersAtRest(bench: Bench): Promise<void> {
  const fleets = bench.children.start<StorageFleetsApi>("storage-fleets", { NODE_OPTIONS: "--max-semi-space-size=64" });
  const seconds = bench.size(120, 20);
  heading("timers-at-rest: what a node uses each second, with an onTimer and no timer due");
  const rates = [];
  for (const count of bench.size([10, 40, 160], [6, 12])) {
    const ringing = await fleets.call("atRest", count, seconds, true);
    const plain = await fleets.call("atRest", count, seconds, false);
    figure(`among ${count}: calls`, ringing.calls, "");
    figure("  more calls than with no onTimer", ringing.calls - plain.calls, "");
    figure("  more read units", ringing.readUnits - plain.readUnits, "");
    figure("  more write units", ringing.writeUnits - plain.writeUnits, "");
    figure("  looks for timers, by the whole fleet", ringing.fleetLooks, "");
    figure("  the same, by the node that makes most", ringing.mostLooks, "");
    rates.push(ringing);
  }
  for (const [field, label] of Object.entries({ calls: "calls", readUnits: "read units", writeUnits: "write units" }))
    figure(`a node's ${label}, largest fleet / smallest`, rates.at(-1)[field] / rates[0][field], "×", atMost(1.05));
  note("real clients on real handlers, in virtual time");
}
