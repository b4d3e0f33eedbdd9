/** The work of `tenure move`: asking live owners, overriding those that cannot be asked, and adopting from dead ones. */
import { type Calls, collect, pagesOf } from "../../../shared/client/core/paging.ts";
import type { NodeInfo, NodeRef, OwnershipRecord } from "../../../shared/client/index.ts";
import { quote, TenureError } from "../../../shared/contract/errors.ts";
import { canTake, thingOf } from "../../../shared/contract/placement.ts";
import { isSameNode } from "../../../shared/contract/shapes.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { Countdown } from "../../../shared/runtime/countdown.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { Watcher } from "../../../shared/runtime/watcher.ts";
import { noSuchNode } from "./failure.ts";

const READS_AT_ONCE = 8;

export type Entry = Pick<OwnershipRecord, "primaryKey" | "owner" | "kept">;
export type Report = {
  transferred: string[];
  adopted: string[];
  alreadyThere: string[];
  failed: { primaryKey: string; code: string; message: string }[];
};

/** What became of a batch. After "asked", wait for it with `awaitHandOvers`. */
export type Begun = "asked" | "overridden" | "settled";

/** The keys of one batch that its owner still has. */
export interface Asked {
  owner: NodeRef;
  left: Set<string>;
}

export class MoveOrder {
  readonly report: Report = { transferred: [], adopted: [], alreadyThere: [], failed: [] };
  /** Once a whole batch has failed, the rest are not tried: in an outage, each would wait out its own timeout. */
  private stoppedBy: TenureError | undefined;

  constructor(
    private readonly calls: Calls,
    private readonly receiver: NodeRef,
  ) {}

  async listOf(nodeId: string): Promise<Entry[]> {
    const { cluster } = this.receiver;
    const entries = await collect(pagesOf(this.calls, "retrieveRecordsByOwner", { cluster, nodeId }), ({ records }) =>
      records.map(({ primaryKey, owner, kept }) => ({ primaryKey, owner, kept })),
    );
    if (entries.length === 0 && !(await this.nodeNamed(nodeId))) throw noSuchNode(cluster, nodeId);
    return entries;
  }

  /** The entries that can be moved. The other keys go into the report. */
  async read(keys: string[], from: string | undefined): Promise<Entry[]> {
    const entries = await mapConcurrently(keys, READS_AT_ONCE, async (primaryKey) => {
      const { record } = await this.calls.call("retrieveRecord", { primaryKey });
      const owner = record?.owner;
      if (!record) this.fail(primaryKey, "RECORD_DOES_NOT_EXIST", "there is no such record");
      else if (!owner) this.fail(primaryKey, "RECORD_NOT_APPROPRIATE", "no node owns it");
      else if (owner.cluster !== this.receiver.cluster)
        this.fail(primaryKey, "RECORD_NOT_SAME_CLUSTER", `its owner is in the cluster ${quote(owner.cluster)}`);
      else if (from !== undefined && owner.nodeId !== from && !isSameNode(owner, this.receiver))
        this.fail(primaryKey, "NOT_OWNER", `${quote(owner.nodeId)} owns it`);
      else return [{ primaryKey, owner, kept: record.kept }];
      return [];
    });
    return entries.flat();
  }

  /** The keys of those that the receiver could run. The others go into the report. */
  async suitable(owner: NodeRef, entries: Entry[], receiver: NodeInfo): Promise<string[]> {
    const info = await this.nodeNamed(owner.nodeId);
    return entries.flatMap((entry) => {
      if (isSameNode(owner, receiver) || canTake(receiver, thingOf(entry, info))) return entry.primaryKey;
      this.fail(
        entry.primaryKey,
        "CANNOT_RUN",
        `it is a session, and ${quote(receiver.nodeId)} does not run its prefix`,
      );
      return [];
    });
  }

  async begin(owner: NodeRef, primaryKeys: string[], overrides: boolean): Promise<Begun> {
    let begun: Begun = "settled";
    if (isSameNode(owner, this.receiver)) this.report.alreadyThere.push(...primaryKeys);
    else
      await this.attempt(primaryKeys, async () => {
        // A late owner is fenced by the adoption. After a transfer it could resume, and believe that it had lost nothing.
        if (!(await this.isAlive(owner))) return this.adopt(primaryKeys);
        begun = !overrides && (await this.ask(owner, primaryKeys)) ? "asked" : "overridden";
        if (begun === "overridden") await this.transfer(owner, primaryKeys);
      });
    return begun;
  }

  /** The batches are looked at in turn, so that one that is stuck hides no other. `waitMs` starts again whenever a key moves. */
  async awaitHandOvers(asked: Asked[], waitMs: number, onProgress: () => void): Promise<void> {
    let deadline = Countdown.start(systemRuntime, waitMs);
    const isOver = (): boolean => this.stoppedBy !== undefined || asked.every(({ left }) => left.size === 0);
    const lookAtAll = async (): Promise<boolean> => {
      const isLast = deadline.remainingMs <= 0;
      for (const batch of asked.filter(({ left }) => left.size > 0)) {
        const before = batch.left.size;
        await this.lookAt(batch);
        if (batch.left.size === before) continue;
        deadline = Countdown.start(systemRuntime, waitMs);
        onProgress();
      }
      return isOver() || (isLast && deadline.remainingMs <= 0);
    };
    await new Watcher(systemRuntime, { firstMs: 100, everyMs: 1000 }).until(lookAtAll);
    for (const key of asked.flatMap(({ left }) => [...left]))
      if (this.stoppedBy) this.fail(key, "OUTCOME_UNKNOWN", `its owner was asked, and then: ${this.stoppedBy.message}`);
      else this.fail(key, "NOT_HANDED_OVER", "its owner was asked, and still has it, as when its save fails");
  }

  private async lookAt({ owner, left }: Asked): Promise<void> {
    if (this.stoppedBy) return;
    try {
      await mapConcurrently(
        [...left],
        READS_AT_ONCE,
        async (key) => (await this.hasLeft(key, owner)) && left.delete(key),
      );
      if (left.size === 0 || (await this.isAlive(owner))) return;
      await this.adopt([...left]);
      left.clear();
    } catch (error) {
      if (!(error instanceof TenureError)) throw error;
      this.stoppedBy = error;
    }
  }

  /** If it has, the report says where it went. */
  private async hasLeft(primaryKey: string, owner: NodeRef): Promise<boolean> {
    const { record } = await this.calls.call("retrieveRecord", { primaryKey });
    if (record && isSameNode(record.owner, owner)) return false;
    if (record?.owner?.nodeId === this.receiver.nodeId) this.report.transferred.push(primaryKey);
    else if (record) this.fail(primaryKey, "NOT_OWNER", "it went to another node meanwhile");
    else this.fail(primaryKey, "RECORD_DOES_NOT_EXIST", "it has ended");
    return true;
  }

  private async attempt(primaryKeys: Iterable<string>, job: () => Promise<void>): Promise<void> {
    const { stoppedBy } = this;
    if (stoppedBy) {
      for (const key of primaryKeys) this.fail(key, "NOT_TRIED", `an earlier batch failed with ${stoppedBy.code}`);
      return;
    }
    await job().catch((error: unknown) => {
      if (!(error instanceof TenureError)) throw error;
      this.stoppedBy = error;
      for (const key of primaryKeys) this.fail(key, error.code, error.message);
    });
  }

  private async isAlive(owner: NodeRef): Promise<boolean> {
    const node = await this.nodeNamed(owner.nodeId);
    return node?.epoch === owner.epoch && node.state === "alive";
  }

  /** False for an owner that reads no notices. */
  private async ask(node: NodeRef, primaryKeys: string[]): Promise<boolean> {
    return (await this.calls.call("askNode", { node, primaryKeys, toNodeId: this.receiver.nodeId })).asked;
  }

  private async transfer(node: NodeRef, primaryKeys: string[]): Promise<void> {
    const { results } = await this.calls.call("transferRecords", {
      primaryKeys,
      node,
      toNodeId: this.receiver.nodeId,
      reason: "overridden",
    });
    for (const result of results) {
      if (!("error" in result)) this.report.transferred.push(result.primaryKey);
      // An earlier try, whose reply was lost, may have moved it.
      else if (!(await this.hasLeft(result.primaryKey, node)))
        this.fail(result.primaryKey, result.error.code, result.error.message);
    }
  }

  private async adopt(primaryKeys: string[]): Promise<void> {
    const { results } = await this.calls.call("tryAdoptRecords", { primaryKeys, node: this.receiver });
    for (const result of results) {
      if ("error" in result) this.fail(result.primaryKey, result.error.code, result.error.message);
      else if (result.owned) this.report.adopted.push(result.primaryKey);
      else if (result.outcome === "RECORD_DOES_NOT_EXIST") this.fail(result.primaryKey, result.outcome, "it has ended");
      else this.fail(result.primaryKey, result.outcome, "its owner cannot be fenced yet, or another node has taken it");
    }
  }

  private async nodeNamed(nodeId: string): Promise<NodeInfo | null> {
    return (await this.calls.call("getNode", { cluster: this.receiver.cluster, nodeId })).node;
  }

  private fail(primaryKey: string, code: string, message: string): void {
    this.report.failed.push({ primaryKey, code, message });
  }
}
