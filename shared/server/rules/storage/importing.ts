/** A session from elsewhere appears whole, in one write. Its parts are written first, with no record to vouch for them. */
import { TenureError } from "../../../contract/errors.ts";
import { NEVER } from "../../../contract/limits.ts";
import { numbersOf, runIdOf } from "../../../contract/storage-fields.ts";
import { missing, type Write } from "../../store/expression.ts";
import { noOwnerEntry } from "../../store/owner-index.ts";
import { ifLive, type RecordItem, recordKey, recordOf } from "../../store/record-item.ts";
import { creating } from "../../store/record-writes.ts";
import { hasRevision } from "../../store/revision.ts";
import { runsIn, withHead } from "../../store/storage-writes.ts";
import type { Rule } from "../call.ts";
import { commitWrite } from "../commit.ts";
import { forGood } from "../records/life.ts";
import { withLinks } from "../records/linking.ts";
import { readRecord } from "../records/lookups.ts";
import { reportOwner } from "../records/ownership.ts";
import { retireRuns } from "../records/retiring.ts";
import { tellTaken } from "../records/telling.ts";
import { requireRecent } from "./parts.ts";

/** It never joins, so it counts as dead, and any node of its cluster can adopt from it. */
const NOBODY = { nodeId: "tenure:import", epoch: 1 };

export const importSession: Rule<"importSession"> = async (call, input) => {
  const { primaryKey, cluster, additionalKeys: keys = [], storage } = input;
  const key = recordKey(primaryKey);
  let replaced: RecordItem | undefined;

  function importing(now: number, seen: RecordItem | undefined): Write<RecordItem> {
    const at = { pk: key.pk, now };
    const writers = storage?.runs.map(({ id }) => numbersOf(id).writer) ?? [];
    // Past every writer, so that each of these runs retires once it is dropped.
    const revision = Math.max(seen?.revision ?? 0, now * 1000, ...writers) + 1;
    const whole = creating(at, input, NEVER, { node: { cluster, ...NOBODY }, uris: [], viewId: 0 }).changes;
    const head = storage && withHead(at, cluster, { ...storage, version: 1, nextRun: runIdOf(0, 0) }, true);
    return {
      condition: seen ? hasRevision(seen.revision) : missing("revision"),
      changes: { ...whole, ...noOwnerEntry, ...head, idle: true, revision, token: revision },
    };
  }

  const done = await commitWrite<RecordItem>(call, {
    table: call.records,
    key,
    seen: await readRecord(call, primaryKey),
    decide: async (seen) => {
      replaced = ifLive(seen?.item, call.now());
      if (replaced && !input.overwrite)
        throw new TenureError("RECORD_EXISTS", "the record exists", { current: recordOf(replaced) });
      for (const { id } of storage?.runs ?? []) requireRecent(call, id);
      await tellTaken(call, seen?.item, undefined);
      const linking = { primaryKey, keys, life: forGood, seen: { item: undefined } };
      return withLinks(call, linking, (now) => importing(now, seen?.item));
    },
  });
  reportOwner(call, "stored", primaryKey, done);
  await retireRuns(
    call,
    primaryKey,
    runsIn(replaced?.runs).map(({ id }) => id),
    done.item,
  );
  return { replaced: replaced !== undefined };
};
