/** The folder that bundles.ts fills. It lasts for one run, so nothing in it is ever stale. */
import { mkdirSync, mkdtempSync, rmSync } from "node:fs";
import { join } from "node:path";
import type { TestProject } from "vitest/node";

declare module "vitest" {
  interface ProvidedContext {
    bundles: string;
  }
}

export default function setup(project: TestProject): () => void {
  // Beneath node_modules, so that a bundle finds the packages that it leaves out.
  const cache = join(project.config.root, "node_modules/.cache");
  mkdirSync(cache, { recursive: true });
  const folder = mkdtempSync(join(cache, "bundles-"));
  const fresh = () => project.provide("bundles", mkdtempSync(join(folder, "run-")));
  fresh();
  project.onTestsRerun(fresh);
  return () => rmSync(folder, { recursive: true, force: true });
}
