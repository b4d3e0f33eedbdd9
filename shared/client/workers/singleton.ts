/** The workers that one node has registered under one ID, and the lease that lets the newest of them run. */
import { willPass } from "../../contract/errors.ts";
import { backoffMs } from "../../runtime/deadline.ts";
import { Limiter } from "../../runtime/limiter.ts";
import { sleep } from "../../runtime/runtime.ts";
import { ended } from "../../runtime/signals.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Context } from "../core/context.ts";
import { acquire, untilFree } from "../locks/acquire.ts";
import { LeaseKeeper } from "../locks/keeper.ts";
import type { Term } from "../terms/term.ts";
import { publishState } from "../transport/diagnostics.ts";

/** After a failed activation. Longer than other nodes' polls, so that one of them gets the lease first. */
const STAND_DOWN_POLLS = 3;
const LONGEST_STAND_DOWN_MS = 60_000;
const LONGEST_RETRY_MS = 5000;

/** Work that must run on one node at a time. */
export interface SingletonWorker {
  /** Default: the name of its class. */
  readonly id?: string;
  /** Starts the work and returns. Stop at once when `signal` aborts, and pass `token` to whatever you write to. */
  activate(grant: { token: number; signal: AbortSignal }): unknown;
  /** Follows every `activate`, even a failed one. The lease is not released until it has finished. */
  deactivate(): unknown;
}

/** A state's `term` ends when the state does. */
type State =
  | { name: "idle"; term?: never; lease?: never }
  /** Reading until the lease is free. */
  | { name: "standby"; term: Term; lease?: never }
  /** It has the lease, but no worker runs: between two workers, or while the node is suspended. */
  | { name: "holding"; term?: never; lease: LeaseKeeper }
  | { name: "active"; term: Term; lease: LeaseKeeper; worker: SingletonWorker };

/** Whether an error only passes on a signal's reason, as `fetch` does, or wraps it, as Node's own functions do. */
function stemsFrom(error: unknown, reason: unknown): boolean {
  return error === reason || (error instanceof Error && error.cause === reason);
}

/** The lease that a singleton is for, and how it waits for that. */
export interface Post {
  readonly name: string;
  readonly pollMs: number;
  /** Called once no worker is left and nothing is queued. It takes no more after that. */
  onRetired(): void;
  /** Told in place of waiting, when it does not have the lease. */
  onStandBy?(): void;
  /** Whether it should let other nodes' standbys go first. */
  yields?(): boolean;
}

/** Every change runs in turn, so callbacks never overlap. Only the signal does not wait its turn. */
export class Singleton {
  private readonly turn = new Limiter(1, () => this.retireIfUnused());
  private readonly stopListening: () => void;
  /** Oldest first. */
  private readonly workers: SingletonWorker[] = [];
  /** The removals that wait their turn. Their workers are not worth activating, and nothing would tell them to stop. */
  private readonly removals: (readonly SingletonWorker[])[] = [];
  private state: State = { name: "idle" };
  private failedAcquires = 0;
  private failedActivations = 0;
  private isTendingDue = false;

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
    private readonly post: Post,
  ) {
    this.stopListening = membership.onChange(() => this.tend());
  }

  get isActive(): boolean {
    return this.state.name === "active" && this.state.term.isRunning;
  }

  /** Rejects, and leaves the worker out, if it fails to activate or the service cannot be asked. */
  add(worker: SingletonWorker, onLeftOut: () => void): Promise<void> {
    const change = this.change(async (errors) => {
      this.workers.push(worker);
      if (await this.settle(errors, worker)) return;
      this.workers.pop();
      onLeftOut();
      await this.settle(errors);
    });
    if (this.state.name === "active") this.state.term.end(ended("a newer worker was registered"));
    return change;
  }

  remove(workers: readonly SingletonWorker[]): Promise<void> {
    this.removals.push(workers);
    const change = this.change(async (errors) => {
      this.removals.shift();
      const kept = this.workers.filter((worker) => !workers.includes(worker));
      this.workers.splice(0, this.workers.length, ...kept);
      await this.settle(errors);
    });
    const { state } = this;
    if (state.name === "active" && workers.includes(state.worker)) state.term.end(ended("the worker was unregistered"));
    return change;
  }

  private become(next: State): void {
    const { name, term } = this.state;
    term?.end(ended(name === "active" ? "the worker is being deactivated" : "the standby is over"));
    this.state = next;
    if (next.name !== name)
      publishState(() => ({ kind: "worker", name: this.post.name, node: this.membership.node, state: next.name }));
  }

  private retireIfUnused(): void {
    if (this.workers.length > 0) return;
    this.stopListening();
    this.post.onRetired();
  }

  private change(step: (errors: unknown[]) => Promise<void>): Promise<void> {
    return this.turn.run(async () => {
      const errors: unknown[] = [];
      await step(errors);
      for (const error of errors.slice(1)) this.context.report(error);
      if (errors.length > 0) throw errors[0];
    });
  }

  /** A change that nobody asked for: the lease may have come free, or the node's term has ended or begun. */
  private tend(): void {
    if (this.isTendingDue) return;
    this.isTendingDue = true;
    this.change(async (errors) => {
      this.isTendingDue = false;
      await this.settle(errors);
    }).catch(this.context.report);
  }

  /** Brings what runs into line with what is registered. False if `newcomer` could not be given its place. */
  private async settle(errors: unknown[], newcomer?: SingletonWorker): Promise<boolean> {
    const wanted = this.workers.at(-1);
    if (this.state.name === "standby") this.become({ name: "idle" });
    if (this.state.name === "active" && this.isActive && this.state.worker === wanted) return true;
    await this.deactivate(errors);
    if (!wanted || !this.state.lease?.canResume) await this.release(errors);
    // A node that is suspended keeps its lease, and is told when it resumes.
    if (!wanted || !this.membership.term.isRunning) return true;

    try {
      if (!this.state.lease) await this.acquire();
    } catch (error) {
      if (newcomer || !willPass(error)) errors.push(error);
      this.standBy(backoffMs(this.context.runtime, ++this.failedAcquires, LONGEST_RETRY_MS));
      return !newcomer;
    }
    const { lease } = this.state;
    if (!lease?.term.isRunning || this.removals.some((leaving) => leaving.includes(wanted))) return true;
    const term = lease.term.child();
    const failure = await this.activate(wanted, term, lease);
    if (!failure) return true;
    const wasInterrupted = !term.isRunning;
    if (newcomer || !wasInterrupted || !stemsFrom(failure.error, term.reason)) errors.push(failure.error);
    await this.deactivate(errors);
    if (newcomer) return false;
    // Whatever ended the term has queued a change of its own, which may still want the lease.
    if (wasInterrupted) return true;
    await this.release(errors);
    const firstMs = STAND_DOWN_POLLS * this.post.pollMs;
    this.standBy(Math.max(firstMs, Math.min(LONGEST_STAND_DOWN_MS, firstMs * 2 ** this.failedActivations++)));
    return true;
  }

  private async acquire(): Promise<void> {
    const { node, term } = this.membership;
    const request = { cluster: node.cluster, name: this.post.name, holder: node.nodeId, node, from: node };
    const got = await acquire(this.context, request, { signal: term.signal });
    this.failedAcquires = 0;
    if (!got.acquired) return this.standBy(0, got.retryAfterMs);
    const lease = new LeaseKeeper(this.context, got, this.membership);
    lease.onTaken = () => this.tend();
    this.become({ name: "holding", lease });
  }

  /** Rests, then reads until the lease is free. It writes nothing, so it can be cut short at any moment. */
  private standBy(restMs: number, retryAfterMs: number = 0): void {
    const { context, membership } = this;
    const { name, pollMs, onStandBy, yields } = this.post;
    if (onStandBy) {
      onStandBy();
      return;
    }
    const standby = membership.term.child();
    const { signal } = standby;
    this.become({ name: "standby", term: standby });
    void sleep(context.runtime, restMs, signal)
      .then(() => untilFree(context, { cluster: membership.node.cluster, name }, { signal, pollMs }, retryAfterMs))
      .then(() => (yields?.() ? sleep(context.runtime, STAND_DOWN_POLLS * pollMs, signal) : undefined))
      // A read that failed is followed by an acquire, which will report whatever is worth reporting.
      .catch(() => sleep(context.runtime, pollMs, signal).catch(() => {}))
      .then(() => standby.isRunning && this.tend());
  }

  private async activate(
    worker: SingletonWorker,
    term: Term,
    lease: LeaseKeeper,
  ): Promise<{ error: unknown } | undefined> {
    this.become({ name: "active", term, lease, worker });
    try {
      await worker.activate({ token: lease.lease.token, signal: term.signal });
      this.failedActivations = 0;
      return undefined;
    } catch (error) {
      return { error };
    }
  }

  private async deactivate(errors: unknown[]): Promise<void> {
    if (this.state.name !== "active") return;
    const { lease, worker } = this.state;
    this.become({ name: "holding", lease });
    try {
      await worker.deactivate();
    } catch (error) {
      errors.push(error);
    }
  }

  private async release(errors: unknown[]): Promise<void> {
    const { lease } = this.state;
    this.become({ name: "idle" });
    // A dead epoch's lease is free already.
    if (lease?.canResume || lease?.wasTaken) await lease.release().catch((error: unknown) => errors.push(error));
  }
}
