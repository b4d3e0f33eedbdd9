/** What a node tells its peers of itself: the work that it can take, and whether it is cordoned. */
import type { Runs } from "../../contract/fleet-fields.ts";
import type { NodeRef } from "../../contract/shapes.ts";
import type { Controller } from "../../runtime/controller.ts";
import { Limiter } from "../../runtime/limiter.ts";
import { inTime } from "../../runtime/signals.ts";
import type { Context } from "../core/context.ts";
import type { OwnCallOptions } from "../transport/caller.ts";
import { priorities } from "../transport/retries.ts";
import { isEviction, type Membership } from "./membership.ts";
import type { Roster } from "./roster.ts";
import { tending } from "./tending.ts";

const BACKOFF = { firstMs: 160, everyMs: 5000 };
/** How long a drain waits for its peers to be told of it. */
const LONGEST_WITHDRAWAL_MS = 2000;

export class Profile {
  runs: Runs = {};
  /** As it was last seen. An operator can change it too. */
  isCordoned = false;
  /** What the service is known to have, and from which view ID. */
  private told: { node: NodeRef; runs: string; viewId: number };
  private isDue = false;
  private wasEvicted = false;
  private turns = 0;
  private readonly turn = new Limiter(1);
  private readonly controller: Controller;

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
    private readonly roster: Roster,
  ) {
    const signal = membership.stopSignal;
    this.told = { node: membership.node, runs: "{}", viewId: 0 };
    this.controller = tending(
      { context, membership },
      signal,
      BACKOFF,
      () => membership.term.isRunning && this.publish({ signal }),
    );
    membership.onChange((change, reason) => {
      if (change === "fenced") this.wasEvicted = isEviction(reason);
      if (change === "joined") this.isCordoned ||= this.wasEvicted;
      // Its watchers may have said that it was silent.
      if (change === "resumed" || change === "joined") this.sayAgain();
    });
    membership.onBeat(() => this.compare());
    roster.onChange(() => this.compare());
  }

  /** Its peers are told in the background. */
  set(part: Runs): void {
    if (this.runs.leaving) return;
    this.runs = { ...this.runs, ...part };
    this.controller.queue();
  }

  /**
   * Has its peers give it nothing more, and resolves once they know, or cannot be told. It still says which sessions it ran,
   * so that its heirs know them from plain records. Unless `isDraining`, a node that took nothing anyway says nothing.
   */
  async withdraw(isDraining: boolean): Promise<void> {
    const { context, membership } = this;
    const { sessions, adopts, partitions } = this.runs;
    this.runs = { sessions, leaving: true };
    if (!(isDraining || sessions?.length || adopts || partitions?.length) || !membership.term.isRunning) return;
    const published = this.publish({ signal: membership.stopSignal });
    await inTime(context.runtime, { limitMs: LONGEST_WITHDRAWAL_MS }, published).catch(() => this.controller.queue());
  }

  /** Resolves once the service has all that was set so far. */
  publish(options: OwnCallOptions, cordoned?: boolean): Promise<void> {
    return this.turn.run(async () => {
      const { node } = this.membership;
      const { runs, told } = this;
      if (!this.isDue && cordoned === undefined && told.runs === JSON.stringify(runs)) return;
      // A cordon outlasts a fence, though not a restart.
      const carried = this.runs.leaving || (told.node !== node && this.isCordoned) || undefined;
      const input = { node, runs, turn: ++this.turns, cordoned: cordoned ?? carried };
      this.isDue = false;
      const updating = this.context.caller.ownCall("updateNode", input, { ...options, priority: priorities.upkeep });
      const updated = await updating.catch((error: unknown) => {
        this.isDue = true;
        throw error;
      });
      this.told = { node, runs: JSON.stringify(runs), viewId: updated.viewId };
      this.isCordoned = updated.node.cordoned === true;
      this.roster.saw(updated.node, updated.viewId);
    });
  }

  private sayAgain(): void {
    this.isDue = true;
    this.controller.queue();
  }

  /** What its peers see of it must be true: a watcher can be wrong. */
  private compare(): void {
    const { own, viewId } = this.roster;
    if (!own || this.told.node !== this.membership.node) return;
    this.isCordoned = own.cordoned === true;
    if (viewId >= this.told.viewId && !this.isDue && own.state === "late") this.sayAgain();
  }
}
