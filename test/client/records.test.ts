import { describe, expect } from "vitest";
import { bothTransports, HOUR_MS, SKEW_MS, TIMEOUT_MS, tally, times } from "../support/fleet.ts";
import { always, loseRequest, throttle } from "../support/wire.ts";

bothTransports((test) => {
  describe("on the client", () => {
    test("a record is created, read, updated, replaced and deleted, and its text stays as it is", async ({ fleet }) => {
      const { tenure } = await fleet.client();
      const key = 'a/../"é😀';
      const attributes = JSON.parse('{"__proto__":"x","constructor":"ü"}');
      await tenure.createRecord(key, { attributes, additionalKeys: ["x"] });
      expect(Object.entries((await tenure.retrieveRecord(key))?.attributes ?? {}).sort()).toEqual(
        Object.entries(attributes),
      );
      expect(await tenure.updateRecord(key, { expectedSequence: 1, ownerUris: ["u"] })).toMatchObject({
        ok: true,
        record: { sequence: 2, additionalKeys: ["x"], ownerUris: ["u"], owner: null },
      });
      expect(await tenure.storeRecord(key, { additionalKeys: ["y"] })).toMatchObject({ record: { ownerUris: [] } });
      expect(await tenure.deleteRecord(key)).toMatchObject({ ok: true, deleted: true });
      expect(await tenure.deleteRecord(key)).toMatchObject({ ok: true, deleted: false });
      expect([await tenure.retrieveRecord(key), await tenure.retrieveRecordsByAdditionalKey("y")]).toEqual([null, []]);
    });

    test("conflicts are returned, with what is stored", async ({ fleet }) => {
      const { tenure } = await fleet.client();
      const { record: current } = await fleet.raw("createRecord", { primaryKey: "k" });
      const mismatch = { ok: false, code: "SEQUENCE_MISMATCH", current };
      expect(await tenure.createRecord("k")).toMatchObject({ ok: false, code: "RECORD_EXISTS", current });
      expect(await tenure.updateRecord("k", { expectedSequence: 7 })).toMatchObject(mismatch);
      expect(await tenure.deleteRecord("k", { expectedSequence: 7 })).toMatchObject(mismatch);
      expect(await tenure.updateRecord("absent", { expectedSequence: 1 })).toMatchObject({
        ok: false,
        code: "RECORD_NOT_FOUND",
        current: null,
      });
    });

    test("a record as the target is checked by revision, even where the sequence has come round", async ({ fleet }) => {
      const { tenure } = await fleet.client();
      const { record } = await fleet.raw("createRecord", { primaryKey: "k" });
      await tenure.storeRecord("k", { sequence: record.sequence });
      expect(await tenure.updateRecord(record, { ttlMs: 5 })).toMatchObject({ code: "SEQUENCE_MISMATCH" });
      expect(await tenure.deleteRecord(record)).toMatchObject({ code: "SEQUENCE_MISMATCH" });
      expect(await tenure.deleteRecord((await fleet.raw("retrieveRecord", { primaryKey: "k" })).record)).toMatchObject({
        deleted: true,
      });
    });

    test("a record that was edited is written back, with or without options for the call", async ({ fleet }) => {
      const { tenure } = await fleet.client();
      await tenure.createRecord("k");
      for (const [n, options] of [undefined, { timeoutMs: 1000, signal: new AbortController().signal }].entries()) {
        const edited = {
          ...(await fleet.raw("retrieveRecord", { primaryKey: "k" })).record,
          attributes: { n: `${n}` },
        };
        expect(await tenure.updateRecord(edited, options)).toMatchObject({ record: { attributes: { n: `${n}` } } });
      }
    });

    test("listings page by themselves", async ({ fleet }) => {
      const { node, tenure, wire } = await fleet.member("a");
      const keys = times(101, (n) => `k${n}`).sort();
      await Promise.all(keys.map((key) => node.createRecord(key, { additionalKeys: ["x"] })));
      const listings = [
        tenure.retrieveRecordsByAdditionalKey("x"),
        tenure.retrieveRecordsByOwner("a"),
        node.retrieveRecordsByOwner(),
      ];
      for (const listing of await Promise.all(listings))
        expect(listing.map((each) => each.primaryKey).sort()).toEqual(keys);
      expect(tally(wire.operations())).toMatchObject({ retrieveRecordsByAdditionalKey: 2, retrieveRecordsByOwner: 4 });
    });

    test("the default TTL is asked for until it is known, and not after", async ({ fleet }) => {
      const { tenure, wire } = await fleet.client();
      await expect(tenure.getDefaultTtl({ signal: AbortSignal.abort("stop") })).rejects.toBe("stop");
      wire.inject("getConfig", loseRequest, 8);
      await expect(fleet.run(tenure.getDefaultTtl())).rejects.toMatchObject({ code: "UNAVAILABLE" });
      expect([await tenure.getDefaultTtl(), await tenure.getDefaultTtl(), wire.calls.length]).toEqual([
        HOUR_MS,
        HOUR_MS,
        9,
      ]);
      expect(await tenure.getConfig()).toMatchObject({ clockSkewMs: SKEW_MS });
    });

    test("a bad argument is named, and nothing is sent", async ({ fleet }) => {
      const { tenure, wire } = await fleet.client();
      const node = { cluster: "default", nodeId: "a", epoch: 1 };
      const calls: [string, () => unknown][] = [
        ["primaryKey", () => tenure.createRecord("")],
        ["primaryKey", () => tenure.deleteRecord(undefined as never)],
        ["primaryKey", () => tenure.peekRecord({} as never)],
        ["additionalKey", () => tenure.peekRecordsByAdditionalKey(1 as never)],
        ["ttlMs", () => tenure.storeRecord("k", { ttlMs: Number.NaN })],
        ["expectedSequnce", () => tenure.deleteRecord("k", { expectedSequnce: 1 } as never)],
        ["expectedSequence", () => tenure.deleteRecord({ primaryKey: "k" } as never)],
        ["options", () => tenure.deleteRecord("k", 1 as never)],
        ["signal", () => tenure.retrieveRecord("k", { signal: {} as never })],
        ["timeoutMs", () => tenure.retrieveRecord("k", { timeoutMs: 0 })],
        ["node", () => tenure.claimRecord("k")],
        ["nodeId", () => tenure.retrieveRecordsByOwner()],
        ["primaryKeys", () => tenure.tryAdoptRecords("k" as never, { node })],
        ["primaryKeys", () => tenure.tryAdoptRecords([...times(100, (n) => `k${n}`), ""], { node })],
      ];
      for (const [name, call] of calls) {
        await expect((async () => call())()).rejects.toMatchObject({
          code: "INVALID_INPUT",
          message: expect.stringContaining(name),
        });
      }
      expect(wire.calls).toEqual([]);
    });
  });

  describe("on a node", () => {
    test("it owns what it creates, stores or claims, and changes only that", async ({ fleet }) => {
      const [{ node: a }, { node: b }] = [await fleet.member("a"), await fleet.member("b")];
      const owned = { record: { owner: { nodeId: "a" }, ownerUris: ["http://a"] } };
      expect([await a.createRecord("k"), await a.storeRecord("s"), await a.claimRecord("c")]).toMatchObject([
        owned,
        owned,
        owned,
      ]);
      expect(await b.claimRecord("c")).toMatchObject({ owned: false, owner: { nodeId: "a" }, ...owned });
      expect(await b.updateRecord("k", { ttlMs: 5 })).toMatchObject({ ok: false, code: "NOT_OWNER" });
      expect(await b.deleteRecord("k", { node: undefined })).toMatchObject({ ok: false, code: "NOT_OWNER" });
      expect([await a.updateRecord("k", { ttlMs: 5 }), await a.deleteRecord("k")]).toMatchObject([
        { ok: true },
        { deleted: true },
      ]);
    });

    test("tryAdoptRecord sends the view ID, names the owner, and refuses a record that has none", async ({ fleet }) => {
      const { node: dead } = await fleet.raw("joinCluster", { nodeId: "dead" });
      const { record } = await fleet.raw("createRecord", { primaryKey: "k", node: dead });
      const { record: ownerless } = await fleet.raw("createRecord", { primaryKey: "ownerless" });
      const { node, wire } = await fleet.member("a");
      expect(await node.tryAdoptRecord(record)).toMatchObject({ outcome: "ALREADY_OWNED_BY_OTHER_NODE", owner: dead });
      expect(wire.calls.at(-1)?.input.viewId).toBe(node.viewId);
      await expect(node.tryAdoptRecord(ownerless)).rejects.toMatchObject({ code: "INVALID_INPUT" });
      expect(await node.tryAdoptRecord("ownerless")).toMatchObject({ outcome: "RECORD_NOT_APPROPRIATE", owner: null });
      expect(await node.tryAdoptRecord("absent")).toMatchObject({ outcome: "RECORD_DOES_NOT_EXIST", record: null });
      await fleet.raw("updateRecord", { primaryKey: "k", node: dead });
      await fleet.advance(TIMEOUT_MS + SKEW_MS + 1);
      expect(await node.tryAdoptRecord(record)).toMatchObject({ outcome: "RACE_WON_BY_OTHER_NODE", owned: false });
      expect(await node.tryAdoptRecord("k")).toMatchObject({
        outcome: "RACE_WON_BY_THIS_NODE",
        owner: { cluster: "default", nodeId: "a" },
      });
    });

    test("batches take any number of keys, and a later one that fails does not hide an earlier one", async ({
      fleet,
    }) => {
      const [{ node: a, wire }, { node: b }] = [await fleet.member("a"), await fleet.member("b")];
      const keys = times(101, (n) => `k${n}`);
      await Promise.all(keys.map((key) => a.createRecord(key)));
      wire.inject(({ input }) => input.primaryKeys?.length === 1, throttle, always);
      expect(await fleet.run(a.transferRecords(keys, "b"))).toMatchObject([
        ...times(100, () => ({ record: { owner: { nodeId: "b" } } })),
        { primaryKey: "k100", error: { code: "UNAVAILABLE" } },
      ]);
      expect(await b.tryAdoptRecords(keys)).toMatchObject(
        keys.map((primaryKey, n) => ({ primaryKey, owned: n < 100 })),
      );
      expect(await b.tryAdoptRecords([])).toEqual([]);
    });

    test("a transfer to a node that never joined rejects", async ({ fleet }) => {
      const { node } = await fleet.member("a");
      await expect(node.transferRecords(["k"], "nobody")).rejects.toMatchObject({ code: "NODE_FENCED" });
    });
  });
});
