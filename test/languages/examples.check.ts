/** The examples in other languages, behind `tenure serve`, as their first lines say to run them. */
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { startLocalStack } from "../../infra/local/stack.ts";
import { bundled } from "../support/bundles.ts";
import { TestProcess, until } from "../support/processes.ts";
import { python } from "./python.ts";

const bin = bundled("infra/tools/cli/main.ts");

async function pairOf(path: string, runner: string[]) {
  const source = readFileSync(path, "utf8");
  const flags = /tenure serve --port 8080 (.*) -- /.exec(source)[1].replaceAll("'", "").split(" ");
  const stack = await startLocalStack();
  onTestFinished(() => stack.close());
  async function start() {
    const command = ["sh", "-c", 'echo "application $$"; exec "$@"', "sh", ...runner, path];
    const server = new TestProcess(process.execPath, [
      bin,
      "--url",
      stack.url,
      "serve",
      "--port",
      "0",
      ...flags,
      "--",
      ...command,
    ]);
    const [, pid, url] = await server.printed(/application (\d+)\n.*serving on (\S+)/s);
    return { url, crash: () => [process.kill(Number(pid), "SIGKILL"), server.exited][1] };
  }
  expect(source.trimEnd().split("\n").length).toBeLessThan(60);
  return [...(await Promise.all([start(), start()])), stack.connect()];
}

const post = async (url: string, body?: string) => (await fetch(url, { method: "POST", body })).json();

test("Python: lines reach sockets through a peer, and outlast a kill", async () => {
  const [a, b] = await pairOf("examples/python/rooms.py", [python]);
  expect(await post(`${a.url}/rooms/caf%C3%A9`, "één")).toEqual({ number: 1, text: "één" });
  const socket = new WebSocket(`${b.url}/rooms/caf%c3%a9`).on("error", () => {});
  await once(socket, "open");
  const heard = [];
  socket.on("message", (line) => heard.push(JSON.parse(line).number)).send("two");
  await Promise.all(Array.from({ length: 8 }, (_, n) => post(`${[a, b][n % 2].url}/rooms/caf%C3%A9`, "more")));
  await until("every line", () => heard.length === 9);
  await a.crash();
  const lines = await (await fetch(`${b.url}/rooms/caf%C3%A9`)).json();
  expect([heard, lines.length]).toEqual([[2, 3, 4, 5, 6, 7, 8, 9, 10], 10]);
});

test("Python: a silent room is ended by its timer, though its server has died", async () => {
  const [a, , tenure] = await pairOf("examples/python/rooms.py", ["env", "SILENCE_MS=1500", python]);
  expect(await post(`${a.url}/rooms/quiet`, "hello")).toMatchObject({ number: 1 });
  await a.crash();
  await until("the room to end", async () => (await tenure.retrieveRecord("quiet")) === null);
});

test("Java: overlapping requests each count once, and the count outlasts a kill", async () => {
  const [a, b] = await pairOf("examples/java/Counter.java", ["java", "-XX:TieredStopAtLevel=1"]);
  await post(`${a.url}/counters/%22c%22`);
  const counts = await Promise.all(Array.from({ length: 10 }, (_, n) => post(`${[a, b][n % 2].url}/counters/%22c%22`)));
  await a.crash();
  expect([counts.sort((x, y) => x - y), await post(`${b.url}/counters/%22c%22`)]).toEqual([
    [2, 3, 4, 5, 6, 7, 8, 9, 10, 11],
    12,
  ]);
});

test("the README's Python is the example's own", () => {
  const [, shown] = /```python\n(.*?)```/s.exec(readFileSync("README.md", "utf8"));
  const example = readFileSync("examples/python/rooms.py", "utf8");
  expect(shown.split("\n").filter((line) => !example.includes(line))).toEqual([]);
});
