/** A fleet and its faults, drawn from a seed: a stormy phase, and then a healed one that must make progress. */
import type { OwnershipRecord } from "../../shared/client/index.ts";
import { HOUR_MS } from "../../shared/contract/limits.ts";
import { Application, type AppSettings, SESSION_KEYS } from "./application.ts";
import { Cloud, SKEW_MS } from "./cloud.ts";
import { tidyDuringSleep } from "./healed-storage.ts";
import { heal, RECOVERY_MS, SINGLETON } from "./healing.ts";
import { type Effect, emptyHistory, type History } from "./history.ts";
import { runPartitions } from "./partitions.ts";
import { Chance, Scheduler } from "./scheduler.ts";
import { Server, type Stage, TIMEOUT_MS } from "./server.ts";
import { drawStorage, type StorageSettings } from "./storage-user.ts";
import { Supervisor } from "./supervisor.ts";
import { Tables } from "./tables.ts";
import { Weather } from "./weather.ts";
import {
  ADDITIONAL_KEYS,
  drawWorkload,
  FREE_RECORDS,
  HELD_RECORDS,
  hold,
  LARGEST_FLEET,
  NODE_IDS,
} from "./workload.ts";

const STORM_TICKS = 28;
const TICK_MS = 250;

export class Simulation implements Stage {
  readonly scheduler = new Scheduler();
  readonly chance: Chance;
  readonly weather: Weather;
  readonly tables: Tables;
  readonly cloud: Cloud;
  readonly history: History;
  readonly stalls: string[] = [];
  readonly everyServer: Server[] = [];
  readonly operator: Server;
  private readonly supervisor: Supervisor;
  readonly operations: Record<string, number> = {};
  readonly servers = new Map<string, Server>();
  readonly step: ReturnType<typeof drawWorkload>;
  readonly features: {
    locks: boolean;
    singleton: boolean;
    failover: boolean;
    partitions: boolean;
    sessions?: AppSettings;
    storage?: StorageSettings;
  };
  nodeIds: string[];
  readonly prefixes = new Map<string, string | undefined>();

  constructor(seed: number) {
    const chance = new Chance(seed);
    this.chance = chance;
    this.weather = new Weather(chance);
    const clockErrorMs = chance.pick([0, SKEW_MS / 2 - 1, SKEW_MS / 2 - 1, SKEW_MS / 2 - 1, 2000, 600_000]);
    const isSkewInBound = 2 * clockErrorMs < SKEW_MS;
    const indexLagMs = chance.pick([0, 100, 1500]);
    this.history = { ...emptyHistory(), clockErrorMs, isSkewInBound, indexLagMs };
    if (clockErrorMs > 0) this.weather.count(`runs with skew ${isSkewInBound ? "within" : "beyond"} the bound`);
    if (indexLagMs > 0) this.weather.count("runs with index lag");
    const onEffect = (effect: Effect) => {
      for (const server of this.servers.values()) server.lookIfPaused(effect.key);
      const isCommit = effect.after?.version && effect.before?.revision === effect.after.revision;
      this.history[isCommit ? "commits" : "effects"].push(effect);
    };
    this.tables = new Tables(this.scheduler, chance, {
      returnsItems: chance.odds(0.7),
      indexLagMs,
      onEffect,
      onRunWrite: (write) => this.history.runWrites.push(write),
      onPurge: () => this.weather.count("TTL purge"),
    });
    this.cloud = new Cloud(this.scheduler, chance, this.weather, this.tables, clockErrorMs);
    this.cloud.capacity.perSecond = chance.pick([Infinity, Infinity, 1000, 200]);
    const isFleet = chance.odds(0.12);
    this.nodeIds = LARGEST_FLEET.slice(0, isFleet ? chance.pick([3, 3, 4, 6, 7, 12]) : NODE_IDS.length);
    if (this.nodeIds.length > NODE_IDS.length) this.weather.count(`runs with ${this.nodeIds.length} nodes`);
    const sessions = {
      rebalance: isFleet,
      ttlMs: chance.pick([undefined, undefined, undefined, 720 * HOUR_MS, isFleet ? undefined : 4000]),
      graceMs: chance.pick([100, 2000]),
      idleMs: !isFleet && chance.odds(0.33) ? 700 : undefined,
      outageGraceMs: chance.pick([0, 0, 2000, 20_000]),
    };
    const hasSessions = chance.odds(isFleet ? 0.7 : 0.4);
    const areKept = sessions.ttlMs === undefined;
    if (hasSessions) Object.assign(this.history, { sessionKeys: SESSION_KEYS, areKept, graceMs: sessions.graceMs });
    if (hasSessions && !isFleet && chance.odds(0.35)) {
      this.prefixes.set("b", chance.pick(["s", "s1"])).set("c", chance.pick(["s1", "s2", undefined]));
      this.weather.count("runs whose nodes differ in their prefixes");
      for (const [nodeId, prefix] of this.prefixes)
        this.history.strangers[nodeId] = SESSION_KEYS.filter((key) => !prefix || !key.startsWith(prefix));
    }
    const hasLocks = !hasSessions && chance.odds(0.35);
    const storage = hasSessions ? drawStorage(chance) : undefined;
    // Only an idle session is woken for its timer.
    if (storage?.hasTimers && !isFleet && chance.odds(0.3)) sessions.idleMs = 300;
    this.history.isSerial = storage?.serial;
    const focus = storage ? "storage" : hasSessions ? "sessions" : hasLocks ? "locks" : undefined;
    this.step = drawWorkload(chance, focus, this.operations);
    this.features = {
      locks: hasLocks,
      singleton: chance.odds(hasSessions ? 0.1 : 0.4),
      failover: chance.odds(0.25),
      partitions: isFleet && (!hasSessions || chance.odds(0.3)),
      ...(hasSessions && { sessions, storage }),
    };
    this.operator = new Server(this, "operator");
    this.everyServer.push(this.operator);
    this.supervisor = new Supervisor(seed, this.operator, this.weather);
  }

  prefixOf(nodeId: string) {
    return this.prefixes.has(nodeId) ? this.prefixes.get(nodeId) : "s";
  }

  async play() {
    for (const nodeId of this.nodeIds) this.start(nodeId);
    const sleepsAt = this.chance.odds(0.35) ? this.chance.between(10, STORM_TICKS - 10) : -1;
    for (let tick = 0; tick < STORM_TICKS; tick++) {
      if (tick === sleepsAt) await this.longSleep();
      if (this.features.sessions && this.weather.strikes("outage of the whole service", 0.06)) await this.outage();
      this.strike();
      this.scheduler.after(this.chance.next() * TICK_MS, () => this.tables.purge());
      await this.scheduler.sleep(TICK_MS);
    }
    this.weather.isStormy = false;
    if (!this.history.isSkewInBound) this.cloud.correctClocks();
    await heal(this);
  }

  start(nodeId: string) {
    const server = new Server(this, nodeId);
    this.servers.set(nodeId, server);
    this.everyServer.push(server);
    void this.join(server);
    for (const _ of NODE_IDS.includes(nodeId) ? [1, 2] : []) void this.work(server);
    return server;
  }

  private async join(server: Server) {
    while (!server.node) {
      const options = { nodeId: server.nodeId, heartbeatTimeoutMs: TIMEOUT_MS, waitMs: Infinity };
      server.node = await server.tenure.join(options).catch(server.expected);
      if (!server.node) await server.machine.sleep(10);
    }
    const { node } = server;
    if (node.isLeaving) return;
    const onAdopt = ({ primaryKey }: OwnershipRecord) =>
      HELD_RECORDS.includes(primaryKey) && hold(server, primaryKey, 60_000);
    if (this.features.failover) node.failover({ onAdopt });
    const prefix = this.prefixOf(server.nodeId);
    if (this.features.sessions && prefix)
      server.app = new Application(this, server, node, this.features.sessions, prefix, this.features.storage);
    const spread = () => runPartitions(this, server, node).catch(server.expected);
    while (this.features.partitions && !node.isLeaving && !server.partitions) {
      server.partitions = await spread();
      await server.machine.sleep(100);
    }
    const worker = {
      id: SINGLETON,
      activate: ({ token, signal }) => server.believe("lease", `tenure:singleton:${SINGLETON}`, token, signal),
      deactivate: () => server.machine.sleep(this.chance.pick([0, 300])),
    };
    const register = () => node.singletons.register(worker, 30 * 24 * HOUR_MS).then(() => true, server.expected);
    while (this.features.singleton && !node.isLeaving && !(await register())) await server.machine.sleep(100);
  }

  private async work(server: Server) {
    while (this.weather.isStormy) {
      // A step is not waited for long, so that a stuck one does not leave its server idle.
      const step = (async () => this.step(server, this.chance))().catch(server.expected);
      await Promise.race([step, server.machine.sleep(400)]);
      await server.machine.sleep(this.chance.between(0, 400));
    }
  }

  private strike() {
    const { chance, weather, scheduler } = this;
    const server = this.servers.get(chance.pick(this.nodeIds)) as Server;
    if (this.nodeIds.length > 4 && weather.strikes("most of a fleet crashes", 0.03))
      for (const each of [...this.servers.values()]) if (each !== server && chance.odds(0.9)) this.restart(each);
    const durationMs = chance.between(500, 2 * TIMEOUT_MS);
    // One clock of a machine may lie, but not both: a's stops in a suspend, and b's is set back.
    if (weather.strikes("client pause", 0.06)) server.pause(durationMs, server.nodeId === "a");
    if (server.nodeId === "b" && weather.strikes("client clock set back", 0.1)) server.machine.wallOffsetMs -= HOUR_MS;
    if (weather.strikes("client hop: partition", 0.08)) server.link.cutOffUntil = scheduler.now + durationMs;
    if (weather.strikes("client hop: congestion, then partition", 0.08)) {
      const congestedUntil = scheduler.now + TIMEOUT_MS / 2;
      Object.assign(server.link, {
        congestionMs: chance.between(700, 1300),
        congestedUntil,
        cutOffUntil: congestedUntil + durationMs,
      });
    }
    if (weather.strikes("table hop: partition", 0.02)) this.cloud.outageUntil = scheduler.now + durationMs;
    if (weather.strikes("stall of the service", 0.02)) this.cloud.capacity.stall(durationMs / 2);
    if (server.machine.isPaused) return;
    if (this.features.partitions && weather.strikes("cordon", 0.1)) server.node?.cordon().catch(server.expected);
    if (weather.strikes("eviction", server.app ? 0.06 : 0.02))
      server.tenure.call("evictNode", { nodeId: chance.pick(NODE_IDS) }).catch(server.expected);
    if (weather.strikes("client crash", 0.04)) this.restart(server);
    else if (server.node && !server.node.isLeaving && weather.strikes("leave or drain", server.app ? 0.12 : 0.04)) {
      server.noteDeparture();
      const leaving = chance.odds(0.3) ? server.node.leave() : server.drain();
      if (weather.strikes("crash in a drain", 0.5)) scheduler.after(chance.between(0, 80), () => this.restart(server));
      void leaving.catch(server.expected).then(() => this.restart(server));
    }
  }

  restart(server: Server) {
    server.crash();
    const { nodeId } = server;
    if (this.servers.get(nodeId) !== server) return;
    this.supervisor.sawExit(server);
    // With no successor to announce itself, only its watchers can find that it has gone.
    if (NODE_IDS.includes(nodeId) || !this.weather.strikes("a node goes for good", 0.5)) return void this.start(nodeId);
    this.servers.delete(nodeId);
    this.nodeIds = this.nodeIds.filter((each) => each !== nodeId);
  }

  /** Nobody can reach the service until every term has ended, and sometimes for hours more, which the servers sleep through. */
  private async outage() {
    const { chance, scheduler } = this;
    const [awakeMs, asleepMs] = [chance.between(TIMEOUT_MS, 2 * TIMEOUT_MS), chance.pick([0, 0, 5 * HOUR_MS])];
    for (const { link } of this.servers.values())
      Object.assign(link, { congestedUntil: 0, cutOffUntil: scheduler.now + awakeMs + asleepMs });
    await scheduler.sleep(awakeMs);
    for (const server of asleepMs > 0 ? this.servers.values() : []) server.pause(asleepMs);
    tidyDuringSleep(this, asleepMs);
    await scheduler.sleep(asleepMs);
  }

  /** Every server sleeps for hours or days, which is what it takes for items to come due for a purge. */
  private async longSleep() {
    const durationMs = this.chance.pick([2 * HOUR_MS + 1000, 5 * HOUR_MS, 200 * HOUR_MS]);
    this.weather.count("sleep of hours or days");
    const lookMs = this.history.indexLagMs + TICK_MS;
    for (const server of this.servers.values()) server.pause(durationMs + lookMs, server.nodeId === "a");
    this.scheduler.after(durationMs - 1, () => this.tables.purge());
    tidyDuringSleep(this, durationMs);
    // Some records are first given a life that outlasts the sleep, and so their links as they were.
    const { tenure, expected } = new Server(this, "judge");
    const prolong = (record: OwnershipRecord | null) => record && tenure.updateRecord(record, { ttlMs: 400 * HOUR_MS });
    for (const key of FREE_RECORDS) if (this.chance.odds(0.5)) tenure.retrieveRecord(key).then(prolong).catch(expected);
    await this.scheduler.sleep(durationMs + this.history.indexLagMs);
    // Before the servers wake and write again, which would mend whatever the purge has broken.
    for (const key of ADDITIONAL_KEYS) tenure.retrieveRecordsByAdditionalKey(key).catch(expected);
    await this.scheduler.sleep(TICK_MS);
  }

  async eventually(goal: string, isReached: () => unknown) {
    // A clock that was minutes ahead has promised time that must really pass.
    const limit = this.scheduler.now + RECOVERY_MS + this.history.clockErrorMs;
    for (let waitMs = 250; this.stalls.length === 0; waitMs *= 1.2) {
      if (await (async () => isReached())().catch(this.everyServer[0]?.expected)) return;
      if (this.scheduler.now > limit) this.stalls.push(goal);
      await this.scheduler.sleep(Math.min(waitMs, 5000));
    }
  }
}
