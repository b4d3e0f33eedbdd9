import { once } from "node:events";
import { expect, test } from "vitest";
import { WebSocket } from "ws";
import { until } from "../support/until.ts";
import { serversOf } from "./servers.ts";

test("the room server keeps the latest lines that anybody heard through kill -9", async () => {
  const { start, kill } = await serversOf("examples/rooms/server.ts");
  const [owner, peer] = await Promise.all([start("a"), start("b")]);
  const say = async ({ url }, body: string) => (await fetch(`${url}/rooms/hall`, { method: "POST", body })).json();
  expect(await say(owner, "first")).toEqual({ number: 1, text: "first" });

  const heard = [];
  const socket = new WebSocket(`${peer.url}/rooms/hall`).on("error", () => {});
  await once(
    socket.on("message", (data) => heard.push(JSON.parse(String(data)))),
    "open",
  );
  for (let line = 0; line < 30; line++) socket.send(`line ${line}`);
  await until("every line", () => heard.length === 30);
  await kill(owner, peer);

  const heir = await start("c");
  expect(await (await fetch(`${heir.url}/rooms/hall`)).json()).toEqual(heard.slice(-20));
  expect(await say(heir, "last")).toEqual({ number: 32, text: "last" });
});
