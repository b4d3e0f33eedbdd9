import { existsSync } from "node:fs";
import { tmpdir } from "node:os";
import { perSecond, repliesIn } from "../callers.ts";
import { sum } from "../cost-units.ts";
import type { StorageFleetsApi } from "../processes/storage-fleets.ts";
import type { StoredApi } from "../processes/stored.ts";
import { atLeast, atMost, exactly, figure, heading, note } from "../report.ts";
import { type Bench, startRig } from "../rig.ts";
import { interleave, median, ratios } from "../rounds.ts";
import { withWorkerd } from "../workerd.ts";

const MIB = 2 ** 20;
const RAM_DISK = "/dev/shm";

const keysOf = (prefix: string, length: number): string[] => Array.from({ length }, (_, at) => `${prefix}-${at}`);

async function startNode({ children }: Bench, url: string, nodeId = "owner") {
  const node = children.start<StoredApi>("stored");
  await node.call("join", url, nodeId);
  return node;
}

/** `objects` are the URLs of Durable Objects, by name. */
async function compareWrites(bench: Bench, objects: Record<string, string>): Promise<void> {
  const { url, stack, newClient } = await startRig(bench);
  const node = await startNode(bench, url);
  const forMs = bench.size(1000, 200);
  const [storage, update] = [await node.call("listen", "write"), await node.call("listen", "update")];
  const urls = { storage, "an update each": update, ...objects };
  const sides = Object.keys(urls);
  const commits = async (): Promise<number> => (await stack.call("calls")).commitStorage;
  let confirmed = 0;
  for (const callers of [64, 1]) {
    async function load(side: string): Promise<number> {
      const done = await repliesIn(urls[side], Array(callers).fill(`session-${sides.indexOf(side)}`), forMs);
      if (side === "storage") confirmed += done.replies;
      return done.perSecond;
    }
    await interleave(sides, bench.size(callers > 1 ? 6 : 1, 1), load);
    const before = { confirmed, commits: await commits() };
    const rates = await interleave(sides, bench.size(callers > 1 ? 12 : 4, 2), load);

    heading(`stored-writes: ${callers} calling one session over HTTP, which reads a count and writes two values`);
    for (const side of sides) figure(`${side}, writes a second`, rates[side], "");
    for (const side of sides.slice(1)) {
      const target = callers > 1 ? atLeast(side in objects ? 1.2 : 15) : undefined;
      figure(`storage / ${side}`, ratios(rates.storage, rates[side]), "×", target);
    }
    figure("writes in each commit", (confirmed - before.confirmed) / ((await commits()) - before.commits), "");
  }
  const stored = (await newClient().readStorage("session-0"))?.get<number>("count") ?? 0;
  figure("replies, less the count that is stored", confirmed - stored, "", exactly(0));
}

/** Tenure's engine is in memory, so a Durable Object that waits for a disk is not all that it should be set against. */
export function storedWrites(bench: Bench): Promise<void> {
  return withWorkerd(tmpdir(), (onDisk) => {
    const objects = { "a Durable Object on disk": onDisk };
    if (!existsSync(RAM_DISK)) return compareWrites(bench, objects);
    return withWorkerd(RAM_DISK, (url) => compareWrites(bench, { ...objects, "a Durable Object in memory": url }));
  });
}

export async function loneWrite(bench: Bench): Promise<void> {
  const node = await startNode(bench, (await startRig(bench)).url);
  const ways = ["storage", "updateRecord"] as const;
  const wait = async (way: (typeof ways)[number]) => median(await node.call("loneWrites", way, bench.size(40, 5)));
  await interleave(ways, bench.size(15, 1), wait);
  const waits = await interleave(ways, bench.size(30, 2), wait);

  heading("lone-write: one write at a time, until it is stored");
  for (const way of ways) figure(way, waits[way], " ms");
  figure("storage / updateRecord", ratios(waits.storage, waits.updateRecord), "×", atMost(1.1));
}

export async function groupCommit(bench: Bench): Promise<void> {
  const { url, stack } = await startRig(bench);
  const node = await startNode(bench, url);
  const keys = keysOf("session", bench.size(1000, 100));
  const forMs = bench.size(15_000, 1000);
  const calls = async (): Promise<number> => sum(Object.values(await stack.call("calls")));
  await node.call("writeEach", keys);

  heading(`group-commit: ${keys.length} sessions writing on one node`);
  for (const everyMs of [0, 1000, 5000]) {
    const before = await calls();
    const commits = await node.call("keepWriting", keys, everyMs, forMs);
    const label = `calls for each commit, each session ${everyMs ? `once in ${everyMs / 1000} s` : "without pause"}`;
    figure(label, ((await calls()) - before) / commits, "", everyMs ? undefined : atMost(0.1));
    figure("  commits a second", (1000 * commits) / forMs, "");
  }
  note("calls of every kind are counted, heartbeats too");
}

export async function writeUnits(bench: Bench): Promise<void> {
  const mebibytes = bench.size(10, 0.25);
  const { changes, units } = await bench.children
    .start<StorageFleetsApi>("storage-fleets", { NODE_OPTIONS: "--max-semi-space-size=64" })
    .call("writeUnits", mebibytes * MIB);

  heading(`write-units: 100 random bytes to a random name, one change a commit, in a session of ${mebibytes} MiB`);
  for (const [kind, each] of Object.entries(units)) figure(kind, each, "");
  figure("write units for each change", sum(Object.values(units)), "", atMost(2));
  note(`${changes} changes, from one whole rewrite to the next and its tidying; real handlers, in virtual time`);
}

export async function storedReads(bench: Bench): Promise<void> {
  const node = await startNode(bench, (await startRig(bench)).url);
  const sides = ["readStorage", "readState"] as const;
  const keys = { readStorage: keysOf("stored", 16), readState: keysOf("held", 16) };
  const urls = { readStorage: await node.call("listen", sides[0]), readState: await node.call("listen", sides[1]) };
  await node.call("writeEach", keys.readStorage);
  const load = (side: (typeof sides)[number]) => perSecond(urls[side], keys[side], bench.size(250, 100));
  await interleave(sides, bench.size(8, 1), load);
  const rates = await interleave(sides, bench.size(40, 2), load);

  heading("stored-reads: a count read over HTTP, with nothing unstored, on 16 connections");
  figure("from storage, requests a second", rates.readStorage, "");
  figure("from the state of a session with no storage", rates.readState, "");
  figure("storage / state", ratios(rates.readStorage, rates.readState), "×", atLeast(0.95));
}

export async function loading(bench: Bench): Promise<void> {
  const { url } = await startRig(bench);
  const unit = bench.size(MIB, MIB / 16);
  const bytes = { warm: unit / 16, small: unit, large: 10 * unit };
  const writer = await startNode(bench, url);
  for (const [key, size] of Object.entries(bytes)) await writer.call("fill", key, size);
  await writer.call("leave");

  const loads = { small: [], large: [] };
  const times = await interleave(["small", "large"], bench.size(7, 1), async (key) => {
    const node = await startNode(bench, url);
    await node.call("load", "warm");
    const load = await node.call("load", key);
    if (load.names !== Math.ceil(bytes[key] / 100)) throw new Error(`${key} loaded with ${load.names} values`);
    await node.call("leave");
    node.kill();
    loads[key].push(load);
    return load.ms;
  });

  heading("loading: an idle session of 100-byte values, in a new process, until its first work runs");
  const of = (key: keyof typeof loads, field: string): number[] => loads[key].map((load) => load[field]);
  for (const key of ["small", "large"] as const) {
    figure(`${bytes[key] / MIB} MiB`, times[key], " ms");
    figure("  growth of the peak resident memory", of(key, "grewMb"), " MB");
  }
  figure("large / small, in time", ratios(times.large, times.small), "×", atMost(12));
  figure("the same, in growth of memory", ratios(of("large", "grewMb"), of("small", "grewMb")), "×", atMost(12));
  figure("the same, in the whole process's peak", ratios(of("large", "peakMb"), of("small", "peakMb")), "×");
}
