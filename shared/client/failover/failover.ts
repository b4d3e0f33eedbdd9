/** A node's taking on of what it is given, or finds abandoned. */
import { TenureError } from "../../contract/errors.ts";
import { Lookout } from "../cluster/lookout.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Profile } from "../cluster/profile.ts";
import { Ring } from "../cluster/ring.ts";
import type { Roster } from "../cluster/roster.ts";
import type { Context } from "../core/context.ts";
import { printsAs } from "../core/printing.ts";
import type { OnAdopt, Reconciler } from "./reconciler.ts";
import { keepRecounting } from "./recounter.ts";
import { Sweeper } from "./sweeper.ts";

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

export class Adopter {
  private readonly lookout: Lookout;
  private readonly sweeper: Sweeper;
  private readonly recount: () => void;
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
    this.recount = keepRecounting(context, membership, ring, reconciler, signal);
  }

  /** What the node takes has changed, and so has its ring. Resolves once it has stopped looking for anything else. */
  wantAnew(): Promise<void> {
    this.lookout.wake();
    this.recount();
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
