/** `node.sessions`, as users see it. */
import * as z from "zod/mini";
import { quote, TenureError } from "../../contract/errors.ts";
import { content, flag, id, integer, isObject, key as keyRule, prefix, ttlMs } from "../../contract/fields.ts";
import { weight } from "../../contract/fleet-fields.ts";
import { limits } from "../../contract/limits.ts";
import { parseFields } from "../../contract/parse.ts";
import { aFunction, durationMs, requireArgument, requireFunction, signal, waitMs } from "../core/arguments.ts";
import type { Context } from "../core/context.ts";
import { printsAs } from "../core/printing.ts";
import { DEFAULT_GRACE_MS, type HandOvers } from "../handover/hand-overs.ts";
import type { Directory } from "./directory.ts";
import type { Settings } from "./home.ts";
import type { Session, SessionHooks } from "./hooks.ts";
import type { RebalanceOptions } from "./rebalancer.ts";
import type { Admission, NewSession, RunResult, Seeker } from "./seeker.ts";

/** For `node.sessions`. Every option may be left out. */
export interface SessionOptions<State> extends SessionHooks<State> {
  /** The keys that it looks after. Default: all. Two on one node may not overlap. */
  prefix?: string;
  /** How long a record outlasts its last renewal. Default: a session that has stored anything is kept until it is ended. */
  ttlMs?: number;
  /** One piece of work at a time for each session, in order of arrival. Default: work overlaps wherever it awaits. */
  serial?: boolean;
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
  /** How long to wait for a session that is moving or is serial and busy, or for an outage to end. Default: 15,000. */
  waitMs?: number;
  /** Ends the wait. It does not stop work that has begun. */
  signal?: AbortSignal;
}

/** The sessions that one node runs. It takes over those of dead nodes, and hands its own over in a drain. */
export interface Sessions<State = unknown> {
  /** The keys that it looks after. */
  readonly prefix: string;
  /** How many are running here. */
  readonly size: number;
  /**
   * Does the work if the session is this node's, or can be. A hand-over waits for the work. If the session is lost
   * first, or its grace runs out, this rejects, since the work may be in no save. The result waits until its changes are stored.
   *
   * @example
   * const result = await rooms.run(key, (session) => session.state.handle(message));
   * if (!result.here) sendTo(result.record?.ownerUris);
   */
  run<T>(key: string, work: (session: Session<State>) => T | Promise<T>, options?: RunOptions): Promise<RunResult<T>>;
  /** Saves the session and gives it to a live node, and resolves to that node's ID. If the save fails, the session stays. */
  handOver(key: string, toNodeId?: string): Promise<string>;
}

/** All that an adapter, such as the router, needs of a `Sessions`. */
export interface Entrance {
  readonly context: Context;
  readonly prefix: string;
  readonly graceMs: number;
  readonly heartbeatTimeoutMs: number;
  readonly seeker: Pick<Seeker, "ready" | "has" | "seek">;
}

/** The method of a `Sessions` that gives its `Entrance`. */
export const entrance: unique symbol = Symbol("entrance");

const hook = z.optional(aFunction);
const flagOrObject = z.custom<boolean | object>((value) => typeof value === "boolean" || isObject(value), {
  error: "must be true, false or an object",
});
const sessionOptions = z.object({
  onArrive: hook,
  onSave: hook,
  onLost: hook,
  onResume: hook,
  onTimer: hook,
  serial: z._default(flag, false),
  prefix: z._default(prefix, ""),
  ttlMs: z.optional(ttlMs),
  idleMs: z.optional(durationMs),
  graceMs: z._default(integer(0), DEFAULT_GRACE_MS),
  outageGraceMs: z._default(integer(0), 0),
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

/** `taken` are the prefixes that the node runs already. */
export function settingsOf(
  given: SessionOptions<never>,
  taken: readonly string[],
  heartbeatTimeoutMs: number,
): Settings {
  const { prefix, ttlMs, serial, idleMs, graceMs, outageGraceMs, rebalance } = parseFields(
    "sessions",
    sessionOptions,
    given,
  );
  const refuse = (message: string): TenureError => new TenureError("INVALID_INPUT", message);
  const rival = taken.find((other) => other.startsWith(prefix) || prefix.startsWith(other));
  if (rival !== undefined)
    throw refuse(`prefix ${quote(prefix)} overlaps ${quote(rival)}, which this node runs already`);
  if (taken.length >= limits.prefixes) throw refuse(`prefix: a node runs ${limits.prefixes} at most`);
  if (ttlMs !== undefined && ttlMs < heartbeatTimeoutMs)
    throw refuse(
      `ttlMs must be at least the node's heartbeatTimeoutMs, ${heartbeatTimeoutMs}, or a session would expire before a peer could adopt it`,
    );
  const balancing = rebalance
    ? parseFields("rebalance", rebalanceOptions, rebalance === true ? {} : rebalance)
    : undefined;
  const life = { ttlMs, keep: ttlMs === undefined };
  const hooks = given as SessionHooks<unknown>;
  return { hooks, prefix, life, serial, idleMs, graceMs, outageGraceMs, rebalance: balancing as Settings["rebalance"] };
}

function cutOff({ key }: Session, options?: { cause: unknown }): TenureError {
  return new TenureError("OUTCOME_UNKNOWN", `${quote(key)} was lost or handed over before the work finished`, options);
}

async function perform<T>(admission: Admission, job: (session: Session) => T | Promise<T>): Promise<T> {
  const { session, gate } = admission;
  const work = admission.enter();
  try {
    const value = await work.run(() => job(session));
    if (!work.isCut) return value;
  } catch (cause) {
    // Stored before sent: work that was cut off waits for no commit, so its error must not pass for an answer.
    throw work.isCut && gate.session.journal?.isOwing ? cutOff(session, { cause }) : cause;
  } finally {
    const wasCut = !work.isInFlight;
    work.finish();
    // Stored before sent: an error can show what the work saw, as well as a value can.
    if (!wasCut && gate.session.journal?.isOwing) await gate.session.journal.owedStored();
  }
  throw cutOff(session);
}

export function sessionsOf<State>(directory: Directory, seeker: Seeker, handOvers: HandOvers): Sessions<State> {
  const { context, prefix, settings, membership } = directory;

  function requireKey(key: string): string {
    if (requireArgument("key", keyRule, key).startsWith(prefix)) return key;
    throw new TenureError("INVALID_INPUT", `key must begin with the prefix ${quote(prefix)}`);
  }

  const sessions: Sessions<State> = {
    prefix,
    get size() {
      return directory.size;
    },
    async run<T>(key: string, work: (session: Session<State>) => T | Promise<T>, given?: RunOptions) {
      requireFunction("work", work);
      const seeking = given === undefined ? {} : parseFields("run", runOptions, given);
      if (isObject(seeking.create)) parseFields("create", newSession, seeking.create);
      const job = work as (session: Session<unknown>) => T | Promise<T>;
      const ready = seeking.signal?.aborted ? undefined : seeker.ready(key);
      if (ready) return { here: true, value: await perform(ready, job) };
      const found = await seeker.seek(requireKey(key), seeking, (admission) => perform(admission, job));
      return found.here ? { here: true, value: await found.value } : found;
    },
    async handOver(key, toNodeId) {
      return handOvers.handOver(requireKey(key), requireArgument("toNodeId", z.optional(id), toNodeId));
    },
  };
  const { heartbeatTimeoutMs } = membership.input;
  const value = (): Entrance => ({ context, prefix, graceMs: settings.graceMs, heartbeatTimeoutMs, seeker });
  return printsAs("Sessions", Object.defineProperty(sessions, entrance, { value }), ["prefix", "size"]);
}
