import { execFile } from "node:child_process";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { promisify } from "node:util";
import { expect, onTestFinished, test } from "vitest";
import { startLocalStack } from "../../infra/local/stack.ts";
import { listenOnLoopback } from "../../infra/loopback/loopback.ts";
import { listening, spawnNpmStart, spawnStack, temporaryFolder, until } from "../support/processes.ts";
import { httpCaller, resultOf } from "./callers.ts";

async function refusalOf(flags, spawn = spawnStack) {
  const stack = spawn(flags);
  expect(await stack.exited).toEqual({ code: 1, signal: null });
  expect(stack.stdout).toBe("");
  expect(stack.stderr).toMatch(/^error: .*\n$/);
  return stack.stderr;
}

test("it prints a first command that works, and no warning, and obeys its flags", async () => {
  const flags = ["--default-ttl-ms", "60000", "--clock-skew-ms", "0", "--log-level", "debug"];
  const stack = await listening(spawnNpmStart(flags));
  const [command] = await stack.printed(/curl .*(?=\n)/);

  const { stdout } = await promisify(execFile)("sh", ["-c", command], { env: { ...process.env, no_proxy: "*" } });

  const { record } = JSON.parse(stdout);
  expect(record.expiresAt - record.updatedAt).toBe(60_000);
  const call = httpCaller(stack.url);
  expect(resultOf(await call("getConfig"))).toMatchObject({ clockSkewMs: 0 });
  await call("retrieveRecord", {});
  await stack.printed(/"level":"DEBUG".*INVALID_INPUT/);
  expect(stack.stderr).toBe("");
});

test.each(["SIGINT", "SIGTERM"])("%s stops it cleanly, even with a connection open", async (signal) => {
  const stack = spawnStack();
  const [url] = await stack.printed(/http:\S+(?=\n)/);
  resultOf(await httpCaller(url)("storeRecord", { primaryKey: "call" }));

  expect(await stack.stop(signal)).toEqual({ code: 0, signal: null });
  expect(stack.stderr).toBe("");
});

test("a SIGTERM that is sent to npm alone stops it", async () => {
  const stack = await listening(spawnNpmStart());
  stack.child.kill("SIGTERM");
  await stack.exited;
  await expect(fetch(stack.url)).rejects.toThrow();
});

test("a data folder is refused while it is in use, and opens with every acknowledged write after SIGKILL", async () => {
  const flags = ["--data", temporaryFolder()];
  const first = await listening(spawnStack(flags));
  expect(await refusalOf(flags)).toContain("another local stack is using it");

  const call = httpCaller(first.url);
  const acknowledged = [];
  await Promise.allSettled(
    Array.from({ length: 4 }, async (_, writer) => {
      for (let index = 0; index < 100; index++) {
        const input = { primaryKey: `call-${writer}-${index}`, additionalKeys: ["everyone"] };
        acknowledged.push(resultOf(await call("createRecord", input)).record);
        if (acknowledged.length === 50) first.signal("SIGKILL");
      }
    }),
  );
  expect(acknowledged.length).toBeGreaterThanOrEqual(50);
  await first.exited;

  const second = await listening(spawnStack(flags));
  const found = await httpCaller(second.url)("retrieveRecordsByAdditionalKey", {
    additionalKey: "everyone",
    limit: 1000,
  });
  expect(resultOf(found).records).toEqual(expect.arrayContaining(acknowledged));
});

test("it keeps serving when nobody reads its output any more", async () => {
  const stack = await startLocalStack();
  await stack.close();
  const running = spawnStack(["--port", new URL(stack.url).port, "--log-level", "DEBUG"]);
  running.child.stdout.destroy();
  const call = httpCaller(stack.url);
  await until("the stack to answer", () => {
    expect(running.stderr).toBe("");
    return call("getConfig").catch(() => undefined);
  });

  for (let index = 0; index < 3; index++) expect((await call("retrieveRecord", {})).error.code).toBe("INVALID_INPUT");

  expect(await running.stop("SIGTERM")).toEqual({ code: 0, signal: null });
  expect(running.stderr).toBe("");
});

test("a busy port is one line of error", async () => {
  const other = createServer();
  const { port } = new URL(await listenOnLoopback(other, 0));
  onTestFinished(() => once(other.close(), "close"));

  expect(await refusalOf(["--port", port], spawnNpmStart)).toContain(`cannot listen on port ${port}: it is in use`);
});

test("a data path that is a file is one line of error, with no terminal escape from its name", async () => {
  const path = join(temporaryFolder(), "notes\u001b[2J\n");
  writeFileSync(path, "");

  expect(await refusalOf(["--data", path])).toContain("notes\\u001b[2J\\u000a: it, or a part of its path, is a file");
});

test("an endpoint that is down is one line of error", async () => {
  const stack = await startLocalStack();
  await stack.close();

  expect(await refusalOf(["--dynamodb-endpoint", stack.dynamodbEndpoint])).toContain(
    `${stack.dynamodbEndpoint}: connect ECONNREFUSED`,
  );
});
