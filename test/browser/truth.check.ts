/** The page says what is so, and no more than it knows. */
import { expect, test } from "vitest";
import { mapConcurrently } from "../../shared/runtime/concurrency.ts";
import { always, everything, throttle } from "../support/wire.ts";
import { times } from "../support/world.ts";
import { browserForFile, deployment, firstColumn, mute, picture, rowsOf, sees } from "./browser.ts";

const open = browserForFile();
const hangs = ({ signal }) => new Promise((resolve) => signal.addEventListener("abort", resolve));
const own = (tenure, node, keys, content = {}) =>
  mapConcurrently(keys, 8, (key) => tenure.createRecord(key, { node, ttlMs: 86_400_000, ...content }));

test("a crash and restart, a dead owner long ago, and a load of 100 to 1 are each called out", async () => {
  const { stack, tenure, at } = await deployment();
  await own(tenure, await mute(tenure, "dead", { heartbeatTimeoutMs: 60_000 }), ["orphan"]);
  await mute(tenure, "crashed", { heartbeatTimeoutMs: 60_000 });
  await stack.skip(20 * 60_000);
  await mute(tenure, "crashed");
  await mute(tenure, "busy", { load: { records: 100 } });
  await mute(tenure, "calm", { load: { records: 1 } });
  const page = await open(at("/"));
  await sees(page, "3 things to look at");
  await picture(page, "troubles");
  expect(await page.getByRole("region", { name: "What is wrong" }).getByRole("listitem").allInnerTexts()).toEqual([
    "dead died, and still owns 1 session that nobody is running, such as orphan",
    expect.stringMatching(/^crashed was replaced by a new run, \d+ s ago, with no drain. It has joined again.$/),
    "busy has 100 sessions, where the others have 1 on average.",
  ]);
});

test("a node that reports no load has its true count, in one order both ways, and going back keeps the place", async () => {
  const { tenure, at } = await deployment();
  const keys = times(250, (index) => `k${index}`);
  await own(tenure, await mute(tenure, "quiet"), keys);
  const page = await open(at("/"));
  await sees(page, "The load of 1 live node is not reported");
  expect(await page.getByText("0 sessions").count()).toBe(0);
  await page.getByRole("cell").getByRole("link").click();
  await sees(page, "It owns 250 sessions.");
  await sees(page, "not reported");
  for (const name of ["Next", "Next", "Previous"]) await page.getByRole("link", { name }).click();
  await expect.poll(() => firstColumn(page)).toEqual(keys.slice(50, 100));
  const link = page.getByRole("link", { name: "k90" });
  await link.scrollIntoViewIfNeeded();
  const scrolled = await page.evaluate("scrollY");
  await link.click();
  await sees(page, "Why it moved");
  await page.goBack();
  await expect.poll(() => page.evaluate("[document.activeElement.textContent, scrollY]")).toEqual(["k90", scrolled]);
  expect(scrolled).toBeGreaterThan(500);
});

test("the box, the page, the address and a dialog name one cluster, in full", async () => {
  const { tenure, at } = await deployment("--allow-actions", "--cluster", "mine");
  const long = "production-eu-west-2-voice-gateways-blue";
  await mute(tenure, "theirs", { cluster: long });
  await own(tenure, await mute(tenure, "ours", { cluster: "mine" }), ["key"]);
  const page = await open(at("/"));
  await sees(page, "ours");
  expect(new URL(page.url()).search).toBe("?cluster=mine");
  const box = page.getByRole("textbox", { name: "Cluster" });
  await box.fill(` ${long}`);
  await page.getByRole("heading", { name: /Fleet/ }).click();
  await page.getByRole("cell").getByRole("link", { name: "theirs" }).click();
  await page.getByRole("button", { name: "Cordon…" }).click();
  await sees(page, `In the cluster ${long}`);
  expect([await box.inputValue(), new URL(page.url()).searchParams.get("cluster")]).toEqual([long, long]);
  expect(await box.evaluate((input) => input.scrollWidth <= input.clientWidth)).toBe(true);
  await page.goto(new URL(`/record?key=key&cluster=${long}`, page.url()).href);
  await expect.poll(() => box.inputValue()).toBe("mine");
});

test("every term of a filter must match, a label or a state whole, and an outage is seen from far down", async () => {
  const { tenure, wire, at } = await deployment();
  await mute(tenure, "one", { labels: { zone: "a", version: "2.1" } });
  await mute(tenure, "two", { labels: { zone: "b", version: "2.10", tier: "latest", site: "New York" } });
  await mute(tenure, "three", { labels: { zone: "a" }, heartbeatTimeoutMs: 100 });
  for (const nodeId of times(40, (index) => `translate-${index}`)) await mute(tenure, nodeId);
  const page = await open(at("/"));
  await sees(page, "has been silent");
  await page.getByRole("link", { name: "translate-39" }).last().scrollIntoViewIfNeeded();
  wire.inject(everything, throttle, always);
  await sees(page, "What you see is old");
  const { y } = await page.getByRole("alert").boundingBox();
  expect([y >= 0 && y < 100, (await page.evaluate("scrollY")) > 800]).toEqual([true, true]);
  wire.heal();
  const filters = {
    "zone=a alive": "one",
    "version=2.1": "one",
    late: "three",
    " Zone = A,  late": "three",
    "site=New York": "two",
    'tw site="new york"': "two",
  };
  for (const [filter, nodeId] of Object.entries(filters)) {
    await page.getByRole("searchbox", { name: /Filter/ }).fill(filter);
    await expect.poll(() => firstColumn(page), filter).toEqual([nodeId]);
  }
});

test("a search gives the exact key first with its spaces seen, and a record shows all its keys and only known history", async () => {
  const { stack, tenure, at } = await deployment();
  const additionalKeys = times(30, (index) => `alias-${index}`);
  await own(tenure, await mute(tenure, "dead", { heartbeatTimeoutMs: 60_000 }), ["a  b", "a b", " a  b "]);
  await stack.skip(120_000);
  await tenure.storeRecord(" a  b ", { node: await mute(tenure, "next"), additionalKeys });
  const page = await open(at("/"));
  await page.getByRole("searchbox", { name: "Search" }).fill(" a  b ");
  await page.keyboard.press("Enter");
  await sees(page, "2 matches");
  const links = page.locator("tbody td:first-child a");
  expect(await links.allInnerTexts()).toEqual([" a  b ", "a  b"]);
  expect(await links.first().locator(".space").count()).toBe(3);
  await picture(page, "spaces");
  await links.first().click();
  await sees(page, "it was stored over");
  expect((await page.locator(".chip").allTextContents()).sort()).toEqual(additionalKeys.sort());
  expect(await page.locator("main").innerText()).not.toContain("live owner");
  await page.goto(new URL("/record?key=a+b", page.url()).href);
  await sees(page, "No move is recorded");
});

test("each lease has one true row, is found by its holder or its shown name, and names a late node", async () => {
  const { tenure, at } = await deployment("--allow-actions");
  const node = await mute(tenure, "edge");
  for (const name of ["fair", "plain", "both"]) await tenure.call("acquireLease", { name, holder: "ann", node });
  for (const index of times(60, String))
    await tenure.call("acquireLease", { name: `tenure:partition:orders:${index}`, holder: "edge", node });
  for (const waiting of [
    tenure.withLease("fair", { fair: true, holder: "bob" }, hangs),
    tenure.withLease("plain", { holder: "cy" }, hangs),
    tenure.semaphore("both", { limit: 2 }).withPermit({ holder: "dee" }, hangs),
  ])
    waiting.catch(() => {});
  const late = await mute(tenure, "slow");
  await tenure.call("acquireLease", { name: "stuck", holder: "eve", node: late });
  const page = await open(at("/leases"));
  await expect
    .poll(async () => (await rowsOf(page, "Leases and locks")).map((row) => row.toSpliced(3, 1).join("|")))
    .toEqual([
      "both|Lease|ann, on edge|not known",
      "both|Semaphore|1 of 2 permits|0",
      "fair|Fair lease|ann, on edge|1",
      "plain|Lease|ann, on edge|not known",
      "stuck|Lease|eve, on slow|not known",
    ]);
  for (const [holder, name] of [
    ["dee", "both"],
    ["bob", "fair"],
  ]) {
    await page.getByRole("searchbox", { name: /Filter/ }).fill(holder);
    await expect.poll(() => firstColumn(page)).toEqual([name]);
  }
  const visit = async (path, text) => {
    await page.goto(new URL(path, page.url()).href);
    await sees(page, text);
  };
  await visit("/search?q=fair", "1 match");
  expect(await rowsOf(page)).toEqual([["fair", "Fair lease", expect.stringMatching(/^ann, on edge +\(1 waiting\)$/)]]);
  await visit("/search?q=orders:57", "1 match");
  await visit("/search?q=orders", "60 matches");
  await visit("/lease?name=plain", "Those who wait for a plain lease cannot be seen");
  await visit("/lease?name=both", "Two things have this name");
  for (const width of [768, 830, 900]) {
    await page.setViewportSize({ width, height: 700 });
    const [token, button] = [
      await page.locator("td code").boundingBox(),
      await page.locator("td button").boundingBox(),
    ];
    expect(token.x + token.width, `at ${width}`).toBeLessThanOrEqual(button.x);
  }
});

test("a lease whose holder is late links to that node", async () => {
  const { stack, tenure, at } = await deployment();
  await tenure.call("acquireLease", { name: "job", holder: "eve", node: await mute(tenure, "slow") });
  await stack.skip(601_000);
  const page = await open(at("/lease?name=job"));
  await sees(page, "eve, unless it is taken");
  await page.getByRole("link", { name: "slow" }).click();
  await sees(page, "How its epochs ended");
});

test("an address with an old secret leaves the good one in place", async () => {
  const { url } = await deployment();
  const page = await open(url);
  await sees(page, "This cluster has no nodes");
  const other = await page.context().newPage();
  await other.goto(`${new URL(url).origin}/leases#secret=old`);
  await sees(other, "Nothing is held");
  await page.reload();
  await sees(page, "This cluster has no nodes");
});
