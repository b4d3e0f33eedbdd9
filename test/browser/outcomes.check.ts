/** An action is done to what the operator was shown, and the page says what came of it. */
import { expect, test } from "vitest";
import { counters } from "../support/counters.ts";
import { always, everything, loseReply, loseRequest } from "../support/wire.ts";
import { times } from "../support/world.ts";
import { browserForFile, confirm, deployment, mute, picture, propose, sees } from "./browser.ts";

const open = browserForFile();
const QUICK = { heartbeatTimeoutMs: 6000 };

test("Move offers only nodes that can run the session, and reports a move that an outage hid", async () => {
  const { tenure, wire, at } = await deployment("--allow-actions", "--timeout", "2s");
  const serve = async (nodeId, prefix) => counters(await tenure.join({ nodeId, ...QUICK }), { prefix });
  const [a, b] = [
    await serve("a", "room"),
    await serve("b", "room"),
    await serve("c", "call"),
    await mute(tenure, "d"),
  ];
  await a.add("room");
  const page = await open(at("/record?key=room"));
  const dialog = await propose(page, "Move");
  expect(await dialog.getByRole("option").allTextContents()).toEqual(["Choose a node", expect.stringMatching(/^b /)]);
  await dialog.getByRole("combobox").selectOption("b");
  wire.inject("askNode", (deliver) => deliver().finally(() => wire.inject(everything, loseRequest, always)));
  await dialog.getByRole("button", { name: "Move" }).click();
  await dialog.getByText(/Tenure is not answering: .* Looking again/).waitFor();
  await expect.poll(() => b.counts()).toEqual({ room: 1 });
  wire.heal();
  await dialog.getByText(/Moved 1 of 1 to "b"/).waitFor();
});

test("a lost reply is unknown and then known, and results outlast a double click, a closed dialog and a reload", async () => {
  const { tenure, wire, at } = await deployment("--allow-actions", "--timeout", "2s");
  await mute(tenure, "a");
  const page = await open(at("/node?id=a"));
  wire.inject("updateNode", loseReply(), always);
  const dialog = await propose(page, "Cordon");
  await dialog.getByRole("button", { name: "Cordon" }).dblclick();
  await dialog.getByText(/^Unknown: .*\(OUTCOME_UNKNOWN, request [\w-]+\)/).waitFor();
  await dialog.getByText("is now alive, cordoned").waitFor();
  await page.keyboard.press("Escape");

  wire.heal();
  wire.inject("evictNode", loseRequest, always);
  await propose(page, "Evict");
  await confirm(page, "Evict", "It goes on if you close this");
  await page.reload();
  const results = page.getByRole("region", { name: "Results" }).locator("summary");
  await expect
    .poll(() => results.allInnerTexts())
    .toEqual([
      expect.stringMatching(/^failed Evict a, in default \d\d:\d\d:\d\d\s+.*the change has not been made/),
      expect.stringMatching(/^done Cordon a, in default \d\d:\d\d:\d\d\s+"a" is now alive, cordoned/),
    ]);
  await picture(page, "results");
});

test("moving all of a node's sessions shows progress, and then every failure, with advice that fits", async () => {
  const { tenure, wire, at } = await deployment("--allow-actions");
  const node = await tenure.join({ nodeId: "a", ...QUICK });
  const [rooms, calls] = [counters(node, { prefix: "room" }), counters(node, { prefix: "call" })];
  counters(await tenure.join({ nodeId: "b", ...QUICK }), { prefix: "room" });
  await Promise.all(times(15, (index) => [rooms.add(`room-${index}`), calls.add(`call-${index}`)]).flat());
  const page = await open(at("/node?id=a"));
  const dialog = await propose(page, "Move all");
  await dialog.getByRole("combobox").selectOption("b");
  // One key stays out of sight, so the move cannot end before its progress has been seen.
  wire.inject(
    ({ input }) => input.primaryKey === "room-0",
    async (deliver) => {
      const reply = await deliver();
      return { ...reply, body: JSON.stringify({ ...JSON.parse(reply.body), record: stuck }) };
    },
    always,
  );
  const stuck = await tenure.retrieveRecord("room-0");
  await dialog.getByRole("button", { name: "Move" }).click();
  await dialog.getByText("14 of 30 moved, 15 failed").waitFor();
  wire.heal();
  await dialog.getByText(/Moved 15 of 30/).waitFor();
  await picture(page, "failures");
  expect(await dialog.getByRole("link", { name: /^call-/ }).count()).toBe(15);
  expect(await dialog.innerText()).not.toContain("--force");
});

test("a dialog that was left open says what has changed, and asks again", async () => {
  const { tenure, wire, at } = await deployment("--allow-actions");
  const first = await mute(tenure, "a");
  const page = await open(at("/node?id=a"));
  const dialog = await propose(page, "Evict");
  await tenure.call("leaveCluster", { node: first });
  const second = await mute(tenure, "a");
  await dialog.getByRole("button", { name: "Evict" }).click();
  await sees(page, `Before: It is alive, as epoch ${first.epoch}.`);
  await sees(page, `Now: It is alive, as epoch ${second.epoch}.`);
  await picture(page, "changed");
  expect(wire.operations()).not.toContain("evictNode");
  await confirm(page, "Evict", "is now alive, evicted");

  const take = async (holder) => (await tenure.call("acquireLease", { name: "job", holder, ttlMs: 600_000 })).lease;
  const { token } = await take("ann");
  await page.goto(new URL("/lease?name=job", page.url()).href);
  await propose(page, "Revoke");
  await tenure.call("releaseLease", { name: "job", token });
  await take("bob");
  await dialog.getByRole("button", { name: "Revoke" }).click();
  await sees(page, /^Now: "bob" holds it/);
  expect(wire.operations()).not.toContain("revokeLease");
});
