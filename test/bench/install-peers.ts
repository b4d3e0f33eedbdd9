import { execFileSync } from "node:child_process";
import { statSync } from "node:fs";
import { join } from "node:path";
import { projectRoot } from "./child.ts";

/** Installs the peers on first use and when they change, apart from the project's own packages, and returns their folder. */
export function installPeers(): string {
  const cwd = join(projectRoot, "test", "bench", "peers");
  // npm writes this file last, so an install that was cut short is done again.
  const installedAt = statSync(join(cwd, "node_modules", ".package-lock.json"), { throwIfNoEntry: false })?.mtimeMs;
  if ((installedAt ?? 0) < statSync(join(cwd, "package-lock.json")).mtimeMs) {
    execFileSync("npm", ["ci", "--ignore-scripts", "--no-audit", "--no-fund"], { cwd, stdio: ["ignore", 2, 2] });
  }
  return cwd;
}
