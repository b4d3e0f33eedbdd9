/** Following one call, and one session. */
import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { expect, onTestFinished } from "vitest";
import { bothTransports, httpTest, TIMEOUT_MS, times } from "../support/fleet.ts";
import { always, loseRequest, throttle } from "../support/wire.ts";

function heardOn(name: string) {
  const messages = [];
  const listener = (message) => messages.push({ ...message });
  subscribe(name, listener);
  onTestFinished(() => void unsubscribe(name, listener));
  return messages;
}

bothTransports((test) => {
  test("an error has the ID that its call was sent with, whether or not a reply came", async ({ fleet }) => {
    const { tenure, wire } = await fleet.client();
    const refused = await tenure.call("renewLease", { name: "x", token: 1, ttlMs: 1 }).catch((error) => error);
    wire.inject("getLease", loseRequest, always);
    const lost = await fleet.run(tenure.call("getLease", { name: "x" }).catch((error) => error));
    expect([refused, lost].map(({ requestId }) => requestId)).toEqual(
      [0, 1].map((at) => wire.calls[at].input.requestId),
    );
    expect(JSON.stringify(lost)).toContain(`"requestId":"${lost.requestId}"`);
    expect(lost.requestId).toHaveLength(16);
  });
});

httpTest("a call is published once, and each retry under the same ID", async ({ fleet }) => {
  const [started, ended] = ["start", "asyncEnd"].map((event) => heardOn(`tracing:tenure.call:${event}`));
  const retries = heardOn("tenure.retry");
  const { tenure, wire } = await fleet.client();
  wire.inject("storeRecord", throttle, 2);
  await fleet.run(tenure.storeRecord("k", { requestId: "mine" }));
  const call = { operation: "storeRecord", requestId: "mine" };
  expect(started).toEqual([{ ...call, attempts: 0 }]);
  expect(retries).toEqual([1, 2].map((attempt) => ({ ...call, attempt, code: "UNAVAILABLE" })));
  expect(ended).toMatchObject([{ ...call, attempts: 3 }]);
});

httpTest("each hand-over is published with its reason, which the record's history has too", async ({ fleet }) => {
  const handOvers = heardOn("tenure.handover");
  const a = await fleet.member("a");
  const rooms = a.node.sessions({ rebalance: true });
  const keys = times(4, (index) => `k${index}`);
  for (const key of keys) await rooms.run(key, () => {});
  (await fleet.member("b")).node.sessions({ rebalance: true });
  await fleet.advanceUntil(() => handOvers.length === 2);
  await rooms.handOver(
    keys.find((key) => a.node.heldRecord(key)),
    "b",
  );
  await fleet.run(a.node.drain());
  const reasons = ["rebalanced", "rebalanced", "moved", "drained"];
  expect(handOvers).toMatchObject(reasons.map((reason) => ({ reason, toNodeId: "b", node: { nodeId: "a" } })));
  for (const { key, reason } of handOvers)
    expect((await fleet.raw("retrieveRecord", { primaryKey: key, history: true })).history).toMatchObject([
      { why: reason },
    ]);
});

httpTest("a node, its sessions and its workers publish their changes of state", async ({ fleet }) => {
  const states = heardOn("tenure.state");
  const { node, wire } = await fleet.member("a");
  await node.sessions().run("k", () => {});
  await node.singletons.register({ id: "w", activate() {}, deactivate() {} });
  wire.cutOff();
  await fleet.advance(TIMEOUT_MS);
  const of = (wanted: string) => states.flatMap(({ kind, state }) => (kind === wanted ? state : []));
  expect({ node: of("node"), session: of("session"), worker: of("worker") }).toEqual({
    node: ["alive", "suspended"],
    session: ["loading", "running", "gone"],
    worker: ["holding", "active", "holding"],
  });
});
