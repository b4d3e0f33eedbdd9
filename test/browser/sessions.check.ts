/** Finding durable sessions, looking inside them, and seeing their trouble. */
import { expect, test } from "vitest";
import { mapConcurrently } from "../../shared/runtime/concurrency.ts";
import { times } from "../support/world.ts";
import { browserForFile, confirm, deployment, firstColumn, picture, propose, rowsOf, sees } from "./browser.ts";

const open = browserForFile();
const QUICK = { heartbeatTimeoutMs: 6000 };

test("sessions are browsed by prefix, looked into without waking, and ended after asking", async () => {
  const { tenure, wire, at } = await deployment("--allow-actions");
  const sessions = (await tenure.join({ nodeId: "a", ...QUICK })).sessions({ onTimer() {} });
  const keys = times(120, (index) => `room:${String(index).padStart(3, "0")}`);
  await mapConcurrently([...keys.slice(2), "other"], 8, (primaryKey) => tenure.call("importSession", { primaryKey }));
  await sessions.run("room:000", ({ storage }) => storage.set("n", 1));
  await sessions.run("room:001", (session) => {
    session.storage.set("bids", { top: { by: "<b>ann</b>" } });
    session.storage.set("blob", new Uint8Array(3000));
    session.storage.set(
      "log",
      times(2000, (index) => `line ${index}`),
    );
    session.timers.set("close", { inMs: 3 * 3_600_000 });
    return session.release();
  });
  await expect.poll(async () => (await tenure.retrieveRecord("room:001")).idle).toBe(true);
  const page = await open(at("/sessions"));
  await page.getByRole("searchbox", { name: "Keys that begin with" }).pressSequentially("room:");
  for (const [name, first] of [
    ["Next", 50],
    ["Next", 100],
    ["Previous", 50],
    ["Previous", 0],
  ]) {
    await expect.poll(async () => (await firstColumn(page))[0]).toMatch(/^room/);
    await page.getByRole("link", { name }).click();
    await expect.poll(() => firstColumn(page)).toEqual(keys.slice(first, first + 50));
  }
  expect((await rowsOf(page)).slice(0, 2).map((row) => row.slice(1, 4))).toEqual([
    ["a", expect.stringMatching(/^\d+ B$/), ""],
    ["idle", expect.stringMatching(/^2\d\.\d KiB$/), "in 3 h"],
  ]);
  await picture(page, "sessions");
  await page.getByRole("link", { name: "room:001" }).click();
  await page.getByText("{1 field}").click();
  await page.getByText("top: {1 field}").click();
  await sees(page, '"<b>ann</b>"');
  expect((await rowsOf(page, "Storage")).slice(1)).toEqual([
    ["blob", "2.9 KiB", "bytes"],
    ["log", "22.4 KiB", "Show"],
  ]);
  expect(await rowsOf(page, "Timers")).toEqual([["close", "in 3 h"]]);
  await page.getByRole("button", { name: "Show" }).click();
  await page.getByText("[2,000 items]").click();
  await sees(page, "1,900 more items");
  await picture(page, "storage");
  expect([sessions.size, wire.operations().filter((name) => !/^(get|list|load|read|retrieve)/.test(name))]).toEqual([
    1,
    [],
  ]);
  await propose(page, "End");
  await confirm(page, "End", "It has ended.");
  await sees(page, "There is no such session");
});

test("sessions that cannot load or save, and timers that fail or that nobody rings, are called out", async () => {
  const { tenure, at } = await deployment();
  const fails = (key, message) => (session) => session.key === key && Promise.reject(new Error(message));
  const node = await tenure.join({ nodeId: "a", ...QUICK });
  node.on("error", () => {});
  const hooks = {
    onArrive: fails("r1", "no table"),
    onSave: fails("r2", "disk full"),
    onTimer: fails("r3", "mail is down"),
  };
  const sessions = node.sessions({ prefix: "r", idleMs: 1000, ...hooks });
  await sessions.run("r1", () => {}, { waitMs: 100 }).catch(() => {});
  await sessions.run("r2", () => {});
  await sessions.run("r3", ({ timers }) => timers.set("remind", { inMs: 0 }));
  await tenure.call("importSession", { primaryKey: "unrun", storage: { runs: [], tail: "AAAA", bytes: 1, dueAt: 1 } });
  const page = await open(at("/"));
  const wrongs = page.getByRole("region", { name: "What is wrong" }).getByRole("listitem");
  await expect
    .poll(async () => (await wrongs.allInnerTexts()).sort())
    .toEqual([
      "Timers are overdue in 1 session, such as unrun",
      expect.stringMatching(/^a could not load 1 session .* r1\s+onArrive .*no table/),
      expect.stringMatching(/^a could not save 1 session .* r2\s+onSave .*disk full/),
      expect.stringMatching(/^a had a timer fail in 1 session .* r3\s+onTimer for "remind" .*mail is down/),
    ]);
  await picture(page, "state-trouble");
  await page.getByRole("link", { name: "r3" }).click();
  await sees(page, "mail is down");
  await sees(page, "“remind” is overdue");
  await sees(page, "Its onTimer keeps failing");
  await picture(page, "failing-timer");
});
