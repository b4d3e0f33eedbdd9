/** The application of the session tests: counters that live in memory, and are stored only by `onSave`. */
import type { SessionOptions, TenureNode } from "../../shared/client/index.ts";
import type { Fleet } from "./fleet.ts";

export type Counter = { count: number };

/** `log` has each hook that was called. A hook in `options` runs first, and so can fail or hang in its place. */
export function counters(node: TenureNode, options: SessionOptions<unknown> = {}) {
  const log: string[] = [];
  const losses: string[] = [];
  const running = new Map<string, Counter>();
  const sessions = node.sessions<Counter>({
    ...options,
    async onArrive(session) {
      await options.onArrive?.(session);
      const counter = { count: Number(session.record.attributes.count ?? 0) };
      running.set(session.key, counter);
      log.push(`arrive ${session.key}`);
      return counter;
    },
    async onSave(session) {
      await options.onSave?.(session);
      await session.update({ attributes: { count: String(session.state.count) } });
      log.push(`save ${session.key}`);
    },
    async onLost(session, reason) {
      await options.onLost?.(session, reason);
      running.delete(session.key);
      losses.push(reason.kind);
      log.push(`lost ${session.key}`);
    },
  });
  return {
    sessions,
    log,
    losses,
    add: (key: string, run = {}) => sessions.run(key, ({ state }) => ++state.count, run),
    /** What is in memory here. */
    counts: () => Object.fromEntries([...running].map(([key, { count }]) => [key, count])),
  };
}

/** A node that runs counters. */
export async function server(fleet: Fleet, nodeId: string, options: SessionOptions<unknown> = {}) {
  const member = await fleet.member(nodeId);
  const app = counters(member.node, options);
  await fleet.settle();
  return { ...member, ...app };
}

export const pair = async (fleet: Fleet, options: SessionOptions<unknown> = {}) => ({
  a: await server(fleet, "a", options),
  b: await server(fleet, "b", options),
});

export function gate() {
  let open = () => {};
  const opened = new Promise<void>((resolve) => (open = resolve));
  return { opened, open };
}

export const never = () => new Promise(() => {});
