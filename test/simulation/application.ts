/** What a simulated server runs: counters that live in memory, are mostly stored only by `onSave`, and have hooks that fail. */
import { EventEmitter } from "node:events";
import type { Session, SessionLostError, Sessions, TenureNode } from "../../shared/client/index.ts";
import { routeSessions } from "../../shared/http/index.ts";
import { nodeName, type Stay } from "./history.ts";
import type { Server, Stage } from "./server.ts";

export const SESSION_KEYS = ["s1", "s2", "s3"];

export const PARTITIONS = 13;

export interface AppSettings {
  rebalance: boolean;
  ttlMs?: number;
  graceMs: number;
  idleMs?: number;
  outageGraceMs: number;
}

/** Thrown on purpose, so it is no bug. */
export class HookFailure extends Error {}

export class Application {
  readonly sessions: Sessions<Stay>;
  /** The sessions that are in memory. */
  readonly running = new Map<string, Session<Stay>>();
  private readonly inHook = new Set<string>();
  private readonly router;

  constructor(
    private readonly stage: Stage,
    private readonly server: Server,
    private readonly node: TenureNode,
    settings: AppSettings,
    prefix: string,
  ) {
    this.sessions = node.sessions<Stay>({
      ...settings,
      prefix,
      onArrive: (session) => this.arrive(session),
      onSave: (session) => this.save(session),
      onLost: (session, reason) => this.lose(session, reason),
      onResume: (session) => this.hook(session, "onResume", () => this.believe(session)),
    });
    const onElsewhere = () => ({ status: 307 });
    this.router = routeSessions(this.sessions, {
      keyOf: ({ url }) => url,
      create: () => this.newSession(),
      onElsewhere,
    });
  }

  runs(key: string) {
    return key.startsWith(this.sessions.prefix);
  }

  /** Adds one. The count is acknowledged only if `run` resolves. */
  async add(key: string, waitMs?: number, signal?: AbortSignal, depth = 0) {
    const result = await this.sessions.run(key, (session) => this.count(session, depth), {
      create: this.newSession(),
      waitMs,
      signal,
    });
    if (result.here) result.value.isAcknowledged = true;
    return result;
  }

  /** Adds one through the router, for a client that may hang up at any moment. */
  serve(key: string) {
    const { chance, weather } = this.stage;
    const request = { url: key, headers: {}, socket: { destroyed: false } };
    const close = () => {
      request.socket.destroyed = response.destroyed = true;
      response.emit("close");
    };
    const response = Object.assign(new EventEmitter(), {
      destroyed: false,
      writableEnded: false,
      destroy: close,
      writeHead: () => response,
      end() {
        response.writableEnded = true;
      },
    });
    if (weather.strikes("a client hangs up", 0.8)) this.server.machine.after(chance.between(0, 150), close);
    this.router(request, response, async () => {
      const entry = await this.count(this.router.of(request), 0).catch(this.server.expected);
      response.end();
      if (entry) entry.isAcknowledged = !response.destroyed;
      close();
    });
  }

  private newSession() {
    return { attributes: { life: this.stage.chance.id() }, additionalKeys: ["y"] };
  }

  /** Some work waits, some starts other work, and some stores its result before it ends. */
  private async count(session: Session<Stay>, depth: number) {
    const { chance, scheduler, weather } = this.stage;
    const { state: stay } = session;
    const entry: Stay["work"][number] = { at: scheduler.now, count: 0, isAcknowledged: false };
    stay.work.push(entry);
    const workMs = chance.pick([0, 0, 20, 200]);
    if (workMs > 0) await this.server.machine.sleep(workMs);
    if (depth === 0 && chance.odds(0.2)) {
      const key = chance.odds(0.6) ? session.key : chance.pick(SESSION_KEYS.filter((each) => this.runs(each)));
      weather.count("work that starts other work");
      await this.add(key, undefined, undefined, 1).catch(this.server.expected);
    }
    const count = ++stay.count;
    Object.assign(entry, { count, doneAt: scheduler.now });
    if (chance.odds(0.15)) {
      await session.update({ attributes: { count: String(count), life: stay.life } });
      stay.updates.push({ at: scheduler.now, count });
    }
    return entry;
  }

  end(key: string) {
    const work = (session: Session<Stay>) => {
      session.state.wasEnded = true;
      return session.end();
    };
    return this.sessions.run(key, work, { create: false, waitMs: 500 });
  }

  private believe(session: Session<unknown>) {
    this.server.believe("record", session.key, session.token, session.signal);
  }

  /** Every hook can be slow, and can fail. */
  private async hook<T>({ key }: Session<unknown>, name: string, body: () => T) {
    const { weather, chance } = this.stage;
    if (this.inHook.has(key)) this.server.bugs.push(new Error(`${name} of ${key} overlapped another hook`));
    this.inHook.add(key);
    try {
      if (weather.strikes("slow hook", 0.3)) await this.server.machine.sleep(chance.between(1, 200));
      if (name !== "onLost" && weather.strikes(`failing ${name}`, 0.25)) throw new HookFailure(name);
      return await body();
    } finally {
      this.inHook.delete(key);
    }
  }

  private arrive(session: Session<undefined>) {
    const { history, scheduler } = this.stage;
    const { key, token, record } = session;
    const count = Number(record.attributes.count ?? 0);
    const life = record.attributes.life ?? "";
    const at = scheduler.now;
    const stay: Stay = {
      node: nodeName(record.owner) ?? "",
      key,
      token,
      process: this.server.process,
      life,
      at,
      loaded: count,
      count,
      work: [],
      saves: [],
      updates: [],
    };
    history.stays.push(stay);
    this.server.stays.push(stay);
    this.believe(session);
    return this.hook(session, "onArrive", () => {
      if (this.running.has(key)) this.server.bugs.push(new Error(`${key} arrived again with no onLost`));
      this.running.set(key, session as never);
      return stay;
    });
  }

  private save(session: Session<Stay>) {
    const { state: stay } = session;
    const save: Stay["saves"][number] = { at: this.stage.scheduler.now };
    stay.saves.push(save);
    const { count, life } = stay;
    const saving = this.hook(session, "onSave", async () => {
      if (this.stage.weather.strikes("onSave outlasts its time", 0.15)) await this.server.machine.sleep(5800);
      save.asked = { at: this.stage.scheduler.now, count };
      await session.update({ attributes: { count: String(count), life } });
      save.done = { at: this.stage.scheduler.now, count };
    });
    return saving.finally(() => (save.endedAt = this.stage.scheduler.now));
  }

  private lose(session: Session<Stay>, { kind }: SessionLostError) {
    session.state.left = { at: this.stage.scheduler.now, kind, inDrain: this.node.isLeaving };
    return this.hook(session, "onLost", () => this.running.delete(session.key));
  }
}

/** Each activation is a belief, so No overlap is checked for partitions as it is for any lease. */
export function runPartitions({ weather, chance, history, scheduler }: Stage, server: Server, node: TenureNode) {
  const active = new Set<number>();
  return node.partitions("p", PARTITIONS, {
    async activate({ partition, token, signal }) {
      if (active.has(partition)) server.bugs.push(new Error(`${partition} was activated again with no deactivate`));
      active.add(partition);
      history.activations.push(scheduler.now);
      server.believe("lease", `tenure:partition:p:${partition}`, token, signal);
      if (weather.strikes("failing activate", 0.1)) throw new HookFailure("activate");
    },
    async deactivate({ partition }) {
      if (weather.strikes("slow hook", 0.3)) await server.machine.sleep(chance.between(1, 200));
      active.delete(partition);
    },
  });
}
