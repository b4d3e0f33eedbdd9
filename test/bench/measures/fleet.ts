import type { FleetsApi } from "../processes/fleets.ts";
import { atMost, exactly, figure, heading, note, under } from "../report.ts";
import type { Bench } from "../rig.ts";

const METHOD = "real clients on real handlers, in virtual time, on a service of finite capacity";

function startFleets({ children }: Bench) {
  return children.start<FleetsApi>("fleets", { NODE_OPTIONS: "--max-old-space-size=8192 --max-semi-space-size=64" });
}

export async function fleetIdle(bench: Bench): Promise<void> {
  const fleets = startFleets(bench);
  const largest = bench.size(1000, 20);
  const [small, medium] = [
    await fleets.call("idle", 10, bench.size(240, 20), 1),
    await fleets.call("idle", bench.size(100, 15), bench.size(45, 20), 1),
  ];
  const large = await fleets.call("idle", largest, 15, bench.size(15, 2));
  const rates = [small, medium, large].map(({ itemsForEachNode }) => itemsForEachNode);

  heading("fleet-idle: nodes that run sessions, with rebalancing");
  for (const [at, size] of [10, bench.size(100, 15), largest].entries())
    figure(`items that a node reads each second, among ${size}`, rates[at], "");
  figure("the most / the least", Math.max(...rates) / Math.min(...rates), "×", atMost(1.2));
  figure(`read units a second on the cluster's key, ${largest} idle`, large.idleUnits, "", under(2000));
  figure("the same, while one is replaced each second", large.churnUnits, "", under(2000));
  figure("and on the change log's key meanwhile", large.churnLogUnits, "");
  figure(
    "whole listings by each of 100 that start together",
    await fleets.call("startTogether", bench.size(100, 10)),
    "",
  );
  note(METHOD);
}

export async function fleetFailover(bench: Bench): Promise<void> {
  const fleets = startFleets(bench);
  const [survivors, records, gone] = bench.size([100, 1000, 500], [8, 50, 10]);
  const wide = await fleets.call("failover", survivors, records, 0);
  const [fresh, worn] = [await fleets.call("failover", 3, records, 0), await fleets.call("failover", 3, records, gone)];

  heading(`fleet-failover: a node with ${records} records is killed just after a heartbeat`);
  figure(`items read for each record, with ${survivors} survivors`, wide.items, "", atMost(4));
  figure("the same, with what they would have read anyway", wide.allItems, "");
  figure("time until all are adopted", wide.ms, " ms");
  figure("healthy nodes that were fenced", wide.fenced, "", exactly(0));
  figure("time with three survivors", fresh.ms, " ms");
  figure(`the same after ${gone} node IDs have come and gone`, worn.ms, " ms");
  figure("the second / the first, from the deadline on", (worn.ms - 10_000) / (fresh.ms - 10_000), "×", atMost(1.1));
  note(METHOD);
}

export async function overload(bench: Bench): Promise<void> {
  const fleets = startFleets(bench);
  const large = bench.size(100, 12);
  const troubles = [
    ["stall", 10, 10_000, 1],
    ["stall", 10, 3000, 1],
    ["stall", 10, 10_000, bench.size(20, 2)],
    ["stall", large, 3000, 1],
    ["throttle", 10, 10_000, 1],
  ] as const;
  for (const [kind, nodes, heartbeatTimeoutMs, sessions] of troubles) {
    const result = await fleets.call("recover", { kind, nodes, heartbeatTimeoutMs, sessions, forMs: 10_000 });
    heading(
      `overload: a ${kind} of 10 s; ${nodes} nodes, timeout ${heartbeatTimeoutMs} ms, sessions on each: ${sessions}`,
    );
    figure("nodes that come back", result.alive, "", exactly(nodes));
    figure(
      "time from its end until the last is back for good",
      result.backInMs,
      " ms",
      atMost(10_000 + heartbeatTimeoutMs),
    );
    figure("calls during it / at rest", result.rateDuring, "×", kind === "stall" ? atMost(1.25) : undefined);
    figure("calls to sweepNode afterwards", result.callsAfter.sweepNode ?? 0, "");
  }
  const stampede = await fleets.call("stampede", large);
  heading(`overload: ${large} nodes start in one instant`);
  figure("time until each sees them all", stampede.ms, " ms");
  figure("suspensions", stampede.suspensions, "");
  figure("alive 30 s later", stampede.alive, "", exactly(large));
  note(`${METHOD}: twice the fleet's calls at rest`);

  const sessions = bench.size(1000, 20);
  const drain = await fleets.call("drain", sessions);
  heading(`overload: a node with ${sessions} sessions drains to three peers`);
  figure("time until it has left", drain.ms, " ms");
  figure("time until all run again, with no traffic", drain.runMs, " ms");
  figure("unsaved", drain.unsaved, "", exactly(0));
}

export async function queueCost(bench: Bench): Promise<void> {
  const fleets = startFleets(bench);
  const [some, most] = bench.size([100, 256], [20, 40]);
  heading("queue-cost: write units a second on one semaphore");
  figure(`${some} holders in 20 processes`, await fleets.call("holdPermits", some, 20), "", under(150));
  figure(`${most} holders in 20 processes`, await fleets.call("holdPermits", most, 20), "", under(1000));
  figure(`${some} holders in ${some} processes`, await fleets.call("holdPermits", some, some), "");
}

export async function idleFailover(bench: Bench): Promise<void> {
  const fleets = startFleets(bench);
  const [running, idle] = bench.size([100, 100_000], [10, 100]);
  const [none, many] = [
    await fleets.call("failoverBesideIdle", running, 0),
    await fleets.call("failoverBesideIdle", running, idle),
  ];

  heading(`idle-failover: a node with ${running} running sessions is killed, and three peers read for a minute`);
  figure("items read, with no idle sessions", none.items, "");
  figure(`items read, with ${idle} that it was the last owner of`, many.items, "", atMost(none.items));
  figure("sessions that run afterwards", many.adopted, "", exactly(running));
  note(METHOD);
}

export async function fleetBalance(bench: Bench): Promise<void> {
  const fleets = startFleets(bench);
  const [sessions, partitions, singletons] = bench.size([400, 256, 100], [80, 20, 5]);
  const rebalanced = await fleets.call("rebalance", sessions);
  heading(`fleet-balance: two servers with ${sessions} sessions become four`);
  figure("time until each is within 10% of even", rebalanced.ms, " ms", atMost(30_000));
  figure("moves / the fewest that would do", rebalanced.moves / (sessions / 2), "×", atMost(1.3));
  figure(`failed requests, of ${rebalanced.requests}`, rebalanced.failed, "", exactly(0));
  note(`a minute later they have ${rebalanced.sizes.join(", ")}`);

  const spread = await fleets.call("partitions", partitions);
  heading(`fleet-balance: a fifth node joins four that have ${partitions} partitions`);
  figure("time until all are within one of even", spread.ms, " ms", atMost(15_000));
  figure("partitions moved", spread.moves, "", atMost(70));

  heading("fleet-balance: an idle node's calls each second");
  for (const [kind, count] of [
    ["partitions", partitions],
    ["singletons", singletons],
  ] as const) {
    const withOne = await fleets.call("idleCalls", kind, kind === "partitions" ? 2 : 1);
    figure(`${kind}: one`, withOne, "");
    figure(
      `${kind}: ${count}`,
      await fleets.call("idleCalls", kind, kind === "partitions" ? 2 * count : count),
      "",
      atMost(withOne),
    );
  }
  note(`${METHOD}; the node has that many partitions, or is on standby for that many singletons`);
}
