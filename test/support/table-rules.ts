/** The limits and rules of DynamoDB, from "Constraints in Amazon DynamoDB" and the API reference. */
import type { KeyDefinition, TableDefinition } from "../../shared/server/store/tables.ts";
import { expressionProblems, targetsOf } from "./expression-rules.ts";
import { itemBytes } from "./item-size.ts";
import type { Json } from "./proxy.ts";

const KB = 1024;

/** `part` is the request, or for a batch the entry of one table. */
export function* requestProblems(table: TableDefinition, action: string, part: Json): Generator<string> {
  if (action === "BatchWriteItem") return yield* batchWriteProblems(table, part);
  yield* expressionProblems(part);
  for (const value of Object.values(part.ExpressionAttributeValues ?? {})) yield* valueProblems(value);
  if (action === "BatchGetItem") yield* batchProblems(table, part.Keys, 100);
  else if (action === "Query") yield* queryProblems(table, part);
  else yield* keyProblems([table], part.Key);
  // Checked in the request as well as the reply, because DynamoDB refuses these even if the condition fails.
  for (const { path, value } of targetsOf(part)) {
    if (value) yield* keyValueProblems(table.indexes, path.slice(0, -1), value);
  }
}

export function* itemProblems(table: TableDefinition, item: Json): Generator<string> {
  if (itemBytes(item) > 400 * KB) yield "the item is over 400 KB";
  yield* valueProblems({ M: item }, 0);
  for (const [name, value] of Object.entries(item)) yield* keyValueProblems(table.indexes, name, value);
}

function* valueProblems(value: Json, depth = 1): Generator<string> {
  if (depth > 32) return yield "a value is nested over 32 levels deep";
  if (value.S?.isWellFormed() === false) yield "a string has a lone surrogate";
  if (value.N !== undefined) yield* numberProblems(value.N);
  const set = value.SS ?? value.NS ?? value.BS;
  if (set && (set.length === 0 || new Set(set).size < set.length)) yield "a set is empty or has duplicates";
  for (const name of Object.keys(value.M ?? {})) {
    if (name === "" || Buffer.byteLength(name) >= 64 * KB) yield "an attribute's name is empty or over 64 KB";
    if (!name.isWellFormed()) yield "an attribute's name has a lone surrogate";
  }
  for (const each of value.L ?? Object.values(value.M ?? {})) yield* valueProblems(each, depth + 1);
}

function* numberProblems(text: string) {
  const digits = /^-?([\d.]+)(?:e[+-]?\d+)?$/i.exec(text)?.[1]?.replace(".", "");
  const size = Math.abs(Number(text));
  if (digits === undefined) yield `${text} is not a number`;
  else if (digits.replace(/^0+|0+$/g, "").length > 38) yield "a number has over 38 significant digits";
  else if (size >= 1e126 || (size > 0 && size < 1e-130)) yield "a number is out of range";
}

function namesOf(keys: readonly KeyDefinition[]) {
  return [...new Set(keys.flatMap(({ partitionKey, sortKey }) => [partitionKey, sortKey ?? partitionKey]))].sort();
}

function* keyValueProblems(keys: readonly KeyDefinition[], name: string, value: Json) {
  for (const { partitionKey, sortKey } of keys) {
    if (name !== partitionKey && name !== sortKey) continue;
    const limit = name === partitionKey ? 2 * KB : KB;
    if (typeof value?.S !== "string") yield `key ${name} is not a string`;
    else if (value.S === "") yield `key ${name} is empty`;
    else if (Buffer.byteLength(value.S) > limit) yield `key ${name} is over ${limit} bytes`;
  }
}

function* keyProblems(keys: readonly KeyDefinition[], key: Json = {}) {
  if (Object.keys(key).sort().join() !== namesOf(keys).join()) yield "the key does not match the schema";
  for (const [name, value] of Object.entries(key)) {
    yield* keyValueProblems(keys, name, value);
    yield* valueProblems(value);
  }
}

function* batchProblems(table: TableDefinition, keys: Json[], limit: number) {
  if (keys.length === 0 || keys.length > limit) yield `a batch must have 1 to ${limit} entries`;
  const distinct = new Set(keys.map((key) => JSON.stringify(namesOf([table]).map((name) => key[name]))));
  if (distinct.size < keys.length) yield "a batch has a key twice";
  for (const key of keys) yield* keyProblems([table], key);
}

/** 25 items of 400 KB are within the limit of 16 MB, so that needs no check. */
function* batchWriteProblems(table: TableDefinition, writes: Json[]) {
  const keyOf = (item: Json) => Object.fromEntries(namesOf([table]).map((name) => [name, item[name] ?? {}]));
  const keys = writes.map((write) => write.DeleteRequest?.Key ?? keyOf(write.PutRequest.Item));
  yield* batchProblems(table, keys, 25);
  for (const { PutRequest } of writes) if (PutRequest) yield* itemProblems(table, PutRequest.Item);
}

function* queryProblems(table: TableDefinition, query: Json) {
  const keys = query.IndexName === undefined ? table : table.indexes.find(({ name }) => name === query.IndexName);
  if (!keys) return yield `there is no index ${query.IndexName}`;
  if (query.IndexName && query.ConsistentRead) yield "a global index cannot be read consistently";
  if (query.Limit !== undefined && !(Number.isInteger(query.Limit) && query.Limit > 0)) yield "Limit is below 1";
  if (query.ExclusiveStartKey) yield* keyProblems([table, keys], query.ExclusiveStartKey);

  const clauses: string[] = (query.KeyConditionExpression ?? "").split(/(?<!BETWEEN :\w+) AND /);
  const names = clauses.map((clause) => query.ExpressionAttributeNames?.[/#\w+/.exec(clause)?.[0] ?? ""]);
  const isPartitioned = clauses[names.indexOf(keys.partitionKey)]?.includes(" = ");
  const isOnKeys = new Set(names).size === names.length && names.every((name) => namesOf([keys]).includes(name));
  if (!isPartitioned || !isOnKeys || clauses.some((clause) => /<>|\b(?:OR|NOT|IN)\b/.test(clause))) {
    yield "a key condition must be one partition, and at most one range of sort keys";
  }
  for (const [index, clause] of clauses.entries()) {
    for (const token of clause.match(/:\w+/g) ?? []) {
      yield* keyValueProblems([keys], names[index], query.ExpressionAttributeValues?.[token]);
    }
  }
}
