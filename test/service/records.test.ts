import { describe, expect } from "vitest";
import { limits } from "../../shared/contract/limits.ts";
import { bothWays, HOUR_MS, test } from "../support/world.ts";

const primaryKey = "a84b4c76e66710@pc33.example.com;local-tag=1928301774;remote-tag=a6c85cf";

bothWays((test) => {
  describe("createRecord", () => {
    test("stores the content, and gives it back as a read does", async ({ world: { call, read, clock } }) => {
      const content = { additionalKeys: ["b", "a", "b"], ownerUris: ["u2", "u1", "u2"], attributes: { x: "1" } };
      const { record, now } = await call("createRecord", { primaryKey, ...content });
      expect(record).toEqual({
        primaryKey,
        additionalKeys: ["b", "a"],
        ownerUris: ["u2", "u1"],
        attributes: { x: "1" },
        sequence: 1,
        revision: clock.now * 1000 + 1,
        owner: null,
        previousOwner: null,
        updatedAt: now,
        expiresAt: now + HOUR_MS,
      });
      expect(await read(primaryKey)).toEqual(record);
    });

    test("makes the node the owner, with the URIs that it joined with", async ({ world: { call, join } }) => {
      const node = await join("a");
      const { record, now } = await call("createRecord", { primaryKey, node });
      expect(record.owner).toEqual({ ...node, token: record.revision, viewId: node.epoch, since: now });
      expect(record.ownerUris).toEqual(["sip:a"]);
      const own = await call("createRecord", { primaryKey: "other", node, ownerUris: [] });
      expect(own.record.ownerUris).toEqual([]);
    });

    test("refuses a live key, showing the record in ordinary form", async ({ world: { call, fail, join, links } }) => {
      const content = { node: await join("a"), attributes: { x: "1" }, additionalKeys: ["k"] };
      const { record } = await call("createRecord", { primaryKey, ...content });
      const error = await fail("createRecord", { primaryKey, additionalKeys: ["other"] });
      expect(error).toMatchObject({ code: "RECORD_EXISTS", retryable: false });
      expect(error.current).toEqual(record);
      expect((await links()).map((link) => link.linkPk)).toEqual(["k"]);
    });
  });

  describe("storeRecord", () => {
    test("replaces everything, a live owner included, and counts the sequence on", async ({ world }) => {
      const content = { node: await world.join("a"), attributes: { x: "1" }, additionalKeys: ["k"], sequence: 7 };
      const first = await world.call("storeRecord", { primaryKey, ...content });
      const { record } = await world.call("storeRecord", { primaryKey });
      expect(record).toMatchObject({ owner: null, ownerUris: [], additionalKeys: [], sequence: 8 });
      expect(record.attributes).toEqual({});
      expect(record.revision).toBe(first.record.revision + 1);
      expect(await world.list("retrieveRecordsByOwner", { nodeId: "a" })).toEqual([]);
    });

    test("starts the sequence again after a delete and after an expiry", async ({ world: { call, clock } }) => {
      await call("storeRecord", { primaryKey, sequence: 5 });
      await call("deleteRecord", { primaryKey });
      expect((await call("storeRecord", { primaryKey, ttlMs: 10 })).record.sequence).toBe(1);
      clock.advance(10);
      expect((await call("storeRecord", { primaryKey })).record.sequence).toBe(1);
    });
  });

  describe("updateRecord", () => {
    test("replaces the fields given, keeps the rest, and sets the expiry anew", async ({ world }) => {
      const content = { node: await world.join("a"), attributes: { x: "1", y: "2" }, additionalKeys: ["k"] };
      const { record: before } = await world.call("createRecord", { primaryKey, ...content, ttlMs: 5000 });
      world.clock.advance(1000);
      const update = { primaryKey, expectedSequence: 1, attributes: { z: "3" } };
      const { record, now } = await world.call("updateRecord", update);
      const changed = { sequence: 2, revision: before.revision + 1, updatedAt: now, expiresAt: now + HOUR_MS };
      expect(record).toEqual({ ...before, ...changed, attributes: { z: "3" } });
    });

    test("may keep the sequence if it names the revision", async ({ world: { call } }) => {
      const { record } = await call("createRecord", { primaryKey, sequence: 0 });
      const update = { primaryKey, sequence: 0, expectedSequence: 0, expectedRevision: record.revision };
      expect((await call("updateRecord", update)).record).toMatchObject({ sequence: 0, revision: record.revision + 1 });
    });

    test("counts on from the highest sequence that a caller may set", async ({ world: { call } }) => {
      await call("createRecord", { primaryKey, sequence: limits.maxSequence });
      const { record } = await call("updateRecord", { primaryKey, expectedSequence: limits.maxSequence });
      expect(record.sequence).toBe(limits.maxSequence + 1);
    });

    test("takes a record's owner as its node, and keeps the token", async ({ world: { call, join } }) => {
      const { record } = await call("createRecord", { primaryKey, node: await join("a") });
      const updated = await call("updateRecord", { primaryKey, node: record.owner ?? undefined });
      expect(updated.record.owner).toEqual(record.owner);
    });
  });

  for (const operation of ["updateRecord", "deleteRecord"] as const) {
    test(`${operation} gives the first refusal that applies, and changes nothing`, async ({ world }) => {
      const { call, fail, codeOf, join, read } = world;
      const [a, b] = [await join("a"), await join("b")];
      const sameEpochElsewhere = await join("a", { cluster: "other" });
      expect(await codeOf(operation, { primaryKey, node: b, expectedSequence: 9 })).toBe("RECORD_NOT_FOUND");
      const { record: current } = await call("createRecord", { primaryKey, node: a });
      for (const [conditions, code] of [
        [{ node: b, expectedSequence: 9 }, "NOT_OWNER"],
        [{ node: b }, "NOT_OWNER"],
        [{ node: sameEpochElsewhere }, "NOT_OWNER"],
        [{ node: a, expectedSequence: 9 }, "SEQUENCE_MISMATCH"],
        [{ expectedSequence: 0 }, "SEQUENCE_MISMATCH"],
        [{ expectedSequence: 1, expectedRevision: current.revision - 1 }, "SEQUENCE_MISMATCH"],
      ] as const) {
        expect(await fail(operation, { primaryKey, ...conditions })).toMatchObject({ code, current });
      }
      expect(await read(primaryKey)).toEqual(current);
    });

    test(`${operation} refuses a later epoch of the owner, and any node if there is no owner`, async ({ world }) => {
      const node = await world.join("a");
      await world.call("createRecord", { primaryKey, node });
      await world.call("createRecord", { primaryKey: "unowned" });
      await world.call("leaveCluster", { node });
      const restarted = await world.join("a");
      expect(await world.codeOf(operation, { primaryKey, node: restarted })).toBe("NOT_OWNER");
      expect(await world.codeOf(operation, { primaryKey: "unowned", node: restarted })).toBe("NOT_OWNER");
    });
  }

  test("a blind delete overrides the owner, and says whether there was a record", async ({ world }) => {
    expect(await world.call("deleteRecord", { primaryKey })).toEqual({ deleted: false, now: world.clock.now });
    expect(await world.items()).toEqual([]);
    const { record } = await world.call("createRecord", { primaryKey, node: await world.join("a") });
    const deleted = await world.call("deleteRecord", { primaryKey });
    expect(deleted).toMatchObject({ deleted: true, revision: record.revision + 1 });
    expect(await world.read(primaryKey)).toBeNull();
    expect((await world.call("deleteRecord", { primaryKey })).deleted).toBe(false);
  });

  test("Expired is absent, to every operation, from the very millisecond", async ({ world }) => {
    const { call, codeOf, read, clock } = world;
    const [node, other] = [await world.join("a"), await world.join("b")];
    const content = { node, ttlMs: 1500, additionalKeys: ["k"], attributes: { old: "1" }, sequence: 4 };
    for (const key of [primaryKey, "claimed"]) await call("createRecord", { primaryKey: key, ...content });
    clock.advance(1499);
    expect(await read(primaryKey)).not.toBeNull();
    clock.advance(1);

    expect(await read(primaryKey)).toBeNull();
    expect(await world.find("k")).toEqual([]);
    expect(await world.list("retrieveRecordsByOwner", { nodeId: "a" })).toEqual([]);
    expect(await codeOf("updateRecord", { primaryKey, node })).toBe("RECORD_NOT_FOUND");
    expect(await codeOf("deleteRecord", { primaryKey, expectedSequence: 4 })).toBe("RECORD_NOT_FOUND");
    expect((await call("deleteRecord", { primaryKey })).deleted).toBe(false);
    expect((await call("tryAdoptRecord", { primaryKey, node: other })).outcome).toBe("RECORD_DOES_NOT_EXIST");
    const transfer = await call("transferRecords", { primaryKeys: [primaryKey], node, toNodeId: "b" });
    expect(transfer.results).toMatchObject([{ error: { code: "RECORD_NOT_FOUND" } }]);
    expect((await call("claimRecord", { primaryKey: "claimed", node: other })).outcome).toBe("CREATED");
    const { record } = await call("createRecord", { primaryKey });
    expect(record).toMatchObject({ sequence: 1, owner: null, additionalKeys: [] });
    expect(record.attributes).toEqual({});
  });
});

test("the TTL attribute is in epoch seconds, at least an hour after the item stops being live", async ({ world }) => {
  const { record } = await world.call("storeRecord", { primaryKey, ttlMs: 1500, additionalKeys: ["k"] });
  const items = await world.items();
  expect(items).toHaveLength(2);
  for (const { ttl } of items) {
    expect(Number.isInteger(ttl)).toBe(true);
    expect(ttl * 1000).toBeGreaterThanOrEqual(record.expiresAt + HOUR_MS);
    expect(ttl * 1000).toBeLessThan(record.expiresAt + 4 * HOUR_MS);
  }
});

test("Rising tokens, across a delete, an expiry and a purge, on clocks that are ten minutes out", async ({ world }) => {
  const [fast, slow] = [world.cold({ offsetMs: 600_000 }), world.cold({ offsetMs: -600_000 })];
  const revisions = [(await fast.call("createRecord", { primaryKey })).record.revision];
  const recreate = async () =>
    revisions.push((await slow.call("createRecord", { primaryKey, ttlMs: 1 })).record.revision);

  await slow.call("deleteRecord", { primaryKey });
  await recreate();
  world.clock.advance(1);
  await recreate();
  await slow.call("deleteRecord", { primaryKey });
  world.clock.now = (await world.items())[0].ttl * 1000;
  await world.purge();
  expect(await world.items()).toEqual([]);
  await recreate();

  expect(revisions).toEqual([...new Set(revisions)].sort((a, b) => a - b));
});

test("attributes come back as stored, whatever their names", async ({ world }) => {
  const json = '{"constructor":"a","__proto__":"b","com.example:view.id":"c","":"d","empty":"","#v :0":"\\u0000😀"}';
  await world.call("createRecord", { primaryKey, attributes: JSON.parse(json) });
  expect(JSON.stringify((await world.read(primaryKey))?.attributes)).toBe(json);
  expect(JSON.stringify((await world.fail("createRecord", { primaryKey })).current.attributes)).toBe(json);
});

test("keys are compared byte for byte, and none collides with Tenure's own items", async ({ world }) => {
  await world.call("createRecord", { primaryKey: "x", additionalKeys: ["k"] });
  const stored = (await world.items()).map((item) => item.pk);
  for (const key of ["X", " x", "x ", "é", "e\u0301", "\u0000", "😀".repeat(128), ...stored]) {
    await world.call("createRecord", { primaryKey: key, attributes: { key } });
    expect(await world.read(key)).toMatchObject({ primaryKey: key, attributes: { key } });
  }
  expect(await world.find("k")).toEqual(["x"]);
});

test("an item of a later format is neither read nor overwritten", async ({ world }) => {
  await world.call("createRecord", { primaryKey });
  const later = { ...(await world.items())[0], v: 3 };
  await world.put("records", later);
  for (const operation of ["retrieveRecord", "storeRecord", "deleteRecord"] as const) {
    expect(await world.codeOf(operation, { primaryKey })).toBe("INTERNAL");
  }
  expect(await world.items()).toEqual([later]);
});

test("getConfig gives the deployment's settings, and writes follow its default TTL", async ({ world }) => {
  const { call } = world.cold({ settings: { ...world.settings, defaultTtlMs: 1234, clockSkewMs: 0 } });
  expect(await call("getConfig", {})).toMatchObject({ defaultTtlMs: 1234, clockSkewMs: 0, limits: { keyBytes: 512 } });
  expect((await call("createRecord", { primaryKey })).record.expiresAt).toBe(world.clock.now + 1234);
});
