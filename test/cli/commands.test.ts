import { subscribe, unsubscribe } from "node:diagnostics_channel";
import { writeFileSync } from "node:fs";
import { Readable, Writable } from "node:stream";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test, vi } from "vitest";
import { type LocalStack, startLocalStack } from "../../infra/local/index.ts";
import { runProgram } from "../../infra/tools/cli/program.ts";
import { connect, type Tenure } from "../../shared/client/index.ts";
import { systemRuntime } from "../../shared/runtime/runtime.ts";
import { TestClock } from "../support/clock.ts";
import { temporaryFolder } from "../support/processes.ts";
import { Wire } from "../support/wire.ts";

const HOSTILE = "a\u001b[2J\u009b31m\u202e\u007f\n\u2028z";
const UNSAFE = /(?!\n)[\p{Cc}\p{Bidi_Control}\p{Zl}]/u;
const clock = new TestClock();
let stack: LocalStack;
let client: Tenure;
let cluster = "";
let clusters = 0;

beforeAll(async () => {
  stack = await startLocalStack({ runtime: clock.runtime(), logLevel: "SILENT" });
  client = connect({ url: stack.url });
});
afterAll(async () => {
  await client.close();
  await stack.close();
});
beforeEach(() => {
  cluster = `c${++clusters}`;
});

/** `onWrite` sees each write to standard output, and may return an error for it. */
async function bare(args, { stdin = "", env = { TENURE_URL: stack.url }, onWrite, onNote } = {}) {
  const seen = { stdout: "", stderr: "" };
  const into = (name, hook) =>
    new Writable({
      write(chunk, _, done) {
        seen[name] += chunk;
        Promise.resolve(hook?.(seen[name])).then(done);
      },
    });
  const streams = { stdout: into("stdout", onWrite), stderr: into("stderr", onNote) };
  const code = await runProgram(args, {
    inherited: {},
    stdin: () => Readable.from([Buffer.from(stdin)]),
    ...streams,
    env,
  });
  return { ...seen, code };
}

const tenure = (...args) => bare(["--cluster", cluster, ...args]);
const json = async (...args) => JSON.parse((await tenure(...args, "--json")).stdout);
const key = (name) => `${cluster}-${name}`;
const join = async (nodeId, heartbeatTimeoutMs = 3_600_000, uris = []) =>
  (await client.call("joinCluster", { cluster, nodeId, heartbeatTimeoutMs, uris })).node;
const own = (node, name, content = {}) => client.call("createRecord", { primaryKey: key(name), node, ...content });
const ownerOf = async (name) => (await client.call("retrieveRecord", { primaryKey: key(name) })).record.owner.nodeId;
const failure = (code) => Object.assign(new Error(code), { code });

test("the shared options work before and after the subcommand", async () => {
  await join("edge-1");
  const options = ["--url", stack.url, "--cluster", cluster, "--json"];
  for (const args of [
    [...options, "nodes"],
    ["nodes", ...options],
  ]) {
    const { stdout } = await bare(args, { env: { TENURE_URL: "not used" } });
    expect(JSON.parse(stdout).nodes).toMatchObject([{ nodeId: "edge-1" }]);
  }
});

test("with no URL it says how to give one", async () => {
  expect(await bare(["nodes"], { env: {} })).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/--url.*TENURE_URL/),
  });
});

test.each([
  [["run", "a", "--wait", "30", "--", "true"], "a number and a unit"],
  [["run", "a", "--ttl", "1M", "--", "true"], "a number and a unit"],
  [["run", "a", "--ttl", "10ms", "--", "true"], "from 1s to 1d"],
  [["run", "a", "--grace", "11s", "--", "true"], "a third of --ttl"],
  [["run", "a", "report", "--json"], "put -- before"],
  [["move", "--to", "a"], "say what to move"],
  [["records"], "--node"],
  [["who", ""], "512 bytes"],
  [["nodes", "--url", "localhost"], "must be a URL"],
  [["call", "toString"], "no operation"],
  [["call", "getConfig", "{"], "not JSON"],
  [["call", "getConfig", "[]"], "JSON object"],
  [["call", "getConfig", '{"typo":1}'], "typo"],
  [["call", "listNodes", '{"cluster":"other"}'], "differ"],
  [[HOSTILE], "unknown command"],
])("%j is a usage error that says %j", async (args, text) => {
  const { code, stdout, stderr } = await tenure(...args);
  expect({ code, stdout }).toEqual({ code: 2, stdout: "" });
  expect(stderr).toContain(text);
  expect(stderr).not.toMatch(UNSAFE);
});

test.each(["dev", "who", "nodes", "records", "cordon", "uncordon", "evict", "move", "run", "call"])(
  "%s has help with examples",
  async (name) => {
    expect(await tenure(name, "--help")).toMatchObject({
      code: 0,
      stdout: expect.stringContaining(`Examples:\n  tenure ${name}`),
    });
  },
);

test("who finds a record by either kind of key, with its owner's state and the owner before", async () => {
  const first = await join("edge-1");
  await join("edge-2", 1000);
  await own(first, "call", { additionalKeys: [key("alice")] });
  await client.call("transferRecords", { primaryKeys: [key("call")], node: first, toNodeId: "edge-2" });

  expect((await tenure("who", key("call"))).stdout).toMatch(
    /Owner +edge-2.*\nState +alive\nSince +20.*\nToken.*\nBefore +edge-1/,
  );
  clock.advance(2000);
  expect((await json("who", key("alice"))).matches).toMatchObject([{ by: "additionalKey", ownerState: "late" }]);
  await join("edge-2");
  expect((await json("who", key("call"))).matches).toMatchObject([{ by: "primaryKey", ownerState: "gone" }]);
});

test("who finds leases and singletons, and a free lease is not found but names its last holder", async () => {
  const node = await join("edge-1");
  await client.call("acquireLease", { name: "tenure:singleton:Mailer", holder: "edge-1", node });
  const { lease } = await client.call("acquireLease", { cluster, name: "job", holder: "cron-1", ttlMs: 1000 });

  expect((await json("who", "Mailer")).matches).toMatchObject([{ by: "singleton", nodeState: "alive" }]);
  expect(await tenure("who", "job")).toMatchObject({ code: 0, stdout: expect.stringMatching(/Holder +cron-1/) });
  await client.call("releaseLease", { cluster, name: "job", token: lease.token });
  expect(await tenure("who", "job")).toMatchObject({ code: 3, stdout: expect.stringMatching(/Before +cron-1/) });
  expect(await tenure("who", "nothing")).toMatchObject({ code: 3, stdout: "" });
});

test("stored text cannot act on a terminal, and survives --json unchanged", async () => {
  const node = await join(HOSTILE, 3_600_000, [HOSTILE]);
  await join("edge-2");
  await own(node, HOSTILE, { additionalKeys: [HOSTILE], attributes: { [HOSTILE]: HOSTILE } });
  await client.call("acquireLease", { name: HOSTILE, holder: HOSTILE, node });
  const input = JSON.stringify({ primaryKey: key(HOSTILE) });

  for (const args of [
    ["who", HOSTILE],
    ["nodes"],
    ["records", "--node", HOSTILE],
    ["call", "createRecord", input],
    ["move", HOSTILE, "--to", "edge-2"],
    ["evict", HOSTILE],
  ]) {
    for (const form of [[], ["--json"]]) {
      const { stdout, stderr } = await tenure(...args, ...form);
      expect(stdout + stderr).toContain("\\u009b");
      expect(stdout + stderr).not.toMatch(UNSAFE);
    }
  }
  expect((await json("call", "retrieveRecord", input)).record.attributes).toEqual({ [HOSTILE]: HOSTILE });
});

test("an evicted node shows as such, and a mistyped node is not found", async () => {
  await join("edge-1");
  expect((await tenure("evict", "edge-1")).code).toBe(0);
  expect((await tenure("nodes")).stdout).toMatch(/^NODE .*\nedge-1 +alive, evicted/);
  expect(await tenure("records", "--node", "edge-1")).toMatchObject({ code: 0, stdout: '"edge-1" owns no records.\n' });
  expect((await tenure("evict", "egde-1")).code).toBe(3);
  expect((await tenure("records", "--node", "egde-1")).code).toBe(3);
});

test("a watch shows changes, and ends quietly when its reader goes", async () => {
  const onWrite = async (text) => (text.includes("edge-1") ? failure("EPIPE") : void (await join("edge-1")));
  const { code, stdout, stderr } = await bare(
    ["nodes", "--watch", "--interval", "100ms", "--cluster", cluster, "--json"],
    { onWrite },
  );
  expect({ code, stderr }).toEqual({ code: 0, stderr: "" });
  expect(
    stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line).nodes.length),
  ).toEqual([0, 1]);
});

test("output that is lost to a full disk is a failure", async () => {
  expect(await bare(["nodes"], { onWrite: () => failure("ENOSPC") })).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("ENOSPC"),
  });
});

test("move transfers all of a live node's records, over several pages, with progress", async () => {
  const node = await join("edge-1");
  await join("edge-2");
  await Promise.all(Array.from({ length: 105 }, (_, index) => own(node, index)));

  const { code, stdout, stderr } = await tenure("move", "--from", "edge-1", "--to", "edge-2");
  expect(code).toBe(0);
  expect(stderr.split("\n")).toEqual([
    "100 of 105 moved, 0 failed",
    "105 of 105 moved, 0 failed",
    'tenure: warning: "edge-1" cannot be asked, so it was overridden, and may go on serving',
    "",
  ]);
  expect(stdout).toContain("105 transferred");
  expect((await tenure("records", "--node", "edge-2", "--json")).stdout.trim().split("\n")).toHaveLength(105);
});

test("move adopts from a late node only once it can be fenced", async () => {
  await own(await join("edge-1", 1000), "a");
  await join("edge-2");
  clock.advance(1100);
  expect((await json("move", "--from", "edge-1", "--to", "edge-2")).failed).toMatchObject([
    { code: "ALREADY_OWNED_BY_OTHER_NODE" },
  ]);
  clock.advance(1000);
  expect((await json("move", "--from", "edge-1", "--to", "edge-2")).adopted).toEqual([key("a")]);
  expect(await ownerOf("a")).toBe("edge-2");
});

test("move takes the records of both epochs of a restarted node", async () => {
  await own(await join("edge-1", 1000), "old");
  clock.advance(2000);
  await own(await join("edge-1"), "new");
  await join("edge-2");
  expect(await json("move", "--from", "edge-1", "--to", "edge-2")).toMatchObject({
    adopted: [key("old")],
    transferred: [key("new")],
  });
});

test("move reports each key that failed, and moves the rest", async () => {
  await own(await join("edge-1"), "a");
  await own(await join("edge-2"), "there");
  await own(await join("edge-3"), "other");
  await own(undefined, "ownerless");

  const keys = ["a", "there", "other", "ownerless", "absent"].map(key);
  const { code, stdout } = await tenure("move", ...keys, "--from", "edge-1", "--to", "edge-2", "--json");
  const report = JSON.parse(stdout);
  expect(code).toBe(5);
  expect(report).toMatchObject({ transferred: [key("a")], alreadyThere: [key("there")] });
  expect(report.failed.map((each) => each.code).sort()).toEqual([
    "NOT_OWNER",
    "RECORD_DOES_NOT_EXIST",
    "RECORD_NOT_APPROPRIATE",
  ]);
  expect(await ownerOf("other")).toBe("edge-3");
});

test("move refuses a receiver that is absent or evicted", async () => {
  await own(await join("edge-1"), "a");
  expect((await tenure("move", key("a"), "--to", "edge-2")).code).toBe(3);
  await join("edge-2");
  await tenure("evict", "edge-2");
  expect((await tenure("move", key("a"), "--to", "edge-2")).code).toBe(4);
});

test("call reads standard input, and exits by the kind of error", async () => {
  const stdin = JSON.stringify({ primaryKey: key("a") });
  expect(JSON.parse((await bare(["call", "createRecord"], { stdin })).stdout).record.primaryKey).toBe(key("a"));
  const refused = await bare(["call", "createRecord", "-"], { stdin });
  expect([refused.code, JSON.parse(refused.stderr).error.code]).toEqual([4, "RECORD_EXISTS"]);
  expect((await bare(["call", "createRecord"], { stdin: [0xff] })).stderr).toContain("not UTF-8");
  expect((await bare(["call", "createRecord"], { stdin: " ".repeat(2 ** 20 + 1) })).stderr).toContain("1 MiB");

  const acquire = ["call", "acquireLease", '{"name":"a","holder":"h","ttlMs":9000}'];
  expect((await json(...acquire)).lease.cluster).toBe(cluster);
  expect((await tenure(...acquire)).code).toBe(75);
});

test("a watch outlasts an outage, which ends any other command", async () => {
  const down = await startLocalStack();
  await down.close();
  const options = ["--url", down.url, "--timeout", "300ms"];
  expect((await bare(["nodes", ...options])).code).toBe(69);

  let restarted: Promise<LocalStack> | undefined;
  const onNote = () => {
    restarted ??= startLocalStack({ port: Number(new URL(down.url).port) });
  };
  onTestFinished(async () => (await restarted)?.close());
  const watched = await bare(["nodes", "--interval", "100ms", ...options], { onNote, onWrite: () => failure("EPIPE") });
  expect(watched).toMatchObject({ code: 0, stderr: expect.stringContaining("UNAVAILABLE") });
});

test("cordon and uncordon show in nodes, beside labels and load", async () => {
  const { node } = await client.call("joinCluster", { cluster, nodeId: "edge-1", labels: { zone: HOSTILE }, runs: {} });
  await client.call("heartbeat", { node, load: { records: 42 } });
  expect(await tenure("cordon", "edge-1")).toMatchObject({ code: 0, stderr: "" });
  const { stdout } = await tenure("nodes");
  expect(stdout).toMatch(/edge-1 +alive, cordoned .* 42 +"?zone=a/);
  expect(stdout).not.toMatch(UNSAFE);
  expect((await json("uncordon", "edge-1")).node.cordoned).toBeUndefined();
});

test("cordon warns of a node that cannot be told, and refuses one that is absent or dead", async () => {
  const node = await join("bare");
  expect((await tenure("cordon", "bare")).stderr).toContain("cannot be told");
  await client.call("leaveCluster", { node });
  expect([(await tenure("cordon", "bare")).code, (await tenure("cordon", "absent")).code]).toEqual([4, 3]);
});

const queueUp = (name, holder, terms) =>
  client.call("takeTicket", { cluster, name, holder, ticketId: holder, ttlMs: 60_000, ...terms });

test("who shows a Locker's locks, permits and waiters", async () => {
  const locker = client.locker({ cluster });
  await locker.writeLock("account", {});
  await locker.writeLock({ key: "account", column: "balance" }, {});
  await locker.writeLock({ key: "account2", column: "balance" }, {});
  const { matches } = await json("who", "account");
  expect(matches.map(({ by, name }) => `${by} ${name}`)).toEqual([
    'lock tenure:lock:"account"',
    'lock tenure:lock:["account","balance"]',
  ]);
  await queueUp("pool", "first", { kind: "semaphore", limit: 3, permits: 2 });
  await queueUp("pool", HOSTILE, { kind: "semaphore", limit: 3, permits: 2 });
  const { stdout, code } = await tenure("who", "pool");
  expect(stdout).toMatch(/^Semaphore +pool\nHolder +first \(2 of 3 permits, token \d+, .*\nWaiter +a/);
  expect({ code, isSafe: !UNSAFE.test(stdout) }).toEqual({ code: 0, isSafe: true });
});

test("leases lists what is held and how many wait, by prefix", async () => {
  expect((await tenure("leases")).stdout).toMatch(/^Nothing is held/);
  await client.call("acquireLease", { cluster, name: "job/a", holder: "me", node: await join("n") });
  await queueUp("job/a", "next", { kind: "lease" });
  await queueUp("job/b", "writer", { kind: "readWriteLock", write: true });
  await client.call("acquireLease", { cluster, name: "other", holder: "me", ttlMs: 60_000 });
  const lines = (await tenure("leases", "job/")).stdout.trim().split("\n");
  expect(lines.slice(1)).toEqual([
    expect.stringMatching(/^job\/a +lease +me +\d+ .* by node n +1$/),
    expect.stringMatching(/^job\/b +write +writer +\d+ .* ends in 1m +-$/),
  ]);
  expect((await json("leases", "--node", "n")).leases).toMatchObject([{ name: "job/a" }]);
});

test("revoke names whom it revoked, and evicts a node only when told to", async () => {
  expect((await tenure("revoke", "job")).code).toBe(3);
  await client.call("acquireLease", { cluster, name: "tenure:singleton:job", holder: "me", ttlMs: 60_000 });
  expect((await tenure("revoke", "job")).stdout).toMatch(/^Revoked "tenure:singleton:job" from "me" .*\n.*within 1m/);
  expect((await tenure("revoke", "job", "--wait", "100ms")).code).toBe(75);
  await client.call("acquireLease", { cluster, name: "bound", holder: "me", node: await join("deaf") });
  expect(await tenure("revoke", "bound")).toMatchObject({ code: 4, stderr: expect.stringContaining("--evict") });
  expect((await tenure("revoke", "bound", "--evict")).code).toBe(0);
  expect((await tenure("nodes")).stdout).toContain("evicted");
});

test("who shows why a record moved, and nodes how each epoch ended", async () => {
  const [a] = [await join("a"), await join("b")];
  await own(a, "call");
  await tenure("move", key("call"), "--to", "b");
  await tenure("evict", "a");
  await client.call("leaveCluster", { node: a });
  expect((await tenure("who", key("call"))).stdout).toMatch(/\nHistory +\S+ \(.*\) overridden, from a to b\n$/);
  expect((await tenure("nodes")).stdout).toMatch(
    /\n\nNODE +EPOCH +ENDED +HOW\na +\d+ +.* evicted by \S+, then left\n$/,
  );
});

test("with --name-prefix, subcommands invoke the functions, as the profile's caller in its Region", async () => {
  const wire = await new Wire(stack.url).start();
  onTestFinished(() => wire.close());
  const file = `${temporaryFolder()}/config`;
  writeFileSync(file, "[profile ops]\nregion = eu-west-2\naws_access_key_id = OPS\naws_secret_access_key = secret\n");
  const signatures = [];
  const listener = ({ request }) => signatures.push(request.headers.authorization);
  subscribe("http.server.request.start", listener);
  onTestFinished(() => void unsubscribe("http.server.request.start", listener));
  for (const [name, value] of Object.entries({ AWS_CONFIG_FILE: file, AWS_REGION: undefined })) vi.stubEnv(name, value);
  onTestFinished(() => void vi.unstubAllEnvs());

  await own(await join("a"), "call");
  const place = ["--name-prefix", "tenure", "--endpoint", wire.url, "--profile", "ops", "--cluster", cluster];
  const uses = [
    ["nodes"],
    ["who", key("call")],
    ["records", "--node", "a"],
    ["leases"],
    ["cordon", "a"],
    ["evict", "a"],
  ];
  for (const use of uses) expect((await bare([...use, ...place], { env: {} })).code, use[0]).toBe(0);
  expect(new Set(wire.calls.map(({ isDirect }) => isDirect))).toEqual(new Set([true]));
  expect(signatures).toContainEqual(expect.stringMatching(/Credential=OPS\/\d+\/eu-west-2\/lambda/));
  expect((await bare(["nodes", ...place, "--url", stack.url])).code).toBe(2);
});

test("check passes on a sound deployment, says how far the clocks differ, and leaves nothing held", async () => {
  const own = await startLocalStack({ clockSkewMs: 0, runtime: { ...systemRuntime, now: () => Date.now() + 60_000 } });
  onTestFinished(() => own.close());
  const { code, stdout } = await bare(["check", "--json", "--url", own.url]);
  const { passed, steps, timing } = JSON.parse(stdout);
  expect({ code, passed, outcomes: new Set(steps.map(({ outcome }) => outcome)) }).toEqual({
    code: 0,
    passed: true,
    outcomes: new Set(["ok"]),
  });
  expect(Math.abs(timing.clockAheadMs - 60_000)).toBeLessThanOrEqual(timing.clockErrorMs + 2);
  const left = own.connect({ cluster: "tenure-check" });
  const { nodes } = await left.call("listNodes", {});
  expect(nodes.map(({ state }) => state).sort()).toEqual(["fenced", "left", "left"]);
  expect(await left.call("listLeases", {})).toMatchObject({ leases: [], queues: [] });
  for (const { nodeId } of nodes) expect(await left.retrieveRecordsByOwner(nodeId)).toEqual([]);
});

const denied = async () => ({ status: 403, body: '{"message":"Forbidden"}' });
const forgetful =
  (url) =>
  async (_, { operation, input }) => {
    const reply = await fetch(`${url}/v1/${operation}`, {
      method: "POST",
      body: JSON.stringify({ ...input, requestId: undefined }),
    });
    return { status: reply.status, body: await reply.text() };
  };

test.for([
  ["a route that is denied", "readNotices", () => denied, 77, /FAILED +hand-over .*readNotices/],
  ["a caller who is no administrator", "evictNode", () => denied, 0, /but may not evict/],
  ["a retry that is not recognised", "updateRecord", forgetful, 1, /FAILED +retried write .*applied twice/],
])("check tells of %s, and still cleans up", async ([, operation, fault, code, words]) => {
  const own = await startLocalStack({ clockSkewMs: 0 });
  const wire = await new Wire(own.url).start();
  onTestFinished(() => own.close());
  onTestFinished(() => wire.close());
  wire.inject(operation, fault(own.url), Number.POSITIVE_INFINITY);
  expect(await bare(["check", "--url", wire.url])).toMatchObject({ code, stdout: expect.stringMatching(words) });
  const writes = wire.operations().filter((name) => name !== "retrieveRecord");
  expect(writes.slice(-3)).toEqual(["deleteRecord", "leaveCluster", "leaveCluster"]);
});
