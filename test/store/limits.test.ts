import { DynamoDBClient, GetItemCommand, UpdateItemCommand } from "@aws-sdk/client-dynamodb";
import { describe, expect } from "vitest";
import { startEngine } from "../../infra/local/engine.ts";
import { limits } from "../../shared/contract/limits.ts";
import { watchEngine } from "../support/engine-watch.ts";
import type { Json } from "../support/proxy.ts";
import { checkTableRequest } from "../support/table-check.ts";
import { tour } from "../support/tour.ts";
import { test, times } from "../support/world.ts";

/** Exactly `bytes` long, in characters of three bytes, since an emulator may count characters. */
function fill(label: string, bytes: number) {
  const room = bytes - label.length;
  return `${label}${"€".repeat(Math.floor(room / 3))}${"-".repeat(room % 3)}`;
}

/** Each attribute costs bytes of its own in the item, so the worst case is very many short names with no values. */
function mostAttributes() {
  const attributes: Record<string, string> = {};
  let room = limits.attributesBytes;
  for (let length = 1; length <= 3; length++) {
    for (let index = 0; index < 128 ** length && room >= length; index++, room -= length) {
      attributes[String.fromCharCode(...times(length, (place) => (index >> (7 * place)) & 127))] = "";
    }
  }
  return { ...attributes, "": "-".repeat(room) };
}

test("[scale] every operation fits DynamoDB's limits with every input at its maximum", async ({ world }) => {
  const others = limits.additionalKeys - 1;
  const room = limits.additionalKeysBytes - limits.keyBytes;
  const additionalKeys = [
    fill("longest", limits.keyBytes),
    ...times(others, (index) => fill(`key${index}`, Math.floor((room + index) / others))),
  ];
  await tour(world, { text: fill, amount: (max) => max, additionalKeys, attributes: mostAttributes() });
  expect(world.proxy.failures).toEqual([]);
}, 180_000);

test("a record's changes of owner leave room for its tail, whatever the nodes are called", async ({ world }) => {
  const nodes = [];
  for (const mark of ["\x01", "\x02"]) {
    const joined = await world.call("joinCluster", { nodeId: mark.repeat(limits.idBytes) });
    nodes.push(joined.node);
  }
  await world.call("createRecord", { primaryKey: "k", node: nodes[0] });
  for (let move = 0; move < 5; move++) {
    const [node, { nodeId: toNodeId }] = move % 2 ? nodes.toReversed() : nodes;
    await world.call("transferRecords", { primaryKeys: ["k"], node, toNodeId });
  }
  const { history } = await world.call("retrieveRecord", { primaryKey: "k", history: true });
  expect(history.map(({ to }) => to.nodeId)).toEqual([nodes[1].nodeId]);
});

test("the proxy reports an item that only grows too large with a later update", async ({ world }) => {
  const client = new DynamoDBClient(world.connectionOf("records"));
  for (const name of ["first", "second"]) {
    const [, body] = update("SET #a = :a", { ":a": S(fill("", 201 * 1024)) }, { "#a": name });
    const input = { ...body, TableName: world.settings.tables.records, ReturnValues: "ALL_NEW" };
    await client.send(new UpdateItemCommand(input)).catch(() => {});
    expect(world.proxy.failures.splice(0)).toEqual(name === "first" ? [] : [expect.stringMatching(/400 KB|size/)]);
  }
  client.destroy();
});

test.skipIf(process.env.DYNAMODB_ENDPOINT)("requests are checked where there is no proxy", async () => {
  const engine = await startEngine();
  const watch = watchEngine(engine.endpoint);
  const read = new GetItemCommand({ TableName: "test-records", Key: { pk: S("a") } });
  await expect(new DynamoDBClient(engine.connection).send(read)).rejects.toThrow("not found");
  await engine.close();
  watch.close();
  expect(watch.problems).toEqual(["GetItem by a function: the read is not consistent"]);
});

type Request = [action: string, body: Json, reply?: Json];

const S = (text: string) => ({ S: text });
const one = { N: "1" };
const TableName = "t-records";
const Key = { pk: S("a") };

function placeholders(text: string, values: Json = {}, names: Json = {}) {
  const map = (pattern: RegExp, given: Json, make: (token: string) => unknown) => {
    const all = { ...Object.fromEntries((text.match(pattern) ?? []).map((token) => [token, make(token)])), ...given };
    return Object.keys(all).length > 0 ? all : undefined;
  };
  return {
    ExpressionAttributeNames: map(/#\w+/g, names, (token) => token.slice(1)),
    ExpressionAttributeValues: map(/:\w+/g, values, () => S("x")),
  };
}

function update(text: string, values?: Json, names?: Json): Request {
  return ["UpdateItem", { TableName, Key, UpdateExpression: text, ...placeholders(text, values, names) }];
}

function condition(text: string, values?: Json, names?: Json): Request {
  return ["UpdateItem", { TableName, Key, ConditionExpression: text, ...placeholders(text, values, names) }];
}

function query(text = "#linkPk = :p", values?: Json): Request {
  const body = { TableName, IndexName: "byAdditionalKey", KeyConditionExpression: text };
  return ["Query", { ...body, ...placeholders(text, values) }];
}

const changed = ([action, body]: Request, fields: Json): Request => [action, { ...body, ...fields }];
const get = (key: Json, table = TableName): Request => [
  "GetItem",
  { TableName: table, Key: key, ConsistentRead: true },
];
const keys = (length: number) => times(length, (index) => ({ pk: S(`k${index}`) }));
const getAll = (Keys: Json[]): Request => [
  "BatchGetItem",
  { RequestItems: { [TableName]: { Keys, ConsistentRead: true } } },
];
const putAll = (items: Json[]): Request => [
  "BatchWriteItem",
  { RequestItems: { [TableName]: items.map((Item) => ({ PutRequest: { Item } })) } },
];
const set = (value: Json) => update("SET #a = :a", { ":a": value });
const nested = (depth: number): Json => (depth === 1 ? one : { L: [nested(depth - 1)] });
const range = (low: Json, high: Json) => condition("#a BETWEEN :low AND :high", { ":low": low, ":high": high });
const sized = (bytes: number) => ({ ...Key, a: S(fill("", bytes - 4)) });

/** Each makes a request that is just allowed from 0, and one that is just not from 1. */
const rules: [problem: string, make: (over: number) => Request][] = [
  ["key pk is over 2048 bytes", (over) => get({ pk: S(fill("", 2048 + over)) })],
  ["key sk is over 1024 bytes", (over) => get({ ...Key, sk: S(fill("", 1024 + over)) }, "t-heartbeats")],
  ["key pk is empty", (over) => get({ pk: S(over ? "" : "a") })],
  ["key pk is not a string", (over) => get({ pk: over ? one : S("1") })],
  ["does not match the schema", (over) => get(Key, over ? "t-heartbeats" : TableName)],
  ["key linkPk is over 2048 bytes", (over) => putAll([{ ...Key, linkPk: S(fill("", 2048 + over)) }])],
  ["key ownerSk is over 1024 bytes", (over) => update("SET #ownerSk = :a", { ":a": S(fill("", 1024 + over)) })],
  ["key ownerPk is empty", (over) => update("SET #a = :b, #ownerPk = :a", { ":a": S(over ? "" : "a") })],
  ["key linkSk is over 1024", (over) => query("#linkPk = :p AND #linkSk > :s", { ":s": S(fill("", 1024 + over)) })],
  ["item is over 400 KB", (over) => putAll([sized(400 * 1024 + over)])],
  ["item is over 400 KB", (over) => ["UpdateItem", { TableName, Key }, { Attributes: sized(400 * 1024 + over) }]],
  ["is over 4 KB", (over) => update("SET #a = :a".padEnd(4096 + over))],
  ["is empty", (over) => condition(over ? "" : "#a = :a")],
  ["over 300 operators", (over) => condition(`${"NOT ".repeat(1 + over)}${times(150, () => "#a = :a").join(" OR ")}`)],
  ["over 100 operands", (over) => condition(`#a IN (${times(100 + over, (index) => `:${index}`)})`)],
  ["placeholder is over 255 bytes", (over) => update(`SET #${"a".repeat(254 + over)} = :a`)],
  ["over 2 MB", (over) => set(S(fill("", 2 * 1024 * 1024 - 5 + over)))],
  [":b is unused", (over) => update("SET #a = :a", over ? { ":b": one } : {})],
  ["#b is unused", (over) => update("SET #a = :a", {}, over ? { "#b": "b" } : {})],
  [":a is not defined", (over) => changed(set(one), over ? { ExpressionAttributeValues: undefined } : {})],
  [
    "map of placeholders is empty",
    (over) => changed(update("REMOVE #a"), over ? { ExpressionAttributeValues: {} } : {}),
  ],
  ["an empty name", (over) => update("REMOVE #a", {}, { "#a": over ? "" : "a" })],
  ["reserved word", (over) => update(over ? "SET ttl = :a" : "SET #ttl = :a")],
  ["redundant parentheses", (over) => condition(over ? "((#a = :a OR #b = :a))" : "((#a = :a) OR (size(#b) = :a))")],
  ["overlapping paths", (over) => update(`SET #a.#b = if_not_exists(#a, :a) REMOVE ${over ? "#a" : "#ab"}`)],
  ["overlapping paths", (over) => update("SET #a = #a + :a, #b = :a", { ":a": one }, { "#b": over ? "a" : "b" })],
  ["a section twice", (over) => update(`SET #a = :a${over ? " SET" : ","} #b = :a`)],
  ["writes to the key", (over) => update(over ? "SET #pk = :a" : "SET #a = #pk")],
  ["identical operands", (over) => condition("#a <= #b", {}, { "#b": over ? "a" : "b" })],
  ["identical operands", (over) => condition(`contains(#a, ${over ? "#a" : "#b"})`)],
  ["out of order", (over) => (over ? range(S("😀"), S("\uffff")) : range(S("\uffff"), S("😀")))],
  ["out of order", (over) => range({ N: String(9 + over) }, { N: "9" })],
  ["of two types", (over) => range(one, over ? S("1") : one)],
  ["1 to 100 entries", (over) => getAll(keys(100 + over))],
  ["1 to 100 entries", (over) => getAll(keys(1 - over))],
  ["1 to 25 entries", (over) => putAll(keys(25 + over))],
  ["a key twice", (over) => getAll([...keys(2), ...keys(over)])],
  ["a key twice", (over) => putAll([Key, { pk: S(over ? "a" : "b"), other: one }])],
  ["cannot be read consistently", (over) => changed(query(), { ConsistentRead: over === 1 })],
  ["read is not consistent", (over) => changed(get(Key), { ConsistentRead: over === 0 })],
  ["Limit is below 1", (over) => changed(query(), { Limit: 1 - over })],
  ["must be one partition", (over) => query(`#linkPk ${over ? ">" : "="} :p`)],
  [
    "must be one partition",
    (over) => query(`#linkPk = :p AND #linkSk ${over ? "> :a AND #linkSk <" : "BETWEEN :a AND"} :b`),
  ],
  ["over 38 significant digits", (over) => set({ N: `0.0${"1".repeat(38 + over)}00` })],
  ["out of range", (over) => set({ N: `1e${125 + over}` })],
  ["out of range", (over) => set({ N: `1e-${130 + over}` })],
  ["is not a number", (over) => set({ N: over ? "NaN" : "-1.5" })],
  ["lone surrogate", (over) => set({ L: [S("😀".slice(over))] })],
  ["name is empty", (over) => set({ M: { [over ? "" : "a"]: one } })],
  ["set is empty", (over) => set({ SS: over ? [] : ["a"] })],
  ["over 32 levels", (over) => set(nested(32 + over))],
  ["engine refused it", (over) => ["UpdateItem", { TableName, Key }, over ? { __type: "x#ValidationException" } : {}]],
];

describe("the check allows a request at the limit, and reports one past it", () => {
  test.for(rules)("%s", ([problem, make]) => {
    expect(checkTableRequest("records", ...make(0))).toEqual([]);
    expect(checkTableRequest("records", ...make(1))).toEqual([expect.stringContaining(problem)]);
  });
});
