/** Keeps a sweep going for each dead or silent node that this one is an heir of. */
import { departureOf } from "../../contract/standing.ts";
import type { Controller } from "../../runtime/controller.ts";
import { Limiter } from "../../runtime/limiter.ts";
import { tending } from "../core/tending.ts";
import { type Heir, isSettled, Sweep } from "./sweep.ts";

/** A node that has just died comes first, so that it never waits behind those that went long ago. */
const SWEEPS_AT_ONCE = [4, 1];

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
    this.controller = tending(context, signal, backoff, (sweep) =>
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
    const open = new Map<string, string>();
    for (const nodeId of this.signal.aborted ? [] : heir.ring.ranks.keys()) {
      const entry = heir.roster.entries.get(nodeId);
      if (!entry || (isSettled(entry.info) && !entry.isUnannounced)) continue;
      const { maxEpoch, since } = departureOf(entry.info);
      open.set(`${maxEpoch} ${since} ${nodeId}`, nodeId);
    }
    for (const id of sweeps.keys()) if (!open.has(id)) this.stop(id);
    for (const [id, nodeId] of open) {
      const sweep = sweeps.get(id) ?? new Sweep(heir, nodeId);
      sweeps.set(id, sweep);
      this.controller.queue(sweep);
    }
  }
}
