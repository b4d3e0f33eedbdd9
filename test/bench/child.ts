/** The bench's other processes, and calls to them. */
import { fork, spawn } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";
import { offlineEnvironment } from "../support/offline.ts";

export const projectRoot = fileURLToPath(new URL("../..", import.meta.url));
/** Beneath node_modules, so that what is compiled here finds the project's packages. */
export const scratch = join(projectRoot, "node_modules", ".cache", "tenure-bench");

export const offline = {
  ...offlineEnvironment,
  PATH: process.env.PATH,
  AWS_SDK_JS_SUPPRESS_MAINTENANCE_MODE_MESSAGE: "1",
};

type Methods = Record<string, (...args: never[]) => unknown>;

export interface Child<Api extends Methods> {
  call<Name extends keyof Api>(name: Name, ...args: Parameters<Api[Name]>): Promise<Awaited<ReturnType<Api[Name]>>>;
  /** As a crash would: it gets no chance to say anything. */
  kill(): void;
}

export class Children {
  private readonly stops: (() => Promise<unknown>)[] = [];
  private readonly compiled = new Set<string>();

  constructor(private readonly profileFolder?: string) {}

  /** Runs a file of processes/. Its standard output, and so its log and metrics, goes nowhere. */
  start<Api extends Methods>(name: string, env: Record<string, string> = {}): Child<Api> {
    const child = fork(this.compile(name), {
      execArgv: ["--expose-gc", ...this.profiling(name)],
      env: { ...offline, ...env },
      stdio: ["ignore", "ignore", "inherit", "ipc"],
    });
    const exited = once(child, "exit");
    const waiting = new Map<number, (reply: { result?: never; error?: string }) => void>();
    let calls = 0;
    child.on("message", (reply: { id: number }) => waiting.get(reply.id)?.(reply as object));
    void exited.then(([code, signal]) => {
      for (const answer of waiting.values()) answer({ error: `it ended with ${signal ?? code}` });
    });
    this.stops.push(() => {
      if (child.connected) child.disconnect();
      return exited;
    });
    return {
      kill: () => void child.kill("SIGKILL"),
      call: (method, ...args) =>
        new Promise((resolve, reject) => {
          const id = calls++;
          waiting.set(id, ({ result, error }) => {
            waiting.delete(id);
            if (error === undefined) resolve(result as never);
            else reject(new Error(`${String(method)} failed in the ${name} process: ${error}`));
          });
          child.send({ id, method, args }, (error) => error && reject(error));
        }),
    };
  }

  /** Runs the `tenure` command, and resolves to the first address that it, or its child, prints. */
  async tenure(...args: string[]): Promise<string> {
    const bin = this.compile("tenure", join("infra", "tools", "cli", "main.ts"));
    const argv = [...this.profiling("tenure"), bin, ...args];
    const child = spawn(process.execPath, argv, { env: offline, stdio: ["ignore", "pipe", "inherit"] });
    const exited = once(child, "exit");
    // A profile is written only by a process that ends by itself.
    this.stops.push(() => [child.kill(this.profileFolder ? "SIGTERM" : "SIGKILL"), exited][1] as Promise<unknown>);
    const [line] = await once(child.stdout, "data", { signal: AbortSignal.timeout(60_000) });
    return /http:\S+/.exec(String(line))?.[0] as string;
  }

  private profiling(name: string): string[] {
    if (!this.profileFolder) return [];
    return ["--cpu-prof", `--cpu-prof-dir=${this.profileFolder}`, `--cpu-prof-name=${name}-${Date.now()}.cpuprofile`];
  }

  /** Newest first, so that none outlives what it calls. */
  async stopAll(): Promise<void> {
    for (const stop of this.stops.splice(0).reverse()) await stop();
  }

  /** tsx would add a thread to the memory measured, and a step to each closure made. Users run neither. */
  compile(name: string, source = join("test", "bench", "processes", `${name}.ts`)): string {
    const outfile = join(scratch, `${name}.mjs`);
    if (this.compiled.has(name)) return outfile;
    const entryPoints = [join(projectRoot, source)];
    buildSync({ entryPoints, outfile, bundle: true, packages: "external", platform: "node", format: "esm" });
    this.compiled.add(name);
    return outfile;
  }
}
