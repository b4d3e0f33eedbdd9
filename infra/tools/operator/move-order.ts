/** The work of `tenure move`: asking live owners, overriding those that cannot be asked, and adopting from dead ones. */
import { collect } from "../../../shared/client/core/paging.ts";
import type { NodeInfo, NodeRef, OwnershipRecord, Tenure } from "../../../shared/client/index.ts";
import { quote, TenureError } from "../../../shared/contract/errors.ts";
import { canTake, thingOf } from "../../../shared/contract/placement.ts";
import { isSameNode } from "../../../shared/contract/shapes.ts";
import { mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import type { Countdown } from "../../../shared/runtime/countdown.ts";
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

/** What became of a batch. After "asked", wait for it with `awaitHandOver`. */
export type Begun = "asked" | "overridden" | "settled";

export class MoveOrder {
  readonly report: Report = { transferred: [], adopted: [], alreadyThere: [], failed: [] };
  /** Once a whole batch has failed, the rest are not tried: in an outage, each would wait out its own timeout. */
  private stoppedBy: TenureError | undefined;

  constructor(
    private readonly tenure: Tenure,
    private readonly receiver: NodeRef,
  ) {}

  async listOf(nodeId: string): Promise<Entry[]> {
    const { cluster } = this.receiver;
    const entries = await collect(this.tenure.pages("retrieveRecordsByOwner", { cluster, nodeId }), ({ records }) =>
      records.map(({ primaryKey, owner, kept }) => ({ primaryKey, owner, kept })),
    );
    if (entries.length === 0 && !(await this.nodeNamed(nodeId))) throw noSuchNode(cluster, nodeId);
    return entries;
  }

  /** The entries that can be moved. The other keys go into the report. */
  async read(keys: string[], from: string | undefined): Promise<Entry[]> {
    const entries = await mapConcurrently(keys, READS_AT_ONCE, async (primaryKey) => {
      const { record } = await this.tenure.call("retrieveRecord", { primaryKey });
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

  /** Resolves to whether any of them moved. */
  async awaitHandOver(owner: NodeRef, primaryKeys: string[], deadline: Countdown): Promise<boolean> {
    const left = new Set(primaryKeys);
    const look = async (primaryKey: string): Promise<void> => {
      const { record } = await this.tenure.call("retrieveRecord", { primaryKey });
      if (record && isSameNode(record.owner, owner)) return;
      left.delete(primaryKey);
      if (record?.owner?.nodeId === this.receiver.nodeId) this.report.transferred.push(primaryKey);
      else if (record) this.fail(primaryKey, "NOT_OWNER", "it went to another node meanwhile");
      else this.fail(primaryKey, "RECORD_DOES_NOT_EXIST", "it has ended");
    };
    await this.attempt(left, async () => {
      const watcher = new Watcher(systemRuntime, { firstMs: 100, everyMs: 1000, deadline });
      const ending = await watcher.until(async () => {
        await mapConcurrently([...left], READS_AT_ONCE, look);
        return left.size === 0 ? "moved" : !(await this.isAlive(owner)) && "died";
      });
      if (ending === "died") return this.adopt([...left]);
      for (const key of left)
        this.fail(key, "NOT_HANDED_OVER", "its owner was asked, and still has it: see its errors, or use --force");
    });
    return left.size < primaryKeys.length;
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
    return (await this.tenure.call("askNode", { node, primaryKeys, toNodeId: this.receiver.nodeId })).asked;
  }

  private async transfer(node: NodeRef, primaryKeys: string[]): Promise<void> {
    const { results } = await this.tenure.call("transferRecords", {
      primaryKeys,
      node,
      toNodeId: this.receiver.nodeId,
      reason: "overridden",
    });
    for (const result of results) {
      if ("error" in result) this.fail(result.primaryKey, result.error.code, result.error.message);
      else this.report.transferred.push(result.primaryKey);
    }
  }

  private async adopt(primaryKeys: string[]): Promise<void> {
    const { results } = await this.tenure.call("tryAdoptRecords", { primaryKeys, node: this.receiver });
    for (const result of results) {
      if ("error" in result) this.fail(result.primaryKey, result.error.code, result.error.message);
      else if (result.owned) this.report.adopted.push(result.primaryKey);
      else if (result.outcome === "RECORD_DOES_NOT_EXIST") this.fail(result.primaryKey, result.outcome, "it has ended");
      else this.fail(result.primaryKey, result.outcome, "its owner cannot be fenced yet, or another node has taken it");
    }
  }

  private async nodeNamed(nodeId: string): Promise<NodeInfo | null> {
    return (await this.tenure.call("getNode", { cluster: this.receiver.cluster, nodeId })).node;
  }

  private fail(primaryKey: string, code: string, message: string): void {
    this.report.failed.push({ primaryKey, code, message });
  }
}
