/** `node.sessions`, as users see it. */
import * as z from "zod/mini";
import { quote, TenureError } from "../../contract/errors.ts";
import { content, id, integer, isObject, key as keyRule, prefix, ttlMs } from "../../contract/fields.ts";
import { weight } from "../../contract/fleet-fields.ts";
import { limits } from "../../contract/limits.ts";
import { parseFields } from "../../contract/parse.ts";
import type { OwnershipRecord } from "../../contract/shapes.ts";
import { aFunction, durationMs, requireArgument, requireFunction, signal, waitMs } from "../core/arguments.ts";
import { printsAs } from "../core/printing.ts";
import type { Fleet } from "../fleet.ts";
import { Directory, type NewSession } from "./directory.ts";
import type { Session, SessionHooks } from "./hooks.ts";
import { type RebalanceOptions, Rebalancer } from "./rebalancer.ts";

/** For `node.sessions`. Every option may be left out. */
export interface SessionOptions<State> extends SessionHooks<State> {
  /** The keys that it looks after. Default: all. Two on one node may not overlap. */
  prefix?: string;
  /** How long a record outlasts its last renewal. Default: the deployment's. */
  ttlMs?: number;
  /** After this long with no work and no open socket, a session is saved and dropped. Default: never. */
  idleMs?: number;
  /** How long a hand-over waits for work in flight, and how long a drain tries to save. Default: 10,000. */
  graceMs?: number;
  /** How long a suspended node keeps its sessions' memory and sockets, in case it resumes. Default: 0. */
  outageGraceMs?: number;
  /** Hands sessions over while this node has more than its share. Default: off. */
  rebalance?: boolean | RebalanceOptions<State>;
}

/** For `sessions.run`. */
export interface RunOptions {
  /** What the session starts with if it does not exist, or `false` not to create it. Default: it is created, empty. */
  create?: NewSession;
  /** How long to wait for a session that is moving, or for an outage to end. Default: 15,000. */
  waitMs?: number;
  /** Ends the wait. It does not stop work that has begun. */
  signal?: AbortSignal;
}

/** The work's value, or where the session is. `record` is null if there is none, and `create` was false. */
export type RunResult<T> = { here: true; value: T } | { here: false; record: OwnershipRecord | null };

/** The sessions that one node runs. It takes over those of dead nodes, and hands its own over in a drain. */
export interface Sessions<State = unknown> {
  /** The keys that it looks after. */
  readonly prefix: string;
  /** How many are running here. */
  readonly size: number;
  /**
   * Does the work if the session is this node's, or can be. A hand-over waits for the work. If the session is lost
   * first, or its grace runs out, this rejects, since the work may be in no save. Work is not serialised.
   *
   * @example
   * const result = await rooms.run(key, (session) => session.state.handle(message));
   * if (!result.here) sendTo(result.record?.ownerUris);
   */
  run<T>(key: string, work: (session: Session<State>) => T | Promise<T>, options?: RunOptions): Promise<RunResult<T>>;
  /** Saves the session and gives it to a live node, and resolves to that node's ID. If the save fails, the session stays. */
  handOver(key: string, toNodeId?: string): Promise<string>;
}

/** How the router reaches what is behind a `Sessions`. */
export const directoriesOfSessions: WeakMap<object, Directory> = new WeakMap();

const hook = z.optional(aFunction);
const flagOrObject = z.custom<boolean | object>((value) => typeof value === "boolean" || isObject(value), {
  error: "must be true, false or an object",
});
const sessionOptions = z.object({
  onArrive: hook,
  onSave: hook,
  onLost: hook,
  onResume: hook,
  prefix: z._default(prefix, ""),
  ttlMs: z.optional(ttlMs),
  idleMs: z.optional(durationMs),
  graceMs: z.optional(integer(0)),
  outageGraceMs: z.optional(integer(0)),
  rebalance: z.optional(flagOrObject),
});
const rebalanceOptions = z.object({
  weight: z._default(weight, 1),
  maxMovesPerSecond: z._default(integer(1, 1000), 20),
  canMove: hook,
});

const { ttlMs: _, ...newContent } = content;
const newSession = z.object(newContent);
const runOptions = z.object({
  create: z.optional(flagOrObject as z.ZodMiniType<NewSession>),
  waitMs: z.optional(waitMs),
  signal,
});

function requireRoomFor(wanted: string, fleet: Fleet): void {
  const taken = fleet.runners.flatMap((runner) => runner.prefix ?? []);
  const rival = taken.find((other) => other.startsWith(wanted) || wanted.startsWith(other));
  if (rival !== undefined)
    throw new TenureError(
      "INVALID_INPUT",
      `prefix ${quote(wanted)} overlaps ${quote(rival)}, which this node runs already`,
    );
  if (taken.length >= limits.prefixes)
    throw new TenureError("INVALID_INPUT", `prefix: a node runs ${limits.prefixes} at most`);
}

export function createSessions<State>(fleet: Fleet, given: SessionOptions<State>): Sessions<State> {
  const options = parseFields("sessions", sessionOptions, given);
  fleet.requireOpen();
  requireRoomFor(options.prefix, fleet);
  const rebalance =
    options.rebalance &&
    parseFields("rebalance", rebalanceOptions, options.rebalance === true ? {} : options.rebalance);
  const hooks = given as SessionHooks<unknown>;
  const directory = new Directory(fleet, { ...options, hooks, weight: rebalance ? rebalance.weight : undefined });
  if (rebalance) {
    const rebalancer = new Rebalancer(directory, rebalance as Required<RebalanceOptions>);
    directory.underWay = () => rebalancer.underWay;
  }
  if (!fleet.membership.isTold) {
    const message =
      "the deployment is older than this client and has no readNotices, so sessions get no notices and no rebalancing, and idle ones are woken";
    queueMicrotask(() => fleet.context.report(new TenureError("UNKNOWN_OPERATION", message)));
  }

  function requireKey(key: string): string {
    if (requireArgument("key", keyRule, key).startsWith(options.prefix)) return key;
    throw new TenureError("INVALID_INPUT", `key must begin with the prefix ${quote(options.prefix)}`);
  }

  const sessions: Sessions<State> = {
    prefix: options.prefix,
    get size() {
      return directory.size;
    },
    async run<T>(key: string, work: (session: Session<State>) => T | Promise<T>, given?: RunOptions) {
      requireFunction("work", work);
      const seeking = given === undefined ? {} : parseFields("run", runOptions, given);
      if (isObject(seeking.create)) parseFields("create", newSession, seeking.create);
      const perform = work as (session: Session<unknown>) => T | Promise<T>;
      const ready = seeking.signal?.aborted ? undefined : directory.ready(key);
      if (ready) return { here: true, value: await ready.perform(perform) };
      const found = await directory.seek(requireKey(key), seeking, (local) => local.perform(perform));
      return found.here ? { here: true, value: await found.value } : found;
    },
    async handOver(key, toNodeId) {
      return fleet.mover.handOver(requireKey(key), requireArgument("toNodeId", z.optional(id), toNodeId));
    },
  };
  directoriesOfSessions.set(sessions, directory);
  return printsAs("Sessions", sessions, ["prefix", "size"]);
}
