import { setTimeout as sleep } from "node:timers/promises";
import { HocuspocusProvider, HocuspocusProviderWebsocket } from "@hocuspocus/provider";
import { expect, onTestFinished, test } from "vitest";
import { WebSocket } from "ws";
import { limits } from "../../shared/contract/limits.ts";
import { until } from "../support/until.ts";
import { serversOf } from "./servers.ts";

const EXAMPLE = "examples/editor/server.ts";

/** Hocuspocus stops listening before it closes a socket that is still connecting. A browser ignores the error that follows. */
class BrowserSocket extends WebSocket {
  constructor(url: string) {
    super(url);
    this.on("error", () => {});
  }
}

function connectTo({ url }: { url: string }, name = "notes") {
  const socket = new HocuspocusProviderWebsocket({
    url: `${url.replace("http", "ws")}/documents/notes`,
    WebSocketPolyfill: BrowserSocket,
    delay: 50,
    minDelay: 50,
  });
  const provider = new HocuspocusProvider({ websocketProvider: socket, name });
  provider.attach();
  function close(): void {
    provider.destroy();
    socket.destroy();
    // A reconnection that it had already timed would outlive the test.
    socket.connect = async () => {};
  }
  onTestFinished(close);
  const text = provider.document.getText();
  return { provider, close, type: (words: string) => text.insert(text.length, words), read: () => text.toString() };
}

async function open(server: { url: string }) {
  const editor = connectTo(server);
  await until("the document", () => editor.provider.isSynced && !editor.provider.hasUnsyncedChanges);
  return editor;
}

test("the editor compacts its updates, and has all that was typed after kill -9", async () => {
  const { tenure, start, kill } = await serversOf(EXAMPLE);
  const [owner, peer] = await Promise.all([start("a"), start("b")]);
  const editors = [await open(owner), await open(peer)];
  const lines = Array.from({ length: 300 }, (_, line) => `${line} `.padEnd(100, "."));
  for (const [at, line] of lines.entries()) editors[at % 2].type(line);
  await until("both to have it all", () => editors.every(({ read }) => read().length === 100 * lines.length));
  const seen = editors[0].read();
  // They would otherwise give the next server whatever it lacked.
  for (const { close } of editors) close();
  await kill(owner, peer);

  const stored = await tenure.readStorage("document:notes");
  expect(stored.get("snapshot")).toBeInstanceOf(Uint8Array);
  expect(stored.entries("update:").length).toBeGreaterThan(0);
  expect(stored.entries("update:").length).toBeLessThan(lines.length / 2);
  expect((await open(await start("c"))).read()).toBe(seen);
});

test("the editor neither shows nor confirms an edit until it is stored, and keeps it through a drain", async () => {
  const { stack, start } = await serversOf(EXAMPLE);
  const [owner, peer] = await Promise.all([start("a"), start("b")]);
  const [writer, reader] = [await open(owner), await open(peer)];

  const endOutage = stack.startOutage();
  writer.type("held");
  await sleep(300);
  expect([reader.read(), writer.provider.hasUnsyncedChanges]).toEqual(["", true]);
  endOutage();
  await until("the edit", () => reader.read() === "held" && !writer.provider.hasUnsyncedChanges);

  writer.close();
  expect([await owner.stop("SIGTERM"), owner.stderr]).toEqual([{ code: 0, signal: null }, ""]);
  const newcomer = await open(peer);
  newcomer.type(" and moved");
  await until("the reader to connect again", () => reader.read() === "held and moved");

  const stranger = connectTo(peer, "another");
  const reason = await new Promise((resolve) => stranger.provider.on("authenticationFailed", resolve));
  expect(reason).toEqual({ reason: "the name must be the one in the URL" });
});

test("an edit that storage has no room for is neither shown nor confirmed, and the document goes on", async () => {
  const server = await (await serversOf(EXAMPLE)).start("a");
  const [writer, reader] = [await open(server), await open(server)];
  const filesOf = ({ provider }) => provider.document.getMap("files");
  filesOf(writer).set("film", new Uint8Array(limits.storageBytes));
  await until("the refusal", () => server.stderr.includes("TOO_LARGE"));
  expect(writer.provider.hasUnsyncedChanges).toBe(true);
  writer.close();

  const newcomer = await open(server);
  newcomer.type("smaller");
  await until("the reader to connect again", () => reader.read() === "smaller");
  expect([reader, newcomer].map((editor) => filesOf(editor).size)).toEqual([0, 0]);
});
