/** A record as it is stored, and how to read it. */
import { NEVER } from "../../contract/limits.ts";
import { type NodeRef, type OwnershipRecord, refOf } from "../../contract/shapes.ts";
import { chunksOf } from "../../runtime/concurrency.ts";
import type { DueEntry } from "./due-index.ts";
import type { Item, Key } from "./item.ts";
import type { NameEntry } from "./name-index.ts";
import type { OwnerEntry } from "./owner-index.ts";

const PREFIX = "r#";

/** What a commit writes. A record has all of these, or none, apart from `dueAt`. */
export interface StorageAttributes {
  version?: number;
  runs?: string;
  tail?: Uint8Array;
  nextRun?: string;
  bytes?: number;
  /** The time of its earliest timer. */
  dueAt?: number;
  /** The lowest format that the item may have, for writes that do not read it first. */
  leastV?: number;
}

/** A tombstone has `revision`, `previous` and its history, and nothing else of these. */
export interface RecordItem extends Item, OwnerEntry, NameEntry, DueEntry, StorageAttributes {
  revision: number;
  sequence?: number;
  updatedAt?: number;
  /** `NEVER`, if it is kept. It then has no `ttl`. */
  expiresAt?: number;
  /** `turn` is that of the owner's latest write, if it counts them. Such an owner is told of an override. */
  owner?: NodeRef & { turn?: number };
  idle?: true;
  token?: number;
  viewId?: number;
  since?: number;
  previous?: NodeRef | null;
  /** The latest changes of owner, as JSON, and the owner that the latest blind store found. */
  moves?: string;
  displaced?: NodeRef | null;
  displacedAt?: number;
  uris?: string[];
  /** Names and values in turn. A map could not hold every name: the document client fails on `constructor`. */
  attrs?: string[];
  keys?: string[];
  /** Lets a condition compare the keys without sending them. */
  keysHash?: string;
  links?: string;
  linksUntil?: number;
  /** The set of links that was dropped last. The write that drops a set learns its name from here. */
  dropped?: string;
  /** In a tombstone: the runs that the record had. */
  freed?: string;
}

export type LiveRecordItem = RecordItem & Required<Pick<RecordItem, "sequence" | "updatedAt" | "expiresAt">>;

export function recordKey(primaryKey: string): Key {
  return { pk: `${PREFIX}${primaryKey}` };
}

export function isRecord({ pk }: Key): boolean {
  return pk.startsWith(PREFIX);
}

export function primaryKeyOf(item: Key): string {
  return item.pk.slice(PREFIX.length);
}

/** Expired is absent. */
export function ifLive(item: RecordItem | undefined, now: number): LiveRecordItem | undefined {
  return item?.expiresAt !== undefined && item.expiresAt > now ? (item as LiveRecordItem) : undefined;
}

export function flatAttributes(attributes: Record<string, string>): string[] {
  return Object.entries(attributes).flat();
}

/** For any item but a tombstone. */
export function recordOf(stored: RecordItem): OwnershipRecord {
  const item = stored as Required<RecordItem>;
  const { owner, token, viewId, since } = item;
  return {
    primaryKey: primaryKeyOf(item),
    additionalKeys: stored.keys ?? [],
    sequence: item.sequence,
    revision: item.revision,
    owner: stored.owner ? { ...refOf(owner), token, viewId, since } : null,
    previousOwner: stored.previous ? refOf(stored.previous) : null,
    ownerUris: item.uris,
    attributes: Object.fromEntries(chunksOf(item.attrs, 2)),
    updatedAt: item.updatedAt,
    expiresAt: item.expiresAt,
    ...(stored.idle && { idle: true }),
    ...(item.expiresAt === NEVER && { kept: true }),
    ...(stored.version !== undefined && { storage: { bytes: item.bytes, dueAt: stored.dueAt } }),
  };
}

export function liveRecordOf(item: RecordItem | undefined, now: number): OwnershipRecord | null {
  const live = ifLive(item, now);
  return live ? recordOf(live) : null;
}
