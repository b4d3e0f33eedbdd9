/** The commands for durable sessions: looking, ending, and moving them to another deployment. */
import { randomBytes } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { PassThrough, Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { expect, onTestFinished, test } from "vitest";
import { startLocalStack } from "../../infra/local/index.ts";
import { runProgram } from "../../infra/tools/cli/program.ts";
import { temporaryFolder } from "../support/processes.ts";
import { loseRequest, Wire } from "../support/wire.ts";

const HOUR_MS = 3_600_000;
const large = new Uint8Array(randomBytes(900_000));

async function deployment() {
  const stack = await startLocalStack();
  const wire = await new Wire(stack.url).start();
  onTestFinished(() => Promise.all([wire.close(), stack.close()]));
  async function tenure(args: string[], input = Buffer.of(), isTTY = false) {
    const [stdout, stderr] = [new PassThrough(), new PassThrough()];
    const printed = Promise.all([text(stdout), text(stderr)]);
    const stdin = () => Object.assign(Readable.from([input]), { isTTY });
    const code = await runProgram(["--url", wire.url, ...args], { stdout, stderr, stdin, env: {} });
    for (const stream of [stdout, stderr]) stream.end();
    return { code, ...Object.fromEntries((await printed).map((each, at) => [at ? "stderr" : "stdout", each])) };
  }
  const client = stack.connect();
  const serve = async (nodeId = "a", options = {}) =>
    (await client.join({ nodeId, heartbeatTimeoutMs: HOUR_MS })).sessions({
      onTimer: ({ storage }, name) => storage.set(name, "rang"),
      ...options,
    });
  return { stack, wire, client, tenure, serve };
}

async function filled() {
  const made = await deployment();
  const sessions = await made.serve();
  const fill = ({ storage, timers }) => {
    storage.set("__proto__", { zero: -0, text: "é\u2028\u001b[31m" });
    storage.set("mark", { $bytes: "not bytes" });
    storage.set("large", large);
    timers.set("close", { inMs: 20_000 });
  };
  await sessions.run("room:é", fill, { create: { attributes: { a: "b" }, additionalKeys: ["alias"] } });
  for (const key of ["room:1", "room:2", "other"]) await sessions.run(key, ({ storage }) => storage.set("n", key));
  await sessions.run("room:0", (session) => session.update({ attributes: { only: "these" } }));
  return { ...made, sessions };
}

test("sessions and storage show what is there, as text that a terminal will not act on", async () => {
  const { tenure, sessions, stack } = await filled();
  await sessions.run("room:1", (session) => session.release());
  await stack.skip(1);
  const listing = (await tenure(["sessions", "room:"])).stdout.split("\n");
  expect(listing.slice(2, 5)).toEqual(
    [/^room:1 +idle +- +\d+ B +- /, /^room:2 +active +a /, /^room:é +active +a +879.\d KiB +in \d+s /].map((pattern) =>
      expect.stringMatching(pattern),
    ),
  );
  expect(
    (await tenure(["sessions", "--json"])).stdout
      .trim()
      .split("\n")
      .map((line) => JSON.parse(line).primaryKey),
  ).toEqual(["other", "room:0", "room:1", "room:2", "room:é"]);
  expect((await tenure(["storage", "room:é"])).stdout).toMatch(
    /\\u2028\\u001b.*\nlarge +878.9 KiB +bytes\n.*\n\nTIMER +DUE\nclose /,
  );
  expect(JSON.parse((await tenure(["storage", "room:é", "mark", "--json"])).stdout)).toEqual({
    $json: { $bytes: "not bytes" },
  });
  expect(JSON.parse((await tenure(["storage", "room:1", "--json"])).stdout)).toEqual({
    values: { n: "room:1" },
    timers: {},
  });
  const codes = await Promise.all(
    [
      ["storage", "none"],
      ["storage", "other", "none"],
      ["end", "none"],
      ["end"],
      ["end", "--idle-for", "1d"],
      ["end", "other", "--prefix", ""],
    ].map(async (args) => (await tenure(args)).code),
  );
  expect([codes, sessions.size]).toEqual([[3, 3, 3, 2, 2, 2], 4]);
});

test("end clears out only what has long been idle with no timer, and says how many before it asks", async () => {
  const { tenure, sessions, stack } = await filled();
  await sessions.run("room:é", ({ timers }) => timers.set("close", { inMs: 99 * HOUR_MS }));
  for (const key of ["room:0", "room:1", "room:é", "other"]) await sessions.run(key, (session) => session.release());
  await stack.skip(61_000);
  await sessions.run("room:1", (session) => session.release());
  const clearing = ["end", "--prefix", "room:", "--idle-for", "1m"];
  expect(await tenure(clearing)).toMatchObject({ code: 4, stderr: expect.stringMatching(/: 1 session\.\n.*--yes/) });
  expect((await tenure(clearing, Buffer.from("n\n"), true)).code).toBe(4);
  expect(await tenure(clearing, Buffer.from(" Yes\n"), true)).toMatchObject({ code: 0, stdout: "Ended 1 session.\n" });
  expect((await tenure(["end", "room:2", "--json"])).stdout).toBe('{"ended":1}\n');
  expect((await tenure(["sessions"])).stdout.match(/^\S+/gm)).toEqual(["KEY", "other", "room:1", "room:é"]);
});

test("an export that is imported elsewhere is equal, and its timers ring", async () => {
  const [from, to] = [await filled(), await deployment()];
  const { stdout: exported } = await from.tenure(["export", "room:"]);
  const windows = Buffer.from(`\ufeff\r\n${exported.replaceAll("\n", "\r\n\r\n")}`, "utf16le");
  expect(await to.tenure(["import", "-", "--json"], windows)).toMatchObject({
    code: 0,
    stdout: expect.stringContaining('"created":4'),
  });
  expect((await to.tenure(["export"])).stdout === exported).toBe(true);
  expect(await to.tenure(["import", "-"], Buffer.from(`\ufeff${exported}`))).toMatchObject({
    code: 0,
    stdout: expect.stringContaining("found 4 there already"),
  });
  expect(await to.client.retrieveRecordsByAdditionalKey("alias")).toMatchObject([
    { idle: true, attributes: { a: "b" } },
  ]);

  const sessions = await to.serve();
  await to.stack.skip(30_000);
  const { value } = await sessions.run("room:é", ({ storage }) => [
    storage.get("close"),
    storage.get("__proto__").zero,
    Buffer.compare(storage.get("large"), large),
    storage.set("more", large),
  ]);
  expect(value).toEqual(["rang", -0, 0, undefined]);
});

test("import names each line that it cannot take, goes on, and overwrites only when told", async () => {
  const { tenure, sessions, client, stack } = await filled();
  const lines = [
    '{"key":"new"}',
    "",
    "{broken",
    '{"key":"bad","storage":{"b":{"$bytes":"%"}}}',
    '{"key":"late","timers":{"t":"soon"}}',
    '{"kee":"x"}',
    '{"key":"room:é","storage":{"n":"new"}}',
  ];
  const file = join(temporaryFolder(), "sessions.jsonl");
  writeFileSync(file, lines.join("\n"));
  const { code, stderr } = await tenure(["import", file]);
  expect([code, stderr.match(/line \d+/g).sort()]).toEqual([5, [3, 4, 5, 6, 7].map((number) => `line ${number}`)]);
  expect([
    (await client.retrieveRecord("new")).kept,
    await client.retrieveRecord("bad"),
    (await client.readStorage("room:é")).get("n"),
  ]).toEqual([true, null, undefined]);
  await tenure(["import", file, "--overwrite"]);
  await expect(sessions.run("room:é", ({ storage }) => storage.set("n", "stale"))).rejects.toThrow();
  expect((await sessions.run("room:é", ({ storage }) => storage.entries())).value).toEqual([["n", "new"]]);
  await stack.skip(1);
  expect([
    await client.retrieveRecordsByAdditionalKey("alias"),
    (await tenure(["import", `${file}.none`])).stderr,
  ]).toEqual([[], expect.stringContaining("ENOENT")]);
});

test("each goes on after an interruption, and shows no half of a session meanwhile", async () => {
  const [from, to] = [await filled(), await deployment()];
  const file = join(temporaryFolder(), "sessions.jsonl");
  const { stdout: whole } = await from.tenure(["export"]);
  const bytes = Buffer.from(whole);
  writeFileSync(`${file}.partial`, bytes.subarray(0, bytes.lastIndexOf("room:é") + 6));
  expect((await from.tenure(["export", "--output", file])).stderr).toContain("Exported 1 more session.");
  expect([bytes.equals(readFileSync(file)), existsSync(`${file}.partial`)]).toEqual([true, false]);

  to.wire.inject(({ operation, input }) => operation === "writeParts" && input.first > 0, loseRequest, 1000);
  expect([
    (await to.tenure(["import", file, "--timeout", "10s"])).code,
    await to.client.retrieveRecord("room:é"),
  ]).toEqual([74, null]);
  to.wire.heal();
  expect([(await to.tenure(["import", file])).code, (await to.tenure(["export"])).stdout === whole]).toEqual([0, true]);
});
