import { expect, vi } from "vitest";
import { tally, httpTest as test, times } from "../support/fleet.ts";
import { throttle } from "../support/wire.ts";

test("writes to one key keep their order through retries, and do not hold up other keys", async ({ fleet }) => {
  const { tenure, wire, errors } = await fleet.client();
  wire.inject("createRecord", throttle, 2);
  const attributes = { state: "as given" };
  tenure.background.createRecord("k");
  tenure.background.deleteRecord("k", { expectedSequence: 1 });
  tenure.background.storeRecord("k", { sequence: 5 });
  tenure.background.updateRecord("k", { expectedSequence: 5, attributes });
  tenure.background.storeRecord("other");
  attributes.state = "changed afterwards";
  await fleet.settle();
  expect([tenure.peekRecord("k"), tenure.peekRecord("other")?.sequence]).toEqual([null, 1]);
  await fleet.run(tenure.background.flush());
  expect([tenure.peekRecord("k"), errors]).toMatchObject([{ sequence: 6, attributes: { state: "as given" } }, []]);
});

test("conflicts and bad input go to the error listener, and later writes go on", async ({ fleet }) => {
  const { tenure, errors } = await fleet.client();
  const { record } = await fleet.raw("createRecord", { primaryKey: "k" });
  tenure.background.createRecord("k");
  tenure.background.deleteRecord("k", 7 as never);
  tenure.background.storeRecord(Object.create(null));
  tenure.background.updateRecord({ ...record, attributes: { edited: "yes" } });
  await tenure.background.flush();
  expect(tally(errors.map((error) => error.code))).toEqual({ INVALID_INPUT: 2, RECORD_EXISTS: 1 });
  expect(errors.at(-1)).toMatchObject({
    name: "BackgroundWriteError",
    operation: "createRecord",
    primaryKey: "k",
    current: record,
  });
  expect(await tenure.retrieveRecord("k")).toMatchObject({ attributes: { edited: "yes" } });
});

test("with no listener, or one that throws, a failure is a process warning", async ({ fleet, onTestFinished }) => {
  const warn = vi.spyOn(process, "emitWarning").mockImplementation(() => {});
  onTestFinished(() => warn.mockRestore());
  const { tenure } = await fleet.client();
  tenure.removeAllListeners("error");
  tenure.background.createRecord("");
  await tenure.background.flush();
  tenure.on("error", () => {
    throw new Error("from the listener");
  });
  tenure.background.createRecord("");
  await fleet.run(tenure.background.flush());
  expect(warn.mock.calls.flat()).toMatchObject([{ code: "INVALID_INPUT" }, { message: "from the listener" }]);
});

for (const [bound, fits, attributes] of [
  ["number", 10_000, {}],
  ["size", 246, { big: "x".repeat(130_000) }],
] as const) {
  test(`the queue is bounded in ${bound}, and closing reports what it could not send`, async ({ fleet }) => {
    const { tenure, wire, errors, machine } = await fleet.client();
    wire.cutOff();
    times(fits + 1, () => tenure.background.storeRecord("k", { attributes }));
    await fleet.settle();
    expect(errors).toMatchObject([{ code: "UNAVAILABLE", message: expect.stringContaining("is full") }]);
    await fleet.run(tenure.close({ timeoutMs: 100 }), 100);
    expect(tally(errors.map((error) => error.code))).toEqual({ UNAVAILABLE: fits, OUTCOME_UNKNOWN: 1 });
    expect(machine.timers.size).toBe(0);
  });
}

test("closing waits for the writes so far, and takes no more", async ({ fleet }) => {
  const { tenure, wire, errors, machine } = await fleet.client();
  wire.inject("storeRecord", throttle, 3);
  times(3, () => tenure.background.storeRecord("k"));
  const closed = tenure.close();
  tenure.background.storeRecord("k");
  await fleet.run(closed);
  expect((await fleet.raw("retrieveRecord", { primaryKey: "k" })).record.sequence).toBe(3);
  expect([errors, machine.timers.size]).toMatchObject([[{ message: expect.stringContaining("closed") }], 0]);
});
