/** Chromium, on the page that `tenure ui` serves, over a real stack. */
import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { type Browser, type BrowserContextOptions, chromium, type Page } from "playwright-core";
import { afterAll, expect, onTestFinished } from "vitest";
import { startLocalStack } from "../../infra/local/stack.ts";
import { connect } from "../../shared/client/index.ts";
import { spawnScript } from "../support/processes.ts";
import { Wire } from "../support/wire.ts";

const QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"];
/** Whatever the browser would ask of another host fails here, with no lookup. */
const LOOPBACK_ONLY = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1";

/** The shell takes a third of a whole browser's processor time. */
const FIND_BROWSER = "command -v chromium-headless-shell || command -v chromium || command -v google-chrome";

export function browserForFile() {
  let launched: Promise<Browser> | undefined;
  afterAll(async () => (await launched)?.close());

  /** The test fails if the page throws, breaks its policy, or asks another origin for anything. */
  return async function open(url: string, options: BrowserContextOptions = {}): Promise<Page> {
    const executablePath = process.env.CHROMIUM ?? execFileSync("sh", ["-c", FIND_BROWSER]).toString().trim();
    launched ??= chromium.launch({ executablePath, args: [...QUIET, LOOPBACK_ONLY] });
    const context = await (await launched).newContext({ viewport: { width: 1200, height: 800 }, ...options });
    const page = await context.newPage();
    const faults: string[] = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => /Content Security|Trusted/.test(message.text()) && faults.push(message.text()));
    page.on("request", (request) => request.url().startsWith(new URL(url).origin) || faults.push(request.url()));
    onTestFinished(async () => {
      await context.close();
      expect(faults).toEqual([]);
    });
    await page.goto(url);
    if (url.includes("#secret=")) await page.waitForFunction(() => localStorage.getItem("secret"));
    return page;
  };
}

/** `wire` is between the dashboard and the stack. `tenure` goes round it. */
export async function deployment(...flags: string[]) {
  const stack = await startLocalStack();
  const wire = await new Wire(stack.url).start();
  const tenure = connect({ url: stack.url });
  tenure.on("error", () => {});
  onTestFinished(async () => {
    for (const part of [tenure, wire, stack]) await part.close();
  });
  const ui = spawnScript(new URL("../../infra/tools/cli/main.ts", import.meta.url), [
    "ui",
    "--port",
    "0",
    "--url",
    wire.url,
    ...flags,
  ]);
  const [url] = await ui.printed(/http:\S+/);
  const at = (path: string) => new URL(path, url).href + new URL(url).hash;
  return { stack, wire, tenure, ui, url, at };
}

export const sees = (page: Page, text: string | RegExp) => page.getByText(text).first().waitFor();

export const rowsOf = (page: Page, card?: string) =>
  (card ? page.getByRole("region", { name: card, exact: true }) : page)
    .locator("tbody tr")
    .evaluateAll((rows) => rows.map((row) => [...row.children].map((cell) => cell.textContent.trim())));

export const firstColumn = async (page: Page, card?: string) => (await rowsOf(page, card)).map(([first]) => first);

/** Opens an action's dialog. */
export async function propose(page: Page, label: string) {
  await page
    .getByRole("button", { name: `${label}…`, exact: true })
    .first()
    .click();
  await sees(page, /^Now: /);
  return page.getByRole("dialog");
}

export async function confirm(page: Page, verb: string, outcome: string | RegExp) {
  const dialog = page.getByRole("dialog");
  await dialog.getByRole("button", { name: verb, exact: true }).click();
  await dialog.getByText(outcome).waitFor();
  await picture(page, `done-${verb}`);
  await page.keyboard.press("Escape");
}

/** A node that never beats again, and so reports only what is given here. */
export async function mute(tenure, nodeId: string, { load, ...input } = {}) {
  const { node } = await tenure.call("joinCluster", { nodeId, heartbeatTimeoutMs: 600_000, ...input });
  if (load) await tenure.call("heartbeat", { node, load });
  return node;
}

/** With `SCREENSHOTS` set to a folder, it keeps a picture there. */
export async function picture(page: Page, name: string) {
  if (process.env.SCREENSHOTS)
    await page.screenshot({ path: join(process.env.SCREENSHOTS, `${name}.png`), fullPage: true });
}
