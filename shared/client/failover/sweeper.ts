/** Keeps a sweep going for each dead or silent node that this one is an heir of. */
import { departureOf, isSettled } from "../../contract/standing.ts";
import type { Controller } from "../../runtime/controller.ts";
import { Limiter } from "../../runtime/limiter.ts";
import { tending } from "../cluster/tending.ts";
import { type Heir, Sweep } from "./sweep.ts";

/** For nodes that had something, for the first look at other nodes, and for a look that is repeated. */
const SWEEPS_AT_ONCE = [4, 2, 1];

export class Sweeper {
  private readonly sweeps = new Map<string, Sweep>();
  private readonly controller: Controller<Sweep>;
  private readonly heir: Heir;

  constructor(
    parts: Omit<Heir, "places" | "controller">,
    private readonly signal: AbortSignal,
  ) {
    const { context, membership, roster } = parts;
    const backoff = { firstMs: 1500, everyMs: membership.input.heartbeatTimeoutMs };
    this.controller = tending({ context, membership }, signal, backoff, (sweep) =>
      sweep.look().catch((error: unknown) => sweep.stopped.signal.aborted || Promise.reject(error)),
    );
    this.heir = { ...parts, controller: this.controller, places: new Limiter(SWEEPS_AT_ONCE) };
    roster.onChange(() => this.update());
    membership.onChange(() => this.update());
  }

  /** Looks at every dead epoch afresh, for whatever is wanted now. Resolves once the earlier sweeps have stopped. */
  restart(): Promise<void> {
    for (const id of this.sweeps.keys()) this.stop(id);
    this.update();
    return this.controller.settled();
  }

  private stop(id: string): void {
    const sweep = this.sweeps.get(id) as Sweep;
    sweep.stop();
    this.controller.forget(sweep);
    this.sweeps.delete(id);
  }

  private update(): void {
    const { sweeps, heir } = this;
    const open = new Map<string, { nodeId: string; since: number }>();
    for (const nodeId of this.signal.aborted ? [] : heir.ring.ranks.keys()) {
      const entry = heir.roster.entries.get(nodeId);
      if (!entry || (isSettled(entry.info) && !entry.isUnannounced)) continue;
      const { maxEpoch, since } = departureOf(entry.info);
      open.set(`${maxEpoch} ${since} ${nodeId}`, { nodeId, since });
    }
    for (const id of sweeps.keys()) if (!open.has(id)) this.stop(id);
    for (const [id, { nodeId }] of [...open].sort(([, a], [, b]) => b.since - a.since)) {
      const sweep = sweeps.get(id) ?? new Sweep(heir, nodeId);
      sweeps.set(id, sweep);
      this.controller.queue(sweep);
    }
  }
}
