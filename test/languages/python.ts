import { spawnSync } from "node:child_process";

const hasPackages = (program: string) =>
  spawnSync(program, ["-c", "import fastapi, httpx, uvicorn, websockets"]).status === 0;

/** The one that PYTHON names, or the one on the PATH, or the one that Debian's packages are for. */
export const python = [process.env.PYTHON ?? "python3", "/usr/bin/python3"].find(hasPackages);
if (!python) throw new Error("no Python has the example's packages: pip install -r examples/python/requirements.txt");
