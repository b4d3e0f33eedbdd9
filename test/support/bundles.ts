/** Programs and functions, each bundled once in a run, when it is first asked for. Under tsx a start costs eight times the CPU. */
import { existsSync, mkdtempSync, renameSync } from "node:fs";
import { join, relative } from "node:path";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";
import { inject } from "vitest";
import * as fromSource from "../../infra/cdk/bundle.ts";

const root = fileURLToPath(new URL("../..", import.meta.url));

/** Workers may race to make one folder. None sees it half made, and the first to finish wins. */
function madeOnce(name: string, fill: (folder: string) => void): string {
  const folder = join(inject("bundles"), name.replaceAll("/", "-"));
  if (existsSync(folder)) return folder;
  const draft = mkdtempSync(`${folder}-`);
  fill(draft);
  try {
    renameSync(draft, folder);
  } catch (error) {
    if (!existsSync(folder)) throw error;
  }
  return folder;
}

/** The path of a file that plain Node runs. `script` is a URL, or a path from the project's root. */
export function bundled(script: URL | string): string {
  const source = script instanceof URL ? relative(root, fileURLToPath(script)) : script;
  const folder = madeOnce(source, (outdir) =>
    buildSync({
      absWorkingDir: root,
      entryPoints: { main: source },
      outdir,
      outExtension: { ".js": ".mjs" },
      bundle: true,
      splitting: true,
      platform: "node",
      format: "esm",
      mainFields: ["module", "main"],
      // These find files of their own at run time.
      external: ["dynalite", "esbuild", "level"],
      // So does the dashboard, which looks for its page beside its source.
      define: { "import.meta.url": JSON.stringify(new URL("../../infra/tools/ui/assets.ts", import.meta.url)) },
      banner: { js: `const require = process.getBuiltinModule("node:module").createRequire(import.meta.url);` },
    }),
  );
  return join(folder, "main.mjs");
}

/** vitest.config.ts gives this to the construct. `npm run synth`, which has its own test, bundles afresh. */
export const bundleFolder: typeof fromSource.bundleFolder = (name) =>
  join(
    madeOnce(name, (outdir) => fromSource.bundleFolder(name, outdir)),
    "bundles",
    name,
  );
