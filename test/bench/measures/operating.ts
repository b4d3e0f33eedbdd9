import { spawn } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { text } from "node:stream/consumers";
import { createReaders, type Query } from "../../../infra/tools/ui/readings.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { until } from "../../support/until.ts";
import { offline } from "../child.ts";
import { atMost, exactly, figure, heading } from "../report.ts";
import { type Bench, startRig } from "../rig.ts";

const MIB = 2 ** 20;
const SAYS_ITS_PEAK =
  'data:text/javascript,process.on("exit",()=>console.error("peak",process.resourceUsage().maxRSS))';

const keysOf = (prefix: string, from: number, to: number): string[] =>
  Array.from({ length: to - from }, (_, at) => `${prefix}${from + at}`);

export async function sessionsView(bench: Bench): Promise<void> {
  heading("sessions-view: one page of the dashboard's list of sessions");
  const { newClient, requestsDuring } = await startRig(bench);
  const tenure = newClient();
  const costs: number[] = [];
  let made = 0;
  for (const count of [bench.size(1000, 300), bench.size(100_000, 600)]) {
    await mapConcurrently(keysOf("room:", made, count), 16, (primaryKey) =>
      tenure.call("importSession", { primaryKey }),
    );
    made = count;
    let calls = 0;
    const counted = { call: (name, input) => [calls++, tenure.call(name, input)][1] };
    const requests = await requestsDuring(() => createReaders().sessions(counted, { prefix: "room:" } as Query));
    figure(`calls, with ${count} sessions`, calls, "", exactly(1));
    figure(`table requests, with ${count} sessions`, requests.length, "");
    costs.push(requests.length);
  }
  figure("table requests, larger / smaller", costs[1] / costs[0], "×", atMost(1));
}

export async function archive(bench: Bench): Promise<void> {
  heading("archive: tenure export, and then tenure import into an empty stack");
  const bin = bench.children.compile("tenure", join("infra", "tools", "cli", "main.ts"));
  async function tenure(url: string, ...args: string[]) {
    const startedAt = performance.now();
    const child = spawn(process.execPath, ["--import", SAYS_ITS_PEAK, bin, "--url", url, ...args], { env: offline });
    const [[code], said] = await Promise.all([once(child, "exit"), text(child.stderr), text(child.stdout)]);
    if (code !== 0) throw new Error(said);
    return { seconds: (performance.now() - startedAt) / 1000, peakMb: Number(/peak (\d+)/.exec(said)?.[1]) / 1024 };
  }
  const [from, to] = [await startRig(bench), await startRig(bench)];
  const source = await from.newClient().join({ heartbeatTimeoutMs: 60_000 });
  // A hook that never returns leaves its timer stored, and due, for the other stack to ring.
  const sessions = source.sessions({ graceMs: 0, onTimer: () => new Promise(() => {}) });
  const [few, many] = [keysOf("few:", 0, bench.size(1000, 10)), keysOf("many:", 0, bench.size(10_000, 20))];
  await mapConcurrently([...few, ...many], 64, (key) =>
    sessions.run(key, ({ storage, timers }) => {
      storage.set("state", { key, text: randomBytes(150).toString("hex") });
      timers.set("close", { inMs: 0 });
    }),
  );
  await sessions.run("large", ({ storage }) =>
    storage.set("all", new Uint8Array(randomBytes(bench.size(32, 1) * MIB))),
  );

  const folder = mkdtempSync(join(tmpdir(), "tenure-archive-"));
  const sumOf = (name: string) =>
    createHash("sha256")
      .update(readFileSync(join(folder, name)))
      .digest("hex");
  try {
    for (const [prefix, what] of [
      ["few:", `${few.length} sessions`],
      ["many:", `${many.length} sessions`],
      ["large", "one large session"],
    ]) {
      const runs = {
        export: await tenure(from.url, "export", prefix, "--output", join(folder, "first")),
        import: await tenure(to.url, "import", join(folder, "first")),
      };
      await tenure(to.url, "export", prefix, "--output", join(folder, "second"));
      for (const [name, { seconds, peakMb }] of Object.entries(runs)) {
        figure(`${name} of ${what}`, seconds, " s");
        figure("  its peak memory", peakMb, " MB");
      }
      figure("  exports of the two stacks that differ", Number(sumOf("first") !== sumOf("second")), "", exactly(0));
    }
    const rung = new Set<string>();
    const ringer = await to.newClient().join({ heartbeatTimeoutMs: 60_000 });
    ringer.sessions({ onTimer: ({ key }) => void rung.add(key) });
    await until("the timers to ring", () => rung.size === few.length + many.length, 300_000);
    figure("imported timers that rang", rung.size, "", exactly(few.length + many.length));
  } finally {
    rmSync(folder, { recursive: true });
  }
}
