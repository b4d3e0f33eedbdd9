/**
 * What a simulated server runs: counters that live in memory, are mostly stored only by `onSave`, and have hooks that fail.
 * In some runs the same work uses storage and timers too.
 */
import { EventEmitter } from "node:events";
import type { RunOptions, Session, SessionLostError, Sessions, TenureNode } from "../../shared/client/index.ts";
import { routeSessions } from "../../shared/http/index.ts";
import { nodeName, type Stay, type Work } from "./history.ts";
import { HookFailure, type Server, type Stage } from "./server.ts";
import { type StorageSettings, StorageUser } from "./storage-user.ts";

export const SESSION_KEYS = ["s1", "s2", "s3"];

export interface AppSettings {
  rebalance: boolean;
  ttlMs?: number;
  graceMs: number;
  idleMs?: number;
  outageGraceMs: number;
}

/** A piece of work. `onLeft` is for when its result, or its error, has reached whoever asked. */
interface Job {
  root: string;
  depth: number;
  onBegin?(): void;
  onLeft?(isResult: boolean): void;
}

export class Application {
  readonly sessions: Sessions<Stay>;
  /** The sessions that are in memory. */
  readonly running = new Map<string, Session<Stay>>();
  private readonly inHook = new Set<string>();
  private readonly users = new WeakMap<object, StorageUser>();
  private readonly router;
  private jobs = 0;

  constructor(
    private readonly stage: Stage,
    private readonly server: Server,
    private readonly node: TenureNode,
    settings: AppSettings,
    prefix: string,
    private readonly storage?: StorageSettings,
  ) {
    this.sessions = node.sessions<Stay>({
      ...settings,
      prefix,
      serial: storage?.serial,
      onTimer: storage?.hasTimers ? (session, name) => this.users.get(session)?.ring(name, server) : undefined,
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
  async add(key: string, waitMs?: number, signal?: AbortSignal, job = this.newJob()) {
    const result = await this.run(key, job, (session) => this.count(session, job), { waitMs, signal });
    if (result.here) result.value.isAcknowledged = true;
    return result;
  }

  /** Work that only reads or changes storage, so close together that commits overlap it. */
  burst(key: string) {
    const { chance } = this.stage;
    const one = async () => {
      await this.server.machine.sleep(chance.between(0, 60));
      const job = this.newJob();
      await this.run(key, job, (session) => this.inTurn(session, job, async () => {}), { waitMs: 500 });
    };
    return Promise.all(Array.from({ length: chance.between(2, 6) }, () => one().catch(this.server.expected)));
  }

  /** Adds one through the router, for a client that may hang up at any moment. */
  serve(key: string) {
    const { chance, weather } = this.stage;
    const socket = { destroyed: false, destroy: () => close(), _write: (arrive: () => void) => arrive() };
    const request = { url: key, headers: {}, socket };
    const close = () => {
      request.socket.destroyed = response.destroyed = true;
      response.emit("close");
    };
    const response = Object.assign(new EventEmitter(), {
      destroyed: false,
      writableEnded: false,
      destroy: close,
      getHeader: () => undefined,
      writeHead: () => response,
      end() {
        response.writableEnded = true;
      },
    });
    Object.assign(socket, { _httpMessage: response });
    if (weather.strikes("a client hangs up", 0.8)) this.server.machine.after(chance.between(0, 150), close);
    this.router(request, response, async () => {
      const job = this.newJob();
      const entry = await this.count(this.router.of(request), job).catch(this.server.expected);
      response.end();
      socket._write(() => {
        if (entry) entry.isAcknowledged = !response.destroyed;
        if (!response.destroyed) job.onLeft?.(entry !== undefined);
        close();
      });
    });
  }

  private newJob(): Job {
    return { root: String(++this.jobs), depth: 0 };
  }

  private async run<T>(key: string, job: Job, work: (session: Session<Stay>) => Promise<T>, options: RunOptions) {
    try {
      const result = await this.sessions.run(key, work, { create: this.newSession(), ...options });
      job.onLeft?.(true);
      return result;
    } catch (error) {
      // The work's own error can show what it saw, as well as a result can.
      if (error instanceof HookFailure) job.onLeft?.(false);
      throw error;
    }
  }

  /** Changes storage on either side of the rest of the work, or only reads it. */
  private async inTurn<T>(session: Session<Stay>, job: Job, rest: () => Promise<T>) {
    const { chance, scheduler, weather } = this.stage;
    const user = this.users.get(session);
    if (!user) return rest();
    const turn = user.begin(job.root);
    if (chance.odds(0.4)) user.change();
    const value = await rest();
    if (chance.odds(0.6)) user.change();
    if (chance.odds(0.1)) await user.flush();
    turn.endedAt = scheduler.now;
    const hasLeft = user.output();
    job.onLeft = (isResult) => {
      turn.isWhole = isResult;
      hasLeft();
    };
    if (weather.strikes("work that throws", 0.2)) throw new HookFailure("work");
    return value;
  }

  private newSession() {
    return { attributes: { life: this.stage.chance.id() }, additionalKeys: ["y"] };
  }

  private count(session: Session<Stay>, job: Job) {
    return this.inTurn(session, job, () => this.countInMemory(session, job));
  }

  /** Some work waits, some starts other work, and some stores its result before it ends. */
  private async countInMemory(session: Session<Stay>, { root, depth, onBegin }: Job) {
    const { chance, scheduler, weather } = this.stage;
    const { state: stay } = session;
    const entry: Work = { at: scheduler.now, count: 0, isAcknowledged: false };
    stay.work.push(entry);
    onBegin?.();
    const workMs = chance.pick([0, 0, 20, 200]);
    if (workMs > 0) await this.server.machine.sleep(workMs);
    if (depth === 0 && chance.odds(0.2)) {
      const key = chance.odds(0.6) ? session.key : chance.pick(SESSION_KEYS.filter((each) => this.runs(each)));
      weather.count("work that starts other work");
      const nested: Work["nested"] = { askedAt: scheduler.now };
      if (key === session.key) entry.nested = nested;
      const job = { root, depth: 1, onBegin: () => (nested.beganAt = scheduler.now) };
      await this.add(key, undefined, undefined, job).catch(this.server.expected);
    }
    const count = ++stay.count;
    Object.assign(entry, { count, doneAt: scheduler.now });
    if (chance.odds(0.15)) {
      await session.update({ attributes: { count: String(count), life: stay.life } });
      stay.updates.push({ at: scheduler.now, count });
    }
    return entry;
  }

  end(key: string, how: "end" | "release" = "end") {
    const job = this.newJob();
    const work = (session: Session<Stay>) =>
      this.inTurn(session, job, async () => {
        session.state.wasEnded = true;
        await session[how]();
      });
    return this.run(key, job, work, { create: false, waitMs: 500 });
  }

  private believe(session: Session<unknown>) {
    this.server.believe("record", session.key, session.token, session.signal);
  }

  /** Every hook can be slow, and can fail. */
  private async hook<T>(session: Session<unknown>, name: string, body: () => T) {
    const { weather, chance } = this.stage;
    const { key } = session;
    const user = this.users.get(session);
    if (user) user.hooks++;
    if (this.inHook.has(key)) this.server.bugs.push(new Error(`${name} of ${key} overlapped another hook`));
    this.inHook.add(key);
    try {
      if (weather.strikes("slow hook", 0.3)) await this.server.machine.sleep(chance.between(1, 200));
      if (name !== "onLost" && weather.strikes(`failing ${name}`, 0.25)) throw new HookFailure(name);
      if (user && chance.odds(0.2)) user.change();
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
    if (this.storage) this.users.set(session, new StorageUser(this.stage, session, this.storage));
    stay.storage = this.users.get(session)?.ledger;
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
