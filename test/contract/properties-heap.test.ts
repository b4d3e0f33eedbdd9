import { execFile } from "node:child_process";
import { promisify } from "node:util";
import { expect } from "vitest";
import { bundled } from "../support/bundles.ts";
import { test } from "../support/world.ts";

const script = bundled(new URL("properties-heap.ts", import.meta.url));

test("[scale] oversized and deeply nested input is refused within a heap of 256 MB", async ({ world }) => {
  const flags = ["--max-old-space-size=256"];
  const { stdout } = await promisify(execFile)(process.execPath, [...flags, script, world.proxy.endpoint], {
    timeout: 170_000,
  });
  const answers = stdout
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
  expect(answers).toHaveLength(38);
  for (const { shape, where, code, replyBytes } of answers) {
    expect(code, `${shape} in ${where}`).toMatch(/^(TOO_LARGE|INVALID_INPUT)$/);
    expect(replyBytes, `${shape} in ${where}`).toBeLessThan(1024);
  }
  expect(world.proxy.requests).toEqual([]);
}, 180_000);
