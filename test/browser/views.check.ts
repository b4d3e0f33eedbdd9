/** What the page shows, and how it fails. */
import { expect, test } from "vitest";
import { mapConcurrently } from "../../shared/runtime/concurrency.ts";
import { always, everything, hang, throttle } from "../support/wire.ts";
import { times } from "../support/world.ts";
import { browserForFile, deployment, picture, sees } from "./browser.ts";

const open = browserForFile();
const HOSTILE = '<img src=x onerror="document.title=1">\u202e/../?#&';
const LONG_MS = 600_000;
const hangs = ({ signal }) => new Promise((resolve) => signal.addEventListener("abort", resolve));

/** A fleet that has had a death, a departure and some moves, and holds one of everything. */
async function furnish({ tenure }) {
  const join = (nodeId, zone) =>
    tenure.join({
      nodeId,
      uris: [`http://${nodeId}:8080`],
      labels: { zone, version: "1.4" },
      heartbeatTimeoutMs: 6000,
    });
  const [a, b, c] = [await join("edge-1", "north"), await join("edge-2", "south"), await join("edge-3", "north")];
  const { node: dead } = await tenure.call("joinCluster", { nodeId: "edge-0", heartbeatTimeoutMs: 100 });
  const content = { additionalKeys: ["sip:alice@example.com"], attributes: { state: "ringing" } };
  await tenure.createRecord("call-7", { node: dead, ...content });
  await (await join("edge-4", "south")).leave();
  await expect.poll(async () => (await a.claimRecord("call-7")).owned).toBe(true);
  await a.transferRecords(["call-7"], "edge-2", { reason: "rebalanced" });
  await mapConcurrently(times(90, String), 8, (index) =>
    [a, a, a, b, b, c][Number(index) % 6].holdRecord(`room-${index}`),
  );
  await b.singletons.register({ id: "scheduler", activate() {}, deactivate() {} });
  await a.partitions("orders", 4, { activate() {}, deactivate() {} });
  await a.takeLease("nightly-report");
  await c.cordon();
  for (const holder of ["worker-1", "worker-2", "worker-3"]) {
    tenure
      .semaphore("exports", { limit: 2 })
      .withPermit({ holder }, hangs)
      .catch(() => {});
    tenure.withLease("nightly-report", { fair: true, holder }, hangs).catch(() => {});
  }
  await expect.poll(async () => (await tenure.call("getNode", { nodeId: "edge-1" })).node.load?.records).toBe(45);
}

test("every view opens at its own address, in both themes and at both widths, with nothing cut off", async () => {
  const made = await deployment("--allow-actions");
  await furnish(made);
  const views = {
    fleet: ["/", /was fenced by edge-1/],
    node: ["/node?id=edge-1", /^room-/],
    "dead-node": ["/node?id=edge-0", /Epoch \d+: fenced by edge-1/],
    partitions: ["/node?id=edge-1&tab=partitions", "orders:3"],
    leases: ["/leases", "2 of 2 permits"],
    lease: ["/lease?name=nightly-report", "worker-3"],
    semaphore: ["/lease?name=exports", "waiting"],
    record: ["/record?key=call-7", "its owner had more than its share"],
    search: ["/search?q=sip:alice@example.com", "call-7"],
    sessions: ["/sessions", "There are no kept sessions"],
    empty: ["/?cluster=other", "This cluster has no nodes"],
  };
  const page = await open(made.url);
  const backgrounds = new Set();
  for (const [name, [path, text]] of Object.entries(views)) {
    await page.goto(new URL(path, made.url).href);
    await sees(page, text);
    for (const colorScheme of ["light", "dark"] as const) {
      for (const width of [1200, 375]) {
        await page.emulateMedia({ colorScheme });
        await page.setViewportSize({ width, height: 700 });
        expect(await page.evaluate("document.documentElement.scrollWidth"), `${name} at ${width}`).toBe(width);
        backgrounds.add(await page.evaluate("getComputedStyle(document.body).backgroundColor"));
        await picture(page, `${name}-${colorScheme}-${width}`);
      }
    }
  }
  expect(backgrounds.size).toBe(2);
}, 120_000);

test("by keyboard alone: from a search to a session's history, to its node, and back", async () => {
  const made = await deployment();
  await furnish(made);
  const page = await open(made.url);
  await sees(page, "Joins, leaves and fences");
  expect(page.url()).not.toContain("secret");
  async function follow(text: string) {
    await page.getByRole("link", { name: text, exact: true }).first().waitFor();
    for (let tabs = 0; (await page.evaluate("document.activeElement.textContent")) !== text; tabs++) {
      expect(tabs, `reaching ${text}`).toBeLessThan(120);
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press("Enter");
  }
  await page.keyboard.press("/");
  await page.keyboard.type(" sip:alice@example.com \n");
  await follow("call-7");
  await sees(page, "Why it moved");
  expect(await page.locator(".events strong").allTextContents()).toEqual(["rebalanced", "adopted"]);
  expect(await page.getByRole("button").count(), "it is read-only").toBe(0);
  await follow("edge-1");
  await sees(page, "45 sessions");
  await follow("Partitions");
  await sees(page, "orders:0");
  await page.goBack();
  await page.goBack();
  await sees(page, "Why it moved");
});

test("stored text stays text, and only a web address is a link", async () => {
  const { tenure, at } = await deployment();
  const uris = ["javascript:alert(1)", " JaVaScRiPt:alert(1)", "data:text/html,x", "sip:a", "https://a.example.test/"];
  const { node } = await tenure.call("joinCluster", {
    nodeId: HOSTILE,
    uris,
    labels: { [HOSTILE]: HOSTILE },
    heartbeatTimeoutMs: LONG_MS,
  });
  await tenure.createRecord(HOSTILE, { node, attributes: { [HOSTILE]: HOSTILE } });
  const page = await open(at("/"));
  await page.getByRole("cell").getByRole("link").click();
  await page.getByRole("cell").getByRole("link").click();
  await sees(page, "No move is recorded");
  expect(await page.locator("h1 bdi").textContent()).toBe(HOSTILE.replace("\u202e", "\\u202e"));
  expect(await page.locator("main img").count()).toBe(0);
  expect(await page.locator('main a:not([href^="/"])').allTextContents()).toEqual(["https://a.example.test/"]);
});

test("when the service is down it says so, marks what it shows as old, and recovers by itself", async () => {
  const { tenure, wire, ui, at } = await deployment();
  await tenure.call("joinCluster", { nodeId: "before", heartbeatTimeoutMs: LONG_MS });
  wire.inject(everything, hang);
  const page = await open(at("/"));
  await page.getByRole("status", { name: "Loading" }).waitFor();
  await picture(page, "loading");
  await sees(page, "Nothing is wrong");
  wire.inject(everything, throttle, always);
  await sees(page, "What you see is old");
  expect(await page.locator(".old").getByText("before").count()).toBeGreaterThan(0);
  await picture(page, "down");
  await tenure.call("joinCluster", { nodeId: "after", heartbeatTimeoutMs: LONG_MS });
  wire.heal();
  await sees(page, "after");
  expect(await page.getByRole("alert").count()).toBe(0);
  await ui.stop("SIGINT");
  await sees(page, "The dashboard is not running");
});

test("without its secret the page says how to get in, and shows nothing", async () => {
  const { url, wire } = await deployment();
  const page = await open(new URL(url).origin);
  await sees(page, "This page needs its secret");
  await picture(page, "no-secret");
  expect(wire.calls).toEqual([]);
  await page.goto(url);
  await sees(page, "This cluster has no nodes");
});

test("with 1,000 nodes the trouble comes first, a look is a few calls, and a hidden tab makes none", async () => {
  const { tenure, wire, at } = await deployment();
  await mapConcurrently(
    times(999, (index) => index),
    16,
    async (index) => {
      const { node } = await tenure.call("joinCluster", {
        nodeId: `n${index}`,
        heartbeatTimeoutMs: LONG_MS,
        labels: { rack: `r${index % 10}` },
      });
      if (process.env.SCREENSHOTS)
        await tenure.call("heartbeat", { node, load: { records: 300 + ((index * 37) % 200) } });
    },
  );
  await tenure.call("joinCluster", { nodeId: "silent", heartbeatTimeoutMs: 100 });
  const page = await open(at("/"));
  await sees(page, "has been silent");
  await picture(page, "large");
  expect(await page.locator("tbody tr").first().textContent()).toContain("silent");
  await sees(page, "1 to 50 of 1,000");
  await page.getByRole("searchbox", { name: /Filter/ }).pressSequentially("rack=r7");
  await page.getByRole("link", { name: "Next" }).click();
  await sees(page, "51 to 100 of 100");
  expect(page.url()).toContain("filter=rack%3Dr7&page=2");

  // The server says how long to rest after each look, and reads nothing sooner.
  const calls = wire.calls.length;
  const { ageMs, againInMs } = await (await page.waitForResponse(/api\/fleet/)).json();
  expect(ageMs + againInMs).toBeGreaterThanOrEqual(1500);
  expect(wire.calls.length - calls).toBeLessThanOrEqual(3);

  await page.clock.install();
  await page.reload();
  await sees(page, "51 to 100 of 100");
  const setHidden = (value: boolean) =>
    page.evaluate(`Object.defineProperty(document, "hidden", { value: ${value}, configurable: true });
      document.dispatchEvent(new Event("visibilitychange"))`);
  await setHidden(true);
  await page.evaluate(
    "window.asked = 0; const real = fetch; window.fetch = (...given) => (window.asked++, real(...given)); 0",
  );
  await page.clock.runFor(20_000);
  expect(await page.evaluate("window.asked")).toBe(0);
  await setHidden(false);
  await expect.poll(() => page.evaluate("window.asked")).toBeGreaterThan(0);
}, 120_000);
