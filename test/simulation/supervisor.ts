/** The parent of the servers' processes, as `tenure supervise` is. It sees some deaths, and ends those epochs at once. */
import { Chance } from "./scheduler.ts";
import type { Server } from "./server.ts";
import type { Weather } from "./weather.ts";

export class Supervisor {
  /** Its own, so that a seed is the same run with it and without, until a death is seen. */
  private readonly chance: Chance;
  private readonly isPresent: boolean;

  constructor(
    seed: number,
    private readonly caller: Server,
    private readonly weather: Weather,
  ) {
    this.chance = new Chance(seed + 2 ** 30);
    this.isPresent = this.chance.odds(0.3);
  }

  /** A machine that goes takes its supervisor with it. The call races with the writes that the dead process had sent. */
  sawExit({ node }: Server) {
    if (!node || !this.isPresent || this.chance.odds(0.25)) return;
    const { cluster, nodeId, epoch } = node;
    this.weather.count("a death that is seen");
    const input = { node: { cluster, nodeId, epoch }, exit: { signal: "SIGKILL" } };
    this.caller.tenure.call("leaveCluster", input).catch(this.caller.expected);
  }
}
