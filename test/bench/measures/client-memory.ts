import { setTimeout as sleep } from "node:timers/promises";
import type { ClientApi } from "../processes/client.ts";
import type { ResponderApi } from "../processes/responder.ts";
import { atMost, exactly, figure, heading, note, under } from "../report.ts";
import type { Bench } from "../rig.ts";

/** What counts as spread evenly: the busiest second, against the mean. */
const EVEN = 1.5;

/** Left to itself, V8 lets garbage grow to several times what is live on a machine that has the room. */
const SMALL_HEAP = "--max-old-space-size=112 --max-semi-space-size=1";

export async function clientMemory(bench: Bench): Promise<void> {
  await holdMany(bench, "");
  await bench.children.stopAll();
  await holdMany(bench, SMALL_HEAP);
}

export function sessionMemory(bench: Bench): Promise<void> {
  return holdMany(bench, "", true);
}

export async function lastSave(bench: Bench): Promise<void> {
  heading("last-save: the service falls silent, and a node saves its sessions before its term ends");
  for (const count of bench.size([10_000, 50_000], [100])) {
    const responder = bench.children.start<ResponderApi>("responder");
    const client = bench.children.start<ClientApi>("client");
    await client.call("runSessionsThatSave", await responder.call("start"), count);
    // Until a heartbeat has been answered with all of them running, since that sets the warning.
    await sleep(bench.size(4000, 0));
    await responder.call("fallSilent");
    const { saved, ms } = await client.call("savesUntilSuspended");
    figure(`sessions whose onSave ran, of ${count}`, saved, "", exactly(count));
    figure("time from the first to the last", ms, " ms");
    await bench.children.stopAll();
  }
  note("with the default timeout, and an onSave that makes one small update, against a responder");
}

async function holdMany(bench: Bench, nodeOptions: string, asSessions: boolean = false): Promise<void> {
  const count = bench.size(50_000, 500);
  const ttlMs = bench.size(120_000, 8000);
  const responder = bench.children.start<ResponderApi>("responder");
  const client = bench.children.start<ClientApi>("client", { NODE_OPTIONS: nodeOptions });
  await client.call("hold", await responder.call("start"), count, ttlMs, asSessions);
  const from = Date.now();
  const claimed = await client.call("memory");
  // A whole period, so that every record has been renewed: a renewal may leave more behind than a claim does.
  await sleep(ttlMs / 2);
  const renewals = await responder.call("renewals", from + 1000, Date.now());
  const renewed = await client.call("memory");
  const mean = renewals.reduce((total, each) => total + each, 0) / renewals.length;
  // Long enough for most renewals to fall due, and too short for a hold to run out.
  await responder.call("ignoreRenewals");
  await sleep(ttlMs * 0.4);
  const behind = await client.call("memory");

  const heap = asSessions ? atMost(110) : under(150);
  heading(
    `memory: the real client with ${count} ${asSessions ? "sessions" : "held records"}, each with two additional keys`,
  );
  note(`Node's flags: ${nodeOptions || "none"}`);
  figure("records still held at the end", await client.call("stillHeld"), "", exactly(count));
  figure("peak resident memory", renewed.peakMb, " MB", asSessions ? undefined : under(150));
  figure("resident memory at the end", renewed.residentMb, " MB");
  figure("heap after collection, once all are claimed", claimed.heapMb, " MB");
  figure("heap after collection, once all are renewed", renewed.heapMb, " MB", heap);
  figure("heap after collection, with most renewals overdue", behind.heapMb, " MB", heap);
  figure("renewals a second", renewals, "");
  figure("renewals in the busiest second / the mean", Math.max(...renewals) / mean, "×", atMost(EVEN));
  note("against a responder that grants every call in the contract's shapes, not the real stack");
  note(`the records last ${ttlMs / 1000} s, not the default hour, so that the run sees each one renewed`);
}
