/** A program that was written against any release keeps working. */
import { execFile } from "node:child_process";
import { cpSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { promisify } from "node:util";
import { describe, expect, onTestFinished, test } from "vitest";
import { scratchFolder } from "../infra/stack-synthesis.ts";
import { current, currentRoot, releases } from "./release.ts";

/** The release's examples, in a project that has `packageRoot` installed as `tenure`. */
function projectWith(releaseRoot: string, packageRoot: string) {
  const cwd = scratchFolder();
  cpSync(join(releaseRoot, "examples"), cwd, { recursive: true });
  writeFileSync(join(cwd, "package.json"), '{"type":"module"}');
  const [, readmeProgram] = /```ts\n(.*?)```/s.exec(readFileSync(join(releaseRoot, "README.md"), "utf8"));
  writeFileSync(join(cwd, "readme.mts"), readmeProgram);
  mkdirSync(join(cwd, "node_modules"));
  symlinkSync(packageRoot, join(cwd, "node_modules/tenure"));
  for (const name of ["@aws-sdk", "@opentelemetry", "@types", "prom-client", "tsx", "typescript", "ws"])
    symlinkSync(join(currentRoot, "node_modules", name), join(cwd, "node_modules", name));
  return (args: string[], env = {}) =>
    promisify(execFile)(process.execPath, args, { cwd, env: { ...process.env, ...env }, timeout: 120_000 });
}

describe.each(releases)("release $format", ({ format, released, releaseRoot }) => {
  const examples = readdirSync(join(releaseRoot, "examples")).filter((name) => name.endsWith(".ts"));
  const onThisPackage = projectWith(releaseRoot, currentRoot);
  const onTheRelease = projectWith(releaseRoot, releaseRoot);

  describe.each([
    ["this client and this service", onThisPackage, current],
    ["the release's client and this service", onTheRelease, current],
  ])("on %s", (_, node, service) => {
    test.each(examples)("the release's %s prints what it says, or meets a change in the changelog", async (name) => {
      const stack = await service("tenure/local").startLocalStack();
      onTestFinished(() => stack.close());
      const [, promised] = readFileSync(join(releaseRoot, "examples", name), "utf8").split("// Prints:\n");
      const run = node(["--import", "tsx", name], { TENURE_URL: stack.url, DYNAMODB_ENDPOINT: stack.dynamodbEndpoint });
      // It hands a session to a node that runs none, where it would be stranded. The changelog has that refusal.
      if (name === "prometheus.ts" && node === onThisPackage)
        await expect(run).rejects.toThrow('node "b" does not run sessions such as "room-1"');
      else expect(await run).toEqual({ stdout: promised.replace(/^\/\/ ?/gm, ""), stderr: "" });
    });
  });

  // Release 1.0's demo and README give `routeSessions` a node. The changelog has their upgrade step.
  const usesSessions = format !== "1.0";

  test.runIf(usesSessions)("the release's demo runs on this package", async () => {
    expect(await onThisPackage(["--import", "tsx", "demo/main.ts"])).toMatchObject({
      stdout: expect.stringContaining("Every session carried on"),
      stderr: "",
    });
  });

  test("the release's examples and README still type-check", async () => {
    const flags = ["--noEmit", "--strict", "--skipLibCheck", "--module", "nodenext", "--types", "node"];
    const files = [
      ...examples,
      ...(usesSessions ? ["demo/main.ts", "demo/server.ts", "rooms/server.ts", "readme.mts"] : []),
    ];
    const checked = await onThisPackage(["node_modules/typescript/bin/tsc", ...flags, ...files]).catch(
      (error) => error,
    );
    expect({ stdout: checked.stdout, code: checked.code }).toEqual({ stdout: "" });
  });

  test.each(["tenure", "tenure/lambda", "tenure/http", "tenure/local", "tenure/cdk"])("%s has every export", (name) => {
    expect(Object.keys(current(name))).toEqual(expect.arrayContaining(Object.keys(released(name))));
  });

  test("every route of the release takes every field that it took, and needs no other", async () => {
    const [before, after] = await Promise.all(
      [released, current].map(async (load) => {
        const stack = await load("tenure/local").startLocalStack();
        onTestFinished(() => stack.close());
        return (await (await fetch(`${stack.url}/openapi.json`)).json()).paths;
      }),
    );
    const inputOf = (route) => route.post.requestBody.content["application/json"].schema;
    expect(Object.keys(before).length).toBeGreaterThanOrEqual(24);
    for (const [path, route] of Object.entries(before)) {
      expect(inputOf(after[path]).properties, path).toMatchObject(inputOf(route).properties);
      expect(inputOf(after[path]).required, path).toEqual(inputOf(route).required);
    }
  });
});
