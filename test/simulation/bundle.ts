import { mkdirSync, mkdtempSync, readFileSync, rmSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { build } from "esbuild";
import type { Guard } from "./guard.ts";

const root = fileURLToPath(new URL("../..", import.meta.url));
// Beneath node_modules, so that the bundle finds the packages.
mkdirSync(join(root, "node_modules/.cache"), { recursive: true });
const folder = mkdtempSync(join(root, "node_modules/.cache/simulation-"));
process.once("exit", () => rmSync(folder, { recursive: true }));

/** The worker as one file, with any edits made to the product on the way. The sources are not touched. */
export async function bundleWorker(edits: Guard["edits"] = []) {
  const outfile = join(folder, "worker.mjs");
  const edit = ({ path }: { path: string }) => {
    let contents = readFileSync(path, "utf8");
    for (const [file, find, replacement] of edits.filter(([file]) => path === join(root, "shared", file))) {
      const places = contents.split(find).length - 1;
      if (places !== 1) throw new Error(`${file} has this in ${places} places, where an edit needs one: ${find}`);
      contents = contents.replace(find, replacement);
    }
    return { contents, loader: "ts" as const };
  };
  await build({
    entryPoints: [fileURLToPath(new URL("worker.ts", import.meta.url))],
    outfile,
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
    logLevel: "error",
    plugins: [{ name: "edit", setup: (plugin) => plugin.onLoad({ filter: /\.ts$/ }, edit) }],
  });
  return outfile;
}
