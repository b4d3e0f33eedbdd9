/** A short proof that a deployment keeps its promises. It touches only names of its own, in a cluster of its own. */
import type { Calls } from "../../../shared/client/core/paging.ts";
import type { NodeRef, Result } from "../../../shared/client/index.ts";
import { hasCode } from "../../../shared/contract/errors.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { INDEX_PATIENCE_MS, insist, requireRefusal, within } from "./insisting.ts";
import { proveStorage, proveTimers } from "./storage-proof.ts";

/** The same for every run, since a cluster's view counter is the one item that never expires. */
export const CHECK_CLUSTER = "tenure-check";
const SHORT_TIMEOUT_MS = 1000;
/** Whatever a run that is killed leaves behind is over within this. */
const LIFE_MS = 30 * 60_000;
const HOLDER = "tenure check";
const SEMAPHORE = { kind: "semaphore", limit: 1, holder: HOLDER } as const;

/** False if the caller is no administrator, as a server's role need not be. */
function isAllowed(call: Promise<unknown>): Promise<boolean> {
  return call.then(
    () => true,
    (error: unknown) => (hasCode(error, "FORBIDDEN") ? false : Promise.reject(error)),
  );
}

/** In order, by the name that each is shown under. Together they make every kind of table request and condition. */
export const proofSteps = {
  claim: "claim",
  lookup: "lookup",
  adoption: "adoption",
  fence: "fence",
  "retried write": "retriedWrite",
  conditions: "conditions",
  "hand-over": "handOver",
  storage: "storage",
  timers: "timers",
  lease: "lease",
  "fair lock": "queue",
  fleet: "fleet",
  permissions: "permissions",
} as const satisfies Record<string, keyof Proof>;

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
    const { record } = await calls.call("retrieveRecord", { primaryKey: id, history: true });
    insist(record?.primaryKey === id, "the record was not found by its key");
    const isFound = async (): Promise<boolean> => {
      const byKey = await calls.call("retrieveRecordsByAdditionalKey", { additionalKey: `${id}-alias` });
      const byOwner = await calls.call("retrieveRecordsByOwner", {
        cluster: CHECK_CLUSTER,
        nodeId: this.owner.node.nodeId,
      });
      return [byKey, byOwner].every(({ records }) => records[0]?.primaryKey === id);
    };
    insist(await within(INDEX_PATIENCE_MS, isFound), `an index did not show the record within ${INDEX_PATIENCE_MS} ms`);
    return "its key and both indexes found it";
  }

  async adoption(): Promise<string> {
    const { calls, id } = this;
    const { clockSkewMs } = await calls.call("getConfig", {});
    await this.takeLocksToAbandon();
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
    const { node: seen } = await this.calls.call("getNode", { cluster: CHECK_CLUSTER, nodeId: node.nodeId });
    insist(seen?.state === "fenced", `a fenced node was shown as ${seen?.state}`);
    return "the old owner can neither heartbeat nor write";
  }

  async retriedWrite(): Promise<string> {
    const write = { primaryKey: this.id, node: this.heir, ttlMs: LIFE_MS, requestId: systemRuntime.randomId() };
    const [first, again] = [await this.calls.call("updateRecord", write), await this.calls.call("updateRecord", write)];
    insist(first.record.revision === again.record.revision, "a write that was sent twice was applied twice");
    return "a write that was sent twice was applied once";
  }

  async conditions(): Promise<string> {
    const { calls, id: primaryKey, heir: node } = this;
    const write = { primaryKey, additionalKeys: [`${primaryKey}-alias`], ttlMs: LIFE_MS };
    const from = { ...node, turn: 1 };
    const { sequence, revision } = (await calls.call("storeRecord", { ...write, node })).record;
    await calls.call("updateRecord", { ...write, node, from, expectedSequence: sequence, sequence: sequence + 1 });
    await requireRefusal(calls.call("updateRecord", { ...write, expectedSequence: sequence }), "SEQUENCE_MISMATCH");
    await requireRefusal(calls.call("deleteRecord", { primaryKey, expectedRevision: revision }), "SEQUENCE_MISMATCH");
    return "a write from an old sequence or revision was refused";
  }

  async handOver(): Promise<string> {
    const { calls, id, heir } = this;
    const { node } = await this.join("taker", LIFE_MS);
    const move = { primaryKeys: [id], node: heir, toNodeId: node.nodeId };
    insist((await calls.call("askNode", move)).asked, "a node could not be asked to hand a record over");
    await calls.call("transferRecords", move);
    await requireRefusal(calls.call("updateRecord", { primaryKey: id, node: heir }), "NOT_OWNER");
    const { given, settled } = await calls.call("readNotices", { node });
    insist(given.includes(id), "a node was not told of the record that it was given");
    await calls.call("readNotices", { node, done: settled });
    const [kept] = (await calls.call("tryAdoptRecords", { primaryKeys: [id], node: heir })).results;
    insist(kept && "owned" in kept && !kept.owned, "a live node's record was adopted");
    return "one node gave the record to another, which was told";
  }

  async storage(): Promise<string> {
    const subject = this.session;
    this.undo.push(() => this.calls.call("deleteRecord", { primaryKey: subject.primaryKey }));
    return proveStorage(this.calls, subject);
  }

  timers(): Promise<string> {
    const primaryKey = `${this.id}-imported`;
    this.undo.push(() => this.calls.call("deleteRecord", { primaryKey }));
    return proveTimers(this.calls, this.session, primaryKey);
  }

  async lease(): Promise<string> {
    const { calls, named } = this;
    const request = { ...named, holder: HOLDER, ttlMs: 60_000 };
    const { token } = (await calls.call("acquireLease", request)).lease;
    this.undo.push(() => calls.call("releaseLease", { ...named, token }));
    await requireRefusal(calls.call("acquireLease", request), "LEASE_HELD");
    await calls.call("renewLease", { ...named, token, ttlMs: 90_000 });
    insist((await calls.call("getLease", named)).lease?.token === token, "a held lease was not shown");
    const leases = [{ name: named.name, token }];
    insist(
      (await calls.call("checkLeases", { cluster: CHECK_CLUSTER, leases })).lost.length === 0,
      "a held lease was lost",
    );
    await calls.call("getLeases", { cluster: CHECK_CLUSTER, names: [named.name] });
    return "one caller got it, and another could not";
  }

  async queue(): Promise<string> {
    const { calls, named } = this;
    const terms = { ...named, ...SEMAPHORE, ttlMs: 60_000 };
    for (const ticketId of ["first", "second"]) {
      const { ticket } = await calls.call("takeTicket", { ...terms, ticketId });
      this.undo.push(() => calls.call("releaseTicket", { ...named, ticketId }));
      insist(ticket.granted === (ticketId === "first"), "a semaphore did not keep to its limit");
    }
    const renew = (ticketId: string): Promise<Result<"checkTicket">> =>
      calls.call("checkTicket", { ...named, ticketId, ttlMs: 90_000 });
    insist((await calls.call("getQueue", named)).queue, "a queue was not shown");
    await calls.call("releaseTicket", { ...named, ticketId: "first", inDoubt: true });
    await requireRefusal(renew("first"), "LEASE_LOST");
    insist((await renew("second")).ticket.granted, "a waiter was not served");
    const { tickets } = await calls.call("renewTickets", { ...named, ticketIds: ["first", "second"], ttlMs: 120_000 });
    insist(tickets[0] === null && tickets[1]?.granted, "a renewal of two tickets did not keep just the live one");
    const isListed = async (): Promise<boolean> => {
      const page = { cluster: CHECK_CLUSTER, prefix: named.name, limit: 1 };
      const { cursor } = await calls.call("listLeases", page);
      return cursor !== undefined && Boolean(await calls.call("listLeases", { ...page, cursor }));
    };
    insist(await within(INDEX_PATIENCE_MS, isListed), "the lease and the queue were not listed, a page each");
    return "a semaphore served two callers in turn, and a released ticket was not renewed";
  }

  /** The calls that a node makes by itself, which a policy that was written by hand is apt to miss. */
  async fleet(): Promise<string> {
    const { calls, heir: node } = this;
    const cluster = CHECK_CLUSTER;
    const { nodeId } = this.owner.node;
    await calls.call("heartbeat", { node, heartbeatTimeoutMs: LIFE_MS, load: { records: 0 } });
    const { viewId } = await calls.call("updateNode", { node, cordoned: true, runs: {}, turn: 1 });
    await calls.call("listNodes", { cluster, since: viewId - 1 });
    await calls.call("listNodes", { cluster, limit: 1 });
    const { nodes } = await calls.call("listNodes", { cluster, nodeIds: [node.nodeId] });
    insist(nodes[0]?.cordoned, "a node's change was not shown to its peers");
    for (const step of ["announce", "share", "tidy"] as const)
      await calls.call("sweepNode", { node, nodeId, step, heirs: [node.nodeId] });
    return "a node can be seen by its peers, and clear up after a dead one";
  }

  async permissions(): Promise<string> {
    const { calls, named } = this;
    const evicts = await isAllowed(calls.call("evictNode", { cluster: CHECK_CLUSTER, nodeId: this.owner.node.nodeId }));
    const revokes = await isAllowed(calls.call("revokeLease", named));
    return `this caller may run a node, ${evicts ? "and may" : "but may not"} evict one, and may${revokes ? "" : " not"} revoke a lease`;
  }

  /** Goes on past a failure, and then rejects with the first. */
  async cleanUp(): Promise<string> {
    const failures: unknown[] = [];
    for (const step of this.undo.toReversed()) await step().catch((error: unknown) => failures.push(error));
    if (failures.length > 0) throw failures[0];
    return "nothing is held, and what is left will expire";
  }

  private get session(): Parameters<typeof proveStorage>[1] {
    return { primaryKey: `${this.id}-session`, node: this.heir, ttlMs: LIFE_MS };
  }

  /** These run out with the silent owner, so that later steps have a dead ticket and a dead node's lease to clear away. */
  private async takeLocksToAbandon(): Promise<void> {
    const { calls, named } = this;
    const ticket = { ...named, ticketId: "abandoned" };
    // On a slow service it can run out before the reply, which is as good.
    await calls
      .call("takeTicket", { ...SEMAPHORE, ...ticket, ttlMs: SHORT_TIMEOUT_MS })
      .catch((error: unknown) => hasCode(error, "SUPERSEDED") || Promise.reject(error));
    this.undo.push(() => calls.call("releaseTicket", ticket));
    const bound = { ...named, name: `${named.name}-bound` };
    const { token } = (await calls.call("acquireLease", { ...bound, holder: HOLDER, node: this.owner.node })).lease;
    this.undo.push(() => calls.call("releaseLease", { ...bound, token }));
  }

  private async join(role: string, heartbeatTimeoutMs: number): Promise<Result<"joinCluster">> {
    const input = { cluster: CHECK_CLUSTER, nodeId: `${this.id}-${role}`, heartbeatTimeoutMs, listens: true };
    const joined = await this.calls.call("joinCluster", input);
    this.undo.push(() => this.calls.call("leaveCluster", { node: joined.node }));
    return joined;
  }
}
