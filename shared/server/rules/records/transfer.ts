import { quote, TenureError } from "../../../contract/errors.ts";
import type { ValidInput } from "../../../contract/operations.ts";
import { isSameNode } from "../../../contract/shapes.ts";
import { canTakeWork } from "../../../contract/standing.ts";
import { allFinished } from "../../../runtime/concurrency.ts";
import { type NodeItem, nodeInfoOf } from "../../store/node-item.ts";
import { type RecordItem, recordKey } from "../../store/record-item.ts";
import { runBatch } from "../batch.ts";
import type { Call, Rule } from "../call.ts";
import { commitWrite } from "../commit.ts";
import { readNode, requireCaller } from "../nodes/liveness.ts";
import { asOwner, proposeHandOver, reportOwner, requireRecord, writtenRecord } from "./ownership.ts";
import { isOverride, requireInTurn, subjectOf, tell, tellGiven } from "./telling.ts";

type Transfer = ValidInput<"transferRecords">;

/** The receiver is read afresh. */
export async function requireReceiver(call: Call, cluster: string, nodeId: string): Promise<NodeItem> {
  const item = await readNode(call, { cluster, nodeId });
  if (item && canTakeWork(nodeInfoOf(item, call.now()))) return item;
  throw new TenureError("NODE_FENCED", `toNodeId ${quote(nodeId)} is not a live node of the cluster, or is leaving`);
}

function requireBothNodes(call: Call, { node, toNodeId }: Transfer): Promise<NodeItem> {
  return call.once("receiver", async () => {
    await requireCaller(call, node);
    return requireReceiver(call, node.cluster, toNodeId);
  });
}

async function tellBothNodes(call: Call, transfer: Transfer, items: RecordItem[]): Promise<void> {
  const { node, from } = transfer;
  const owned = items.filter((item) => isSameNode(item.owner, node));
  await allFinished([
    tellGiven(call, await requireBothNodes(call, transfer), undefined, owned.map(subjectOf)),
    tell(call, node, { kind: "record", subjects: owned.filter((item) => isOverride(item, from)).map(subjectOf) }),
  ]);
}

export const transferRecords: Rule<"transferRecords"> = async (call, input) => {
  if (input.primaryKeys.length === 0) await requireBothNodes(call, input);
  const results = await runBatch(call, input.primaryKeys, {
    prepare: (items) => tellBothNodes(call, input, items),
    async run(primaryKey, first) {
      const done = await commitWrite<RecordItem>(call, {
        table: call.records,
        key: recordKey(primaryKey),
        seen: first,
        decide: async (seen) => {
          const receiver = await requireBothNodes(call, input);
          const item = requireRecord(call, seen?.item, { node: input.node });
          requireInTurn(item, input.from);
          await tellBothNodes(call, input, [item]);
          const why = isOverride(item, input.from) ? "overridden" : (input.reason ?? "moved");
          return proposeHandOver(call, { primaryKey }, item, { ...asOwner(call, receiver), why });
        },
      });
      reportOwner(call, "transferred", primaryKey, done);
      return { record: writtenRecord(call, done) };
    },
  });
  return { results };
};
