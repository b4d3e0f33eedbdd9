/**
 * Real clients against the real local stack, in virtual time. The clock stands still while a call is being served, and
 * a client's timers fire only inside `advance` and `run`, so no test depends on how fast the machine is.
 */
import { randomUUID } from "node:crypto";
import { setImmediate as nextTurn, setTimeout as wait } from "node:timers/promises";
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { test as base, describe, expect, vi } from "vitest";
import { localConnection } from "../../infra/local/engine.ts";
import { startLocalStack } from "../../infra/local/stack.ts";
import { type ClientOptions, connect, type JoinOptions } from "../../shared/client/index.ts";
import { connect as connectDirectly } from "../../shared/client/lambda.ts";
import { HttpTransport } from "../../shared/client/transport/http.ts";
import { type Runtime, systemRuntime } from "../../shared/runtime/runtime.ts";
import { deleteTables } from "../../shared/server/store/provision.ts";
import { TestClock } from "./clock.ts";
import { watchEngine } from "./engine-watch.ts";
import type { Json } from "./proxy.ts";
import { TimerQueue } from "./timers.ts";
import { Wire } from "./wire.ts";

export { HOUR_MS, SKEW_MS, TIMEOUT_MS, tally, times } from "./world.ts";

/** One client's clocks and timers. */
class Machine {
  readonly timers = new TimerQueue();
  /** While paused, no timer fires, as in a process that has been stopped. Replies still arrive. */
  isPaused = false;
  /** Added to the wall clock. */
  wallOffsetMs = 0;
  /** Added to the monotonic clock: take time off it to show a machine that was suspended. */
  monotonicOffsetMs = 0;
  private seed = 1;

  constructor(private readonly clock: TestClock) {}

  readonly runtime: Runtime = {
    randomId: systemRuntime.randomId,
    random: () => {
      this.seed = (this.seed * 48_271) % 2_147_483_647;
      return this.seed / 2_147_483_647;
    },
    now: () => this.clock.now + this.wallOffsetMs,
    monotonic: () => this.clock.now + this.monotonicOffsetMs,
    setTimer: (delayMs, callback, options) =>
      this.timers.add({ dueAt: this.clock.now + Math.max(1, Math.ceil(delayMs)), callback, ...options }),
  };
}

async function createFleet(isDirect: boolean) {
  const clock = new TestClock();
  const dynamodbEndpoint = process.env.DYNAMODB_ENDPOINT || undefined;
  const stack = await startLocalStack({
    runtime: clock.runtime(),
    dynamodbEndpoint,
    tablePrefix: `test-${randomUUID()}`,
  });
  const watch = watchEngine(stack.dynamodbEndpoint);
  const engine = new DynamoDBClient(localConnection(stack.dynamodbEndpoint));
  const members: { wire: Wire; machine: Machine; tenure: ReturnType<typeof connect> }[] = [];

  let sending = 0;
  const { prototype } = HttpTransport;
  const { send } = prototype;
  const spy = vi.spyOn(prototype, "send").mockImplementation(function (this: never, ...call) {
    sending++;
    return send.apply(this, call).finally(() => sending--);
  });

  /** Waits until every call has been answered, or is hanging. */
  async function settle() {
    for (let calm = 0, turns = 0; calm < 2; turns++) {
      if (turns > 100_000) throw new Error("the calls never settled");
      await (calm === 0 && turns > 1 ? wait(1) : nextTurn());
      const hanging = members.reduce((sum, { wire }) => sum + wire.hanging.size, 0);
      calm = sending === hanging && members.every(({ wire }) => wire.busy === 0) ? calm + 1 : 0;
    }
  }

  /** Fires the timers that are next due, if they are due by `limit`. */
  function fireNext(limit: number) {
    const awake = members.filter(({ machine }) => !machine.isPaused).map(({ machine }) => machine.timers);
    const dueAt = Math.min(...awake.map((timers) => timers.nextDueAt));
    if (dueAt > limit) return false;
    clock.now = Math.max(clock.now, dueAt);
    for (const timers of awake) while (timers.nextDueAt === dueAt) timers.takeNext()?.callback();
    return true;
  }

  /** Lets time pass until `isDone`, and returns how much did. */
  async function advanceUntil(isDone: () => unknown, limitMs = 10 * 60_000) {
    const start = clock.now;
    for (await settle(); !(await isDone()); await settle()) {
      if (!fireNext(start + limitMs)) throw new Error(`still waiting after ${limitMs} ms of virtual time`);
    }
    return clock.now - start;
  }

  /** A client with a network and clocks of its own. `errors` has what it reported to its error listener. */
  async function client(options: ClientOptions = {}) {
    const wire = await new Wire(stack.url).start();
    const machine = new Machine(clock);
    const all = { runtime: machine.runtime, ...options };
    const tenure = isDirect ? connectDirectly({ endpoint: wire.url, ...all }) : connect({ url: wire.url, ...all });
    const errors: Json[] = [];
    tenure.on("error", (error) => errors.push(error));
    members.push({ wire, machine, tenure });
    return { tenure, wire, machine, errors };
  }

  return {
    clock,
    isDirect,
    engine,
    tables: stack.tables,
    settle,
    advanceUntil,
    client,

    /** A client with one node. `events` has the node's events, in order. */
    async member(nodeId: string, options: JoinOptions = {}) {
      const made = await client();
      const node = await made.tenure.join({ nodeId, uris: [`http://${nodeId}`], ...options });
      const events: string[] = [];
      for (const event of ["suspended", "resumed", "fenced", "joined"] as const)
        node.on(event, () => events.push(event));
      return { ...made, node, events };
    },

    async advance(ms: number) {
      const end = clock.now + ms;
      do await settle();
      while (fireNext(end));
      clock.now = end;
    },

    /** Lets time pass until the promise settles. */
    async run<T>(promise: Promise<T>, limitMs?: number): Promise<T> {
      let isDone = false;
      const done = () => {
        isDone = true;
      };
      promise.then(done, done);
      await advanceUntil(() => isDone, limitMs);
      return promise;
    },

    /** Calls the stack with no client in between, and gives the result, or `{ error }`. */
    async raw(operation: string, input: object = {}): Promise<Json> {
      return (await fetch(`${stack.url}/v1/${operation}`, { method: "POST", body: JSON.stringify(input) })).json();
    },

    async close() {
      // Taken first, since closing breaks any background call that is still on its way.
      const failures = members.flatMap(({ wire }) => wire.failures);
      // Not awaited: a test may leave a worker or a background write stuck on purpose.
      for (const { tenure } of members) void tenure.close();
      for (const { wire } of members) wire.close();
      spy.mockRestore();
      engine.destroy();
      await stack.close();
      watch.close();
      if (dynamodbEndpoint) await deleteTables(localConnection(dynamodbEndpoint), stack.tables);
      expect(failures).toEqual([]);
      expect(watch.problems).toEqual([]);
    },
  };
}

export type Fleet = Awaited<ReturnType<typeof createFleet>>;

function testOver(isDirect: boolean) {
  return base.extend<{ fleet: Fleet }>({
    // biome-ignore lint/correctness/noEmptyPattern: vitest reads a fixture's needs from this pattern
    fleet: async ({}, use) => {
      const fleet = await createFleet(isDirect);
      await use(fleet);
      await fleet.close();
    },
  });
}

export const httpTest = testOver(false);
export const directTest = testOver(true);

/** For what the two ways of calling could do differently. Above the transport, the client cannot tell them apart. */
export function bothTransports(define: (test: typeof httpTest) => void) {
  describe("over HTTP", () => define(httpTest));
  describe("by direct invoke", () => define(directTest));
}
