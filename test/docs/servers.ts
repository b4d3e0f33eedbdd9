/** An example's server as real processes, on a stack whose time a test can skip. */
import { onTestFinished } from "vitest";
import { startLocalStack } from "../../infra/local/stack.ts";
import { defaults } from "../../shared/contract/limits.ts";
import { bundled } from "../support/bundles.ts";
import { TestProcess } from "../support/processes.ts";

export async function serversOf(example: string) {
  const stack = await startLocalStack();
  onTestFinished(() => stack.close());

  async function start(name: string) {
    const server = new TestProcess("env", [`TENURE_URL=${stack.url}`, process.execPath, bundled(example), name]);
    const [url] = await server.printed(/^http:\S+(?=\n)/m);
    return Object.assign(server, { url });
  }

  /** Kills them all, and lets their deadlines pass. */
  async function kill(...servers: TestProcess[]): Promise<void> {
    await Promise.all(servers.map((server) => server.stop("SIGKILL")));
    await stack.skip(defaults.heartbeatTimeoutMs + 2 * defaults.clockSkewMs);
  }

  return { stack, tenure: stack.connect(), start, kill };
}
