/** Grants that nobody here holds, but that may be in this client's name: the late acquires, and the failed releases. */
import { hasCode, isRefusal, TenureError } from "../../contract/errors.ts";
import { LATEST_LANDING_MS } from "../../contract/limits.ts";
import { isSameNode, type Lease, type NodeRef } from "../../contract/shapes.ts";
import { Controller } from "../../runtime/controller.ts";
import { Stopwatch } from "../../runtime/countdown.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Caller, CallOptions, OwnCallOptions } from "../transport/caller.ts";

const SHORTEST_WAIT_MS = 100;
const LONGEST_WAIT_MS = 30_000;
const MOST_ORPHANS = 10_000;

export interface LeaseRequest {
  cluster: string;
  name: string;
  holder: string;
  ttlMs?: number;
  node?: NodeRef;
  /** The node again, if it is one that reads notices. */
  from?: NodeRef;
  termOnly?: boolean;
}

interface Orphan {
  request: LeaseRequest;
  /** Of an acquire that went unanswered. */
  requestId?: string;
  /** Of a grant that is known to need releasing. */
  token?: number;
  /** Of a grant with the same label that refused the replay, and so is not worth another. */
  otherToken?: number;
  age: Stopwatch;
}

export function couldBeFrom(lease: Lease, { holder, node }: LeaseRequest): boolean {
  return lease.holder === holder && (node ? isSameNode(lease.node, node) : lease.node === null);
}

function couldBe({ request, token, otherToken }: Orphan, lease: Lease): boolean {
  return token === undefined ? lease.token !== otherToken && couldBeFrom(lease, request) : token === lease.token;
}

export function leaseId({ cluster, name }: Pick<Lease, "cluster" | "name">): string {
  return JSON.stringify([cluster, name]);
}

/**
 * A request comes here only once its caller has finished with it, and a grant is known by replaying its own request.
 * So nothing that is released from here can be held, or come to be held, by anyone in this process.
 */
export class Orphans {
  private readonly byLease = new Map<string, Set<Orphan>>();
  private readonly controller: Controller<Orphan>;

  constructor(
    private readonly caller: Caller,
    private readonly runtime: Runtime,
  ) {
    const backoff = { firstMs: SHORTEST_WAIT_MS, everyMs: LONGEST_WAIT_MS };
    this.controller = new Controller(runtime, { reconcile: (orphan) => this.look(orphan), backoff, background: true });
  }

  requireRoom(): void {
    if (this.controller.size >= MOST_ORPHANS)
      throw new TenureError("UNAVAILABLE", "not sent: too many leases are still in doubt");
  }

  add(request: LeaseRequest, known: { requestId: string } | { token: number }): void {
    if (!this.caller.isOpen) return;
    const orphan: Orphan = { request, ...known, age: new Stopwatch(this.runtime) };
    const id = leaseId(request);
    this.byLease.set(id, (this.byLease.get(id) ?? new Set()).add(orphan));
    this.controller.queueIn(SHORTEST_WAIT_MS, orphan);
  }

  /** Whether the lease could be one of these. */
  isKnown(lease: Lease): boolean {
    return this.suspects(lease).length > 0;
  }

  private suspects(lease: Lease): Orphan[] {
    return [...(this.byLease.get(leaseId(lease)) ?? [])].filter((orphan) => couldBe(orphan, lease));
  }

  /** Releases the lease if it is an orphan, so that nobody waits on their own lock. True if it did. */
  async clear(lease: Lease, options: CallOptions): Promise<boolean> {
    for (const orphan of this.suspects(lease)) if (await this.release(orphan, options)) return true;
    return false;
  }

  /** Stops looking for those of a dead epoch, whose leases are free anyway. With no node, for all of them. */
  forget(node?: NodeRef): void {
    for (const orphans of this.byLease.values()) {
      for (const orphan of orphans) if (!node || isSameNode(orphan.request.node, node)) this.drop(orphan);
    }
  }

  private drop(orphan: Orphan): void {
    const id = leaseId(orphan.request);
    const orphans = this.byLease.get(id);
    this.controller.forget(orphan);
    orphans?.delete(orphan);
    if (orphans?.size === 0) this.byLease.delete(id);
  }

  private async look(orphan: Orphan): Promise<void> {
    const isPastLanding = orphan.age.elapsedMs > LATEST_LANDING_MS;
    const isClear = await this.sweep(orphan).catch(() => false);
    // A term runs out by itself. A lease that is bound to a node does not, so that search ends only on a clear answer.
    if (isPastLanding && (isClear || !orphan.request.node)) this.drop(orphan);
    const waitMs = Math.min(LONGEST_WAIT_MS, Math.max(SHORTEST_WAIT_MS, orphan.age.elapsedMs / 4));
    if (this.byLease.get(leaseId(orphan.request))?.has(orphan)) this.controller.queueIn(waitMs, orphan);
  }

  private async sweep(orphan: Orphan): Promise<boolean> {
    const { cluster, name } = orphan.request;
    if (orphan.token !== undefined) return this.release(orphan, { attempts: 1 });
    const { lease, nodeState } = await this.caller.call("getLease", { cluster, name }, { attempts: 1 });
    if (lease && couldBe(orphan, lease)) await this.release(orphan, { attempts: 1 });
    // A late node's lease cannot be seen until it resumes.
    return nodeState !== "late";
  }

  private async release(orphan: Orphan, options: OwnCallOptions): Promise<boolean> {
    const { request, requestId } = orphan;
    const token = orphan.token ?? (await this.replay(orphan, options));
    if (token === undefined) return false;
    await this.caller.ownCall(
      "releaseLease",
      { cluster: request.cluster, name: request.name, token, from: request.from },
      options,
    );
    // Another attempt of the same acquire can still land, once the history has forgotten this one.
    if (requestId === undefined) this.drop(orphan);
    return true;
  }

  private async replay(orphan: Orphan, options: CallOptions): Promise<number | undefined> {
    const onDoubt = (): void => {
      orphan.age = new Stopwatch(this.runtime);
    };
    try {
      const input = { ...orphan.request, requestId: orphan.requestId };
      return (await this.caller.call("acquireLease", input, { ...options, onDoubt })).lease.token;
    } catch (error) {
      if (!isRefusal(error)) throw error;
      if (hasCode(error, "NODE_FENCED")) this.drop(orphan);
      orphan.otherToken = ((error as TenureError).current as Lease | null | undefined)?.token;
      return undefined;
    }
  }
}
