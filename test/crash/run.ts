/** Kills and freezes the owners of busy sessions, in turn, and then judges what their clients saw. */
import { type ChildProcess, spawn } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { createServer } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { startLocalStack } from "../../infra/local/stack.ts";
import { listenOnLoopback } from "../../infra/loopback/loopback.ts";
import { until } from "../support/until.ts";
import type { Verdict } from "./checker.ts";
import { Traffic } from "./traffic.ts";

const SERVERS = 3;
const HEARTBEAT_TIMEOUT_MS = 2000;
/** Each fault comes at a random moment within this time. */
const CALM_MS = 1000;

export interface CrashOptions {
  /** A shell command that runs a server. server.ts says what that must do. */
  command: string;
  faults: number;
  sessions: number;
  onFault?(line: string): void;
}

export interface CrashReport extends Verdict {
  seen: Traffic["seen"];
  /** What the servers wrote to standard error. */
  stderr: string;
}

interface Server {
  nodeId: string;
  url: string;
  child: ChildProcess;
}

/** It reaches all that the command has started. */
function signal({ pid }: ChildProcess, name: NodeJS.Signals): void {
  try {
    if (pid !== undefined) process.kill(-pid, name);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ESRCH") throw error;
  }
}

async function freeUrl(): Promise<string> {
  const server = createServer();
  const url = await listenOnLoopback(server, 0);
  await once(server.close(), "close");
  return url;
}

async function get(url: string): Promise<string | undefined> {
  const reply = await fetch(url, { signal: AbortSignal.timeout(30_000) }).catch(() => undefined);
  const body = await reply?.text().catch(() => undefined);
  return reply?.ok ? body : undefined;
}

class Servers {
  stderr = "";
  private readonly children = new Set<ChildProcess>();

  constructor(
    private readonly command: string,
    private readonly tenureUrl: string,
  ) {}

  async start(nodeId: string): Promise<Server> {
    const url = await freeUrl();
    const settings = { NODE_ID: nodeId, PORT: new URL(url).port, HEARTBEAT_TIMEOUT_MS: String(HEARTBEAT_TIMEOUT_MS) };
    const env = { ...process.env, ...settings, TENURE_URL: this.tenureUrl };
    const child = spawn(this.command, { shell: true, detached: true, env, stdio: ["ignore", "ignore", "pipe"] });
    child.stderr.on("data", (text) => (this.stderr += text));
    this.children.add(child);
    await until(`${nodeId} to be ready`, async () => {
      this.requireNoExit();
      return (await get(`${url}/health`)) !== undefined;
    });
    return { nodeId, url, child };
  }

  requireNoExit(): void {
    if ([...this.children].some(({ exitCode, signalCode }) => (exitCode ?? signalCode) !== null))
      throw new Error(`a server ended by itself:\n${this.stderr}`);
  }

  kill(child: ChildProcess): void {
    this.children.delete(child);
    signal(child, "SIGKILL");
  }

  readonly killAll = (): void => {
    for (const child of this.children) this.kill(child);
  };
}

export async function runCrashes({ command, faults, sessions, onFault }: CrashOptions): Promise<CrashReport> {
  const stack = await startLocalStack();
  const tenure = stack.connect();
  const servers = new Servers(command, stack.url);
  const keys = Array.from({ length: sessions }, (_, index) => `ledger-${index}`);
  const traffic = new Traffic(keys);
  function carriesOn(): Promise<unknown> {
    const from = performance.now();
    return until("a new write to every session", () => {
      servers.requireNoExit();
      return traffic.hasWrittenSince(from);
    });
  }

  process.once("exit", servers.killAll);
  try {
    const fleet = await Promise.all(Array.from({ length: SERVERS }, (_, index) => servers.start(`first-${index}`)));
    for (const place of fleet.keys()) traffic.begin(() => fleet[place].url);
    const placeOfOwner = async (key: string): Promise<number> => {
      const owner = (await tenure.retrieveRecord(key))?.owner;
      return fleet.findIndex(({ nodeId }) => nodeId === owner?.nodeId);
    };

    for (let fault = 0; fault < faults; fault++) {
      await carriesOn();
      await sleep(randomInt(CALM_MS));
      const key = keys[randomInt(sessions)];
      const place = await placeOfOwner(key);
      const { nodeId, child } = fleet[place];
      const isKill = fault % 2 === 0;
      onFault?.(`${fault + 1}: ${isKill ? "killing" : "freezing"} ${nodeId}, which owns ${key}`);
      if (isKill) {
        servers.kill(child);
        // Every other one comes back under its old ID, as a restarted service would.
        fleet[place] = await servers.start(fault % 4 === 0 ? `new-${fault}` : nodeId);
      } else {
        signal(child, "SIGSTOP");
        // It wakes to requests that it has yet to answer, for sessions that have gone on without it.
        await until(`${key} to be adopted`, async () => (await placeOfOwner(key)) !== place);
        await carriesOn();
        signal(child, "SIGCONT");
      }
    }
    await carriesOn();

    // The logs must come from storage, and not from the memory of a server that wrote them.
    servers.killAll();
    await traffic.stop();
    await stack.skip(2 * HEARTBEAT_TIMEOUT_MS);
    const { url } = await servers.start("last");
    const total: Verdict = { lost: 0, torn: 0, stale: 0 };
    for (const [key, history] of traffic.histories) {
      const verdict = history.judge(JSON.parse(await until(`${key}'s log`, () => get(`${url}/sessions/${key}/log`))));
      for (const kind of ["lost", "torn", "stale"] as const) total[kind] += verdict[kind];
    }
    return { ...total, seen: traffic.seen, stderr: servers.stderr };
  } catch (cause) {
    throw new Error(`the run broke down. The servers' last words:\n${servers.stderr.slice(-2000)}`, { cause });
  } finally {
    process.off("exit", servers.killAll);
    servers.killAll();
    await traffic.stop();
    await stack.close();
  }
}
