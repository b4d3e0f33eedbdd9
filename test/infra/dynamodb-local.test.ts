/** The launcher alone. Its downloads are stopped before they start, so nothing is fetched and no jar is run. */
import { spawnSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { temporaryFolder } from "../support/processes.ts";
import { projectRoot } from "./stack-synthesis.ts";

const NO_DOWNLOADS = `require("https").get = (url) => { throw new Error("would fetch " + url); };
  const fs = require("fs"), { existsSync } = fs;
  fs.existsSync = (path) => !String(path).endsWith(".jar") && existsSync(path);`;

test.for([
  [undefined, /needs Java 17 or later, and the PATH has none/],
  ["1.8.0_392", /needs Java 17 or later, and the PATH has Java 8/],
  ["17.0.9", /would fetch https:\/\/\w+\.cloudfront\.net\/v2\.x\/dynamodb_local_latest\.tar\.gz/],
] as const)("[slow] with Java %s", ([version, words]) => {
  const folder = temporaryFolder();
  const java = `#!/bin/sh\necho 'openjdk version "${version}"' >&2\n`;
  if (version) writeFileSync(join(folder, "java"), java, { mode: 0o755 });
  writeFileSync(join(folder, "guard.cjs"), NO_DOWNLOADS);
  const args = ["--require", join(folder, "guard.cjs"), "--import", "tsx", "test/support/dynamodb-local.ts"];
  const run = spawnSync(process.execPath, args, { cwd: projectRoot, env: { PATH: folder }, encoding: "utf8" });
  expect(run).toMatchObject({ status: 1, stderr: expect.stringMatching(words) });
});
