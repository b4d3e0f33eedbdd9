/** Keeps an estate for each dead or silent node that this one is an heir of. */
import { departureOf } from "../../contract/standing.ts";
import { Limiter } from "../../runtime/limiter.ts";
import { Estate, type Heir, isSettled } from "./sweep.ts";

/** A node that has just died comes first, so that it never waits behind those that went long ago. */
const SWEEPS_AT_ONCE = [4, 1];

export class Sweeper {
  private readonly estates = new Map<string, Estate>();
  private readonly heir: Heir;

  constructor(parts: Omit<Heir, "places">) {
    this.heir = { ...parts, places: new Limiter(SWEEPS_AT_ONCE) };
    parts.roster.onChange(() => this.update());
    parts.membership.onChange(() => this.update());
  }

  /** Looks at every dead epoch afresh, for whatever is wanted now. Resolves once the earlier sweeps have stopped. */
  async restart(): Promise<void> {
    const stopped = [...this.estates.values()].map((estate) => estate.stop());
    this.estates.clear();
    this.update();
    await Promise.all(stopped);
  }

  private update(): void {
    const { estates, heir } = this;
    const open = new Map<string, string>();
    for (const nodeId of heir.signal.aborted ? [] : heir.ring.ranks.keys()) {
      const entry = heir.roster.entries.get(nodeId);
      if (!entry || (isSettled(entry.info) && !entry.isUnannounced)) continue;
      const { maxEpoch, since } = departureOf(entry.info);
      open.set(`${maxEpoch} ${since} ${nodeId}`, nodeId);
    }
    for (const [id, estate] of estates) if (!open.has(id) && estates.delete(id)) void estate.stop();
    for (const [id, nodeId] of open) {
      estates.get(id)?.wake();
      if (!estates.has(id)) estates.set(id, new Estate(heir, nodeId));
    }
  }
}
