import { TenureError } from "../../contract/errors.ts";
import { limits } from "../../contract/limits.ts";
import type { Result } from "../../contract/operations.ts";
import type { OwnershipRecord, TransferReason } from "../../contract/shapes.ts";
import { Turns } from "../../runtime/limiter.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Calls } from "../core/paging.ts";
import { ownOptions } from "../transport/caller.ts";
import { priorities } from "../transport/retries.ts";

interface Batch {
  readonly primaryKeys: string[];
  readonly sent: Promise<Result<"transferRecords">>;
}

/** Transfers single keys, each as soon as it can. Those that come while a call to their receiver is out go together. */
export class Transfers {
  private readonly receivers = new Turns();
  private readonly open = new Map<string, Batch>();

  constructor(
    private readonly membership: Membership,
    private readonly writes: Calls,
  ) {}

  /** The key's hold ends just before the call is sent. */
  async send(key: string, toNodeId: string, reason: TransferReason): Promise<OwnershipRecord | undefined> {
    const open = this.open.get(`${reason} ${toNodeId}`);
    const batch = open && open.primaryKeys.length < limits.batch ? open : this.openBatch(toNodeId, reason);
    const index = batch.primaryKeys.push(key) - 1;
    const result = (await batch.sent).results[index];
    const error = result && "error" in result ? result.error : undefined;
    if (error && error.code !== "SUPERSEDED") throw new TenureError(error.code, error.message, error);
    return result && "record" in result ? result.record : undefined;
  }

  private openBatch(toNodeId: string, reason: TransferReason): Batch {
    const id = `${reason} ${toNodeId}`;
    const primaryKeys: string[] = [];
    const sent = this.receivers.for(toNodeId).run(() => {
      if (this.open.get(id)?.primaryKeys === primaryKeys) this.open.delete(id);
      const input = { primaryKeys, node: this.membership.node, toNodeId, reason };
      return this.writes.call("transferRecords", input, ownOptions({ priority: priorities.upkeep }));
    });
    const batch = { primaryKeys, sent };
    this.open.set(id, batch);
    return batch;
  }
}
