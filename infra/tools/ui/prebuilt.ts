/** Takes the place of assets.ts in the package, where the page has been bundled already. */
import { readFile } from "node:fs/promises";

export async function pageFiles(): Promise<Record<string, string>> {
  return JSON.parse(await readFile(new URL("page.json", import.meta.url), "utf8"));
}
