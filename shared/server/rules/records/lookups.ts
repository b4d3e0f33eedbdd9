/** True lookups: an index only suggests records. Each is read consistently, and kept only if it matches now. */
import type { Paging } from "../../../contract/fields.ts";
import type { OwnershipRecord } from "../../../contract/shapes.ts";
import type { Item } from "../../store/item.ts";
import { hitsByAdditionalKey } from "../../store/links.ts";
import { changesOf } from "../../store/owner-changes.ts";
import { type Hit, hitsByOwner, isCurrentEntry } from "../../store/owner-index.ts";
import { ifLive, type RecordItem, recordKey, recordOf } from "../../store/record-item.ts";
import type { Call, Rule } from "../call.ts";
import type { Seen } from "../commit.ts";
import { type Listing, type Page, readPage } from "../paging.ts";

export interface Lookup<Stored, Entry> extends Pick<Listing<Hit, Entry>, "scope" | "rows"> {
  /** The item's entry, if it still matches. */
  check(item: Stored, hit: Hit): Entry | undefined | Promise<Entry | undefined>;
}

export function lookUp<Stored extends Item, Entry>(
  call: Call,
  paging: Paging,
  { scope, rows, check }: Lookup<Stored, Entry>,
): Promise<Page<Entry>> {
  return readPage<Hit, Entry>(call, paging, {
    scope,
    rows,
    positionOf: (hit) => hit.position,
    async *entriesOf(hits) {
      const pks = hits.map((hit) => hit.pk);
      let index = 0;
      for await (const item of call.records.getEach<Stored>(call.deadline, pks)) {
        const hit = hits[index++] as Hit;
        yield item && (await check(item, hit));
      }
    },
  });
}

export async function readRecord(call: Call, primaryKey: string): Promise<Seen<RecordItem>> {
  return { item: await call.records.get<RecordItem>(call.deadline, recordKey(primaryKey)) };
}

export const retrieveRecord: Rule<"retrieveRecord"> = async (call, { primaryKey, history }) => {
  const { item } = await readRecord(call, primaryKey);
  const live = ifLive(item, call.now());
  return { record: live ? recordOf(live) : null, history: history ? (live ? changesOf(live) : []) : undefined };
};

export const retrieveRecordsByAdditionalKey: Rule<"retrieveRecordsByAdditionalKey"> = async (call, input) => {
  const { additionalKey } = input;
  const { entries, cursor } = await lookUp<RecordItem, OwnershipRecord>(call, input, {
    scope: ["additional key", additionalKey],
    rows: (after, limit) => hitsByAdditionalKey(call.records, call.deadline, { additionalKey, after, limit }),
    check: (item) => (ifLive(item, call.now())?.keys?.includes(additionalKey) ? recordOf(item) : undefined),
  });
  return { records: entries, cursor };
};

export const retrieveRecordsByOwner: Rule<"retrieveRecordsByOwner"> = async (call, input) => {
  const { cluster, nodeId, maxEpoch, share } = input;
  const { entries, cursor } = await lookUp<RecordItem, OwnershipRecord>(call, input, {
    scope: ["owner", cluster, nodeId, maxEpoch],
    rows: (after, limit) =>
      hitsByOwner(call.records, call.deadline, { kind: "record", cluster, nodeId, maxEpoch, share, after, limit }),
    check: (item, hit) => {
      const owner = ifLive(item, call.now())?.owner;
      const matches = owner?.cluster === cluster && owner.nodeId === nodeId && isCurrentEntry(hit, item);
      return matches ? recordOf(item) : undefined;
    },
  });
  return { records: entries, cursor };
};
