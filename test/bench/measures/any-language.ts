import { setTimeout as sleep } from "node:timers/promises";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { until } from "../../support/until.ts";
import { perSecond } from "../callers.ts";
import type { WebApi } from "../processes/web.ts";
import { atLeast, figure, heading, note, under } from "../report.ts";
import { type Bench, startRig } from "../rig.ts";
import { interleave, ratios } from "../rounds.ts";

const SESSIONS = Array.from({ length: 16 }, (_, index) => `session-${index}`);
const HEARTBEAT_S = 10 / 3;

const about = async (url: string) => (await fetch(`${url}/about`)).json();

function starters({ children }: Bench, url: string) {
  const program = [process.execPath, children.compile("counting")];
  const serving = ["serve", "--port", "0", "--key", "header:x-session", "--hooks", "/hooks"];
  return {
    serve: (nodeId: string) => children.tenure("--url", url, ...serving, "--node-id", nodeId, "--", ...program),
    supervise: (nodeId: string) => children.tenure("--url", url, "supervise", "--", ...program, url, nodeId),
  };
}

export async function serve(bench: Bench): Promise<void> {
  heading("serve: requests through tenure serve, against a bare keep-alive Node proxy to the same application");
  const served = await starters(bench, (await startRig(bench)).url).serve("a");
  const bare = await bench.children.start<WebApi>("web").call("proxyTo", (await about(served)).own);
  const load = (side: "bare" | "served"): Promise<number> =>
    perSecond({ bare, served }[side], SESSIONS, bench.size(250, 100));
  await interleave(["bare", "served"], bench.size(8, 1), load);
  const rates = await interleave(["bare", "served"], bench.size(30, 2), load);
  for (const [side, each] of Object.entries(rates)) figure(`${side}, requests a second`, each, "");
  figure("served / bare", ratios(rates.served, rates.bare), "×", atLeast(0.8));
}

export async function seenDeath(bench: Bench): Promise<void> {
  const ask = (url: string, key: string) =>
    fetch(url, { method: "POST", headers: { "x-session": key } }).then(
      async (reply) => (await reply.text()) === "served",
      () => false,
    );
  for (const command of ["serve", "supervise"] as const) {
    heading(`seen-death: kill -9 of an application under tenure ${command}, with default timeouts`);
    const start = starters(bench, (await startRig(bench)).url)[command];
    const peer = await start("peer");
    async function afterKill(
      name: string,
      keys: string[],
      isDone: (before: number) => Promise<boolean>,
    ): Promise<number> {
      const owner = await start(name);
      await mapConcurrently(keys, 16, (key) => ask(owner, key));
      await ask(peer, keys[0]);
      // Long enough for each to know of the other, and then to a random point between two heartbeats.
      await sleep(1000 * HEARTBEAT_S * (1 + Math.random()));
      const [{ pid }, { arrived }] = [await about(owner), await about(peer)];
      const killedAt = performance.now();
      process.kill(pid, "SIGKILL");
      await until("the peer to take over", () => isDone(arrived));
      return (performance.now() - killedAt) / 1000;
    }
    const [replies, adoptions, count] = [[], [], bench.size(1000, 20)];
    for (let round = 0; round < bench.size(5, 1); round++)
      replies.push(await afterKill(`one-${round}`, [`one-${round}`], () => ask(peer, `one-${round}`)));
    for (let round = 0; round < bench.size(3, 1); round++) {
      const keys = Array.from({ length: count }, (_, index) => `many-${round}-${index}`);
      adoptions.push(
        await afterKill(`many-${round}`, keys, async (before) => (await about(peer)).arrived >= before + count),
      );
    }
    figure("until its session's next reply from a peer", replies, " s", under(1));
    figure(`until ${count} sessions with no traffic run again`, adoptions, " s");
    note(`a heartbeat is ${HEARTBEAT_S.toFixed(1)} s, and the timeout 10 s`);
    await bench.children.stopAll();
  }
}
