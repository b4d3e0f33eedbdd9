/** Sessions beside earlier releases. */
import { expect, onTestFinished, test } from "vitest";
import { counters } from "../support/counters.ts";
import { until } from "../support/processes.ts";
import { current, releases } from "./release.ts";

const [{ released }, { released: withSessions }] = releases;

async function deployment(service) {
  const stack = await service("tenure/local").startLocalStack();
  onTestFinished(() => stack.close());
  return async (client, nodeId) => {
    const errors = [];
    const tenure = client("tenure").connect({ url: stack.url });
    onTestFinished(() => tenure.close());
    tenure.on("error", (error) => errors.push(error));
    return { tenure, errors, node: await tenure.join({ nodeId, heartbeatTimeoutMs: 3000 }) };
  };
}

test.for(releases)(
  "on the service of release $format, a join is refused, and says to deploy first",
  async (release) => {
    const join = await deployment(release.released);
    await expect(join(current, "a")).rejects.toThrow("deploy Tenure first");
  },
);

test("a held record passes from the first release's client to a session", async () => {
  const join = await deployment(current);
  const [old, fresh] = [await join(released, "old"), await join(current, "new")];
  const app = counters(fresh.node);
  await old.node.holdRecord("k", { attributes: { count: "4" } });
  await old.node.drain();
  await until("the new client to run it", () => app.counts().k === 4);
  expect([...old.errors, ...fresh.errors]).toEqual([]);
});

test("a session passes from release 1.1's client to this one, and back, where it stays kept", async () => {
  const join = await deployment(current);
  const members = [await join(withSessions, "old"), await join(current, "new")];
  const [old, fresh] = members.map(({ node }) => counters(node));
  await old.add("k");
  await members[0].node.drain();
  await until("the new client to run it", () => fresh.counts().k === 1);
  await fresh.add("k");

  members.push(await join(withSessions, "old"));
  const again = counters(members[2].node, { idleMs: 200 });
  await until("it to say what it runs", async () => {
    return (await members[1].tenure.call("getNode", { nodeId: "old" })).node.runs.sessions;
  });
  await members[1].node.drain();
  expect(await again.add("k")).toEqual({ here: true, value: 3 });
  await until("it to go idle", () => again.log.includes("lost k"));
  expect(await members[1].tenure.retrieveRecord("k")).toMatchObject({
    kept: true,
    idle: true,
    attributes: { count: "3" },
  });
  expect(members.flatMap(({ errors }) => errors)).toEqual([]);
});

test("in a fleet where some nodes run the release's client, each kind finds the other's dead", async () => {
  const join = await deployment(current);
  const adopted = [];
  const members = [];
  for (const [index, client] of [released, current, released, current, current, current, current, current].entries()) {
    const member = await join(client, `n${index}`);
    member.node.failover({ onAdopt: ({ primaryKey }) => adopted.push(primaryKey) });
    members.push(member);
  }
  const keysOf = (index) => Array.from({ length: 20 }, (_, key) => `${index}-${key}`);
  for (const index of [0, 1]) {
    await Promise.all(keysOf(index).map((key) => members[index].node.claimRecord(key)));
    await members[index].tenure.close();
  }
  await until("every record to be adopted", () => new Set(adopted).size === 40);
  await until("the view to have the six that live", () => members[7].node.view.nodes.length === 6);
  expect({ adopted: adopted.length, errors: members.flatMap(({ errors }) => errors) }).toEqual({
    adopted: 40,
    errors: [],
  });
});

test("what the release stored has no history, and that is no error", async () => {
  const newer = await current("tenure/local").startLocalStack();
  const older = await released("tenure/local").startLocalStack({ dynamodbEndpoint: newer.dynamodbEndpoint });
  const [fresh, early] = [
    current("tenure").connect({ url: newer.url }),
    released("tenure").connect({ url: older.url }),
  ];
  onTestFinished(async () => {
    for (const part of [fresh, early, older, newer]) await part.close();
  });
  const [a, b] = [await early.call("joinCluster", { nodeId: "a" }), await early.call("joinCluster", { nodeId: "b" })];
  await early.createRecord("k", { node: a.node });
  await early.transferRecords(["k"], "b", { node: a.node });
  await early.call("leaveCluster", { node: a.node });
  const asked = { primaryKey: "k", history: true };
  expect((await fresh.call("retrieveRecord", asked)).history).toEqual([]);
  expect((await fresh.call("getNode", { nodeId: "a", history: true })).node.history).toEqual([
    { epoch: a.node.epoch, joinedAt: expect.any(Number), how: "left" },
  ]);
  await fresh.transferRecords(["k"], "b", { node: b.node });
  expect((await early.retrieveRecord("k")).owner.nodeId).toBe("b");
});
