/** Workers of which one in the cluster is active at most, after Vespa's SingletonWorker. */

import { quote, TenureError } from "../../contract/errors.ts";
import { key } from "../../contract/fields.ts";
import { failuresOf } from "../../runtime/concurrency.ts";
import { inTime } from "../../runtime/signals.ts";
import type { Membership } from "../cluster/membership.ts";
import { durationMs, requireArgument, requireFunction } from "../core/arguments.ts";
import type { Context } from "../core/context.ts";
import { printsAs } from "../core/printing.ts";
import { reservedName } from "../locks/names.ts";
import { type Post, Singleton, type SingletonWorker } from "./singleton.ts";

const DEFAULT_TIMEOUT_MS = 60_000;

/**
 * A node's singleton workers. Register the same worker on every node.
 *
 * @example
 * await node.singletons.register({ id: "reaper", activate: ({ signal }) => start(signal), deactivate: () => stop() });
 */
export interface Singletons {
  /**
   * Resolves with the worker active if the lease is free or this node's, and on standby otherwise.
   * If `timeoutMs` (default 60,000) passes first, it rejects, and the worker is unregistered.
   */
  register(worker: SingletonWorker, timeoutMs?: number): Promise<void>;
  /** Resolves once the worker has been deactivated. If `timeoutMs` passes first, it rejects, and the removal goes on. */
  unregister(worker: SingletonWorker, timeoutMs?: number): Promise<void>;
  /** Costs no request, and is false straight after a pause that outlasted the node's deadline. */
  isActive(id: string): boolean;
}

function idOf(worker: SingletonWorker): string {
  requireFunction("worker.activate", worker?.activate);
  requireFunction("worker.deactivate", worker.deactivate);
  const className = worker.constructor === Object ? undefined : worker.constructor?.name;
  if (worker.id === undefined && !className) {
    throw new TenureError("INVALID_INPUT", "worker.id is required, since the worker has no class name");
  }
  return requireArgument("worker.id", key, worker.id ?? className);
}

export class SingletonRegistry {
  readonly handle = printsAs<Singletons>("Singletons", {
    register: (worker, timeoutMs = DEFAULT_TIMEOUT_MS) => this.register(worker, timeoutMs),
    unregister: (worker, timeoutMs = DEFAULT_TIMEOUT_MS) => this.unregister(worker, timeoutMs),
    isActive: (id) => this.singletons.get(id)?.isActive ?? false,
  });
  private readonly singletons = new Map<string, Singleton>();
  /** Changed at the moment of each call, so that a second call is judged without waiting for the first. */
  private readonly registered = new Map<SingletonWorker, { id: string }>();
  private closedBy: unknown;

  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
    private readonly waiting: Pick<Post, "pollMs" | "yields">,
  ) {}

  private async register(worker: SingletonWorker, timeoutMs: number): Promise<void> {
    const id = idOf(worker);
    requireArgument("timeoutMs", durationMs, timeoutMs);
    if (this.closedBy) throw this.closedBy;
    if (this.registered.has(worker))
      throw new TenureError("INVALID_INPUT", `worker ${quote(id)} is registered already`);
    const registration = { id };
    const isCurrent = (): boolean => this.registered.get(worker) === registration;
    const singleton =
      this.singletons.get(id) ??
      new Singleton(this.context, this.membership, {
        ...this.waiting,
        name: reservedName("singleton", id),
        onRetired: () => this.singletons.delete(id),
      });
    this.singletons.set(id, singleton);
    this.registered.set(worker, registration);
    const added = singleton.add(worker, () => isCurrent() && this.registered.delete(worker));
    await this.within(timeoutMs, added, () => {
      if (isCurrent()) this.remove(id, [worker]).catch(this.context.report);
      return new TenureError("UNAVAILABLE", `registering ${quote(id)} took over ${timeoutMs} ms, and is being undone`);
    });
  }

  private async unregister(worker: SingletonWorker, timeoutMs: number): Promise<void> {
    requireArgument("timeoutMs", durationMs, timeoutMs);
    const id = this.registered.get(worker)?.id;
    if (id === undefined) throw new TenureError("INVALID_INPUT", "worker is not registered");
    const late = (): TenureError =>
      new TenureError("OUTCOME_UNKNOWN", `unregistering ${quote(id)} took over ${timeoutMs} ms, and is still going on`);
    await this.within(timeoutMs, this.remove(id, [worker]), late);
  }

  /** Unregisters every worker, and takes no more. Resolves to what failed. */
  async windUp(why: string): Promise<unknown[]> {
    this.closedBy ??= new TenureError("UNAVAILABLE", why);
    const workersOf = new Map([...this.singletons.keys()].map((id) => [id, [] as SingletonWorker[]]));
    for (const [worker, { id }] of this.registered) workersOf.get(id)?.push(worker);
    return failuresOf([...workersOf].map(([id, workers]) => this.remove(id, workers)));
  }

  private async remove(id: string, workers: readonly SingletonWorker[]): Promise<void> {
    for (const worker of workers) this.registered.delete(worker);
    await this.singletons.get(id)?.remove(workers);
  }

  private within(limitMs: number, change: Promise<void>, onLate: () => TenureError): Promise<void> {
    const late = (): TenureError => {
      change.catch(this.context.report);
      return onLate();
    };
    return inTime(this.context.runtime, { limitMs, late }, change);
  }
}
