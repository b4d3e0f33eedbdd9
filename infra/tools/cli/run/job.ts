import { type HeldGrant, wasRevoked } from "../../../../shared/client/locks/keeper.ts";
import type { Wanted } from "../../../../shared/client/locks/options.ts";
import type { Client } from "../../../../shared/client/tenure.ts";
import type { RenewedTerm } from "../../../../shared/client/terms/renewed-term.ts";
import { hasCode, isOutage, quote, TenureError } from "../../../../shared/contract/errors.ts";
import { Countdown } from "../../../../shared/runtime/countdown.ts";
import { systemRuntime } from "../../../../shared/runtime/runtime.ts";
import { onAbort } from "../../../../shared/runtime/signals.ts";
import { Watcher } from "../../../../shared/runtime/watcher.ts";
import { requireStarted, warningsOf } from "../../child/child.ts";
import type { Inheritance } from "../../child/inheritance.ts";
import { type Ending, endOf, exitCodeOfSignal, PASSED_SIGNALS, STOP_SIGNALS } from "../../child/protocol.ts";
import { WardenLink } from "../../child/warden-link.ts";
import { Failure } from "../../operator/failure.ts";
import { describe } from "../output.ts";
import type { Session } from "../session.ts";
import { ignoring } from "./ignoring.ts";

const RETRY_PACE = { firstMs: 250, everyMs: 5000, jitter: 0.5 };

export interface Plan {
  name: string;
  command: string[];
  wanted: Wanted & { ttlMs: number; waitMs: number };
  graceMs: number;
  maxHoldMs?: number;
  /** Starts the command again whenever Tenure has stopped it. */
  standsBy: boolean;
  ignored: NodeJS.Signals[];
}

interface Held {
  keeper: HeldGrant;
  /** Releases it, unless it must be held for longer. */
  finish(): Promise<void>;
}

/** One `tenure run`: take the lease, have the warden run the command, and give the lease back. */
export class Job {
  private readonly inherited: Inheritance;
  private readonly command: string[];
  private readonly warden: WardenLink;
  /** Aborts, with the signal's name, if it is told to stop while no command is running. */
  private readonly interruption = new AbortController();
  private isRunning = false;
  private wasToldToStop = false;

  constructor(
    private readonly session: Session,
    private readonly leases: Client["leases"],
    private readonly plan: Plan,
  ) {
    this.inherited = session.surroundings.inherited;
    this.command = ignoring(plan.ignored, plan.command, this.inherited.env);
    this.warden = new WardenLink(this.inherited.descriptors);
  }

  /** Resolves to the exit code. */
  async run(): Promise<number> {
    const { signal } = this.interruption;
    this.listenForSignals();
    for (const warning of warningsOf(this.inherited)) this.session.warn(warning);
    try {
      await this.warden.ready;
      const attempt = async (): Promise<{ status: number } | undefined> =>
        this.runHolding(await this.acquire()).then(
          (status) => ({ status }),
          (error: unknown) => this.standByAfter(error),
        );
      return (await new Watcher(systemRuntime, { ...RETRY_PACE, signal }).until(attempt))?.status as number;
    } catch (error) {
      if (signal.aborted) return exitCodeOfSignal(signal.reason);
      // Whatever became of that write, the command has not run, and the lease runs out by itself.
      if (hasCode(error, "OUTCOME_UNKNOWN")) throw new TenureError("UNAVAILABLE", error.message);
      throw error;
    } finally {
      this.warden.dismiss();
    }
  }

  private standByAfter(error: unknown): undefined {
    const wasStopped = error instanceof Failure && (error.code === "LEASE_LOST" || error.code === "HELD_TOO_LONG");
    if (!wasStopped || !this.plan.standsBy || this.wasToldToStop) throw error;
    this.session.warn(`${error.message}; standing by`);
  }

  private listenForSignals(): void {
    const { ignored } = this.plan;
    for (const signal of ignored) process.on(signal, () => {});
    for (const signal of PASSED_SIGNALS) {
      const isStop = STOP_SIGNALS.some((each) => each === signal) && !ignored.includes(signal);
      process.on(signal, () => {
        this.wasToldToStop ||= isStop;
        if (this.isRunning) this.warden.send({ type: "signal", signal });
        else if (isStop) this.interruption.abort(signal);
      });
    }
    process.on("SIGTSTP", () => this.session.output.note("tenure: not suspended, since the lease would run out"));
  }

  /** An outage is waited out, as a holder is. */
  private async acquire(): Promise<Held> {
    const { name, wanted, standsBy } = this.plan;
    const { signal } = this.interruption;
    const deadline = Countdown.start(systemRuntime, wanted.waitMs);
    let failure: unknown;
    const attempt = (): ReturnType<Client["leases"]["keep"]> | Promise<undefined> =>
      this.leases.keep(name, { ...wanted, signal, waitMs: Math.max(0, deadline.remainingMs) });
    const got = await new Watcher(systemRuntime, { ...RETRY_PACE, deadline, signal }).until(() =>
      attempt().catch((error: unknown) => {
        if (!(isOutage(error) || hasCode(error, "QUEUE_FULL") || (standsBy && hasCode(error, "LEASE_LOST"))))
          throw error;
        if (failure === undefined && deadline.remainingMs > 0)
          this.session.warn(`still waiting: ${describe(error).message}`);
        failure = error;
        return undefined;
      }),
    );
    if (!got) throw failure;
    if (got.acquired) return got;
    const { lease: current, retryAfterMs } = got;
    throw new TenureError("LEASE_HELD", `${quote(name)} is held by ${quote(got.holder)}`, { current, retryAfterMs });
  }

  private async runHolding({ keeper, finish }: Held): Promise<number> {
    const { wanted, graceMs, maxHoldMs = Number.POSITIVE_INFINITY } = this.plan;
    const { command, warden } = this;
    const { signal } = this.interruption;
    const term = keeper.term as RenewedTerm;
    // A slow reply may have left the command little more than its grace.
    if (term.remainingMs < wanted.ttlMs / 2) await term.renew();
    if (signal.aborted) await this.tolerating(keeper.release());
    signal.throwIfAborted();

    const env = { ...this.inherited.env, TENURE_TOKEN: String(keeper.lease.token) };
    const ended = warden.run({ command, env, deadline: endOf(term), graceMs });
    this.isRunning = true;
    keeper.onRenewed = () => warden.send({ type: "extend", deadline: endOf(term) });
    const stopListening = onAbort(term.signal, (reason) => warden.send({ type: wasRevoked(reason) ? "stop" : "lost" }));
    let isOverdue = false;
    const stopTiming = systemRuntime.setTimer(maxHoldMs, () => {
      isOverdue = true;
      warden.send({ type: "stop" });
    });
    const ending = await ended.finally(() => {
      this.isRunning = false;
      stopListening();
      stopTiming();
      keeper.giveUp(null);
    });
    const cause = (term.reason as Error | null)?.cause ?? term.lastFailure;

    // A command that could not start has not done the job, so it keeps nobody else from doing it.
    const mustFree = ending.errno !== undefined || wasRevoked(cause);
    if (!ending.isClear)
      this.session.warn("some of the command's processes remain after SIGKILL, so the lease is left to run out");
    else if (mustFree) await this.tolerating(keeper.release());
    else if (!ending.wasLost || isOverdue) await this.tolerating(finish());
    if (isOverdue && ending.wasLost) throw new Failure("HELD_TOO_LONG", "the command was stopped at --max-hold");
    return this.statusOf(ending, cause as Error | undefined);
  }

  private statusOf(ending: Ending, cause: Error | undefined): number {
    const { name, command } = this.plan;
    requireStarted(command, ending);
    const { status, wasLost } = ending;
    if (!wasLost && status !== undefined) return status;
    const why = cause?.message ?? "it was not renewed in time";
    throw new Failure("LEASE_LOST", `lost the lease ${quote(name)}, so the command was stopped: ${why}`);
  }

  /** A failure here never hides the command's own status. */
  private async tolerating(release: Promise<void>): Promise<void> {
    await release.catch((error: unknown) =>
      this.session.warn(`the lease is left to run out: ${describe(error).message}`),
    );
  }
}
