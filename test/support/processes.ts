/** Real processes for tests. Each is killed when the test that started it ends, however it ends. */
import { type ChildProcess, spawn } from "node:child_process";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { onTestFinished } from "vitest";
import { bundled } from "./bundles.ts";
import { until } from "./until.ts";

export { until };

const PROJECT_ROOT = fileURLToPath(new URL("../..", import.meta.url));

export interface Exit {
  code: number | null;
  signal: NodeJS.Signals | null;
}

export class TestProcess {
  stdout = "";
  stderr = "";
  /** Resolves once the process has ended, and so has every descendant that shares its output. */
  readonly exited: Promise<Exit>;
  readonly child: ChildProcess;
  private hasExited = false;

  constructor(command: string, args: string[], options: { channel?: boolean } = {}) {
    // A process group of its own lets a signal reach what `npm` starts, as a terminal's would.
    this.child = spawn(command, args, {
      cwd: PROJECT_ROOT,
      detached: true,
      stdio: ["ignore", "pipe", "pipe", options.channel ? "ipc" : "ignore"],
      // The second is unset so that a test sees the output that a user would.
      env: {
        ...process.env,
        npm_config_update_notifier: "false",
        AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED: undefined,
      },
    });
    this.child.stdout?.setEncoding("utf8").on("data", (text) => (this.stdout += text));
    this.child.stderr?.setEncoding("utf8").on("data", (text) => (this.stderr += text));
    this.child.on("error", (error) => (this.stderr += error.message));
    this.exited = new Promise((resolve) =>
      this.child.once("close", (code, signal) => {
        this.hasExited = true;
        resolve({ code, signal });
      }),
    );
    onTestFinished(async () => void (await this.stop("SIGKILL")));
  }

  /** Signals the process and its descendants. */
  signal(signal: NodeJS.Signals): void {
    if (this.hasExited || this.child.pid === undefined) return;
    try {
      process.kill(-this.child.pid, signal);
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
    }
  }

  stop(signal: NodeJS.Signals): Promise<Exit> {
    this.signal(signal);
    return this.exited;
  }

  /** Waits for standard output to match. Fails at once, with the process's errors, if it ends first. */
  printed(pattern: RegExp): Promise<RegExpExecArray> {
    return until(`output that matches ${pattern}`, () => {
      const match = pattern.exec(this.stdout);
      if (!match && this.hasExited) throw new Error(`the process ended without printing ${pattern}:\n${this.stderr}`);
      return match;
    });
  }
}

/** Runs a TypeScript file in one Node process, with a channel for `child.send`. */
export function spawnScript(script: URL, args: string[] = []): TestProcess {
  return new TestProcess(process.execPath, [bundled(script), ...args], { channel: true });
}

/** `npm start` on a free port and a new data folder, unless `flags` say otherwise. */
export function spawnNpmStart(flags: string[] = []): TestProcess {
  return new TestProcess("npm", ["start", "--silent", "--", "--port", "0", "--data", temporaryFolder(), ...flags]);
}

/** The same program, for a test that is not about npm or its script. */
export function spawnStack(flags: string[] = []): TestProcess {
  const main = bundled("infra/local/main.ts");
  return new TestProcess(process.execPath, [main, "--port", "0", "--data", temporaryFolder(), ...flags]);
}

/** Resolves once the stack is ready for calls. */
export async function listening(stack: TestProcess): Promise<TestProcess & { url: string }> {
  const [, url = ""] = await stack.printed(/listening on (\S+)\n/);
  return Object.assign(stack, { url });
}

/** Removed when the test ends, after the processes that were started later have been killed. */
export function temporaryFolder(): string {
  const path = mkdtempSync(join(tmpdir(), "tenure-test-"));
  onTestFinished(() => rmSync(path, { recursive: true, force: true }));
  return path;
}
