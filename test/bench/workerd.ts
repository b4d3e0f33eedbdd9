/** A Durable Object with SQLite, in Cloudflare's own runtime, on loopback and with no way out. */
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import type { Readable } from "node:stream";
import { installPeers } from "./install-peers.ts";

const WORKER = `
export class Counter {
  constructor(state) {
    this.values = state.storage.kv;
  }

  fetch(request) {
    const count = (this.values.get("count") ?? 0) + 1;
    this.values.put("count", count);
    this.values.put("last", "request " + count);
    return new Response(count + " served");
  }
}

export default {
  fetch: (request, { counters }) => counters.get(counters.idFromName(request.headers.get("x-session"))).fetch(request),
};
`;

const CONFIG = `
using Workerd = import "/workerd/workerd.capnp";
const config :Workerd.Config = (
  services = [
    (name = "main", worker = (
      modules = [(name = "worker.js", esModule = embed "worker.js")],
      compatibilityDate = "2025-10-01",
      durableObjectNamespaces = [(className = "Counter", uniqueKey = "counters", enableSql = true)],
      durableObjectStorage = (localDisk = "disk"),
      bindings = [(name = "counters", durableObjectNamespace = "Counter")],
    )),
    (name = "disk", disk = (path = "data", writable = true)),
    (name = "internet", network = (allow = [])),
  ],
  sockets = [(name = "http", address = "127.0.0.1:0", http = (), service = "main")],
);
`;

/** Its database is in a new folder under `parent`. */
export async function withWorkerd<T>(parent: string, work: (url: string) => Promise<T>): Promise<T> {
  const program = createRequire(join(installPeers(), "package.json"))("workerd").default;
  const cwd = mkdtempSync(join(parent, "tenure-workerd-"));
  mkdirSync(join(cwd, "data"));
  writeFileSync(join(cwd, "worker.js"), WORKER);
  writeFileSync(join(cwd, "config.capnp"), CONFIG);
  const child = spawn(program, ["serve", "config.capnp", "--control-fd=3"], {
    cwd,
    stdio: ["ignore", "ignore", "inherit", "pipe"],
  });
  const exited = once(child, "exit");
  try {
    const [listening] = await once(child.stdio[3] as Readable, "data", { signal: AbortSignal.timeout(30_000) });
    return await work(`http://127.0.0.1:${JSON.parse(String(listening)).port}`);
  } finally {
    child.kill("SIGKILL");
    await exited;
    rmSync(cwd, { recursive: true });
  }
}
