import { execFile } from "node:child_process";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { build } from "esbuild";
import { expect, test } from "vitest";
import { startLocalStack } from "../../infra/local/stack.ts";

const root = fileURLToPath(new URL("../../", import.meta.url));

function bundle(entry: string) {
  return build({
    absWorkingDir: root,
    entryPoints: [`shared/client/${entry}`],
    bundle: true,
    packages: "external",
    external: ["#aws"],
    platform: "node",
    format: "esm",
    metafile: true,
    write: false,
  });
}

const entries = ["index.ts", "lambda.ts"];

test.for(entries)("%s imports only the contract, the runtime and a few packages", async (entry) => {
  const { inputs } = (await bundle(entry)).metafile;
  expect(Object.keys(inputs).filter((file) => !/^shared\/(client|contract|runtime)\//.test(file))).toEqual([]);
  const packages = Object.values(inputs)
    .flatMap(({ imports }) => imports)
    .filter(({ external, kind, path }) => external && kind === "import-statement" && !/^(node:|\.)/.test(path));
  expect(new Set(packages.map(({ path }) => path))).toEqual(new Set(["aws4fetch", "lru-cache", "zod/mini"]));
});

test.for(entries)(
  "from %s, a call on loopback loads no AWS package, and so looks for no credentials",
  async (entry, { onTestFinished }) => {
    const stack = await startLocalStack();
    onTestFinished(() => stack.close());
    const asModule = (code: string) => `data:text/javascript,${encodeURIComponent(code)}`;
    const hook = asModule(`export function resolve(name, context, next) {
    if (/^(#aws|@aws|@smithy|aws-cdk|constructs)/.test(name)) throw new Error("loaded " + name);
    return next(name, context);
  }`);
    const register = asModule(`import { register } from "node:module"; register(${JSON.stringify(hook)});`);
    const running = promisify(execFile)(process.execPath, ["--import", register, "--input-type=module"], {
      cwd: root,
      env: { ...process.env, TENURE_URL: stack.url },
      timeout: 50_000,
    });
    const options = entry === "lambda.ts" ? "{ endpoint: process.env.TENURE_URL }" : "";
    running.child.stdin?.end(
      `${(await bundle(entry)).outputFiles[0]?.text}\nconsole.log(String((await connect(${options}).createRecord("k")).ok));`,
    );
    expect((await running).stdout).toBe("true\n");
  },
);
