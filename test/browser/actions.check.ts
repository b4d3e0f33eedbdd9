/** What the page does to real servers, and what it shows as they die. */
import { expect, test } from "vitest";
import { counters } from "../support/counters.ts";
import { TestProcess } from "../support/processes.ts";
import { times } from "../support/world.ts";
import { browserForFile, confirm, deployment, picture, sees } from "./browser.ts";

const open = browserForFile();
const QUICK = { heartbeatTimeoutMs: 4500 };

test("a move asks first, and is then a clean hand-over that the history shows", async () => {
  const { tenure, at } = await deployment("--allow-actions");
  const [a, b] = [
    counters(await tenure.join({ nodeId: "a", ...QUICK })),
    counters(await tenure.join({ nodeId: "b", ...QUICK })),
  ];
  await a.add("room");
  const page = await open(at("/record?key=room"));
  const ask = () => page.getByRole("button", { name: "Move…" }).click();
  await ask();
  await sees(page, "asked to finish its work, save, and hand over");
  await page.getByRole("button", { name: "Cancel" }).click();
  expect(a.counts()).toEqual({ room: 1 });
  await ask();
  await page.getByRole("combobox").selectOption("b");
  await picture(page, "ask-Move");
  await confirm(page, "Move", /Moved 1 of 1 to "b"/);
  await sees(page, "its owner was asked to hand it over");
  await expect.poll(() => b.counts()).toEqual({ room: 1 });
});

test("cordon, uncordon, revoke and evict each reach the server", async () => {
  const { tenure, at } = await deployment("--allow-actions");
  const node = await tenure.join({ nodeId: "a", ...QUICK });
  const lost = node
    .withLease("job", {}, ({ signal }) => new Promise((stop) => signal.addEventListener("abort", stop)))
    .catch((error) => error.code);
  const page = await open(at("/node?id=a&tab=leases"));
  const act = async (verb: string, outcome: string | RegExp) => {
    await page.getByRole("button", { name: `${verb}…`, exact: true }).click();
    await confirm(page, verb, outcome);
  };
  await act("Cordon", "is now alive, cordoned");
  await expect.poll(() => node.isCordoned).toBe(true);
  await act("Uncordon", /is now alive\.$/);
  await page.getByRole("link", { name: "job" }).click();
  await act("Revoke", "It has been given up.");
  expect(await lost).toBe("LEASE_LOST");
  await page.goBack();
  const fenced = new Promise((resolve) => node.once("fenced", resolve));
  await act("Evict", "evicted");
  await fenced;
  await sees(page, /Epoch \d+: evicted by/);
});

test("an action that is refused says why, and a node's sessions come in pages", async () => {
  const { tenure, at } = await deployment("--allow-actions");
  const { node } = await tenure.call("joinCluster", { nodeId: "deaf", heartbeatTimeoutMs: 600_000 });
  await tenure.call("acquireLease", { name: "job", holder: "deaf", node });
  await Promise.all(times(60, (index) => tenure.createRecord(`k${index}`, { node })));
  const page = await open(at("/lease?name=job"));
  await page.getByRole("button", { name: "Revoke…" }).click();
  await confirm(page, "Revoke", "evict that node first");
  await page.getByRole("link", { name: "deaf" }).first().click();
  await expect.poll(() => page.locator("tbody tr").count()).toBe(50);
  await page.getByRole("link", { name: "Next" }).click();
  await expect.poll(() => page.locator("tbody tr").count()).toBe(10);
});

test("in the demo, a server that is killed shows as trouble, and its sessions as adopted", async () => {
  const demo = new TestProcess(process.execPath, ["--import", "tsx", "examples/demo/main.ts", "--ui"]);
  const [, url] = await demo.printed(/Open (\S+)/);
  const page = await open(url);
  await sees(page, "40 sessions on 4 live nodes");
  await page.getByRole("link", { name: "edge-1" }).first().click();
  await page
    .getByRole("cell")
    .getByRole("link", { name: /^room-/ })
    .first()
    .click();
  await sees(page, "Why it moved");
  const [, pid] = await demo.printed(/edge-1 is running as process (\d+)/);
  process.kill(Number(pid), "SIGKILL");
  await sees(page, "its owner was dead");
  await page.getByRole("link", { name: "Fleet" }).click();
  await sees(page, /was fenced by edge-\d/);
  await sees(page, /40 sessions on \d live nodes/);
  await picture(page, "demo");
}, 120_000);
