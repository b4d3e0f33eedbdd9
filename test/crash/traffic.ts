/** Clients that write and read without pause, and note all that they see. None sends a change twice. */
import { randomBytes, randomInt, randomUUID } from "node:crypto";
import { once } from "node:events";
import { Agent, request } from "node:http";
import { text } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";
import { WebSocket } from "ws";
import { limits } from "../../shared/contract/limits.ts";
import { type Change, History, type Sighting } from "./checker.ts";

const NAMES = 24;
const LONGEST_PAUSE_MS = 60;
const PATIENCE_MS = 30_000;
const READS = 0.3;
/** Of 200 changes, how many have a value of each size: one that takes several parts, one part, or a small spill. */
const LARGE = [
  [1, 3.5 * limits.partBytes],
  [3, 100_000],
  [16, 5000],
].flatMap(([count, bytes]) => Array<number>(count).fill(bytes));

function newChange(): Change {
  const valueWith = (bytes: number): string => randomBytes(bytes * 0.75).toString("base64");
  const values: Change["values"] = {};
  for (let count = randomInt(2, 6); count > 0; count--)
    values[`n${randomInt(NAMES)}`] = randomInt(8) === 0 ? null : valueWith(4 * randomInt(1, 30));
  const bytes = LARGE[randomInt(200)];
  if (bytes) values[`n${randomInt(NAMES)}`] = valueWith(bytes);
  return { id: randomUUID(), values };
}

export class Traffic {
  readonly histories: Map<string, History>;
  /** `spilled` are the confirmed changes that are too large for a record. */
  readonly seen = { httpWrites: 0, httpReads: 0, socketWrites: 0, socketReads: 0, spilled: 0 };
  /** For each session, when the latest of its confirmed changes was sent. */
  private readonly confirmed = new Map<string, number>();
  private readonly agent = new Agent({ keepAlive: true });
  private readonly sockets = new Set<WebSocket>();
  private readonly clients: Promise<void>[] = [];
  private isOver = false;

  constructor(keys: string[]) {
    this.histories = new Map(keys.map((key) => [key, new History()]));
  }

  /** Each session gets a client of each kind at this server, so one server is called directly and the rest are peers. */
  begin(urlOf: () => string): void {
    for (const key of this.histories.keys()) this.clients.push(this.call(key, urlOf), this.talk(key, urlOf));
  }

  hasWrittenSince(at: number): boolean {
    return [...this.histories.keys()].every((key) => (this.confirmed.get(key) ?? 0) > at);
  }

  async stop(): Promise<void> {
    this.isOver = true;
    this.agent.destroy();
    for (const socket of this.sockets) socket.terminate();
    await Promise.all(this.clients);
  }

  /** The next thing to send, and what to do with its answer. */
  private ask(key: string, way: "http" | "socket") {
    const history = this.histories.get(key) as History;
    const change = Math.random() < READS ? undefined : newChange();
    if (change) history.sent(change);
    const body = change && JSON.stringify(change);
    const [sentAt, atLeast] = [performance.now(), history.latest + (change ? 1 : 0)];
    const answered = (sighting: Sighting): void => {
      history.saw(sighting, atLeast);
      this.seen[`${way}${change ? "Writes" : "Reads"}`]++;
      if (!body) return;
      this.confirmed.set(key, Math.max(sentAt, this.confirmed.get(key) ?? 0));
      if (body.length > limits.tailBytes) this.seen.spilled++;
    };
    return { id: change?.id, body, answered };
  }

  private async call(key: string, urlOf: () => string): Promise<void> {
    for (; !this.isOver; await sleep(randomInt(LONGEST_PAUSE_MS))) {
      const { body, answered } = this.ask(key, "http");
      const options = { method: body ? "POST" : "GET", agent: this.agent, timeout: PATIENCE_MS };
      const sent = request(`${urlOf()}/sessions/${key}`, options).on("error", () => {});
      sent.on("timeout", () => sent.destroy()).end(body);
      const [response] = await once(sent, "response").catch(() => []);
      const reply = response && (await text(response).catch(() => undefined));
      if (reply !== undefined && response.statusCode === 200) answered(JSON.parse(reply));
      else await sleep(100);
    }
  }

  private async talk(key: string, urlOf: () => string): Promise<void> {
    for (; !this.isOver; await sleep(100)) {
      const socket = new WebSocket(`${urlOf()}/sessions/${key}`, { handshakeTimeout: PATIENCE_MS });
      let asked: ReturnType<Traffic["ask"]> | undefined;
      const askNext = (): void => {
        if (socket.readyState !== WebSocket.OPEN) return;
        asked = this.ask(key, "socket");
        socket.send(asked.body ?? "read");
      };
      socket.on("message", (data) => {
        const sighting: Sighting = JSON.parse(String(data));
        const isAnswer = asked && (sighting.digests ? !asked.body : sighting.id === asked.id);
        if (!isAnswer) return void this.histories.get(key)?.saw(sighting);
        asked?.answered(sighting);
        asked = undefined;
        setTimeout(askNext, randomInt(LONGEST_PAUSE_MS));
      });
      this.sockets.add(socket.on("open", askNext).on("error", () => {}));
      await new Promise((resolve) => socket.once("close", resolve));
      this.sockets.delete(socket);
    }
  }
}
