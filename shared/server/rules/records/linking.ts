/** True lookups: links are written before the record that names them, and deleted only once nothing can name them. */
import { HOUR_MS } from "../../../contract/limits.ts";
import { together, type Write } from "../../store/expression.ts";
import {
  deleteLinks,
  hashOfKeys,
  keepingLinks,
  type LinkSet,
  nameOf,
  renewingLinks,
  replacingLinks,
  writeLinks,
} from "../../store/links.ts";
import type { RecordItem } from "../../store/record-item.ts";
import { bestEffort, type Call } from "../call.ts";
import type { Proposal, Seen } from "../commit.ts";

export interface Linking {
  primaryKey: string;
  /** `undefined` keeps whichever keys are stored. */
  keys: readonly string[] | undefined;
  ttlMs: number;
  /** With nothing seen, the stored set is presumed to do, and the write's condition checks that. */
  seen: Seen<RecordItem> | undefined;
}

/** Builds the record's own part of the write, once the links are in place and the time is known. */
export type RecordChange = (now: number, expiresAt: number) => Write<RecordItem>;

/** One attempt at a write that sets a record's expiry, with links that have its keys and outlast it. */
export async function withLinks(call: Call, linking: Linking, change: RecordChange): Promise<Proposal<RecordItem>> {
  const { primaryKey, keys, ttlMs, seen } = linking;
  let now = call.now();
  if (keys?.length === 0) return withoutLinks(call, change(now, now + ttlMs));

  const stored = seen?.item;
  const wanted = keys ?? stored?.keys;
  const hasSameKeys = wanted !== undefined && stored?.keysHash === hashOfKeys(wanted);
  if (!seen || !wanted || (hasSameKeys && (stored.linksUntil ?? 0) >= now + ttlMs)) {
    return { write: together(change(now, now + ttlMs), keepingLinks(keys, now + ttlMs)) };
  }

  // Each attempt has a set of its own. If two shared one, the slower could land after the set had been deleted.
  const set: LinkSet = { id: call.runtime.randomId(), primaryKey, keys: wanted, until: now + lifetimeMs(ttlMs) };
  await writeLinks(call.records, call.deadline, set);
  now = call.now();
  return {
    write: together(change(now, now + ttlMs), hasSameKeys ? renewingLinks(set) : replacingLinks(set)),
    onApplied: hasSameKeys ? undefined : (item) => discard(call, item.dropped),
    onRefused: () => discard(call, nameOf(set)),
  };
}

export function withoutLinks(call: Call, write: Write<RecordItem>): Proposal<RecordItem> {
  return { write: together(write, replacingLinks()), onApplied: (item) => discard(call, item.dropped) };
}

/** Longer than the record, so that most updates touch no link. */
function lifetimeMs(ttlMs: number): number {
  return ttlMs + Math.max(ttlMs, HOUR_MS);
}

async function discard(call: Call, setName: string | undefined): Promise<void> {
  if (setName) await bestEffort(call, deleteLinks(call.records, call.deadline, setName));
}
