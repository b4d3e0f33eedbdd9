/** Storage as an application sees it: what comes back, and what is refused. */
import { randomBytes } from "node:crypto";
import { runInNewContext } from "node:vm";
import { DeleteItemCommand, UpdateItemCommand } from "@aws-sdk/client-dynamodb";
import { describe, expect } from "vitest";
import { limits } from "../../shared/contract/limits.ts";
import { durable, itemsOf } from "../support/durable.ts";
import { bothTransports, HOUR_MS, TIMEOUT_MS, httpTest as test, times } from "../support/fleet.ts";

const MIB = 2 ** 20;
const nested = (depth: number) => times(depth, () => 0).reduce((inner) => [inner], 1);

bothTransports((test) => {
  test("values come back the same on the next owner after a crash, and are there for onArrive", async ({ fleet }) => {
    const values = {
      text: "é\u0000\ud800😀",
      "": undefined,
      empty: "",
      null: null,
      false: false,
      zero: -0,
      "näme 😀": { list: [1, [2.5e-9, {}]], ...JSON.parse('{"__proto__":1,"constructor":{"name":2}}') },
      bytes: Uint8Array.of(0, 255),
      none: new Uint8Array(),
      deep: nested(limits.storageDepth),
      large: new Uint8Array(randomBytes(300_000)),
    };
    delete values[""];
    const a = await durable(fleet, "a");
    const b = await durable(fleet, "b", { onArrive: ({ storage }) => Object.fromEntries(storage.entries()) });
    await a.set("k", values);
    a.crash();
    await fleet.advanceUntil(() => b.sessions.size === 1);
    const arrived = await b.run("k", ({ state }) => state);
    expect(Buffer.compare(arrived.large, values.large)).toBe(0);
    expect({ ...arrived, large: 0 }).toEqual({ ...values, large: 0 });
  });
});

test("changing an object after set or get changes nothing", async ({ fleet }) => {
  const a = await durable(fleet, "a");
  await a.run("k", ({ storage }) => {
    const [object, buffer] = [{ list: [1] }, Buffer.from("ab")];
    storage.set("object", object);
    storage.set("bytes", buffer);
    for (const each of [object, storage.get("object"), storage.entries("o")[0][1]]) each.list.push(2);
    for (const each of [buffer, storage.get("bytes")]) each.fill(0);
  });
  expect(await a.all("k")).toEqual({ object: { list: [1] }, bytes: Uint8Array.of(97, 98) });
});

test("objects with no prototype, or from a test runner's sandbox, are plain", async ({ fleet }) => {
  const a = await durable(fleet, "a");
  await a.set("k", {
    bare: Object.assign(Object.create(null), { a: 1 }),
    sandboxed: runInNewContext("({ a: [1] })"),
    bytes: runInNewContext("Uint8Array.of(1)"),
  });
  expect(await a.all("k")).toEqual({ bare: { a: 1 }, sandboxed: { a: [1] }, bytes: Uint8Array.of(1) });
});

test("bad input throws at once, names the cause, and changes nothing", async ({ fleet }) => {
  const a = await durable(fleet, "a", { onTimer() {} });
  const loop = { list: [] };
  loop.list.push(loop);
  const vast = times(40, () => 0).reduce((inner) => [inner, inner], "x".repeat(10_000));
  const bad = [
    [(s) => s.set("v", { when: [new Date()] }), /"v": value.when\[0\] is of the class "Date"/],
    [(s) => s.set("v", { "a b": new Map() }), /value\["a b"\] is of the class "Map"/],
    [(s) => s.set("v", new (class Room {})()), /value is of the class "Room"/],
    [(s) => s.set("v", [Number.NaN]), /value\[0\] is NaN/],
    [(s) => s.set("v", Number.POSITIVE_INFINITY), /is Infinity/],
    [(s) => s.set("v", undefined), /value is undefined/],
    [(s) => s.set("v", { a: undefined }), /value.a is undefined/],
    [(s) => s.set("v", new Array(2 ** 31)), /value\[0\] is undefined/],
    [(s) => s.set("v", { toJSON: () => 1 }), /value.toJSON is a function/],
    [(s) => s.set("v", 1n), /is a bigint/],
    [(s) => s.set("v", { [Symbol()]: 1 }), /symbol for a key/],
    [(s) => s.set("v", { a: Buffer.of(1) }), /value.a is bytes, which must be a value by themselves/],
    [(s) => s.set("v", new Uint16Array(1)), /Uint16Array/],
    [(s) => s.set("v", loop), /value.list\[0\] contains itself/],
    [(s) => s.set("v", nested(100_000)), /… is nested over 256 deep/],
    [(s) => s.set("v", vast), /64 MiB at most/, "TOO_LARGE"],
    [(s) => s.set("v", new Uint8Array(limits.storageBytes)), /64 MiB at most/, "TOO_LARGE"],
    [(s) => s.set("v", 1, { lasy: true }), /"lasy" is not a field/],
    ...["", 7, undefined, "\ud800", "é".repeat(257)].flatMap((name) => [
      [(s) => s.set(name, 1), /name must be a string of 1 to 512 bytes/],
      [(s) => s.get(name), /name must be/],
      [(s) => s.delete(name), /name must be/],
      [(_, t) => t.set(name, { inMs: 1 }), /name must be/],
    ]),
    [(s) => s.entries(1), /prefix must be/],
    ...[undefined, 5000, {}, { inMs: 1, at: 2e12 }].map((when) => [(_, t) => t.set("t", when), /either/]),
    [(_, t) => t.set("t", { inMs: "5" }), /inMs must be a number/],
    [(_, t) => t.set("t", { inMs: Number.POSITIVE_INFINITY }), /inMs must be a number/],
    [(_, t) => t.set("t", { inMs: 1e15 }), /year 9999/],
    [(_, t) => t.set("t", { at: new Date("soon") }), /at must be a valid Date/],
    [(_, t) => t.set("t", { at: 1_800_000_000 }), /epoch milliseconds/],
    [(_, t) => t.set("t", { in: 5 }), /"in" is not a field/],
  ];
  await a.set("k", { v: "before" });
  const calls = a.wire.calls.length;
  await a.run("k", ({ storage, timers }) => {
    for (const [attempt, message, code = "INVALID_INPUT"] of bad)
      expect(() => attempt(storage, timers)).toThrow(
        expect.objectContaining({ code, message: expect.stringMatching(message) }),
      );
  });
  expect([await a.all("k"), a.wire.operations(calls)]).toEqual([{ v: "before" }, []]);
});

test("[slow] one value may be 32 MiB, and past the limits on size and number nothing changes", async ({ fleet }) => {
  const [a, b] = [await durable(fleet, "a", { onTimer() {} }), await durable(fleet, "b")];
  const large = randomBytes(32 * MIB);
  await a.run("k", ({ storage }) => {
    storage.set("large", large);
    expect(() => storage.set("more", large)).toThrow(/"more": a session's storage holds 64 MiB/);
  });
  await a.run("many", ({ storage, timers }) => {
    for (let n = 0; n < limits.storageNames; n++) storage.set(`${n}`, 0);
    for (let n = 0; n < limits.timers; n++) timers.set(`${n}`, { inMs: HOUR_MS });
    expect(() => storage.set("more", 0)).toThrow(/250000 values at most/);
    expect(() => timers.set("more", { inMs: 1 })).toThrow(/10000 timers at most/);
    storage.set("0", "replaced");
    for (let n = 1; n < limits.storageNames; n++) storage.delete(`${n}`);
    for (let n = 0; n < limits.timers; n++) timers.delete(`${n}`);
  });
  await fleet.run(a.node.drain());
  const { large: back, ...rest } = await b.all("k");
  expect([large.equals(back), rest, await b.all("many")]).toEqual([true, {}, { 0: "replaced" }]);
});

describe("storage follows a session", () => {
  test("through an override, and an update from outside", async ({ fleet }) => {
    const [a, b] = [await durable(fleet, "a"), await durable(fleet, "b")];
    await a.set("k", { n: 1 });
    const read = await b.tenure.retrieveRecord("k");
    await a.set("k", { n: 2 });
    expect(await b.tenure.updateRecord(read, { attributes: { note: "x" } })).toMatchObject({ ok: true });
    await b.node.storeRecord("k");
    expect(await b.all("k")).toEqual({ n: 2 });
  });

  test("through years of idleness, with its additional keys", async ({ fleet }) => {
    const a = await durable(fleet, "a", { idleMs: 1000 });
    await a.run("k", ({ storage }) => storage.set("n", 1), { create: { additionalKeys: ["alias"] } });
    await fleet.advanceUntil(() => a.sessions.size === 0);
    await fleet.run(a.node.drain());
    await fleet.advance(30_000 * HOUR_MS);
    const b = await durable(fleet, "b");
    expect(await b.node.retrieveRecordsByAdditionalKey("alias")).toMatchObject([{ kept: true, idle: true }]);
    expect(await b.all("k")).toEqual({ n: 1 });
  });

  test("through a handler that throws", async ({ fleet }) => {
    const a = await durable(fleet, "a");
    const failing = a.run("k", ({ storage }) => {
      storage.set("n", 1);
      throw new Error("no");
    });
    await expect(failing).rejects.toThrow("no");
    expect((await a.tenure.readStorage("k")).get("n")).toBe(1);
  });

  test("through a release", async ({ fleet }) => {
    const a = await durable(fleet, "a");
    await a.run("k", async (session) => {
      session.storage.set("before", 1);
      session.release();
      await null;
      session.storage.set("after", 2);
    });
    expect([await a.all("k"), a.log]).toEqual([{ before: 1, after: 2 }, ["arrive k", "idle k", "arrive k"]]);
  });
});

const big = { n: 1, large: "x".repeat(20_000) };

test.for([
  ["end()", (a) => a.run("k", (session) => [session.storage.set("last", 1), session.end()][1])],
  ["a delete", (a) => a.tenure.deleteRecord("k")],
  ["an expiry", (a, fleet) => fleet.run(a.node.leave()).then(() => fleet.advance(2 * TIMEOUT_MS))],
  [
    "a store over an expiry",
    async (a, fleet) => {
      await fleet.run(a.node.leave()).then(() => fleet.advance(2 * TIMEOUT_MS));
      await a.tenure.storeRecord("k", { sequence: 5, node: (await fleet.member("gone")).node });
      expect((await a.tenure.readStorage("k")).entries()).toEqual([]);
      await a.tenure.deleteRecord("k");
    },
  ],
])("after %s the key starts empty", async ([, end], { fleet }) => {
  const a = await durable(fleet, "a", { ttlMs: TIMEOUT_MS });
  await a.set("k", big);
  await end(a, fleet);
  expect(await a.tenure.readStorage("k")).toBeNull();
  const b = await durable(fleet, "b");
  await b.set("k", { fresh: 1 });
  expect((await b.tenure.readStorage("k")).entries()).toEqual([["fresh", 1]]);
});

test.for([
  ["a missing part", "p#", undefined, /part 0 of run \S+ is missing/],
  ["a changed part", "p#", ["data", { B: Buffer.alloc(20_030) }], /a part of run \S+ is damaged/],
  ["a lost list of runs", "r#", ["runs", { S: "" }], /its record is damaged/],
  ["a lost tail", "r#", ["tail", { B: Buffer.alloc(1) }], /its record is damaged/],
])("%s fails that session's load by name, and no other's", async ([, kind, change, why], { fleet }) => {
  const a = await durable(fleet, "a");
  await a.set("k", big);
  const [{ pk }] = await itemsOf(fleet, kind);
  await a.set("other", big);
  await fleet.run(a.node.leave());
  const item = { TableName: fleet.tables.records, Key: { pk: { S: pk } } };
  const update = change && {
    UpdateExpression: "SET #a = :v",
    ExpressionAttributeNames: { "#a": change[0] },
    ExpressionAttributeValues: { ":v": change[1] },
  };
  await fleet.engine.send(change ? new UpdateItemCommand({ ...item, ...update }) : new DeleteItemCommand(item));
  const b = await durable(fleet, "b");
  const named = new RegExp(`the storage of "k" cannot be loaded: ${why.source}`);
  await expect(fleet.run(b.run("k", () => {}, { waitMs: 500 }))).rejects.toThrow(named);
  await expect(b.tenure.readStorage("k")).rejects.toThrow(named);
  expect([await b.all("other"), b.log, b.errors[0].message]).toEqual([
    big,
    ["arrive other"],
    expect.stringMatching(named),
  ]);
});

test("listSessions and readStorage see running and idle sessions, in order, and wake none", async ({ fleet }) => {
  const a = await durable(fleet, "a", { idleMs: 1000, onTimer() {} });
  const keys = times(130, (n) => `room:${String(n).padStart(3, "0")}`);
  await Promise.all([...keys, "rooms", "other"].map((key) => a.set(key, { key })));
  await a.run("room:007", ({ timers }) => timers.set("t", { at: 2e12 }));
  await a.run("room:stray", () => {});
  await fleet.advanceUntil(() => a.sessions.size === 0);
  await a.run("room:001", () => {});
  await a.tenure.deleteRecord(keys.pop());
  const listed = [];
  for await (const record of a.tenure.listSessions({ prefix: "room:" })) listed.push(record);
  expect(listed.map(({ primaryKey }) => primaryKey)).toEqual(keys);
  expect([listed[1].idle, listed[7]]).toMatchObject([undefined, { idle: true, storage: { dueAt: 2e12 } }]);
  const stored = await a.tenure.readStorage("room:007");
  expect([stored.entries(), stored.timers, a.sessions.size]).toEqual([
    [["key", "room:007"]],
    new Map([["t", 2e12]]),
    1,
  ]);
});

test("a session that uses no storage makes no call for it", async ({ fleet }) => {
  const [a, b] = [await durable(fleet, "a"), await durable(fleet, "b")];
  await a.run("k", ({ storage }) => [storage.get("n"), storage.delete("n"), storage.flush()][2]);
  await fleet.run(a.node.drain());
  await b.run("k", () => {});
  const calls = [...a.wire.operations(), ...b.wire.operations()];
  expect([calls.filter((name) => /Storage|Parts|Sessions/.test(name)), await b.tenure.retrieveRecord("k")]).toEqual([
    [],
    expect.not.objectContaining({ kept: true }),
  ]);
});
