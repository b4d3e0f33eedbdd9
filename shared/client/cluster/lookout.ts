/** Failure detection: a node reads its few neighbours at their deadlines, whatever the size of the fleet. */
import type { NodeInfo } from "../../contract/shapes.ts";
import type { Controller } from "../../runtime/controller.ts";
import { Countdown } from "../../runtime/countdown.ts";
import type { Context } from "../core/context.ts";
import type { Membership } from "./membership.ts";
import { type Ring, WATCHERS } from "./ring.ts";
import type { Roster } from "./roster.ts";
import { tending } from "./tending.ts";

const SHORTEST_GAP_MS = 100;

export class Lookout {
  private readonly controller: Controller;
  private poll: { everyMs: number; next: Countdown } | undefined;
  private rest: Countdown | undefined;

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
    private readonly roster: Roster,
    private readonly ring: Ring,
    private readonly signal: AbortSignal,
  ) {
    this.controller = tending({ context, membership }, signal, { firstMs: 200, everyMs: 4000 }, () => this.look());
    roster.onChange(() => this.wake());
    membership.onChange(() => this.wake());
  }

  wake(): void {
    this.controller.queue();
  }

  /** Looks at this pace, and at the deadline only of a neighbour that has used up half its timeout. */
  pollEvery(everyMs: number | undefined): void {
    this.poll = everyMs === undefined ? undefined : { everyMs, next: Countdown.start(this.context.runtime, 0) };
    this.wake();
  }

  private neighbours(): NodeInfo[] {
    return [...this.ring.ranks].flatMap(([nodeId, rank]) => {
      const info = this.roster.entries.get(nodeId)?.info;
      return rank < WATCHERS && info?.state === "alive" && nodeId !== this.membership.node.nodeId ? info : [];
    });
  }

  private async look(): Promise<void> {
    const { context, membership, roster, poll, signal, controller } = this;
    if (!membership.term.isRunning || this.neighbours().length === 0) return;
    const { clockSkewMs } = await context.config();
    const neighbours = this.neighbours();
    const lookedAt = poll ? roster.now + poll.next.remainingMs - poll.everyMs : Number.POSITIVE_INFINITY;
    const silent = neighbours.filter(({ lastHeartbeatAt, expiresAt }) => lookedAt > (lastHeartbeatAt + expiresAt) / 2);
    const overdueInMs = silent.reduce(
      (least, { expiresAt }) => Math.min(least, expiresAt + clockSkewMs - roster.now),
      poll?.next.remainingMs ?? Number.POSITIVE_INFINITY,
    );
    const dueInMs = Math.max(overdueInMs, this.rest?.remainingMs ?? 0, membership.caution?.remainingMs ?? 0);
    if (dueInMs > 0) return controller.queueIn(dueInMs);
    await roster.read(
      neighbours.map(({ nodeId }) => nodeId),
      { attempts: 1, signal },
    );
    if (poll) poll.next = Countdown.start(context.runtime, poll.everyMs);
    this.rest = Countdown.start(context.runtime, SHORTEST_GAP_MS);
    controller.queue();
  }
}
