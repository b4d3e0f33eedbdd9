/** Bundles the page from its sources, so a checkout never serves a stale one. The package has prebuilt.ts instead. */
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

/** Each file that the page loads, by its name. */
export async function pageFiles(): Promise<Record<string, string>> {
  const { build } = await import("esbuild");
  const folder = fileURLToPath(new URL("page", import.meta.url));
  const licence = join(dirname(createRequire(import.meta.url).resolve("preact/package.json")), "LICENSE");
  const { outputFiles } = await build({
    entryPoints: ["index.html", "icon.svg", "page.css", "main.tsx"].map((name) => join(folder, name)),
    outdir: folder,
    write: false,
    bundle: true,
    minify: true,
    format: "esm",
    target: "es2022",
    loader: { ".html": "copy", ".svg": "copy" },
    banner: { js: `/*! This file includes Preact.\n${readFileSync(licence, "utf8")}*/` },
  });
  return Object.fromEntries(outputFiles.map(({ path, text }) => [basename(path), text]));
}
