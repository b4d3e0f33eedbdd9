/**
 * For Node, a bundler takes the AWS SDK's CommonJS build, whose `require` of Node's own modules fails in an ES bundle.
 * So the package has a copy of the SDK's ES build, of the parts that the client uses. Only a bundler is led to it, by the
 * `module` condition. Node itself loads the SDK that is installed.
 */
import { copyFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";

const COMPILED = "./shared/client/transport/aws.js";

export function buildSdkForBundlers(dist: string): void {
  const outdir = join(dist, "sdk");
  buildSync({
    entryPoints: [join(dist, COMPILED)],
    outdir,
    bundle: true,
    splitting: true,
    minify: true,
    platform: "node",
    format: "esm",
    mainFields: ["module", "main"],
  });
  const licence = new URL("LICENSE", import.meta.resolve("@aws-sdk/core/package.json"));
  copyFileSync(fileURLToPath(licence), join(outdir, "LICENSE"));
  // It is nearer to the compiled modules than the project's own, whose `#aws` is the source.
  const manifest = { type: "module", imports: { "#aws": { module: "./sdk/aws.js", default: COMPILED } } };
  writeFileSync(join(dist, "package.json"), JSON.stringify(manifest, null, 2));
}
