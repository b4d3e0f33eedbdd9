import { readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { projectRoot } from "../infra/stack-synthesis.ts";

// The SDK drops a version of Node in a minor release, and its packages take each other's newest. No range can hold it back.
test("the package carries its own AWS SDK, every part of which runs on the oldest Node that it claims", () => {
  const { packages } = JSON.parse(readFileSync(join(projectRoot, "package-lock.json"), "utf8"));
  const oldestOf = ({ engines }) => Number(/^>=(\d+)/.exec(engines.node)[1]);
  const sdk = Object.keys(packages).filter((path) => /\/@(aws-sdk|smithy)\//.test(path) && !packages[path].dev);
  expect(sdk).toContain("node_modules/@aws-sdk/core");
  expect(sdk.filter((path) => !packages[path].inBundle)).toEqual([]);
  expect(sdk.filter((path) => oldestOf(packages[path]) > oldestOf(packages[""]))).toEqual([]);
});
