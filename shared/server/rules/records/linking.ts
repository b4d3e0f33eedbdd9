/** True lookups: links are written before the record that names them, and deleted only once nothing can name them. */
import { HOUR_MS, NEVER } from "../../../contract/limits.ts";
import { provided, together, type Write } from "../../store/expression.ts";
import {
  deleteLinks,
  hashOfKeys,
  keepingLinks,
  type LinkSet,
  linksOf,
  nameOf,
  renewingLinks,
  replacingLinks,
  writeLinks,
} from "../../store/links.ts";
import type { RecordItem } from "../../store/record-item.ts";
import { bestEffort, type Call } from "../call.ts";
import type { Proposal, Seen } from "../commit.ts";
import type { Life } from "./life.ts";

export interface Linking {
  primaryKey: string;
  /** `undefined` keeps whichever keys are stored. */
  keys: readonly string[] | undefined;
  life: Life;
  /** With nothing seen, the stored set is presumed to do, and the write's condition checks that. */
  seen: Seen<RecordItem> | undefined;
}

/** Builds the record's own part of the write, once the links are in place and the time is known. */
export type RecordChange = (now: number, expiresAt: number) => Write<RecordItem>;

/** One attempt at a write that sets a record's expiry, with links that have its keys and outlast it. */
export async function withLinks(call: Call, linking: Linking, change: RecordChange): Promise<Proposal<RecordItem>> {
  const { primaryKey, keys, life, seen } = linking;
  const writeAt = (now: number): Write<RecordItem> => provided(life(now).condition, change(now, life(now).expiresAt));
  const now = call.now();
  if (keys?.length === 0) return withoutLinks(call, writeAt(now));

  const { expiresAt } = life(now);
  const stored = seen?.item && linksOf(seen.item);
  const wanted = keys ?? stored?.keys;
  const same = wanted && stored && seen.item?.keysHash === hashOfKeys(wanted) ? stored : undefined;
  // Nothing would ever free a kept record's links once that record had expired.
  const mustExpire = same?.until === NEVER && expiresAt !== NEVER;
  if (!seen || !wanted || (same && same.until >= expiresAt && !mustExpire))
    return { write: together(writeAt(now), keepingLinks(keys, expiresAt)) };

  // Each attempt has a set of its own. If two shared one, the slower could land after the set had been deleted.
  const set: LinkSet = { id: call.runtime.randomId(), primaryKey, keys: wanted, until: outlasting(now, expiresAt) };
  await writeLinks(call.records, call.deadline, set);
  const expireOld = async (): Promise<void> => {
    if (mustExpire) await bestEffort(call, writeLinks(call.records, call.deadline, { ...same, until: now }));
  };
  return {
    write: together(writeAt(call.now()), same ? renewingLinks(set) : replacingLinks(set)),
    onApplied: same ? expireOld : (item) => discard(call, item.dropped),
    onRefused: () => discard(call, nameOf(set)),
  };
}

export function withoutLinks(call: Call, write: Write<RecordItem>): Proposal<RecordItem> {
  return { write: together(write, replacingLinks()), onApplied: (item) => discard(call, item.dropped) };
}

/** Longer than the record, so that most updates touch no link. */
function outlasting(now: number, expiresAt: number): number {
  return Math.min(NEVER, expiresAt + Math.max(expiresAt - now, HOUR_MS));
}

async function discard(call: Call, setName: string | undefined): Promise<void> {
  if (setName) await bestEffort(call, deleteLinks(call.records, call.deadline, setName));
}
