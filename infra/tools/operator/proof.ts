/** A short proof that a deployment keeps its promises. It touches only names of its own, in a cluster of its own. */
import type { Calls } from "../../../shared/client/core/paging.ts";
import type { NodeRef, Result } from "../../../shared/client/index.ts";
import { hasCode } from "../../../shared/contract/errors.ts";
import { Countdown } from "../../../shared/runtime/countdown.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { Watcher } from "../../../shared/runtime/watcher.ts";

/** The same for every run, since a cluster's view counter is the one item that never expires. */
export const CHECK_CLUSTER = "tenure-check";
const SHORT_TIMEOUT_MS = 1000;
/** Whatever a run that is killed leaves behind is over within this. */
const LIFE_MS = 30 * 60_000;
const INDEX_PATIENCE_MS = 15_000;

function insist(holds: unknown, otherwise: string): asserts holds {
  if (!holds) throw new Error(otherwise);
}

async function requireRefusal(call: Promise<unknown>, code: Parameters<typeof hasCode>[1]): Promise<void> {
  const outcome = await call.then(
    () => "success",
    (error: unknown) => hasCode(error, code) || Promise.reject(error),
  );
  insist(outcome === true, `a call that should have got ${code} succeeded`);
}

function within<T>(limitMs: number, look: () => Promise<T | false>): Promise<T | undefined> {
  const deadline = Countdown.start(systemRuntime, limitMs);
  return new Watcher(systemRuntime, { firstMs: 50, everyMs: 500, deadline }).until(look);
}

/** Each step resolves to what it found, and builds on those before it. */
export class Proof {
  private readonly id = `tenure-check-${systemRuntime.randomId()}`;
  private readonly named = { cluster: CHECK_CLUSTER, name: this.id };
  private readonly undo: (() => Promise<unknown>)[] = [];
  private owner!: Result<"joinCluster">;
  private heir!: NodeRef;
  private firstToken = 0;

  constructor(private readonly calls: Calls) {}

  async claim(): Promise<string> {
    const { calls, id } = this;
    this.heir = (await this.join("heir", LIFE_MS)).node;
    this.owner = await this.join("owner", SHORT_TIMEOUT_MS);
    const content = { primaryKey: id, additionalKeys: [`${id}-alias`], ttlMs: LIFE_MS };
    this.undo.push(() => calls.call("deleteRecord", { primaryKey: id }));
    const { outcome, record } = await calls.call("claimRecord", { ...content, node: this.owner.node });
    insist(outcome === "CREATED" && record.owner, `a new key's claim was ${outcome}`);
    await requireRefusal(calls.call("createRecord", { ...content, node: this.heir }), "RECORD_EXISTS");
    this.firstToken = record.owner.token;
    return "one node created a record, and another could not";
  }

  async lookup(): Promise<string> {
    const { calls, id } = this;
    const isFound = async (): Promise<boolean> => {
      const byKey = await calls.call("retrieveRecordsByAdditionalKey", { additionalKey: `${id}-alias` });
      const byOwner = await calls.call("retrieveRecordsByOwner", {
        cluster: CHECK_CLUSTER,
        nodeId: this.owner.node.nodeId,
      });
      return [byKey, byOwner].every(({ records }) => records[0]?.primaryKey === id);
    };
    insist(await within(INDEX_PATIENCE_MS, isFound), `an index did not show the record within ${INDEX_PATIENCE_MS} ms`);
    return "both indexes found it";
  }

  async adoption(): Promise<string> {
    const { calls, id } = this;
    const { clockSkewMs } = await calls.call("getConfig", {});
    const { expiresAt } = await calls.call("heartbeat", { node: this.owner.node });
    const adopted = await within(SHORT_TIMEOUT_MS + clockSkewMs + INDEX_PATIENCE_MS, async () => {
      const { owned, record } = await calls.call("tryAdoptRecord", { primaryKey: id, node: this.heir });
      return owned && (record?.owner ?? false);
    });
    insist(adopted, "the record of a silent node was never adopted");
    insist(adopted.since >= expiresAt, "the record was adopted before its owner's deadline");
    insist(adopted.token > this.firstToken, "the token did not rise");
    return `it moved ${adopted.since - expiresAt} ms after its silent owner's deadline, with a higher token`;
  }

  async fence(): Promise<string> {
    const { node } = this.owner;
    await requireRefusal(this.calls.call("heartbeat", { node }), "NODE_FENCED");
    await requireRefusal(this.calls.call("updateRecord", { primaryKey: this.id, node }), "NODE_FENCED");
    return "the old owner can neither heartbeat nor write";
  }

  async retriedWrite(): Promise<string> {
    const write = { primaryKey: this.id, node: this.heir, ttlMs: LIFE_MS, requestId: systemRuntime.randomId() };
    const [first, again] = [await this.calls.call("updateRecord", write), await this.calls.call("updateRecord", write)];
    insist(first.record.revision === again.record.revision, "a write that was sent twice was applied twice");
    return "a write that was sent twice was applied once";
  }

  async lease(): Promise<string> {
    const { calls, named } = this;
    const request = { ...named, holder: "tenure check", ttlMs: 60_000 };
    const { token } = (await calls.call("acquireLease", request)).lease;
    this.undo.push(() => calls.call("releaseLease", { ...named, token }));
    await requireRefusal(calls.call("acquireLease", request), "LEASE_HELD");
    await calls.call("renewLease", { ...named, token, ttlMs: 90_000 });
    insist((await calls.call("getLease", named)).lease?.token === token, "a held lease was not shown");
    return "one caller got it, and another could not";
  }

  async queue(): Promise<string> {
    const { calls, named } = this;
    const terms = { ...named, kind: "semaphore", limit: 1, holder: "tenure check", ttlMs: 60_000 } as const;
    for (const ticketId of ["first", "second"]) {
      const { ticket } = await calls.call("takeTicket", { ...terms, ticketId });
      this.undo.push(() => calls.call("releaseTicket", { ...named, ticketId }));
      insist(ticket.granted === (ticketId === "first"), "a semaphore did not keep to its limit");
    }
    await calls.call("releaseTicket", { ...named, ticketId: "first" });
    insist(
      (await calls.call("checkTicket", { ...named, ticketId: "second" })).ticket.granted,
      "a waiter was not served",
    );
    return "a semaphore served two callers in turn";
  }

  /** The calls that a node makes by itself, which a policy that was written by hand is apt to miss. */
  async permissions(): Promise<string> {
    const { calls, heir: node } = this;
    const cluster = CHECK_CLUSTER;
    await calls.call("listNodes", { cluster, nodeIds: [node.nodeId] });
    await calls.call("updateNode", { node, cordoned: true });
    await calls.call("readNotices", { node });
    await calls.call("sweepNode", { node, nodeId: this.owner.node.nodeId, step: "tidy" });
    await calls.call("getLeases", { cluster, names: [this.id] });
    await calls.call("tryAdoptRecords", { primaryKeys: [], node });
    await calls.call("transferRecords", { primaryKeys: [], node, toNodeId: node.nodeId });
    const isAdmin = await calls.call("evictNode", { cluster, nodeId: this.owner.node.nodeId }).then(
      () => true,
      (error: unknown) => (hasCode(error, "FORBIDDEN") ? false : Promise.reject(error)),
    );
    return `this caller may run a node, ${isAdmin ? "and may" : "but may not"} evict one`;
  }

  /** Goes on past a failure, and then rejects with the first. */
  async cleanUp(): Promise<string> {
    const failures: unknown[] = [];
    for (const step of this.undo.toReversed()) await step().catch((error: unknown) => failures.push(error));
    if (failures.length > 0) throw failures[0];
    return "nothing is held, and what is left will expire";
  }

  private async join(role: string, heartbeatTimeoutMs: number): Promise<Result<"joinCluster">> {
    const input = { cluster: CHECK_CLUSTER, nodeId: `${this.id}-${role}`, heartbeatTimeoutMs };
    const joined = await this.calls.call("joinCluster", input);
    this.undo.push(() => this.calls.call("leaveCluster", { node: joined.node }));
    return joined;
  }
}
