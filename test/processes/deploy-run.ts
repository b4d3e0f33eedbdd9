/** Replaces each of three real room servers in turn, under HTTP and WebSocket traffic, and counts what clients saw. */
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { Agent, request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { WebSocket } from "ws";
import { mapConcurrently } from "../../shared/runtime/concurrency.ts";

const SERVER = fileURLToPath(new URL("saving-rooms-process.ts", import.meta.url));
/** Each room gets a request, and its socket a message, about this often. */
const EVERY_MS = 2000;
const PATIENCE_MS = 60_000;

/** Node's arguments for a server with that ID. It prints its URL first. */
type Program = (name: string) => string[];

export interface DeployReport {
  acknowledged: { requests: number; messages: number };
  /** Acknowledged lines whose number was given again, or that the room does not have at the end. */
  lost: number;
  failedRequests: string[];
  /** Of the requests that were sent while a server was stopping. */
  waitsMs: number[];
  /** What each stopped server exited with, and wrote to standard error. */
  exits: { code: number | null; stderr: string }[];
}

class Deploy {
  readonly report: DeployReport = {
    acknowledged: { requests: 0, messages: 0 },
    lost: 0,
    failedRequests: [],
    waitsMs: [],
    exits: [],
  };
  readonly children: ChildProcess[] = [];
  /** The servers that the load balancer uses. */
  readonly serving = new Map<string, { url: string; stop(signal: NodeJS.Signals): Promise<void> }>();
  readonly agent = new Agent({ keepAlive: true, timeout: 2000 });
  isOver = false;
  private isStopping = false;
  private readonly heard = new Map<string, Map<number, string>>();
  private turn = 0;
  private lines = 0;

  constructor(
    private readonly tenureUrl: string,
    private readonly program: Program,
  ) {}

  async start(name: string) {
    const env = { ...process.env, TENURE_URL: this.tenureUrl };
    const child = spawn(process.execPath, this.program(name), {
      env,
      stdio: ["ignore", "pipe", "pipe"],
    });
    this.children.push(child);
    const stderr = text(child.stderr);
    const [url] = await once(child.stdout, "data", { signal: AbortSignal.timeout(PATIENCE_MS) });
    const stop = async (signal: NodeJS.Signals) => {
      this.serving.delete(name);
      this.isStopping = true;
      child.kill(signal);
      const [code] = await once(child, "exit", { signal: AbortSignal.timeout(PATIENCE_MS) });
      this.isStopping = false;
      this.report.exits.push({ code, stderr: await stderr });
    };
    this.serving.set(name, { url: /http:\S+/.exec(String(url))?.[0] as string, stop });
  }

  /** One try, with no retry. */
  async post(room: string, turn?: number) {
    const [startedAt, isDuringStop] = [performance.now(), this.isStopping];
    try {
      this.hear(room, await this.send("POST", room, `request ${this.lines++}`, turn));
      this.report.acknowledged.requests++;
    } catch (error) {
      this.report.failedRequests.push(`${room}: ${error}`);
    }
    if (isDuringStop || this.isStopping) this.report.waitsMs.push(performance.now() - startedAt);
  }

  async keepPosting(room: string) {
    const posts = [];
    for (await sleep(Math.random() * EVERY_MS); !this.isOver; await sleep(EVERY_MS)) posts.push(this.post(room));
    await Promise.all(posts);
  }

  /** It connects again when it is closed, as a browser's code would. A line's echo is its acknowledgement. */
  async keepTalking(room: string) {
    for (await sleep(Math.random() * EVERY_MS); !this.isOver; await sleep(100)) {
      const socket = new WebSocket(this.nextUrl(room)).on("error", () => {});
      socket.on("message", (data) => {
        const line = JSON.parse(String(data));
        if (line.text.startsWith("message")) this.report.acknowledged.messages++;
        this.hear(room, line);
      });
      const say = () =>
        this.isOver ? socket.close() : socket.readyState === WebSocket.OPEN && socket.send(`message ${this.lines++}`);
      const timer = setInterval(say, EVERY_MS);
      await new Promise((resolve) => socket.once("open", say).once("close", resolve));
      clearInterval(timer);
    }
  }

  async checkEnd(room: string) {
    const last = (await this.send("GET", room)).at(-1)?.number ?? 0;
    this.report.lost += [...(this.heard.get(room)?.keys() ?? [])].filter((number) => number > last).length;
  }

  private hear(room: string, { number, text }: { number: number; text: string }) {
    const lines = this.heard.get(room) ?? new Map();
    if ((lines.get(number) ?? text) !== text) this.report.lost++;
    this.heard.set(room, lines.set(number, text));
  }

  private nextUrl(room: string, turn = this.turn++) {
    const servers = [...this.serving.values()];
    return `${servers[turn % servers.length].url}/rooms/${room}`;
  }

  private async send(method: string, room: string, body?: string, turn?: number) {
    const options = { method, agent: this.agent, signal: AbortSignal.timeout(PATIENCE_MS) };
    const [response] = await once(request(this.nextUrl(room, turn), options).end(body), "response");
    const reply = await text(response);
    if (response.statusCode !== 200) throw new Error(`${response.statusCode} ${reply}`);
    return JSON.parse(reply);
  }
}

/** The first round restarts each server under its old ID, and the second gives each a new one. */
export async function runDeploy(
  tenureUrl: string,
  sessions: number,
  rounds: number,
  program: Program = (name) => ["--import", "tsx", SERVER, name],
  signal: "SIGTERM" | "SIGKILL" = "SIGTERM",
): Promise<DeployReport> {
  const deploy = new Deploy(tenureUrl, program);
  const rooms = Array.from({ length: sessions }, (_, index) => `room-${index}`);
  try {
    await Promise.all(["a", "b", "c"].map((name) => deploy.start(name)));
    // Every server has been asked for every room, as in a fleet that has been running for a while.
    for (const shift of [0, 1, 2])
      await mapConcurrently([...rooms.entries()], 8, ([at, room]) => deploy.post(room, at + shift));
    const traffic = rooms.flatMap((room) => [deploy.keepPosting(room), deploy.keepTalking(room)]);
    await sleep(2 * EVERY_MS);
    for (let round = 0; round < rounds; round++) {
      for (const [name, server] of [...deploy.serving]) {
        await server.stop(signal);
        await deploy.start(round === 0 ? name : `${name}${round}`);
        await sleep(EVERY_MS / 2);
      }
    }
    deploy.isOver = true;
    await Promise.all(traffic);
    await mapConcurrently(rooms, 8, (room) => deploy.checkEnd(room));
    return deploy.report;
  } finally {
    deploy.isOver = true;
    deploy.agent.destroy();
    for (const child of deploy.children) child.kill("SIGKILL");
  }
}
