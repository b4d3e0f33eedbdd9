import { expect } from "vitest";
import { type Fleet, HOUR_MS, httpTest as test, times } from "../support/fleet.ts";
import type { Wire } from "../support/wire.ts";

/** The service answers the call now. The result lets that reply arrive. */
async function slowly(fleet: Fleet, wire: Wire, call: () => Promise<unknown>) {
  const arrive = wire.hold(() => true, "reply");
  const result = call();
  await fleet.settle();
  return () => arrive().then(() => result);
}

test("both peeks show what the client and its nodes read and wrote, as copies, with no request", async ({ fleet }) => {
  const { tenure, node, wire } = await fleet.member("a");
  const { record } = await fleet.raw("createRecord", { primaryKey: "read", additionalKeys: ["x"] });
  expect(tenure.peekRecord("read")).toBeNull();
  await tenure.retrieveRecordsByAdditionalKey("x");
  await node.claimRecord("written", { additionalKeys: ["x", "y"] });
  Object.assign(tenure.peekRecord("read")?.attributes ?? {}, { changed: "here" });
  expect(node.peekRecord("read")).toEqual(record);
  expect(tenure.peekRecordsByAdditionalKey("x").map((each) => each.primaryKey)).toEqual(["read", "written"]);
  expect(wire.operations().filter((name) => name !== "listNodes")).toHaveLength(3);
  await node.updateRecord("written", { additionalKeys: ["z"] });
  expect(["x", "y", "z"].map((key) => tenure.peekRecordsByAdditionalKey(key).length)).toEqual([1, 0, 1]);
});

test("a record goes at its expiry, however slow the reply or wrong the local clock", async ({ fleet }) => {
  const { tenure, wire, machine } = await fleet.client();
  machine.wallOffsetMs = -5 * HOUR_MS;
  const arrive = await slowly(fleet, wire, () => tenure.createRecord("k", { ttlMs: 1000, additionalKeys: ["x"] }));
  await fleet.advance(999);
  await arrive();
  expect(tenure.peekRecord("k")).not.toBeNull();
  await fleet.advance(1);
  expect([tenure.peekRecord("k"), tenure.peekRecordsByAdditionalKey("x")]).toEqual([null, []]);
  await tenure.createRecord("k");
  expect(tenure.peekRecord("k")).not.toBeNull();
});

test("a slow reply does not replace a newer revision, and a newer one does replace an older", async ({ fleet }) => {
  const { tenure, wire } = await fleet.client();
  const store = (sequence: number) => slowly(fleet, wire, () => tenure.storeRecord("k", { sequence }));
  const [first, second, third] = [await store(30), await store(20), await store(10)];
  const seen = [];
  for (const arrive of [second, first, third]) seen.push(await arrive().then(() => tenure.peekRecord("k")?.sequence));
  expect(seen).toEqual([20, 20, 10]);
});

for (const how of ["deleted here", "read as absent", "refused as absent", "deleted here and evicted"]) {
  test(`a slow reply does not revive a record that was ${how}`, async ({ fleet }) => {
    const { tenure, wire } = await fleet.client({ cacheSize: 2 });
    await tenure.createRecord("k", { additionalKeys: ["x"] });
    const arrive = await slowly(fleet, wire, () => tenure.retrieveRecordsByAdditionalKey("x"));
    await (how.startsWith("deleted") ? tenure.deleteRecord("k") : fleet.raw("deleteRecord", { primaryKey: "k" }));
    if (how === "read as absent") await tenure.retrieveRecord("k");
    if (how === "refused as absent") await tenure.updateRecord("k", { expectedSequence: 1 });
    if (how.endsWith("evicted")) for (const key of ["a", "b"]) await tenure.createRecord(key);
    await arrive();
    expect([tenure.peekRecord("k"), tenure.peekRecordsByAdditionalKey("x")]).toEqual([null, []]);
    await tenure.createRecord("k");
    expect(tenure.peekRecord("k")).not.toBeNull();
  });
}

test("a slow conflict does not let a slow read revive a record that was deleted and evicted", async ({ fleet }) => {
  const { tenure, wire } = await fleet.client({ cacheSize: 2 });
  await tenure.createRecord("k");
  const conflict = await slowly(fleet, wire, () => tenure.createRecord("k"));
  const read = await slowly(fleet, wire, () => tenure.retrieveRecord("k"));
  await tenure.deleteRecord("k");
  for (const key of ["a", "b"]) await tenure.createRecord(key);
  await conflict();
  await read();
  expect(tenure.peekRecord("k")).toBeNull();
});

test("a slow delete or a slow absence does not remove a newer record", async ({ fleet }) => {
  const { tenure, wire } = await fleet.client();
  await tenure.createRecord("k");
  const deletion = await slowly(fleet, wire, () => tenure.deleteRecord("k"));
  const absence = await slowly(fleet, wire, () => tenure.retrieveRecord("k"));
  await tenure.createRecord("k", { sequence: 9 });
  await deletion();
  await absence();
  expect(tenure.peekRecord("k")?.sequence).toBe(9);
});

test("a conflict removes a record only if it shows it to be out of date", async ({ fleet }) => {
  const { tenure } = await fleet.client();
  await tenure.createRecord("k");
  await tenure.createRecord("k");
  expect(tenure.peekRecord("k")).not.toBeNull();
  await fleet.raw("storeRecord", { primaryKey: "k" });
  await tenure.createRecord("k");
  expect(tenure.peekRecord("k")).toBeNull();
});

test("the least recently used record is evicted, from both peeks", async ({ fleet }) => {
  const { tenure } = await fleet.client({ cacheSize: 2 });
  for (const key of ["a", "b", "c"]) {
    await tenure.createRecord(key, { additionalKeys: ["x"] });
    tenure.peekRecord("a");
  }
  expect(tenure.peekRecordsByAdditionalKey("x").map((each) => each.primaryKey)).toEqual(["a", "c"]);
});

test("large records are bounded by their size", async ({ fleet }) => {
  const { tenure } = await fleet.client();
  const keys = times(64, (n) => `k${n}`);
  for (const key of keys) await tenure.createRecord(key, { attributes: { big: "x".repeat(130_000) } });
  expect([tenure.peekRecord("k0"), tenure.peekRecord("k63")?.primaryKey]).toEqual([null, "k63"]);
});
