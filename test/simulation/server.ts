/** One server of the simulated fleet: a real client, whose every call and belief goes into the history. */

import { type Partitions, type Tenure, TenureError, type TenureNode } from "../../shared/client/index.ts";
import { createTenure } from "../../shared/client/tenure.ts";
import { Caller } from "../../shared/client/transport/caller.ts";
import type { Application } from "./application.ts";
import type { Cloud, Link } from "./cloud.ts";
import { type Belief, type Call, type History, type Json, type Kind, nodeName, type Stay } from "./history.ts";
import type { LeasingOwner } from "./locks.ts";
import { type Chance, Machine, type Scheduler } from "./scheduler.ts";
import type { Weather } from "./weather.ts";

export const TIMEOUT_MS = 3000;

/** Thrown on purpose, so it is no bug. */
export class HookFailure extends Error {}

export interface Stage {
  scheduler: Scheduler;
  chance: Chance;
  cloud: Cloud;
  history: History;
  weather: Weather;
  /** The server that has each node ID now. */
  servers: Map<string, Server>;
  /** The sessions that a node ID runs, if it runs any. */
  prefixOf(nodeId: string): string | undefined;
  /** A client that is no node, and the only one that overrides a hold. */
  operator: Server;
}

export class Server {
  readonly machine: Machine;
  readonly tenure: Tenure;
  readonly process: number;
  readonly stays: Stay[] = [];
  node?: TenureNode;
  app?: Application;
  partitions?: Partitions;
  leasing?: LeasingOwner;
  readonly link: Link = { congestionMs: 0, congestedUntil: 0, cutOffUntil: 0 };
  /** Errors that are not Tenure's own. Any of these fails the run. */
  readonly bugs: unknown[] = [];
  private readonly beliefs = new Map<Belief, AbortSignal | undefined>();

  constructor(
    readonly stage: Stage,
    readonly nodeId: string,
  ) {
    const { scheduler, chance, cloud, history } = stage;
    this.process = history.calls.length;
    this.machine = new Machine(scheduler, chance);
    this.machine.wallOffsetMs = chance.between(-1e11, 1e11);
    const { runtime } = this.machine;
    const caller = new Caller(cloud.transportFor(this.machine, this.link), { runtime, timeoutMs: 4000 });
    this.tenure = createTenure(caller, { cluster: "default", cacheSize: 8, runtime });
    this.tenure.on("error", this.expected);

    const send = caller.call;
    caller.call = async (operation: string, given: Json, options: Json = {}) => {
      const input = JSON.parse(JSON.stringify({ ...given, requestId: given.requestId ?? chance.id() }));
      const call: Call = {
        id: history.calls.length,
        client: nodeId,
        operation,
        input,
        start: scheduler.now,
        end: Infinity,
      };
      history.calls.push(call);
      // A transport for each call, since calls that overlap can share a request ID.
      const own = Object.create(caller, { transport: { value: cloud.transportFor(this.machine, this.link, call.id) } });
      const onDoubt = () => {
        call.inDoubt = true;
        options.onDoubt();
      };
      try {
        call.result = await send.call(own, operation, input, options.onDoubt ? { ...options, onDoubt } : options);
        return structuredClone(call.result);
      } catch (error) {
        // A caller that aborts is told nothing of the outcome.
        call.error = options.signal?.aborted || !(error instanceof TenureError) ? { code: "ABORTED" } : error.toJSON();
        throw error;
      } finally {
        call.end = scheduler.now;
      }
    };
  }

  /** Faults and refusals are part of the game. Anything else is a bug. */
  readonly expected = (error: unknown) => {
    if (error instanceof TenureError && error.message.includes("cannot be loaded"))
      return void this.stage.history.damagedLoads.push(error.message);
    const isExpected =
      error instanceof TenureError
        ? !["INTERNAL", "INVALID_INPUT"].includes(error.code)
        : error instanceof DOMException ||
          error instanceof HookFailure ||
          (error as Error)?.cause instanceof HookFailure;
    if (!isExpected) this.bugs.push(error);
    return undefined;
  };

  believe(kind: Kind, key: string, token: number, signal: AbortSignal, turn?: Belief["turn"]) {
    if (signal.aborted) return;
    const belief = this.hold({ kind, key, token, until: Infinity, turn }, signal);
    signal.addEventListener("abort", () => this.disbelieve(belief));
  }

  /** Every belief goes through here, so that a crash ends it. With no signal, it lasts `until` the caller's own count. */
  hold(what: Omit<Belief, "client" | "from">, signal?: AbortSignal): Belief {
    const belief = { client: this.nodeId, from: this.stage.scheduler.now, ...what };
    this.stage.history.beliefs.push(belief);
    this.beliefs.set(belief, signal);
    return belief;
  }

  disbelieve(belief: Belief) {
    if (this.beliefs.delete(belief)) belief.until = Math.min(belief.until, this.stage.scheduler.now);
  }

  /** A paused process fires no timer. What counts for it is what it would find if it woke now and looked. */
  lookIfPaused(key: string) {
    if (!this.machine.isPaused) return;
    for (const [belief, signal] of this.beliefs) if (belief.key === key) void signal?.aborted;
  }

  pause(durationMs: number, stopsMonotonic = false) {
    for (const stay of this.stays) stay.wasPaused ||= !stay.left;
    this.machine.pause(durationMs, stopsMonotonic);
  }

  async drain() {
    const [node, at] = [nodeName(this.node), this.stage.scheduler.now];
    this.noteDeparture();
    const drained = await this.node?.drain();
    if (drained) this.stage.history.drains.push({ node, at, unsaved: drained.unsaved });
  }

  noteDeparture() {
    this.stage.history.departures.push({ node: nodeName(this.node), at: this.stage.scheduler.now });
  }

  crash() {
    this.noteDeparture();
    this.machine.isDead = true;
    for (const belief of this.beliefs.keys()) this.disbelieve(belief);
  }
}
