/** What DynamoDB bills for a request, by its published rules. The emulator's own count leaves out index writes. */
import type { IndexDefinition, TableDefinition } from "../../shared/server/store/tables.ts";
import { itemBytes } from "../support/item-size.ts";
import type { Json } from "../support/proxy.ts";

/** In DynamoDB's JSON, or undefined where there is no item. */
type Item = Record<string, Json> | undefined;

const STORAGE_OVERHEAD_BYTES = 100;

export function sum(values: readonly number[]): number {
  return values.reduce((total, value) => total + value, 0);
}

function bytesOf(item: Item): number {
  return item ? itemBytes(item) : 0;
}

/** One item of a get or a batch, or all the items of a query. Finding nothing is billed too. */
export function readUnits(items: readonly Item[], isConsistent: boolean): number {
  return Math.max(1, Math.ceil(sum(items.map(bytesOf)) / 4096)) * (isConsistent ? 1 : 0.5);
}

/** A failed condition leaves the item as it was, and is billed all the same. */
export function writeUnits(before: Item, after: Item): number {
  return Math.max(1, Math.ceil(Math.max(bytesOf(before), bytesOf(after)) / 1024));
}

function entryOf(table: TableDefinition, index: IndexDefinition, item: Item): Item {
  if (!item?.[index.partitionKey] || !item[index.sortKey]) return undefined;
  const names = [table.partitionKey, table.sortKey, index.partitionKey, index.sortKey];
  return Object.fromEntries(names.filter((name) => name !== undefined).map((name) => [name, item[name]]));
}

/** A keys-only entry that stays as it is costs nothing. One that moves is removed and then written. */
export function indexUnits(table: TableDefinition, before: Item, after: Item): number {
  const written = table.indexes.flatMap((index) => {
    const entries = [before, after].map((item) => entryOf(table, index, item));
    return JSON.stringify(entries[0]) === JSON.stringify(entries[1]) ? [] : entries.filter(Boolean);
  });
  return sum(written.map((entry) => writeUnits(undefined, entry)));
}

/** An item and its index entries. */
export function storedBytes(table: TableDefinition, item: Item): number {
  const stored = [item, ...table.indexes.map((index) => entryOf(table, index, item))].filter(Boolean);
  return sum(stored.map((each) => bytesOf(each) + STORAGE_OVERHEAD_BYTES));
}
