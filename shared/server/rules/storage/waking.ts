/** Finding sessions that are not running: by their keys, and by their timers. */
import { DUE_SHARDS } from "../../../contract/limits.ts";
import type { OwnershipRecord } from "../../../contract/shapes.ts";
import { dueAtOf, hitsByDueTime } from "../../store/due-index.ts";
import { hitsByKey } from "../../store/kept-index.ts";
import type { Hit } from "../../store/owner-index.ts";
import { ifLive, isRecord, primaryKeyOf, type RecordItem, recordKey, recordOf } from "../../store/record-item.ts";
import { runBatch } from "../batch.ts";
import type { Rule } from "../call.ts";
import { commit } from "../commit.ts";
import { readPage } from "../paging.ts";
import { lookUp } from "../records/lookups.ts";
import { asOwner, proposeHandOver, reportOwner } from "../records/ownership.ts";
import { subjectOf, tellGiven } from "../records/telling.ts";
import { requireReceiver } from "../records/transfer.ts";

const OVERDUE_MS = 60_000;
const allShards = Array.from({ length: DUE_SHARDS }, (_, shard) => shard);

export const listSessions: Rule<"listSessions"> = async (call, input) => {
  const { prefix } = input;
  const { entries, cursor } = await lookUp<RecordItem, OwnershipRecord>(call, input, {
    scope: ["kept", prefix],
    rows: (after, limit) => hitsByKey(call.records, call.deadline, { prefix, after, limit }),
    check: (item) => (isRecord(item) && item.linkPk !== undefined ? recordOf(item) : undefined),
  });
  return { records: entries, cursor };
};

/** It reads the index alone. `wakeSessions` checks each key. */
export const listDueSessions: Rule<"listDueSessions"> = async (call, input) => {
  const { cluster, prefix, since, shards = allShards } = input;
  const until = call.now() + input.withinMs;
  const overdue: string[] = [];
  function keyOf(hit: Hit): string | undefined {
    const key = primaryKeyOf(hit);
    if (dueAtOf(hit) < call.now() - OVERDUE_MS) overdue.push(key);
    return key.startsWith(prefix) ? key : undefined;
  }
  const { entries, cursor } = await readPage<Hit, string>(call, input, {
    scope: ["due", cluster],
    rows: (after, limit) => hitsByDueTime(call.records, call.deadline, { cluster, shards, since, until, after, limit }),
    positionOf: (hit) => hit.position,
    entriesOf: (hits) => hits.map(keyOf),
  });
  if (overdue[0])
    call.report({ event: "state trouble", kind: "timer", sessions: overdue.length, primaryKey: overdue[0] });
  return { primaryKeys: entries, cursor };
};

/** Rings: nobody is running an idle session, so it is taken from its owner whether that is alive or not. */
export const wakeSessions: Rule<"wakeSessions"> = async (call, { primaryKeys, from, toNodeId, withinMs }) => {
  const receiver = await requireReceiver(call, from.cluster, toNodeId);
  const isDue = ({ idle, owner, dueAt }: RecordItem): boolean =>
    idle === true && owner?.cluster === from.cluster && dueAt !== undefined && dueAt <= call.now() + withinMs;
  const tell = (items: RecordItem[]): Promise<void> => tellGiven(call, receiver, undefined, items.map(subjectOf));
  const results = await runBatch<{ woken: boolean; record?: never }>(call, primaryKeys, {
    prepare: (items) => tell(items.filter(isDue)),
    async run(primaryKey, first) {
      const done = await commit<RecordItem, false>(call, {
        table: call.records,
        key: recordKey(primaryKey),
        seen: first,
        decide: async (seen) => {
          const item = ifLive(seen?.item, call.now());
          if (!item || !isDue(item)) return { answer: false };
          await tell([item]);
          return proposeHandOver(call, { primaryKey }, item, { ...asOwner(call, receiver), why: "woken" });
        },
      });
      if (done.applied) reportOwner(call, "woken", primaryKey, done);
      return { woken: done.applied };
    },
  });
  return { results };
};
