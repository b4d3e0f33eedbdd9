/** Additional keys. An index cannot take a list, so each key is a link item of its own, in a set that the record names. */
import { NEVER } from "../../contract/limits.ts";
import type { Deadline } from "../../runtime/deadline.ts";
import { digest } from "../../runtime/digest.ts";
import { RANDOM_ID_LENGTH } from "../../runtime/runtime.ts";
import {
  above,
  all,
  any,
  atLeast,
  type Condition,
  equals,
  missing,
  REMOVE,
  storedOr,
  type Write,
} from "./expression.ts";
import { delimited, type Key, purgeAfter } from "./item.ts";
import type { Hit } from "./owner-index.ts";
import { primaryKeyOf, type RecordItem, recordKey } from "./record-item.ts";
import type { Table } from "./table.ts";
import { byAdditionalKey } from "./tables.ts";

const KEYS_HASH_LENGTH = 16;

export interface LinkSet {
  /** Random, and never used for another set. */
  id: string;
  primaryKey: string;
  keys: readonly string[];
  until: number;
}

export function hashOfKeys(keys: readonly string[]): string {
  return digest(keys, KEYS_HASH_LENGTH);
}

/** The set that a record names, if it has one. */
export function linksOf(item: RecordItem): LinkSet | undefined {
  const { links, keys, linksUntil: until = 0 } = item;
  return links && keys
    ? { id: links.slice(0, RANDOM_ID_LENGTH), primaryKey: primaryKeyOf(item), keys, until }
    : undefined;
}

/** The ID and the count are all that it takes to delete a set. */
export function nameOf(set: LinkSet): string {
  return `${set.id}${set.keys.length}`;
}

function linkKey(setId: string, place: number): Key {
  return { pk: `k#${setId}${place}` };
}

export function writeLinks(table: Table, deadline: Deadline, set: LinkSet): Promise<void> {
  // With the length first, a record's links sort together even if its key is the start of another's.
  const linkSk = `${delimited(set.primaryKey)}${set.id}`;
  const purging = set.until === NEVER ? {} : { ttl: purgeAfter(set.until) };
  return table.putAll(
    deadline,
    set.keys.map((linkPk, place) => ({ ...linkKey(set.id, place), linkPk, linkSk, ...purging })),
  );
}

export function deleteLinks(table: Table, deadline: Deadline, setName: string): Promise<void> {
  const setId = setName.slice(0, RANDOM_ID_LENGTH);
  const length = Number(setName.slice(RANDOM_ID_LENGTH));
  return table.deleteAll(
    deadline,
    Array.from({ length }, (_, place) => linkKey(setId, place)),
  );
}

/** Yields each record once, however many sets link to it. A hit's position is its primary key. */
export async function* hitsByAdditionalKey(
  table: Table,
  deadline: Deadline,
  query: { additionalKey: string; after?: string; limit: number },
): AsyncGenerator<Hit> {
  // "~" sorts after every character of a set's ID.
  const pastCursor =
    query.after === undefined ? undefined : above(byAdditionalKey.sortKey, `${delimited(query.after)}~`);
  const rows = table.query<{ linkSk: string }>(deadline, {
    index: byAdditionalKey.name,
    key: [equals(byAdditionalKey.partitionKey, query.additionalKey), pastCursor],
    limit: query.limit,
  });
  let previous: string | undefined;
  for await (const { linkSk } of rows) {
    const primaryKey = linkSk.slice(delimited("").length, -RANDOM_ID_LENGTH);
    if (primaryKey !== previous) yield { pk: recordKey(primaryKey).pk, position: primaryKey };
    previous = primaryKey;
  }
}

function hasKeys(keys: readonly string[]): Condition {
  return equals("keysHash", hashOfKeys(keys));
}

/** True lookups: the stored set will do only if it has these keys (any, if none are given) and outlasts the record. */
export function keepingLinks(keys: readonly string[] | undefined, expiresAt: number): Write<RecordItem> {
  const lasts = atLeast("linksUntil", expiresAt);
  return { condition: keys ? all(hasKeys(keys), lasts) : any(missing("links"), lasts), changes: {} };
}

/** A set with the keys that the record has already. The old set is not dropped: the index may not show the new one yet. */
export function renewingLinks(set: LinkSet): Write<RecordItem> {
  return { condition: hasKeys(set.keys), changes: { links: nameOf(set), linksUntil: set.until } };
}

/** A set with other keys, or none. */
export function replacingLinks(set?: LinkSet): Write<RecordItem> {
  const named = set
    ? { keys: [...set.keys], keysHash: hashOfKeys(set.keys), links: nameOf(set), linksUntil: set.until }
    : ({ keys: REMOVE, keysHash: REMOVE, links: REMOVE, linksUntil: REMOVE } as const);
  return { condition: undefined, changes: { dropped: storedOr("links", ""), ...named } };
}
