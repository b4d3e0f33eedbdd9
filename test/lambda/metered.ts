import { onTestFinished, vi } from "vitest";
import { anyRequest, awsError, loseRequest, recordWrite, throttle } from "../support/proxy.ts";

/** Functions that publish metrics, and the lines that they write to stdout. */
export function metered(world, deployment = "test") {
  const lines = [];
  const spy = vi.spyOn(process.stdout, "write").mockImplementation((line) => lines.push(JSON.parse(line)) > 0);
  onTestFinished(() => spy.mockRestore());
  return { ...world.cold({ settings: { ...world.settings, deployment } }), lines };
}

/** Each line's counts, without its latencies. Lines that have none are left out. */
export function countsIn(lines) {
  return lines.map(({ _aws, service, Latency, ...counts }) => counts).filter((each) => Object.keys(each).length > 0);
}

/** One call for each thing that is counted. */
export async function causeEverything(world, { call, send, join }) {
  const [a, b, c] = [await join("s3cret-a"), await join("b"), await join("c")];
  const primaryKeys = ["s3cret-1", "s3cret-2", "s3cret-3"];
  for (const primaryKey of primaryKeys) await call("claimRecord", { primaryKey, node: a });
  await world.outlive([b]);
  await call("tryAdoptRecord", { primaryKey: "s3cret-1", node: b, expectedSequence: 99 });
  await call("tryAdoptRecords", { primaryKeys, node: b });
  await call("heartbeat", { node: c });
  await send("createRecord", { primaryKey: "s3cret-1" });
  const { record } = await call("createRecord", { primaryKey: "s3cret-5", node: b });
  const head = { version: 1, runs: [], tail: "AAAA", bytes: 0, dueAt: 1, nextRun: "0.0" };
  await call("commitStorage", { from: b, commits: [{ primaryKey: "s3cret-5", token: record.owner.token, ...head }] });
  // It went idle over a minute ago, with its timer due.
  world.clock.advance(-61_000);
  await call("updateRecord", { primaryKey: "s3cret-5", node: b, idle: true });
  world.clock.advance(61_000);
  await call("listDueSessions", { cluster: b.cluster });
  await call("wakeSessions", { primaryKeys: ["s3cret-5"], from: b, toNodeId: "b" });
  await call("readParts", { primaryKey: "s3cret-5", run: "0.0", first: 0, count: 1 });
  const trouble = ["load", "save", "slow", "timer"].map((kind, at) => ({
    kind,
    sessions: at + 2,
    key: "s3cret",
    cause: "s3cret",
  }));
  await call("heartbeat", { node: c, load: { records: 9, trouble } });
  for (const fault of [throttle, loseRequest, awsError(400, "AccessDeniedException")]) {
    world.proxy.inject(fault === throttle ? anyRequest : recordWrite, fault, 1000);
    await world.skipWaits(() => send("storeRecord", { primaryKey: "s3cret-4" }));
    world.proxy.heal();
  }
}
