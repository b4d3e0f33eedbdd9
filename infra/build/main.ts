/**
 * Builds the package into dist/, beneath the working folder. `npm ci` runs this too, since `prepare` is the only
 * script that an install from git is sure to run. So it leaves the checking of types to `npm run typecheck`.
 */
import { execFileSync } from "node:child_process";
import { renameSync, rmSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { fileURLToPath } from "node:url";
import { functionNames } from "../../shared/contract/operation.ts";
import { bundleFolder } from "../cdk/bundle.ts";
import { pageFiles } from "../tools/ui/assets.ts";
import { buildSdkForBundlers } from "./bundler-sdk.ts";
import { buildCommonJs } from "./commonjs.ts";

const tsc = fileURLToPath(new URL("bin/tsc", import.meta.resolve("typescript/package.json")));
const project = fileURLToPath(new URL("../../tsconfig.build.json", import.meta.url));
const dist = resolve("dist");
const cdk = join(dist, "infra", "cdk");

rmSync(dist, { recursive: true, force: true });
// Module by module: the entry points share classes and symbols, which bundles of their own would duplicate.
execFileSync(process.execPath, [tsc, "--project", project, "--outDir", dist], { stdio: "inherit" });
for (const name of functionNames) bundleFolder(name, dist);
renameSync(join(cdk, "prebuilt.js"), join(cdk, "bundle.js"));
rmSync(join(cdk, "prebuilt.d.ts"));

const ui = join(dist, "infra", "tools", "ui");
writeFileSync(join(ui, "page.json"), JSON.stringify(await pageFiles()));
renameSync(join(ui, "prebuilt.js"), join(ui, "assets.js"));

buildSdkForBundlers(dist);
buildCommonJs(dist);
