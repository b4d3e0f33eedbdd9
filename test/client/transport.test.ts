import { describe, expect } from "vitest";
import { TenureError } from "../../shared/client/index.ts";
import { REMEMBERED_WRITES } from "../../shared/contract/limits.ts";
import { bothTransports, directTest, type Fleet, SKEW_MS, TIMEOUT_MS, times } from "../support/fleet.ts";
import { always, everything, hang, loseReply, loseRequest, throttle, type WireFault } from "../support/wire.ts";

const unknown = { code: "OUTCOME_UNKNOWN" };
const answer =
  (status: number, body = '{"message":"no"}', headers = {}): WireFault =>
  async () => ({ status, body, headers });

async function overwrite(fleet: Fleet, count: number) {
  for (let done = 0; done < count; done++) await fleet.raw("storeRecord", { primaryKey: "k" });
}

/** A client whose node is "b", and records of a node that is dead. */
async function withOrphans(fleet: Fleet, ...keys: string[]) {
  const { node } = await fleet.raw("joinCluster", { nodeId: "dead" });
  for (const primaryKey of keys) await fleet.raw("createRecord", { primaryKey, node });
  await fleet.advance(TIMEOUT_MS + SKEW_MS + 1);
  return fleet.member("b");
}

bothTransports((test) => {
  describe("retries", () => {
    test("go under one request ID, after waits that grow and are drawn at random", async ({ fleet }) => {
      const { tenure, wire } = await fleet.client();
      const sentAt: number[] = [];
      wire.inject(
        everything,
        (...call) => {
          sentAt.push(fleet.clock.now);
          return throttle(...call);
        },
        6,
      );
      expect((await fleet.run(tenure.createRecord("k"))).ok).toBe(true);
      await tenure.createRecord("other");
      const ids = wire.calls.map((call) => call.input.requestId);
      expect([ids.length, new Set(ids.slice(0, 7)).size, new Set(ids).size]).toEqual([8, 1, 2]);
      const shares = sentAt.slice(1).map((at, index) => (at - Number(sentAt[index])) / (20 * 2 ** index));
      expect(shares.every((share) => share >= 0.5 && share <= 1)).toBe(true);
      expect(new Set(shares).size).toBeGreaterThan(3);
    });

    test("use the caller's own request ID", async ({ fleet }) => {
      const { tenure } = await fleet.client();
      expect(await tenure.createRecord("k", { requestId: "r" })).toEqual(
        await tenure.createRecord("k", { requestId: "r" }),
      );
    });

    test("end at the deadline, and leave no timer or request", async ({ fleet }) => {
      const { tenure, wire, machine } = await fleet.client({ timeoutMs: 4000 });
      wire.cutOff();
      for (const [timeoutMs, tookMs] of [
        [undefined, 4000],
        [1000, 1000],
      ] as const) {
        const start = fleet.clock.now;
        await expect(fleet.run(tenure.createRecord("k", { timeoutMs }))).rejects.toMatchObject(unknown);
        expect(fleet.clock.now - start).toBeLessThanOrEqual(tookMs);
        expect(fleet.clock.now - start).toBeGreaterThanOrEqual(tookMs * 0.9);
      }
      expect([machine.timers.size, wire.hanging.size]).toEqual([0, 0]);
    });

    test("outlast one attempt that hangs", async ({ fleet }) => {
      const { tenure, wire } = await fleet.client();
      wire.inject(everything, hang);
      expect((await fleet.run(tenure.createRecord("k"))).ok).toBe(true);
    });

    test("stop at an abort, before sending, on the way or between attempts", async ({ fleet }) => {
      const { tenure, wire, machine } = await fleet.client();
      await expect(tenure.createRecord("k", { signal: AbortSignal.abort("early") })).rejects.toBe("early");
      for (const fault of [hang, throttle]) {
        wire.inject(everything, fault);
        const controller = new AbortController();
        const call = tenure.createRecord("k", { signal: controller.signal });
        await fleet.settle();
        controller.abort("stop");
        await expect(call).rejects.toBe("stop");
      }
      await fleet.settle();
      expect([wire.calls.length, machine.timers.size, wire.hanging.size]).toEqual([2, 0, 0]);
    });

    test("closing leaves a write that was sent unknown, and one that was queued unavailable", async ({ fleet }) => {
      const { tenure, wire } = await fleet.client();
      wire.cutOff();
      const codes = Promise.all(times(65, (n) => tenure.createRecord(`k${n}`).catch((error) => error.code)));
      await fleet.settle();
      await tenure.close();
      expect(await codes).toEqual([...times(64, () => "OUTCOME_UNKNOWN"), "UNAVAILABLE"]);
      await expect(tenure.retrieveRecord("k")).rejects.toThrow("the client is closed");
    });
  });

  describe("a reply that is not the service's", () => {
    const cases: [string, WireFault, string, number][] = [
      ["429", throttle, "UNAVAILABLE", 15],
      ["403", answer(403), "FORBIDDEN", 1],
      ["413", answer(413), "TOO_LARGE", 1],
      ["400", answer(400), "INTERNAL", 1],
      ["500", answer(500), "OUTCOME_UNKNOWN", 8],
      ["502 in HTML", answer(502, "<html>"), "OUTCOME_UNKNOWN", 8],
      ["503", answer(503), "OUTCOME_UNKNOWN", 8],
      ["504", answer(504), "OUTCOME_UNKNOWN", 8],
      ["200 that is not JSON", answer(200, "<html>"), "OUTCOME_UNKNOWN", 8],
      ["200 that is no result", answer(200, '{"ok":true,"result":{}}'), "OUTCOME_UNKNOWN", 8],
      [
        "a function error",
        answer(200, '{"errorMessage":"timed out"}', { "x-amz-function-error": "Unhandled" }),
        "OUTCOME_UNKNOWN",
        8,
      ],
      ["a dropped connection", loseRequest, "OUTCOME_UNKNOWN", 8],
    ];
    for (const [name, fault, code, attempts] of cases) {
      test(`${name} makes a write ${code}, and never leaves a read unknown`, async ({ fleet }) => {
        const { tenure, wire } = await fleet.client();
        wire.inject(everything, fault, always);
        await expect(fleet.run(tenure.createRecord("k"))).rejects.toMatchObject({ name: "TenureError", code });
        expect(wire.calls.length).toBe(attempts);
        await expect(fleet.run(tenure.retrieveRecord("k"))).rejects.toMatchObject({
          code: code === "OUTCOME_UNKNOWN" ? "UNAVAILABLE" : code,
        });
      });
    }

    test("404 is a missing route or a missing function, and its text is made safe to print", async ({ fleet }) => {
      const { tenure, wire } = await fleet.client();
      wire.inject(everything, answer(404, '{"message":"gone\u009b2J"}'));
      await expect(tenure.createRecord("k")).rejects.toMatchObject({
        code: fleet.isDirect ? "INTERNAL" : "UNKNOWN_OPERATION",
        message: expect.stringMatching(/answered 404.*gone\\u009b/),
      });
    });

    test("a refused connection is UNAVAILABLE", async ({ fleet }) => {
      const { tenure, wire } = await fleet.client();
      wire.close();
      await expect(fleet.run(tenure.createRecord("k"))).rejects.toMatchObject({
        code: "UNAVAILABLE",
        message: expect.stringContaining("ECONNREFUSED"),
      });
    });
  });

  describe("Honest outcome", () => {
    test("a create, an update and a delete whose replies are lost are each applied once", async ({ fleet }) => {
      const { tenure, wire } = await fleet.client();
      for (const name of ["createRecord", "updateRecord", "deleteRecord"]) wire.inject(name, loseReply());
      expect(await fleet.run(tenure.createRecord("k"))).toMatchObject({ ok: true, record: { sequence: 1 } });
      expect(await fleet.run(tenure.updateRecord("k", { expectedSequence: 1 }))).toMatchObject({
        record: { sequence: 2 },
      });
      expect(await fleet.run(tenure.deleteRecord("k", { expectedSequence: 2 }))).toMatchObject({
        ok: true,
        deleted: true,
      });
      expect(wire.calls.length).toBe(6);
    });

    test("a write that others have overwritten is SUPERSEDED, and unknown once it is forgotten", async ({ fleet }) => {
      const { tenure, wire } = await fleet.client();
      wire.inject(
        "createRecord",
        loseReply(() => overwrite(fleet, 1)),
      );
      expect(await fleet.run(tenure.createRecord("k"))).toMatchObject({ ok: false, code: "SUPERSEDED" });
      wire.inject(
        "updateRecord",
        loseReply(() => overwrite(fleet, REMEMBERED_WRITES)),
      );
      await expect(
        fleet.run(tenure.updateRecord((await fleet.raw("retrieveRecord", { primaryKey: "k" })).record)),
      ).rejects.toMatchObject(unknown);
    });

    test("a repeated delete spares the record that was created in between", async ({ fleet }) => {
      const { tenure, wire } = await fleet.client();
      await tenure.createRecord("k");
      wire.inject(
        "deleteRecord",
        loseReply(() => overwrite(fleet, 1)),
      );
      expect(await fleet.run(tenure.deleteRecord("k"))).toMatchObject({ ok: true, deleted: true });
      expect(await tenure.retrieveRecord("k")).not.toBeNull();
    });

    for (const [name, fault] of Object.entries({ throttle, forbidden: answer(403) })) {
      test(`"${name}" after a lost reply does not say that nothing was applied`, async ({ fleet }) => {
        const { tenure, wire } = await fleet.client();
        wire.inject(everything, loseReply());
        wire.inject(everything, fault, always);
        await expect(fleet.run(tenure.createRecord("k"))).rejects.toMatchObject(unknown);
      });
    }

    test("a refusal stands after throttling, but not after an attempt that may yet land", async ({ fleet }) => {
      const { tenure, wire } = await fleet.client();
      await tenure.createRecord("k");
      wire.inject(everything, throttle);
      expect(await fleet.run(tenure.createRecord("k"))).toMatchObject({ code: "RECORD_EXISTS" });
      const land = wire.hold("createRecord", "request");
      await expect(fleet.run(tenure.createRecord("k", { attributes: { late: "yes" } }))).rejects.toMatchObject(unknown);
      await fleet.raw("deleteRecord", { primaryKey: "k" });
      await land();
      expect(await tenure.retrieveRecord("k")).toMatchObject({ attributes: { late: "yes" } });
      wire.inject("deleteRecord", loseRequest);
      await expect(fleet.run(tenure.deleteRecord("absent"))).rejects.toMatchObject(unknown);
    });

    test("a mismatch stands if the expected revision has passed, since that write can never land", async ({
      fleet,
    }) => {
      const { tenure, wire } = await fleet.client();
      await tenure.createRecord("k");
      const read = (await fleet.raw("retrieveRecord", { primaryKey: "k" })).record;
      await overwrite(fleet, REMEMBERED_WRITES);
      wire.inject("updateRecord", loseRequest);
      expect(await fleet.run(tenure.updateRecord(read))).toMatchObject({ ok: false, code: "SEQUENCE_MISMATCH" });
      wire.inject("updateRecord", loseRequest);
      await expect(fleet.run(tenure.updateRecord("k", { expectedSequence: read.sequence }))).rejects.toMatchObject(
        unknown,
      );
    });

    test("an adoption whose reply is lost is won, or else never reported as lost", async ({ fleet }) => {
      const { node, wire } = await withOrphans(fleet, "mine", "k");
      wire.inject("tryAdoptRecord", loseReply());
      expect(await fleet.run(node.tryAdoptRecord("mine"))).toMatchObject({
        outcome: "RACE_WON_BY_THIS_NODE",
        record: { sequence: 2 },
      });
      wire.inject(
        "tryAdoptRecord",
        loseReply(() => overwrite(fleet, REMEMBERED_WRITES)),
      );
      await expect(fleet.run(node.tryAdoptRecord("k"))).rejects.toMatchObject(unknown);
    });

    test("a batch whose reply is lost is judged key by key", async ({ fleet }) => {
      const { node, wire } = await withOrphans(fleet, "mine", "k");
      wire.inject(
        "tryAdoptRecords",
        loseReply(() => overwrite(fleet, REMEMBERED_WRITES)),
      );
      expect(await fleet.run(node.tryAdoptRecords(["mine", "k"]))).toMatchObject([
        { primaryKey: "mine", owned: true },
        { primaryKey: "k", error: unknown },
      ]);
    });

    test("an abort whose reason looks like a refusal is not taken for one", async ({ fleet }) => {
      const { node, wire } = await withOrphans(fleet);
      await node.createRecord("k");
      const reason = new TenureError("RECORD_NOT_FOUND", "some hold has ended");
      const calls = {
        updateRecord: (signal: AbortSignal) => node.updateRecord("k", { signal }),
        tryAdoptRecords: (signal: AbortSignal) =>
          node.tryAdoptRecords(
            times(101, (n) => `k${n}`),
            { signal },
          ),
      };
      for (const [name, call] of Object.entries(calls)) {
        wire.hold(({ operation, input }) => operation === name && input.primaryKeys?.length !== 100, "reply");
        const controller = new AbortController();
        const result = call(controller.signal);
        await fleet.settle();
        controller.abort(reason);
        await expect(result).rejects.toBe(reason);
      }
      expect(node.peekRecord("k")).not.toBeNull();
    });
  });
});

directTest("a function that is being updated is tried again", async ({ fleet }) => {
  const { tenure, wire } = await fleet.client();
  wire.inject(everything, answer(409, "{}", { "x-amzn-errortype": "ResourceConflictException" }), always);
  await expect(fleet.run(tenure.createRecord("k"))).rejects.toMatchObject({ code: "UNAVAILABLE" });
  expect(wire.calls.length).toBe(8);
});
