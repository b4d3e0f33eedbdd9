/** The local stack, and fleets on it, in real time. */
import { mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { connect, type Tenure } from "../../../shared/client/index.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { buildRelease, releases } from "../../compat/release.ts";
import { scratch } from "../child.ts";
import type { WholeStackApi } from "../processes/whole-stack.ts";
import { atLeast, atMost, exactly, figure, heading, note } from "../report.ts";
import type { Bench } from "../rig.ts";
import { interleave, median, ratios } from "../rounds.ts";

const CALLERS = 16;
const HEARTBEAT_MS = 10_000 / 3;
const range = (length: number): number[] => Array.from({ length }, (_, index) => index);

/** Gives a function that makes a client of it. With `onDisk`, it is as `npm start` runs it. */
export async function startWholeStack(
  bench: Bench,
  onDisk = false,
  releaseRoot?: string,
): Promise<(() => Tenure) & { url: string }> {
  const child = bench.children.start<WholeStackApi>("whole-stack");
  const dataDir = onDisk ? mkdtempSync(join(scratch, "data-")) : undefined;
  if (dataDir) process.once("exit", () => rmSync(dataDir, { recursive: true, force: true }));
  const url = await child.call("start", { dataDir }, releaseRoot);
  const newClient = (): Tenure => bench.clients[bench.clients.push(connect({ url })) - 1];
  return Object.assign(newClient, { url });
}

async function timeUntil(isSo: () => boolean): Promise<number> {
  const from = performance.now();
  while (!isSo()) {
    if (performance.now() - from > 120_000) throw new Error(`not so after two minutes: ${isSo}`);
    await sleep(5);
  }
  return performance.now() - from;
}

export async function localStack(bench: Bench): Promise<void> {
  const release = releases.find(({ commit }) => commit === "23da57d") as (typeof releases)[number];
  buildRelease(release);
  const clients = {
    now: (await startWholeStack(bench, true))(),
    released: (await startWholeStack(bench, true, release.releaseRoot))(),
  };
  let keys = 0;
  async function perSecond(side: keyof typeof clients): Promise<number> {
    const tenure = clients[side];
    const { node } = await tenure.call("joinCluster", { nodeId: `node-${keys++}` });
    const [startedAt, firstKey] = [performance.now(), keys];
    const caller = async (): Promise<void> => {
      while (performance.now() - startedAt < bench.size(1500, 100)) {
        const primaryKey = `key-${keys++}`;
        await tenure.call("claimRecord", { primaryKey, node });
        await tenure.call("updateRecord", { primaryKey, node, attributes: { count: "1" } });
        await tenure.call("retrieveRecord", { primaryKey });
        await tenure.call("heartbeat", { node });
      }
    };
    await Promise.all(range(CALLERS).map(caller));
    return (4000 * (keys - firstKey)) / (performance.now() - startedAt);
  }
  await interleave(["now", "released"], bench.size(2, 1), perSecond);
  const rates = await interleave(["now", "released"], bench.size(5, 1), perSecond);
  heading(`local-stack: calls a second with ${CALLERS} callers`);
  figure("this checkout", rates.now, "");
  figure(release.commit, rates.released, "");
  figure("the first / the second", ratios(rates.now, rates.released), "×", atLeast(2));
  note("claims, updates, reads and heartbeats in equal parts, with the tables on disk");
}

export async function crowd(bench: Bench): Promise<void> {
  const [newClient, count] = [await startWholeStack(bench, true), bench.size(100, 10)];
  let suspensions = 0;
  const joins = await Promise.allSettled(
    range(count).map(async (index) => {
      const node = await newClient().join({ nodeId: `node-${index}`, heartbeatTimeoutMs: 3000 });
      node.on("suspended", () => suspensions++).sessions();
      return node;
    }),
  );
  const nodes = joins.flatMap((join) => (join.status === "fulfilled" ? join.value : []));
  await sleep(bench.size(20_000, 1000));
  heading(`crowd: ${count} nodes with 3 s timeouts start together on the local stack`);
  figure("alive 20 s later", nodes.filter(({ isAlive }) => isAlive).length, "", exactly(count));
  figure("suspensions", suspensions, "", exactly(0));
  figure("the fewest peers that any sees", Math.min(...nodes.map(({ view }) => view.nodes.length)), "", exactly(count));
}

export async function age(bench: Bench): Promise<void> {
  const newClient = await startWholeStack(bench);
  const operator = newClient();
  async function measure(cluster: string, gone: number): Promise<{ failoverMs: number[]; joinMs: number[] }> {
    const adopted = new Set<string>();
    const heir = async (nodeId: string) => {
      const node = await newClient().join({ cluster, nodeId });
      node.failover({ onAdopt: ({ primaryKey }) => adopted.add(primaryKey) });
      return node;
    };
    const heirs = [await heir("before")];
    // By the bare operations, which do not vouch for a node, and so leave its heirs the most to do.
    await mapConcurrently(range(gone), 8, async (index) => {
      const { node } = await operator.call("joinCluster", { cluster, nodeId: `gone-${index}` });
      await operator.call("leaveCluster", { node });
    });
    heirs.push(await heir("after-1"), await heir("after-2"));
    const times = { failoverMs: [] as number[], joinMs: [] as number[] };
    for (const round of range(bench.size(3, 1))) {
      const owner = await newClient().join({ cluster, nodeId: `owner-${round}` });
      times.joinMs.push(
        await timeUntil(() => heirs.every(({ view }) => view.nodes.some(({ epoch }) => epoch === owner.epoch))),
      );
      await mapConcurrently(range(100), 8, (index) => owner.createRecord(`${cluster}-${round}-${index}`));
      await owner.leave();
      times.failoverMs.push(await timeUntil(() => adopted.size === 100 * (round + 1)));
    }
    for (const client of bench.clients.splice(1)) await client.close();
    return times;
  }
  heading("age: a node with 100 records leaves three heirs, after other IDs have come and gone");
  const fresh = await measure("new", 0);
  figure("failover in a new cluster", fresh.failoverMs, " ms");
  figure("a join is seen in", fresh.joinMs, " ms");
  for (const gone of bench.size([300, 3000], [10])) {
    const worn = await measure(`worn-${gone}`, gone);
    figure(`failover after ${gone}`, worn.failoverMs, " ms", atMost(1.3 * median(fresh.failoverMs) + HEARTBEAT_MS));
    figure("a join is seen in", worn.joinMs, " ms");
  }
}
