/** Each release, built from git history with its own locked dependencies. The builds are kept for the next run. */
import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

export const currentRoot = fileURLToPath(new URL("../..", import.meta.url));

/** Loads an entry point, such as `tenure/local`, as a user of that build would. */
const loaderOf = (root: string) => (name: string) => createRequire(join(root, "package.json"))(name);
export const current = loaderOf(currentRoot);

export const releases = Object.entries({ "1.0": "e9a29c3", "1.1": "23da57d" }).map(([format, commit]) => {
  const releaseRoot = join(tmpdir(), `tenure-release-${commit}`);
  return { format, commit, releaseRoot, released: loaderOf(releaseRoot) };
});

export function setup() {
  execFileSync("npm", ["run", "--silent", "build"], { cwd: currentRoot, stdio: "inherit" });
  for (const release of releases) buildRelease(release);
}

export function buildRelease({ commit, releaseRoot: cwd }: (typeof releases)[number]) {
  const marker = join(cwd, "built");
  if (existsSync(marker)) return;
  rmSync(cwd, { recursive: true, force: true });
  mkdirSync(cwd);
  const input = execFileSync("git", ["archive", commit], { cwd: currentRoot, maxBuffer: 2 ** 26 });
  execFileSync("tar", ["-x"], { cwd, input });
  execFileSync("npm", ["ci", "--no-audit", "--no-fund", "--prefer-offline"], { cwd, stdio: "inherit" });
  writeFileSync(marker, "");
}
