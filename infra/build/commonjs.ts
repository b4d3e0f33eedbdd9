/** A CommonJS copy of the client and the local stack, for loaders that cannot `require` an ES module, such as Jest's. */
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { buildSync } from "esbuild";

const entryPoints = {
  index: "shared/client/index.js",
  lambda: "shared/client/lambda.js",
  http: "shared/http/index.js",
  local: "infra/local/index.js",
};

/** One file, so that the entry points share their classes. Each is loaded only when it is asked for. */
export function buildCommonJs(dist: string): void {
  const folder = join(dist, "cjs");
  mkdirSync(folder);
  const loaders = Object.entries(entryPoints).map(([name, file]) => `exports.${name} = () => require("./${file}");`);
  buildSync({
    stdin: { contents: loaders.join("\n"), resolveDir: dist },
    absWorkingDir: dist,
    outfile: join(folder, "all.cjs"),
    bundle: true,
    packages: "external",
    platform: "node",
    // Without `module`, so that `#aws` is the installed SDK, and not the copy for bundlers.
    conditions: [],
    format: "cjs",
    supported: { "dynamic-import": false },
  });
  for (const name of Object.keys(entryPoints))
    writeFileSync(join(folder, `${name}.cjs`), `module.exports = require("./all.cjs").${name}();\n`);
}
