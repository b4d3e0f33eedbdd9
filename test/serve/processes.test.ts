/** `tenure serve` and `tenure supervise` as real processes: signals, statuses, and what is left behind. */
import { spawnSync } from "node:child_process";
import { createServer } from "node:net";
import { afterAll, describe, expect, onTestFinished, test } from "vitest";
import { startLocalStack } from "../../infra/local/stack.ts";
import { bundled } from "../support/bundles.ts";
import { TestProcess, until } from "../support/processes.ts";
import { listen } from "../support/sockets.ts";

const bin = bundled("infra/tools/cli/main.ts");
const stack = await startLocalStack();
const client = stack.connect();
afterAll(() => stack.close());

const tenure = (...args) => new TestProcess(process.execPath, [bin, "--url", stack.url, ...args]);
const isRunning = (pid) => /^\s*[^Z\s]/.test(spawnSync("ps", ["-o", "stat=", "-p", String(pid)]).stdout.toString());
const endingOf = async (nodeId) => (await client.call("getNode", { nodeId, history: true })).node.history[0];

describe("serve", () => {
  /** It prints its own ID, that of a child that it leaves running, and all that it is asked or sent. */
  const APP = `
    const stray = require("node:child_process").spawn("sh", ["-c", "trap '' TERM; sleep 60"], { stdio: "ignore" });
    for (const signal of ["SIGINT", "SIGTERM", "SIGUSR2"]) process.on(signal, () => (console.log(signal), signal === "SIGUSR2" || process.exit(5)));
    require("node:http").createServer((request, response) => (console.log(request.url), response.end()))
      .listen(process.env.PORT, process.env.HOST, () => (console.log("pids", process.pid, stray.pid), console.error("to stderr")));`;
  const serve = (flags, ...command) =>
    tenure("serve", "--port", "0", "--key", "/rooms/:key", ...flags, "--", ...command);

  async function serving(nodeId) {
    const server = serve(
      ["--node-id", nodeId, "--hooks", "hooks/", "--grace", "300ms", "--heartbeat-timeout", "1h", "--prefix", nodeId],
      process.execPath,
      "-e",
      APP,
    );
    const [, url] = await server.printed(/serving on (\S+)/);
    const pids = (await server.printed(/pids (\d+) (\d+)/)).slice(1).map(Number);
    const survivors = () => pids.filter(isRunning);
    onTestFinished(() => void survivors().map((pid) => process.kill(pid, "SIGKILL")));
    await fetch(`${url}/rooms/k`);
    return { server, pids, survivors };
  }

  test("at Ctrl-C it drains before the application hears anything, and passes on its output and status", async () => {
    const { server, survivors } = await serving("stopped");
    server.signal("SIGUSR2");
    await server.printed(/SIGUSR2/);
    expect([(await server.stop("SIGINT")).code, survivors(), server.stderr]).toEqual([5, [], "to stderr\n"]);
    expect(server.stdout.match(/^(\/|SIG).*/gm)).toEqual([
      "/hooks/arrive",
      "/rooms/k",
      "SIGUSR2",
      "/hooks/save",
      "/hooks/lost",
      "SIGTERM",
    ]);
    expect(await endingOf("stopped")).toMatchObject({ how: "left" });
  });

  test("when the application is killed, so is what it left, and the command says that it exited", async () => {
    const { server, pids, survivors } = await serving("crashed");
    process.kill(pids[0], "SIGKILL");
    expect([(await server.exited).code, survivors()]).toEqual([137, []]);
    const listing = tenure("nodes");
    await listing.exited;
    expect(listing.stdout).toMatch(/crashed +exited on SIGKILL/);
  });

  test("when it is killed itself, no process is left", async () => {
    const { server, survivors } = await serving("killed");
    await server.stop("SIGKILL");
    await until("the application to go", () => survivors().length === 0);
    expect(server.stdout).toContain("SIGTERM");
  });

  test.for([
    ["a bad pattern", ["--key", "/rooms/:id"], ["true"], 2, /--key.*must have :key/],
    ["a bad address", ["--advertise", "0.0.0.0"], ["true"], 2, /peers can reach/],
    ["a missing command", [], ["no-such-program"], 127, /"no-such-program": it was not found/],
    ["an application that ends at once", [], ["sh", "-c", "echo broken >&2; exit 9"], 9, /broken/],
    [
      "an application that never listens",
      ["--start-timeout", "200ms"],
      ["sleep", "60"],
      5,
      /not listening on 127.0.0.1:\d+/,
    ],
    [
      "options that cannot work",
      ["--ttl", "2s"],
      [process.execPath, "-e", APP.replace(/const stray.*/, "const stray = {}")],
      2,
      /ttlMs must be at least/,
    ],
  ])("%s ends it, with the cause", async ([, flags, command, code, why]) => {
    const server = serve(flags, ...command);
    expect([(await server.exited).code, server.stderr]).toEqual([code, expect.stringMatching(why)]);
  });

  test.runIf(process.platform === "linux")(
    "an application that answers beyond its own address is refused",
    async () => {
      const listen =
        'const listen = (host, then) => require("node:http").createServer().listen(process.env.PORT, host, then);';
      const command = [process.execPath, "-e", `${listen} listen("127.0.0.2", () => listen(process.env.HOST))`];
      const server = serve([], ...command);
      expect([(await server.exited).code, server.stderr]).toEqual([2, expect.stringContaining("--allow-exposed")]);
      await serve(["--allow-exposed"], ...command).printed(/serving on/);
    },
  );

  test("a port in use ends it before the application starts", async () => {
    const { port } = await listen(createServer());
    const server = serve(["--port", String(port)], "echo", "started");
    expect([(await server.exited).code, server.stdout, server.stderr]).toEqual([
      1,
      "",
      expect.stringContaining("it is in use"),
    ]);
  });
});

describe("supervise", () => {
  const joining = (nodeId, url = stack.url) =>
    `"${process.execPath}" "${bundled("test/serve/joining-process.ts")}" ${url} ${nodeId}`;
  const supervise = (script) => tenure("supervise", "--", "sh", "-c", script);
  const pidOf = async (supervisor) => Number((await supervisor.printed(/joined as (\d+)/))[1]);

  test.for([
    ["SIGKILL", 137, { signal: "SIGKILL" }],
    ["SIGUSR2", 3, { status: 3 }],
  ])("after %s, the child's epoch has ended, and its status is passed on", async ([signal, code, exit]) => {
    const supervisor = supervise(`exec ${joining(signal)}`);
    const pid = await pidOf(supervisor);
    if (signal === "SIGKILL") process.kill(pid, signal);
    else supervisor.signal(signal);
    expect([(await supervisor.exited).code, supervisor.stderr, await endingOf(signal)]).toMatchObject([
      code,
      "",
      { how: "exited", exit },
    ]);
  });

  test("it ends no epoch of a process that has outlived the command", async () => {
    const supervisor = supervise(`setsid ${joining("escaped")} & exec sleep 60`);
    const pid = await pidOf(supervisor);
    onTestFinished(() => process.kill(pid, "SIGKILL"));
    supervisor.signal("SIGTERM");
    await until("its warning", () => supervisor.stderr.includes("is still there"));
    expect(await endingOf("escaped")).toBeUndefined();
  });

  test("nor a namesake's, when the child joined another deployment", async () => {
    const [own, other] = [await startLocalStack(), await startLocalStack()];
    onTestFinished(() => Promise.all([own.close(), other.close()]));
    const namesake = await own.connect().join({ nodeId: "twin" });
    const supervisor = tenure("--url", own.url, "supervise", "--", "sh", "-c", `exec ${joining("twin", other.url)}`);
    process.kill(await pidOf(supervisor), "SIGKILL");
    await supervisor.exited;
    const states = await Promise.all(
      [own, other].map(async (each) => (await each.connect().call("getNode", { nodeId: "twin" })).node),
    );
    expect([states, supervisor.stderr]).toMatchObject([
      [{ state: "alive" }, { epoch: namesake.epoch }],
      expect.stringContaining("another deployment"),
    ]);
  });
});
