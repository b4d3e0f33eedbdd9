import { execFile } from "node:child_process";
import { copyFileSync, existsSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { isBuiltin } from "node:module";
import { join } from "node:path";
import { promisify } from "node:util";
import { build } from "esbuild";
import { beforeAll, expect, test } from "vitest";
import { startLocalStack } from "../../infra/local/stack.ts";
import { functionNames } from "../../shared/contract/operation.ts";
import { environmentFor } from "../../shared/server/handler/environment.ts";
import { projectRoot, scratchFolder } from "../infra/stack-synthesis.ts";

const built = scratchFolder();
const elsewhere = scratchFolder();
const manifest = JSON.parse(readFileSync(join(projectRoot, "package.json"), "utf8"));
const node = async (...args) => (await promisify(execFile)(process.execPath, args, { cwd: built })).stdout;

beforeAll(async () => {
  copyFileSync(join(projectRoot, "package.json"), join(built, "package.json"));
  symlinkSync(join(projectRoot, "node_modules"), join(built, "node_modules"));
  await node("--import", "tsx", join(projectRoot, "infra/build/main.ts"));
});

test("require loads every entry point, and the two clients share their classes", async () => {
  const program = `console.log(
    typeof require("tenure").connect,
    typeof require("tenure/lambda").connect,
    typeof require("tenure/http").routeSessions,
    typeof require("tenure/local").startLocalStack,
    typeof require("tenure/cdk").Tenure,
    String(require("tenure").TenureError === require("tenure/lambda").TenureError))`;
  expect(await node("-e", program)).toBe(`${"function ".repeat(5)}true\n`);
});

test("every entry point has declarations, where both old and new resolvers look", () => {
  const { "./package.json": _, ...entryPoints } = manifest.exports;
  for (const [name, entry] of Object.entries(entryPoints)) {
    const file = entry.default ?? entry;
    const declared = name === "." ? manifest.types : manifest.typesVersions["*"][name.slice(2)][0];
    expect(declared).toBe(file.replace(/js$/, "d.ts"));
    expect(existsSync(join(built, declared)), declared).toBe(true);
  }
});

test("with no `require` of ES modules, as under Jest, the CommonJS copy runs a stack", async () => {
  const program = `const { connect, TenureError } = require("tenure");
    require("tenure/local").startLocalStack().then(async (stack) => {
      const error = await require("tenure/lambda").connect({ endpoint: stack.url }).call("getNode", {}).catch((error) => error);
      console.log(require.resolve("tenure").slice(-4), error instanceof TenureError, (await connect({ url: stack.url }).createRecord("k")).ok);
      await stack.close();
    })`;
  expect(await node("--no-experimental-require-module", "-e", program)).toMatch(/^\.cjs .*true.* .*true.*\n$/);
});

test.for(["esm", "cjs"])(
  "a function that imports tenure/lambda bundles as %s, with no banner",
  async (format, { onTestFinished }) => {
    const stack = await startLocalStack();
    onTestFinished(() => stack.close());
    // The profile makes it load the credential chain, as a function on Lambda does.
    const contents = `import { connect } from "tenure/lambda";
    import * as http from "tenure";
    const options = { profile: "default", region: "us-east-1" };
    Promise.all([connect({ endpoint: "${stack.url}", ...options }), http.connect({ url: "${stack.url}", ...options })].map((each) => each.getDefaultTtl()))
      .then((all) => console.log(String(all)));`;
    const outfile = join(elsewhere, `function.${format === "esm" ? "mjs" : "cjs"}`);
    await build({ stdin: { contents, resolveDir: built }, outfile, bundle: true, platform: "node", format });
    const AWS_CONFIG_FILE = join(elsewhere, "config");
    writeFileSync(AWS_CONFIG_FILE, "[default]\naws_access_key_id = local\naws_secret_access_key = local\n");
    const { stdout } = await promisify(execFile)(process.execPath, [outfile], {
      env: { ...process.env, AWS_CONFIG_FILE },
    });
    expect(stdout).toBe("3600000,3600000\n");
  },
);

test("the command runs", async () => {
  expect(readFileSync(join(built, manifest.bin.tenure), "utf8")).toMatch(/^#!\/usr\/bin\/env node\n/);
  expect(await node(manifest.bin.tenure, "--help")).toContain("Usage: tenure");
});

test("the construct finds each handler already bundled", async () => {
  const program = `const { bundleFolder } = require("./dist/infra/cdk/bundle.js");
    for (const name of process.argv.slice(1)) console.log(typeof require(bundleFolder(name) + "/index.cjs").handler)`;
  const settings = environmentFor({
    tables: { records: "records", heartbeats: "beats" },
    defaultTtlMs: 1,
    clockSkewMs: 0,
  });
  const prelude = `Object.assign(process.env, ${JSON.stringify(settings)});`;
  expect(await node("-e", prelude + program, ...functionNames)).toBe("function\n".repeat(functionNames.length));
});

test("the shipped code imports the declared dependencies and peers, and no other package", () => {
  const modules = readdirSync(join(built, "dist"), { recursive: true }).filter((name) =>
    /(?<!^sdk\/.*)\.js$|all\.cjs$/.test(name),
  );
  const imported = modules
    .flatMap((name) => [
      ...readFileSync(join(built, "dist", name), "utf8").matchAll(
        /(?:from |import[ (]|require\()"([^.#"][^" ]*)"[;)]/g,
      ),
    ])
    .map(([, specifier]) => specifier)
    .filter((specifier) => !isBuiltin(specifier))
    .map((specifier) => /^(@[^/]+\/)?[^/]+/.exec(specifier)[0]);
  expect(new Set(imported)).toEqual(new Set(Object.keys({ ...manifest.dependencies, ...manifest.peerDependencies })));
});
