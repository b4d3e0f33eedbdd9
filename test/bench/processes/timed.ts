/** A node whose sessions have timers. */
import { connect, type Sessions, type TenureNode } from "../../../shared/client/index.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { serve } from "./serve.ts";

let node: TenureNode;
let sessions: Sessions;
const seen = { lateMs: {} as Record<string, number>, idled: 0, suspensions: 0, slowCommits: 0 };

const api = {
  /** `aheadMs` is how much of the service's time has been skipped. */
  async join(
    url: string,
    nodeId: string,
    { aheadMs = 0, ...options }: { prefix?: string; idleMs?: number; aheadMs?: number },
  ) {
    const onError = (error: Error) =>
      /may not be stored/.test(error.message) ? seen.slowCommits++ : console.error(error);
    node = await connect({ url }).on("error", onError).join({ nodeId });
    sessions = node
      .on("suspended", () => seen.suspensions++)
      .sessions({
        ...options,
        onLost: (_, { kind }) => kind === "idle" && seen.idled++,
        onTimer({ key, timers }, name) {
          seen.lateMs[key] ??= Date.now() + aheadMs - (timers.get(name) as number);
        },
      });
  },
  async set(timers: [key: string, at: number][], then?: "release") {
    await mapConcurrently(timers, 64, ([key, at]) =>
      sessions.run(key, async (session) => {
        session.timers.set("due", { at });
        await session.storage.flush();
        if (then) session.release();
      }),
    );
  },
  rung: () => Object.keys(seen.lateMs).length,
  seen: () => seen,
  leave: () => node.drain(),
};
export type TimedApi = typeof api;
serve(api);
