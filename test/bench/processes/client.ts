/** A server that holds records, or runs sessions on them, and does nothing else. */
import { connect, type TenureNode } from "../../../shared/client/index.ts";
import { watchMemory } from "./memory.ts";
import { serve } from "./serve.ts";

const AT_ONCE = 32;
const keyOf = (index: number): string => `${String(index).padStart(24, "0")}@example.com`;
let node: TenureNode;
let claimed = 0;
const saves = { count: 0, firstAt: 0, lastAt: 0 };

async function takeAll(count: number, take: (key: string) => Promise<unknown>): Promise<void> {
  await Promise.all(
    Array.from({ length: AT_ONCE }, async () => {
      while (claimed < count) await take(keyOf(claimed++));
    }),
  );
}

const api = {
  async hold(url: string, count: number, ttlMs: number, asSessions: boolean) {
    node = await connect({ url }).join({ nodeId: "holder" });
    const sessions = asSessions && node.sessions({ ttlMs, idleMs: 3_600_000, onArrive: () => ({ count: 0 }) });
    const take = (key: string): Promise<unknown> =>
      sessions ? sessions.run(key, ({ state }) => state.count++) : node.holdRecord(key, { ttlMs });
    await takeAll(count, take);
  },
  async runSessionsThatSave(url: string, count: number) {
    // Each save that cannot be sent is reported.
    const tenure = connect({ url }).on("error", () => {});
    node = await tenure.join({ nodeId: "holder" });
    const sessions = node.sessions({
      idleMs: 3_600_000,
      onArrive: () => ({ count: 0 }),
      onSave(session) {
        saves.lastAt = performance.now();
        if (saves.count++ === 0) saves.firstAt = saves.lastAt;
        return session.update({ attributes: { count: String(session.state.count) } });
      },
    });
    await takeAll(count, (key) => sessions.run(key, ({ state }) => state.count++));
  },
  async savesUntilSuspended() {
    await new Promise((resolve) => node.on("suspended", resolve));
    return { saved: saves.count, ms: saves.lastAt - saves.firstAt };
  },
  stillHeld() {
    let held = 0;
    for (let index = 0; index < claimed; index++) if (node.heldRecord(keyOf(index))) held++;
    return held;
  },
  memory: watchMemory(),
};
export type ClientApi = typeof api;
serve(api);
