/** A node's taking on of what it is given, or finds abandoned. */
import { TenureError } from "../../contract/errors.ts";
import type { Controller } from "../../runtime/controller.ts";
import { Lookout } from "../cluster/lookout.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Profile } from "../cluster/profile.ts";
import { Ring } from "../cluster/ring.ts";
import type { Roster } from "../cluster/roster.ts";
import { tending } from "../cluster/tending.ts";
import type { Context } from "../core/context.ts";
import { printsAs } from "../core/printing.ts";
import type { OnAdopt, Reconciler } from "./reconciler.ts";
import { Sweeper } from "./sweeper.ts";

/** The index lags, so a reason to list the node's own records is good for this many listings. */
const RECOUNTS = 2;
/** With no reason at all, to find what no notice told of. A record outlasts this by default. */
const RECOUNT_EVERY_MS = 15 * 60_000;

/** For `node.failover`. */
export interface FailoverOptions {
  /**
   * Called for each record that this node adopts or is given, and again for one whose hold it lost while the record
   * stayed its own. If it fails, it is called again later.
   */
  onAdopt: OnAdopt;
  /** The gap between looks at the node's neighbours. Default: it looks at each one's deadline. */
  pollMs?: number;
}

/** A failover that is running. */
export interface Failover {
  /** Resolves once the last `onAdopt` has returned. Leaving and closing stop it too. */
  stop(): Promise<void>;
}

export class Failovers {
  private readonly lookout: Lookout;
  private readonly sweeper: Sweeper;
  private readonly recounts: Controller;
  private recountsLeft = 0;
  private failover: FailoverOptions | undefined;

  constructor(
    context: Context,
    membership: Membership,
    roster: Roster,
    private readonly profile: Profile,
    private readonly reconciler: Reconciler,
    signal: AbortSignal,
  ) {
    const ring = new Ring(membership, roster, profile);
    this.lookout = new Lookout(context, membership, roster, ring, signal);
    this.sweeper = new Sweeper({ context, membership, roster, ring, reconciler }, signal);
    const soonMs = membership.input.heartbeatTimeoutMs / 3;
    this.recounts = tending({ context, membership }, signal, { firstMs: soonMs, everyMs: 4 * soonMs }, async () => {
      if (!reconciler.wantsAny) return;
      if (!membership.term.isRunning) return this.recounts.queueIn(soonMs);
      const asked = this.recountsLeft;
      await reconciler.recount(signal, asked < RECOUNTS && ring.mayTake);
      if (this.recountsLeft === asked) this.recountsLeft = Math.max(0, asked - 1);
      this.recounts.queueIn(this.recountsLeft > 0 ? soonMs : RECOUNT_EVERY_MS * (1 - context.runtime.random() / 10));
    });
  }

  /** What the node takes has changed, and so has its ring. Resolves once it has stopped looking for anything else. */
  wantAnew(): Promise<void> {
    this.lookout.wake();
    this.recountsLeft = RECOUNTS;
    this.recounts.queue();
    return this.sweeper.restart();
  }

  startFailover(options: FailoverOptions): Failover {
    if (this.failover) throw new TenureError("INVALID_INPUT", "failover is running on this node already");
    const failover = { ...options };
    const become = (next: FailoverOptions | undefined): Promise<void> => {
      this.failover = next;
      this.reconciler.onAdopt = next?.onAdopt;
      this.profile.set({ adopts: next && true });
      this.lookout.pollEvery(next?.pollMs);
      return this.wantAnew();
    };
    void become(failover);
    const stop = async (): Promise<void> => {
      if (this.failover === failover) await become(undefined);
      await this.reconciler.announced();
    };
    return printsAs("Failover", { stop });
  }
}
