/** The last commit, as a user meets it: installed into empty folders, far from this checkout's node_modules. */
import { execFile } from "node:child_process";
import { once } from "node:events";
import { cpSync, existsSync, mkdirSync, readdirSync, readFileSync, writeFileSync } from "node:fs";
import { createServer } from "node:net";
import { join } from "node:path";
import { promisify } from "node:util";
import { beforeAll, describe, expect, test } from "vitest";
import { functionNames } from "../../shared/contract/operation.ts";
import { browserForFile, sees } from "../browser/browser.ts";
import { projectRoot, resourcesOf, scratchFolder } from "../infra/stack-synthesis.ts";
import { TestProcess } from "../support/processes.ts";

const open = browserForFile();
const scratch = scratchFolder();
const clone = join(scratch, "clone");
const QUIET = ["--no-audit", "--no-fund", "--prefer-offline"];

async function runIn(cwd: string, command: string, ...args: string[]): Promise<string> {
  // tsc prints its errors to standard output, which execFile's message leaves out.
  const { stdout } = await promisify(execFile)(command, args, { cwd, timeout: 280_000 }).catch((error) => {
    throw new Error(`${error.message}${error.stdout}`);
  });
  return stdout;
}

async function freePort(): Promise<number> {
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  await once(server.close(), "close");
  return port;
}

async function tarball(): Promise<string> {
  await runIn(clone, "npm", "ci", ...QUIET);
  return join(clone, (await runIn(clone, "npm", "pack", "--silent")).trim());
}

beforeAll(() => runIn(scratch, "git", "clone", "--quiet", projectRoot, clone));

describe.each([
  ["npm pack", tarball],
  ["a git URL", async () => `git+file://${clone}`],
])("installed from %s", (name, source) => {
  const project = join(scratch, name.replaceAll(" ", "-"));
  const run = (command, ...args) => runIn(project, command, ...args);
  const start = (...command) => new TestProcess("sh", ["-c", 'cd "$0" && exec "$@"', project, ...command]);
  let packagesAtFirst: string[];

  async function tenureDev(): Promise<string> {
    const dev = start("npx", "--no-install", "tenure", "dev", "--port", "0");
    return (await dev.printed(/listening on (\S+)\n/))[1];
  }

  beforeAll(async () => {
    mkdirSync(project);
    writeFileSync(join(project, "package.json"), "{}");
    await run("npm", "install", ...QUIET, await source());
    packagesAtFirst = readdirSync(join(project, "node_modules"));

    const tools = [
      "tsx@4",
      "ts-node@10",
      "typescript@5.9",
      "typescript7@npm:typescript@7",
      "@types/node@20",
      "vitest@4",
      "jest@30",
    ];
    await run("npm", "install", ...QUIET, ...tools, "aws-cdk-lib@2", "constructs@10");
    cpSync(join(clone, "test/package/project"), project, { recursive: true });
    cpSync(join(clone, "examples/testing"), project, { recursive: true });
    const [, program] = /```ts\n(.*?)```/s.exec(readFileSync(join(clone, "README.md"), "utf8"));
    writeFileSync(join(project, "server.mts"), program);
  });

  test("it brings neither the CDK nor build tools, and holds only the build and its AWS SDK", () => {
    expect(
      packagesAtFirst.filter((each) =>
        /cdk|constructs|esbuild|typescript|tsx|preact|opentelemetry|prom-client/.test(each),
      ),
    ).toEqual([]);
    const held = (folder) => readdirSync(join(project, "node_modules/tenure", folder)).sort();
    expect(held(".")).toEqual(["README.md", "dist", "node_modules", "package.json"]);
    expect(
      held("node_modules").filter((each) => !/^(@aws|@smithy|bowser$|mnemonist$|obliterator$|tslib$)/.test(each)),
    ).toEqual([]);
  });

  test("on `tenure dev`, the README's program keeps its count through `kill -9` and Ctrl-C", async () => {
    const url = await tenureDev();
    async function server() {
      const port = await freePort();
      const running = start("env", `TENURE_URL=${url}`, "node", "--import", "tsx", "server.mts", String(port));
      await running.printed(/is ready/);
      const ask = async () => (await fetch(`http://127.0.0.1:${port}/room-1`)).text();
      return { id: `server-${port}`, running, ask };
    }
    const [first, second] = [await server(), await server()];

    expect(await first.ask()).toBe(`${first.id} counts 1\n`);
    expect(await second.ask()).toBe(`${first.id} counts 2\n`);
    await first.running.stop("SIGKILL");
    expect(await second.ask()).toBe(`${second.id} counts 3\n`);
    const third = await server();
    expect(await second.running.stop("SIGINT")).toEqual({ code: 0, signal: null });
    expect(await third.ask()).toBe(`${third.id} counts 4\n`);
  });

  test("`aws lambda invoke` works against `tenure dev`", async () => {
    const url = await tenureDev();
    const event = { operation: "storeRecord", input: { primaryKey: "call-1" } };
    writeFileSync(join(project, "event.json"), JSON.stringify(event));
    // Versions 1 and 2 of the AWS command line read a fileb:// payload alike.
    const flags = ["--endpoint-url", url, "--region", "us-east-1", "--payload", "fileb://event.json"];
    await run("aws", "lambda", "invoke", "--function-name", "tenure-records", ...flags, "reply.json");
    const reply = JSON.parse(readFileSync(join(project, "reply.json"), "utf8"));
    expect(reply).toMatchObject({ ok: true, result: { record: { primaryKey: "call-1" } } });
  });

  test("`tenure run` gives a command its token", async () => {
    const tenure = ["npx", "--no-install", "tenure"];
    const job = ["run", "nightly", "--", "printenv", "TENURE_TOKEN"];
    expect(await run("env", `TENURE_URL=${await tenureDev()}`, ...tenure, ...job)).toMatch(/^\d+\n$/);
  });

  test("`tenure dev` serves the dashboard, already bundled", async () => {
    const dev = start("npx", "--no-install", "tenure", "dev", "--port", "0", "--data", "empty");
    const page = await open((await dev.printed(/dashboard is at (\S+)\n/))[1]);
    await sees(page, "This cluster has no nodes");
  });

  test.each([
    ["vitest", ["npx", "--no-install", "vitest", "run", "vitest.test.mjs"]],
    ["node:test", ["node", "--test", "node.test.mjs"]],
    ["Jest", ["npx", "--no-install", "jest", "jest.test.js"]],
  ])("the recipe for %s passes, and exits by itself", async (_, command) => {
    const runner = start(...command);
    const { code } = await runner.exited;
    const printed = runner.stdout + runner.stderr;
    expect({ code, printed }).toEqual({ code: 0, printed: expect.stringMatching(/1 passed|pass 1/) });
    expect(printed).not.toMatch(/did not exit/);
  });

  test("`tenure check` passes", async () => {
    expect(await run("env", `TENURE_URL=${await tenureDev()}`, "npx", "--no-install", "tenure", "check")).toContain(
      "passed",
    );
  });

  test("a CommonJS program runs a stack of its own", async () => {
    expect(await run("node", "--import", "tsx", "own-test.ts")).toBe("alice\n");
  });

  test.each([
    ["typescript", "nodenext", false],
    ["typescript", "commonjs", false],
    ["typescript7", "nodenext", false],
    ["typescript7", "nodenext", true],
  ])("the programs type-check on %s with module %s, skipLibCheck %s", async (compiler, module, skipLibCheck) => {
    const files = ["app.ts", "own-test.ts", ...(module === "nodenext" ? ["server.mts"] : [])];
    const usual = { strict: true, noEmit: true, esModuleInterop: true, target: "es2022", types: ["node"] };
    const compilerOptions = { ...usual, module, skipLibCheck };
    writeFileSync(join(project, "check.json"), JSON.stringify({ compilerOptions, files }));
    expect(await run("node", `node_modules/${compiler}/bin/tsc`, "--project", "check.json")).toBe("");
  });

  test.each([
    ["tsx", "nodenext"],
    ["ts-node", "commonjs"],
    ["ts-node", "nodenext"],
  ])("a CDK app synthesises under %s with module %s", async (runner, module) => {
    const compilerOptions = { strict: true, target: "es2022", skipLibCheck: true, module };
    writeFileSync(join(project, "tsconfig.json"), JSON.stringify({ compilerOptions }));
    const outdir = join(project, `${runner}-${module}.out`);
    await run("npx", "--no-install", runner, "app.ts", outdir);

    const template = JSON.parse(readFileSync(join(outdir, "Fleet.template.json"), "utf8"));
    const assets = resourcesOf(template, "AWS::Lambda::Function").map(({ Properties }) => Properties.Code.S3Key);
    const bundled = assets.filter((key) => existsSync(join(outdir, `asset.${key.replace(".zip", "")}`, "index.cjs")));
    expect(new Set(bundled).size).toBe(functionNames.length);
  });
});
