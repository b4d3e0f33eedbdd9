/** A Python with the example's packages, in an environment of its own that is made once. */
import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";

const requirements = fileURLToPath(new URL("../../examples/python/requirements.txt", import.meta.url));
const version = createHash("sha256").update(readFileSync(requirements)).digest("hex").slice(0, 8);
const folder = fileURLToPath(new URL(`../../node_modules/.cache/tenure-python-${version}`, import.meta.url));

export const python = `${folder}/bin/python`;

export function setup(): void {
  if (existsSync(`${folder}/ready`)) return;
  execFileSync("python3", ["-m", "venv", "--clear", folder]);
  execFileSync(python, [
    "-m",
    "pip",
    "install",
    "--quiet",
    "--retries",
    "1",
    "--disable-pip-version-check",
    "-r",
    requirements,
  ]);
  writeFileSync(`${folder}/ready`, "");
}
