import type { TenureNode } from "../../shared/client/index.ts";
import { HookFailure, type Server, type Stage } from "./server.ts";

export const PARTITIONS = 13;

/** Each activation is a belief, so No overlap is checked for partitions as it is for any lease. */
export function runPartitions({ weather, chance, history, scheduler }: Stage, server: Server, node: TenureNode) {
  const active = new Set<number>();
  return node.partitions("p", PARTITIONS, {
    async activate({ partition, token, signal }) {
      if (active.has(partition)) server.bugs.push(new Error(`${partition} was activated again with no deactivate`));
      active.add(partition);
      history.activations.push(scheduler.now);
      server.believe("lease", `tenure:partition:p:${partition}`, token, signal);
      if (weather.strikes("failing activate", 0.1)) throw new HookFailure("activate");
    },
    async deactivate({ partition }) {
      if (weather.strikes("slow hook", 0.3)) await server.machine.sleep(chance.between(1, 200));
      active.delete(partition);
    },
  });
}
