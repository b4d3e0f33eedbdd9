import { spawnSync } from "node:child_process";
import { join } from "node:path";
import { afterAll, beforeAll, beforeEach, expect, onTestFinished, test } from "vitest";
import { type LocalStack, startLocalStack } from "../../infra/local/index.ts";
import { connect, type Tenure } from "../../shared/client/index.ts";
import { bundled } from "../support/bundles.ts";
import { TestProcess, temporaryFolder, until } from "../support/processes.ts";
import { always, everything, loseRequest, Wire } from "../support/wire.ts";

/** It and its child both outlast SIGTERM. It prints its own ID, its child's and its parent's. */
const STUBBORN = `trap "" TERM; sleep 60 & trap "echo asked" TERM; echo "pids $$ $! $PPID"; wait; wait`;
const bin = bundled("infra/tools/cli/main.ts");
let stack: LocalStack;
let client: Tenure;
let name = "";
let names = 0;

beforeAll(async () => {
  stack = await startLocalStack({ clockSkewMs: 0 });
  client = connect({ url: stack.url });
});
afterAll(async () => {
  await client.close();
  await stack.close();
});
beforeEach(() => {
  name = `job-${++names}`;
});

const run = (flags, ...command) =>
  new TestProcess(process.execPath, [bin, "--url", stack.url, "run", name, ...flags, "--", ...command]);
const shell = (script) => new TestProcess("sh", ["-c", script, process.execPath, bin, stack.url, name]);
const codeOf = async (job) => (await job.exited).code;
const leaseNow = async () => (await client.call("getLease", { name })).lease;
const isRunning = (pid) => /^\s*[^Z\s]/.test(spawnSync("ps", ["-o", "stat=", "-p", String(pid)]).stdout.toString());

async function stubborn(flags) {
  const job = run(flags, "sh", "-c", STUBBORN);
  const [command, grandchild, warden] = (await job.printed(/pids (\d+) (\d+) (\d+)/)).slice(1).map(Number);
  const survivors = () => [command, grandchild].filter(isRunning);
  onTestFinished(() => {
    for (const pid of survivors()) process.kill(pid, "SIGKILL");
  });
  expect(survivors()).toHaveLength(2);
  return { job, warden, survivors };
}

test("the command gets its token, its arguments untouched and standard input, and gives its status", async () => {
  const job = shell(
    `echo piped | "$0" "$1" run "$3" --url "$2" -- sh -c 'cat; echo "$TENURE_TOKEN" "$@"; exit 7' sh '$HOME;*' --json`,
  );
  expect(await codeOf(job)).toBe(7);
  expect(job.stderr).toBe("");
  const { lease } = await client.call("acquireLease", { name, holder: "next", ttlMs: 1000 });
  const [, token] = /^piped\n(\d+) \$HOME;\* --json\n$/.exec(job.stdout);
  expect(Number(token)).toBeLessThan(lease.token);
});

test.runIf(process.platform === "linux")("at a terminal the command reads what is typed, and gets Ctrl-C", async () => {
  const inner = `trap "exit 9" INT; test -t 0 && test -t 1 && read line && echo "got $line"; sleep 60`;
  const line = `exec '${process.execPath}' '${bin}' --url ${stack.url} run ${name} -- sh -c '${inner}'`;
  const seen = join(temporaryFolder(), "seen");
  const typist = `echo hello; for i in $(seq 400); do grep -qs "got hello" "$1" && break; sleep 0.1; done; printf '\\003'`;
  const job = new TestProcess("sh", ["-c", `(${typist}) | script -qefc "$0" "$1"`, line, seen]);
  expect(await codeOf(job)).toBe(9);
  expect(job.stdout).toContain("got hello");
});

test("the lease is renewed, and a signal is passed on and comes back as 128 + n", async () => {
  const job = run(["--ttl", "6s"], "sh", "-c", "echo token $TENURE_TOKEN; exec sleep 60");
  const [, token] = await job.printed(/token (\d+)/);
  const first = await leaseNow();
  expect(first.token).toBe(Number(token));
  await until("a renewal", async () => (await leaseNow()).expiresAt > first.expiresAt);
  job.signal("SIGTERM");
  expect(await codeOf(job)).toBe(143);
  expect(await leaseNow()).toBeNull();
});

test.each([
  ["./no-such-program", 127],
  ["./package.json", 126],
])("%s cannot start, which gives %i and frees the lease", async (file, code) => {
  expect(await codeOf(run(["--hold-at-least", "1h"], file))).toBe(code);
  expect(await leaseNow()).toBeNull();
});

test("a held lease gives 75 at once, or is waited for", async () => {
  const held = await client.takeLease(name, { holder: "rival", ttlMs: 60_000 });
  const patient = run(["--wait", "forever"], "echo", "ran");
  const hasty = run([], "echo", "ran");
  expect(await codeOf(hasty)).toBe(75);
  expect([hasty.stdout, patient.stdout, hasty.stderr]).toEqual(["", "", expect.stringContaining('held by "rival"')]);
  await held.release();
  expect([await codeOf(patient), patient.stdout]).toEqual([0, "ran\n"]);
});

test("--hold-at-least keeps the lease after a quick command", async () => {
  expect(await codeOf(run(["--hold-at-least", "1h"], "true"))).toBe(0);
  const { acquiredAt, expiresAt } = await leaseNow();
  expect(expiresAt - acquiredAt).toBe(3_600_000);
});

test("what the command leaves running is stopped before the lease is released", async () => {
  const job = run(["--grace", "100ms"], "sh", "-c", `trap "" TERM; sleep 60 >/dev/null 2>&1 & echo $!`);
  expect(await codeOf(job)).toBe(0);
  expect(isRunning(Number(job.stdout))).toBe(false);
});

test("an outage stops a stubborn command with 76, and the next run gives 69", async () => {
  const own = await startLocalStack();
  onTestFinished(() => own.close());
  const { job, survivors } = await stubborn(["--url", own.url, "--ttl", "3s", "--grace", "1s"]);
  await own.close();
  expect(await codeOf(job)).toBe(76);
  expect(job.stdout).toContain("asked");
  expect(survivors()).toEqual([]);
  const next = run(["--url", own.url, "--timeout", "300ms"], "echo", "ran");
  expect([await codeOf(next), next.stdout]).toEqual([69, ""]);
});

test("a lease that was released from outside ends the command with no grace", async () => {
  const { job, survivors } = await stubborn(["--ttl", "6s"]);
  await client.call("releaseLease", { name, token: (await leaseNow()).token });
  expect(await codeOf(job)).toBe(76);
  expect(job.stdout).not.toContain("asked");
  expect(survivors()).toEqual([]);
});

test.each(["SIGKILL", "SIGSTOP"])(
  "after %s to tenure run, the command is gone before the next holder starts",
  async (signal) => {
    const { job, survivors } = await stubborn(["--ttl", "3s"]);
    job.signal(signal);
    expect(await client.withLease(name, {}, survivors)).toEqual([]);
    job.signal("SIGCONT");
    expect(await codeOf(job)).toBe(signal === "SIGSTOP" ? 76 : null);
  },
);

test("if tenure run is killed, the command is stopped without waiting for the deadline", async () => {
  const { job, survivors } = await stubborn(["--ttl", "1h", "--grace", "100ms"]);
  job.signal("SIGKILL");
  await until("the command has gone", () => survivors().length === 0);
  expect(await leaseNow()).not.toBeNull();
});

test("if the warden is killed, so is the command", async () => {
  const { job, warden, survivors } = await stubborn(["--ttl", "1h"]);
  // A signal that gets through shows that the warden has said whom it started.
  job.signal("SIGTERM");
  await job.printed(/asked/);
  process.kill(warden, "SIGKILL");
  expect(await codeOf(job)).toBe(70);
  expect(survivors()).toEqual([]);
});

test("tenure dev serves the other commands, and a closed pipe ends a watch quietly", async () => {
  const dev = new TestProcess(process.execPath, [bin, "dev", "--port", "0", "--data", temporaryFolder()]);
  const [, url] = await dev.printed(/listening on (\S+)\n/);
  const job = shell(`("$0" "$1" nodes --url ${url} --json --interval 100ms; echo "status $?" >&2) | head -n 1`);
  await job.exited;
  expect([JSON.parse(job.stdout).nodes, job.stderr]).toEqual([[], "status 0\n"]);
  expect((await dev.stop("SIGINT")).code).toBe(0);
});

const linux = test.runIf(process.platform === "linux");

test("--limit lets that many run, and --fair waits its turn", async () => {
  const sleeper = async () => {
    const job = run(["--limit", "2"], "sh", "-c", "echo in; exec sleep 60");
    await job.printed(/in/);
    return job;
  };
  const [first] = await Promise.all([sleeper(), sleeper()]);
  expect(await codeOf(run(["--limit", "2"], "true"))).toBe(75);
  const mismatched = run(["--fair"], "true");
  expect(await codeOf(mismatched)).toBe(2);
  expect(mismatched.stderr).toContain("is in use as a semaphore with limit 2");
  const third = run(["--limit", "2", "--wait", "forever"], "echo", "ran");
  await first.stop("SIGTERM");
  expect({ code: await codeOf(third), stdout: third.stdout }).toEqual({ code: 0, stdout: "ran\n" });
});

test("a fair waiter that is interrupted gives up its place", async () => {
  await client.takeLease(name);
  const waiter = run(["--fair", "--wait", "forever"], "true");
  const queueNow = async () => (await client.call("getQueue", { name })).queue;
  await until("its ticket", queueNow);
  expect((await waiter.stop("SIGINT")).code).toBe(130);
  expect(await queueNow()).toBeNull();
});

test("--max-hold stops a stubborn command with 124, and frees the lease", async () => {
  const { job, survivors } = await stubborn(["--max-hold", "2s", "--grace", "200ms"]);
  expect(await codeOf(job)).toBe(124);
  expect(job.stdout).toContain("asked");
  expect({ survivors: survivors(), lease: await leaseNow() }).toEqual({ survivors: [], lease: null });
});

test("--standby stops a revoked command with grace, starts it again, and ends when it does", async () => {
  const script = `trap "echo stopped; exit 0" TERM; trap "exit 5" INT; echo "token $TENURE_TOKEN"; sleep 60 & wait`;
  const job = run(["--standby", "--ttl", "6s", "--grace", "1s"], "sh", "-c", script);
  await job.printed(/token \d+\n/);
  await client.call("revokeLease", { name });
  const [, first, second] = await job.printed(/token (\d+)\nstopped\ntoken (\d+)\n/);
  expect(Number(second)).toBeGreaterThan(Number(first));
  expect(job.stderr).toMatch(/was revoked; standing by/);
  expect((await job.stop("SIGINT")).code).toBe(5);
});

test("--wait forever goes on waiting while the service is down", async () => {
  const wire = await new Wire(stack.url).start();
  onTestFinished(() => wire.close());
  wire.inject(everything, loseRequest, always);
  const job = run(["--url", wire.url, "--timeout", "200ms", "--wait", "forever"], "echo", "ran");
  await until("a warning", () => job.stderr.includes("still waiting"));
  const calls = wire.calls.length;
  await until("more tries", () => wire.calls.length > calls + 8);
  wire.heal();
  expect({ code: await codeOf(job), stdout: job.stdout }).toEqual({ code: 0, stdout: "ran\n" });
});

test("with --ignore-signal HUP, a hang-up ends neither tenure run nor the command", async () => {
  const job = run(["--ignore-signal", "hup"], "sh", "-c", `kill -HUP $$; echo in; trap "exit 4" TERM; sleep 60 & wait`);
  await job.printed(/in/);
  job.signal("SIGHUP");
  expect((await job.stop("SIGTERM")).code).toBe(4);
});

linux.each(["", "--ignore-signal HUP"])("the command's environment is its own, with flags %j", async (flags) => {
  const start = `env -i 1=one a.b=c "A=x y" NODE_UNIQUE_ID=7 PWD=/nowhere __proto__=p EMPTY=`;
  const job = shell(`${start} "$0" "$1" run "$3" --url "$2" ${flags} -- /usr/bin/env`);
  expect(await codeOf(job)).toBe(0);
  const lines = job.stdout
    .replace(/TENURE_TOKEN=\d+/, "TENURE_TOKEN")
    .trim()
    .split("\n")
    .sort();
  expect(lines).toEqual([
    "1=one",
    "A=x y",
    "EMPTY=",
    "NODE_UNIQUE_ID=7",
    "PWD=/nowhere",
    "TENURE_TOKEN",
    "__proto__=p",
    "a.b=c",
  ]);
});

linux("the command has the open files that it would have had, and no others", async () => {
  // No pipeline, since the shell would have its pipes open for a moment.
  const show = `sh -c 'ls -vm /proc/$$/fd; cat <&5; head -c 1 <&9'`;
  const given = `5<&0 9<package.json 3>/dev/null`;
  const job = shell(`echo a | ${show} ${given}; echo; echo a | "$0" "$1" run "$3" --url "$2" -- ${show} ${given}`);
  expect(await codeOf(job)).toBe(0);
  const [direct, underRun] = job.stdout.split("{\n");
  expect(direct).toMatch(/^0, 1, 2, 3, 5, 9\b.*\na\n$/);
  expect(underRun).toBe(`${direct}{`);
});

linux("text that Node would change is named", async () => {
  const variable = shell(`OLD=$(printf '\\351') "$0" "$1" run "$3" --url "$2" -- true`);
  const argument = shell(`"$0" "$1" run "$3" --url "$2" -- echo $(printf '\\351')`);
  expect({ variable: await codeOf(variable), argument: await codeOf(argument) }).toEqual({ variable: 0, argument: 2 });
  expect(variable.stderr).toContain('the variable "OLD" is not UTF-8');
  expect(argument.stderr).toContain("an argument is not UTF-8");
});

test.runIf(spawnSync("unshare", ["-rpf", "true"]).status === 0)("as process 1, it says to use an init", async () => {
  const job = shell(`unshare -rpf "$0" "$1" run "$3" --url "$2" -- true`);
  expect(await codeOf(job)).toBe(0);
  expect(job.stderr).toContain("use an init");
});
