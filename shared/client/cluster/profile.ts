/** What a node tells its peers of itself: the work that it can take, and whether it is cordoned. */
import { hasCode, willPass } from "../../contract/errors.ts";
import type { Runs } from "../../contract/fleet-fields.ts";
import type { NodeRef } from "../../contract/shapes.ts";
import { backoffMs } from "../../runtime/deadline.ts";
import { Limiter } from "../../runtime/limiter.ts";
import { Watcher } from "../../runtime/watcher.ts";
import type { Context } from "../core/context.ts";
import { type OwnCallOptions, priorities } from "../transport/caller.ts";
import type { Membership } from "./membership.ts";
import type { Roster } from "./roster.ts";

const FIRST_STEP = 4;
const LONGEST_RETRY_MS = 5000;

export class Profile {
  runs: Runs = {};
  /** As it was last seen. An operator can change it too. */
  isCordoned = false;
  /** What the service is known to have, and from which view ID. */
  private told: { node: NodeRef; runs: string; viewId: number };
  private isDue = false;
  private isLeaving = false;
  private turns = 0;
  private readonly turn = new Limiter(1);
  private readonly watcher: Watcher;

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
    private readonly roster: Roster,
  ) {
    const { runtime, report } = context;
    const signal = membership.stopSignal;
    this.told = { node: membership.node, runs: "{}", viewId: 0 };
    this.watcher = new Watcher(runtime, { everyMs: Number.POSITIVE_INFINITY, signal, background: true });
    // Its watchers may have said that it was silent.
    membership.onChange((change) => (change === "resumed" || change === "joined" ? this.sayAgain() : undefined));
    membership.onBeat(() => this.compare());
    roster.onChange(() => this.compare());
    let failures = 0;
    const tell = async (): Promise<void> => {
      // So that all that one turn sets goes in one call.
      await Promise.resolve();
      if (membership.isTold && membership.term.isRunning) await this.publish({ signal });
      failures = 0;
    };
    void this.watcher.keepLooking(tell, (error) => {
      this.watcher.lookWithin(backoffMs(runtime, FIRST_STEP + failures++, LONGEST_RETRY_MS));
      if (!willPass(error) && !hasCode(error, "UNKNOWN_OPERATION")) report(error);
    });
  }

  /** Its peers are told in the background. */
  set(part: Runs): void {
    if (this.isLeaving) return;
    this.runs = { ...this.runs, ...part };
    this.watcher.wake();
  }

  /** Has its peers give it nothing more. A node that took nothing anyway says nothing. */
  withdraw(): void {
    const { sessions, adopts, partitions } = this.runs;
    if (sessions?.length || adopts || partitions?.length) this.sayAgain();
    this.runs = {};
    this.isLeaving = true;
  }

  /** Resolves once the service has all that was set so far. */
  publish(options: OwnCallOptions, cordoned?: boolean): Promise<void> {
    return this.turn.run(async () => {
      const { node } = this.membership;
      const { runs, told } = this;
      if (!this.isDue && cordoned === undefined && told.runs === JSON.stringify(runs)) return;
      // A cordon outlasts a fence, though not a restart.
      const carried = this.isLeaving || (told.node !== node && this.isCordoned) || undefined;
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
    this.watcher.wake();
  }

  /** What its peers see of it must be true: a watcher can be wrong, and an older release's join drops `runs`. */
  private compare(): void {
    const { own, viewId } = this.roster;
    if (!own || this.told.node !== this.membership.node) return;
    this.isCordoned = own.cordoned === true;
    if (viewId >= this.told.viewId && !this.isDue && (own.state === "late" || !own.runs)) this.sayAgain();
  }
}
