/** A node whose sessions use storage. */
import { randomBytes } from "node:crypto";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { listenOnLoopback } from "../../../infra/loopback/loopback.ts";
import { connect, type Session, type Sessions, type Tenure, type TenureNode } from "../../../shared/client/index.ts";
import { routeSessions } from "../../../shared/http/index.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { sum } from "../cost-units.ts";
import { serve } from "./serve.ts";

type Counter = Session<{ count: number }>;

let tenure: Tenure;
let node: TenureNode;
let sessions: Sessions<Counter["state"]>;

function write({ storage }: Counter): number {
  const count = (storage.get<number>("count") ?? 0) + 1;
  storage.set("count", count);
  storage.set("last", `request ${count}`);
  return count;
}

const attributesFor = (count: number) => ({ count: String(count), last: `request ${count}` });

/** Each gives the count to reply with. */
const handlers = {
  write,
  async update(session: Counter): Promise<number> {
    const count = ++session.state.count;
    await session.update({ attributes: attributesFor(count) });
    return count;
  },
  readStorage: ({ storage }: Counter) => storage.get<number>("count"),
  readState: ({ state }: Counter) => state.count,
};

async function timed(job: () => Promise<unknown>): Promise<number> {
  const startedAt = performance.now();
  await job();
  return performance.now() - startedAt;
}

const api = {
  async join(url: string, nodeId: string) {
    tenure = connect({ url });
    node = await tenure.join({ nodeId });
    sessions = node.sessions({ onArrive: () => ({ count: 1 }) });
  },

  listen(name: keyof typeof handlers): Promise<string> {
    const router = routeSessions(sessions, { keyOf: ({ headers }) => headers["x-session"] as string });
    const server = createServer((request, response) => {
      const count = handlers[name](router.of(request) as Counter);
      if (count instanceof Promise) void count.then((stored) => response.end(`${stored} served`));
      else response.end(`${count} served`);
    });
    router.attach(server);
    return listenOnLoopback(server, 0);
  },

  async writeEach(keys: string[]) {
    await mapConcurrently(keys, 16, (key) => sessions.run(key, write));
  },

  /** How long each took, one after another. */
  async loneWrites(way: "storage" | "updateRecord", count: number): Promise<number[]> {
    const record = { primaryKey: "plain", node: { nodeId: node.nodeId, epoch: node.epoch } };
    if (way === "updateRecord") await tenure.call("claimRecord", record);
    const waits = [];
    for (let at = 0; at < count; at++) {
      const update = () => tenure.call("updateRecord", { ...record, attributes: attributesFor(at) });
      waits.push(await timed(way === "storage" ? () => sessions.run("lone", write) : update));
    }
    return waits;
  },

  /** Each session waits for its write, so each write is one commit. Its next comes `everyMs` after its last, at the soonest. */
  async keepWriting(keys: string[], everyMs: number, forMs: number) {
    const endsAt = performance.now() + forMs;
    const counts = keys.map(async (key) => {
      let commits = 0;
      for (await sleep(Math.random() * everyMs); performance.now() < endsAt; commits++)
        await Promise.all([sessions.run(key, write), everyMs > 0 && sleep(everyMs)]);
      return commits;
    });
    return sum(await Promise.all(counts));
  },

  /** With values of about 100 bytes, in commits of about 100 KB. It is left idle. */
  async fill(key: string, bytes: number) {
    for (let name = 0; name < bytes / 100; )
      await sessions.run(key, ({ storage }) => {
        const end = Math.min(name + 1000, bytes / 100);
        while (name < end) storage.set(`n${name++}`, randomBytes(75).toString("base64"));
      });
    await sessions.run(key, (session) => session.release());
  },

  /** Until its first work runs. The growth is of the resident memory's peak, sampled. */
  async load(key: string) {
    (globalThis.gc as () => void)();
    const before = process.memoryUsage.rss();
    let peak = before;
    const sample = (): number => (peak = Math.max(peak, process.memoryUsage.rss()));
    const sampling = setInterval(sample, 1);
    const ms = await timed(() => sessions.run(key, sample));
    clearInterval(sampling);
    const names = await sessions.run(key, (session) => {
      session.release();
      return session.storage.entries().length;
    });
    return { ms, grewMb: (peak - before) / 2 ** 20, peakMb: peak / 2 ** 20, names: names.here && names.value };
  },

  async leave() {
    await node.drain();
    await tenure.close();
  },
};
export type StoredApi = typeof api;
serve(api);
