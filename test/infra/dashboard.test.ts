/** The page's server, as another web page or a careless caller would meet it. */
import { once } from "node:events";
import { request } from "node:http";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { startLocalStack } from "../../infra/local/stack.ts";
import { startDashboard } from "../../infra/tools/ui/server.ts";
import { connect } from "../../shared/client/index.ts";
import { always, Wire } from "../support/wire.ts";

async function start(allowsActions = true) {
  const stack = await startLocalStack();
  const wire = await new Wire(stack.url).start();
  const tenure = connect({ url: wire.url });
  const dashboard = await startDashboard(tenure, { target: "test", cluster: "default", allowsActions }, 0);
  onTestFinished(async () => {
    for (const part of [dashboard, tenure, wire, stack]) await part.close();
  });
  const { origin, hash } = new URL(dashboard.url);
  const secret = hash.replace("#secret=", "");
  async function ask(path: string, { headers = {}, body } = {}) {
    const all = { authorization: `Bearer ${secret}`, ...headers };
    const [response] = await once(
      request(origin + path, { method: body ? "POST" : "GET", headers: all }).end(body),
      "response",
    );
    return { status: response.statusCode, headers: response.headers, body: await text(response) };
  }
  const read = async (path, body?) => JSON.parse((await ask(path, { body: body && JSON.stringify(body) })).body).data;
  return { ask, read, wire, origin, secret, direct: stack.connect() };
}

const EVICT = JSON.stringify({ kind: "evict", cluster: "default", nodeId: "a", id: "1", title: "Evict", basis: 1 });

test("without the secret, or from another origin or host, nothing reaches the service", async () => {
  const { ask, wire, origin } = await start();
  const other = await start();
  const refusals = [
    [401, { authorization: "" }],
    [401, { authorization: `Bearer ${other.secret}` }],
    [403, { origin: "https://example.test" }],
    [403, { origin: other.origin }],
    [403, { "sec-fetch-site": "same-site" }],
    [403, { host: "rebound.example.test", origin: "http://rebound.example.test" }],
  ];
  for (const [status, headers] of refusals) {
    expect((await ask("/api/fleet", { headers })).status, JSON.stringify(headers)).toBe(status);
    expect((await ask("/api/action", { headers, body: EVICT })).status, JSON.stringify(headers)).toBe(status);
  }
  expect(wire.calls).toEqual([]);
  expect((await ask("/", { headers: { host: "rebound.example.test" } })).status).toBe(403);
  expect((await ask("/api/fleet", { headers: { origin } })).status).toBe(200);
});

test("the page has a strict policy, names nothing elsewhere, and holds no secret", async () => {
  const { ask, secret } = await start();
  const { headers, body } = await ask("/node?id=a", { headers: { authorization: "" } });
  expect(headers["content-security-policy"]).toMatch(/^default-src 'none';.*frame-ancestors 'none'/);
  expect(headers["content-security-policy"]).not.toMatch(/unsafe|\*|http/);
  expect(body).toContain('src="/main.js"');
  expect(body).not.toMatch(new RegExp(`//|${secret}`));
});

test("it is read-only unless actions are allowed", async () => {
  const { ask, wire } = await start(false);
  expect(await ask("/api/action", { body: EVICT })).toMatchObject({
    status: 403,
    body: expect.stringContaining("--allow-actions"),
  });
  expect(wire.calls).toEqual([]);
});

test.for([
  ["/api/action", "{", "must be JSON"],
  ["/api/action", '{"kind":"constructor"}', "there is no action"],
  ["/api/action", '{"kind":"move","cluster":"c","to":"b"}', "needs key or nodeId"],
  ["/api/action", `"${"x".repeat(200_000)}"`, "at most 128 KiB"],
  ["/api/record", undefined, "primaryKey is required"],
  ["/api/__proto__", undefined, "no such view"],
])("bad request %# to the page's server is refused by name", async ([path, body, message]) => {
  const { ask, wire } = await start();
  expect((await ask(path, { body })).body).toContain(message);
  expect(wire.calls).toEqual([]);
});

test("many tabs on one view share their calls", async () => {
  const { ask, wire } = await start();
  const release = wire.hold("listNodes", "reply");
  const asked = Promise.all(Array.from({ length: 10 }, () => ask("/api/fleet")));
  await expect.poll(() => wire.hanging.size, { timeout: 10_000 }).toBe(1);
  await release();
  await asked;
  expect(wire.operations()).toEqual(["listNodes", "listDueSessions"]);
});

/** What API Gateway answers when IAM refuses a route. */
const forbid = async () => ({ status: 403, body: '{"message":"Forbidden"}' });
const join = async (tenure, nodeId) => (await tenure.call("joinCluster", { nodeId, heartbeatTimeoutMs: 600_000 })).node;

async function outcomeOf(read, action) {
  await read("/api/action", { cluster: "default", id: "1", title: "It", ...action });
  await expect.poll(async () => (await read("/api/deeds"))[0].ending, { timeout: 30_000 }).toBeDefined();
  return (await read("/api/deeds"))[0];
}

test("a call that IAM refuses is named, as unknown in a view and as failed in an action", async () => {
  const { read, wire, direct } = await start();
  const { epoch } = await join(direct, "a");
  for (const operation of ["listDueSessions", "evictNode"]) wire.inject(operation, forbid, always);
  expect(await read("/api/fleet")).toMatchObject({
    nodes: [{ nodeId: "a" }],
    unknowns: [expect.stringMatching(/^The timers could not be read: .*FORBIDDEN/)],
  });
  const { ending } = await outcomeOf(read, { kind: "evict", nodeId: "a", basis: epoch });
  expect(ending).toMatchObject({ outcome: "failed", text: expect.stringContaining("FORBIDDEN") });
});

test("an index that lags does not pass for a node with nothing", async () => {
  const { read, wire, direct } = await start();
  const [live, dead] = [await join(direct, "live"), await join(direct, "dead"), await join(direct, "next")];
  for (const node of [live, dead]) await direct.createRecord(node.nodeId, { node });
  await direct.call("heartbeat", { node: live, load: { records: 1 } });
  await direct.call("leaveCluster", { node: dead, exit: { status: 1 } });
  const empty = async (deliver) => ({
    status: 200,
    body: JSON.stringify({ ...JSON.parse((await deliver()).body), records: [] }),
  });
  wire.inject("retrieveRecordsByOwner", empty, always);
  expect((await read("/api/fleet")).leftovers).toEqual([]);
  const { notes } = await outcomeOf(read, { kind: "move", nodeId: "live", to: "next", basis: live.epoch });
  expect(notes.at(-1)).toContain("the index listed 0 records, and the node last reported 1");
  wire.heal();
  expect((await read("/api/fleet")).leftovers).toEqual([{ nodeId: "dead", keys: ["dead"], isMore: false }]);
});

test("an action that is sent twice is done once", async () => {
  const { read, wire, direct } = await start();
  const action = { kind: "cordon", nodeId: "a", basis: (await join(direct, "a")).epoch };
  await Promise.all([outcomeOf(read, action), outcomeOf(read, action)]);
  expect(wire.operations().filter((name) => name === "updateNode")).toEqual(["updateNode"]);
});
