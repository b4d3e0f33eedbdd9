/** The real handlers as Lambda runs them, one call to an instance, and the two faulty hops on either side of them. */
import { Throttled, type Transport } from "../../shared/client/transport/transport.ts";
import { TenureError } from "../../shared/contract/errors.ts";
import type { FunctionName } from "../../shared/contract/operation.ts";
import { functionFor, type OperationName } from "../../shared/contract/operations.ts";
import { createHandler, type Handler } from "../../shared/server/handler/handler.ts";
import { Capacity } from "./capacity.ts";
import type { Json } from "./history.ts";
import { type Chance, Machine, type Scheduler } from "./scheduler.ts";
import type { Tables } from "./tables.ts";
import type { Weather } from "./weather.ts";

export const SKEW_MS = 500;
export const DEFAULT_TTL_MS = 60_000;

/** A server's link. While it is congested every reply is slow, and from then until `cutOffUntil` nothing passes. */
export interface Link {
  congestionMs: number;
  congestedUntil: number;
  cutOffUntil: number;
}

interface Instance {
  name: FunctionName;
  machine: Machine;
  handler: Handler;
  /** The call that it is serving, and how to tell the caller that it crashed. */
  serving?: { call?: number; crashed(): void };
}

process.env.AWS_SDK_JS_NODE_VERSION_SUPPORT_WARNING_DISABLED = "true";

const utf8 = new TextDecoder();
const awsError = (status: number, type: string) => ({ status, body: { __type: `#${type}`, message: type } });
const connectionReset = () => Object.assign(new Error("socket hang up"), { code: "ECONNRESET" });

const settings = {
  tables: { records: "records", heartbeats: "heartbeats" },
  defaultTtlMs: DEFAULT_TTL_MS,
  clockSkewMs: SKEW_MS,
};

/** The real SDK, with the simulated network in place of its sockets. */
function connectionTo(send: (request: Json, signal: AbortSignal) => Promise<unknown>) {
  return {
    endpoint: "http://127.0.0.1:9",
    region: "us-east-1",
    credentials: { accessKeyId: "local", secretAccessKey: "local" },
    signer: { sign: async (request: Json) => request },
    requestHandler: { handle: (request: Json, options: Json) => send(request, options.abortSignal) },
  };
}

/** The SDK's first request reads files, in real time. In a run, that would let virtual time go on without it. */
export const sdkIsWarm = createHandler("reader", {
  settings,
  connection: connectionTo(async () => ({ response: { statusCode: 200, headers: {}, body: Buffer.from("{}") } })),
})({ operation: "getNode", input: { nodeId: "a" } });

export class Cloud {
  /** Errors that a handler did not expect. Any of these fails the run. */
  readonly bugs: unknown[] = [];
  tableRequests = 0;
  /** Sees each request that a function makes. */
  onRequest?: (functionName: FunctionName, action: string, body: Json) => void;
  /** Until then, no function can reach the tables. */
  outageUntil = 0;
  /** One instance of each function serves every call, as in the local stack. */
  isSingleInstance = false;
  readonly capacity: Capacity;
  private readonly instances = new Map<FunctionName, Instance[]>();

  constructor(
    private readonly scheduler: Scheduler,
    private readonly chance: Chance,
    private readonly weather: Weather,
    private readonly tables: Tables,
    private clockErrorMs: number,
  ) {
    this.capacity = new Capacity(scheduler);
  }

  correctClocks() {
    this.clockErrorMs = 0;
    for (const { machine } of [...this.instances.values()].flat()) machine.wallOffsetMs = 0;
  }

  /** Whatever is written because of a request that is sent this way is put down to `call`. */
  transportFor(client: Machine, link: Link, call?: number): Transport {
    const { scheduler, weather, chance } = this;
    const isCutOff = () => scheduler.now >= link.congestedUntil && scheduler.now < link.cutOffUntil;
    const send = (operation: OperationName, inputJson: string, signal: AbortSignal) =>
      new Promise<Json>((resolve, reject) => {
        if (signal.aborted || client.isDead || isCutOff()) return;
        const fault = weather.on("client hop");
        const fail = (code: "UNAVAILABLE" | "OUTCOME_UNKNOWN") =>
          client.after(weather.latencyMs(), () =>
            reject(
              new (code === "UNAVAILABLE" ? Throttled : TenureError)(code, `${fault ?? "crash"} on the client hop`),
            ),
          );
        const lose = () => (fault === "500" || chance.odds(0.8)) && fail("OUTCOME_UNKNOWN");
        const deliver = (delayMs: number, then: (outcome: Json) => unknown = () => {}) =>
          scheduler.after(delayMs, () => {
            const invoke = () => this.invoke(operation, inputJson, call, then, () => fail("OUTCOME_UNKNOWN"));
            // A copy that is turned away says nothing of the other.
            if (!this.capacity.admit(operation, invoke)) fail(fault ? "OUTCOME_UNKNOWN" : "UNAVAILABLE");
          });
        const answer = (outcome: Json) => {
          const delayMs = fault === "slow reply" ? weather.delayMs() : weather.latencyMs();
          const queuedMs = scheduler.now < link.congestedUntil ? link.congestionMs : 0;
          if (!isCutOff()) client.after(delayMs + queuedMs, () => resolve(outcome));
        };

        if (fault === "throttle") fail("UNAVAILABLE");
        else if (fault === "lost request" || (fault === "500" && chance.odds(0.5))) lose();
        else if (fault === "lost reply" || fault === "500") deliver(weather.latencyMs(), lose);
        else if (fault === "duplicate") {
          // A sender that has its answer can know nothing of another copy, so copies go with a broken connection.
          deliver(weather.latencyMs());
          deliver(chance.odds(0.5) ? weather.latencyMs() : weather.delayMs());
          lose();
        } else if (fault === "late delivery") {
          deliver(weather.delayMs(), answer);
          lose();
        } else deliver(weather.latencyMs(), answer);
      });
    return { send, close: () => {} };
  }

  private invoke(
    operation: OperationName,
    inputJson: string,
    call: number | undefined,
    then: (outcome: Json) => unknown,
    crashed: () => void,
  ) {
    const name = functionFor(operation);
    const living = (this.instances.get(name) ?? []).filter(({ machine }) => !machine.isDead);
    const needsMore = this.isSingleInstance
      ? living.length === 0
      : living.length < 2 || living.every(({ serving }) => serving);
    if (needsMore) living.push(this.coldStart(name));
    this.instances.set(name, living);
    const instance = this.isSingleInstance
      ? (living[0] as Instance)
      : this.chance.pick(living.filter(({ serving }) => !serving));
    instance.serving = { call, crashed };
    void instance.handler({ operation, input: JSON.parse(inputJson) }).then((outcome) => {
      instance.serving = undefined;
      then(JSON.parse(JSON.stringify(outcome)));
    });
  }

  private coldStart(name: FunctionName): Instance {
    const machine = new Machine(this.scheduler, this.chance);
    // The extremes are where a missing margin shows.
    machine.wallOffsetMs = this.clockErrorMs * this.chance.pick([-1, 1, 2 * this.chance.next() - 1]);
    const report = (event: Json) => {
      if (event.event === "failed" && !(event.error instanceof TenureError)) this.bugs.push(event.error);
    };
    const connection = connectionTo((request, signal) => this.reachTable(instance, request, signal));
    const log = { open: () => ({ begin: () => {}, report }) };
    const instance: Instance = {
      name,
      machine,
      handler: createHandler(name, { settings, connection, runtime: machine.runtime, log }),
    };
    return instance;
  }

  private reachTable({ name, machine, serving }: Instance, request: Json, signal: AbortSignal) {
    const { scheduler, weather, chance } = this;
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      signal.addEventListener("abort", () =>
        reject(Object.assign(new Error("Request aborted"), { name: "AbortError" })),
      );
      if (machine.isDead || scheduler.now < this.outageUntil) return;
      const action = request.headers["x-amz-target"].split(".")[1];
      const json = utf8.decode(request.body);
      this.onRequest?.(name, action, JSON.parse(json));
      const fault = weather.on("table hop");

      const answer = ({ status, body }: Json) => {
        if (weather.strikes("function crash", 0.01)) {
          machine.isDead = true;
          return serving?.crashed();
        }
        if (weather.strikes("function pause", 0.01)) machine.pause(weather.delayMs());
        const response = { statusCode: status, headers: {}, body: Buffer.from(JSON.stringify(body)) };
        machine.after(fault === "slow reply" ? weather.delayMs() : weather.latencyMs(), () => resolve({ response }));
      };
      const lose = () => {
        if (fault === "500") answer(awsError(500, "InternalServerError"));
        else if (chance.odds(0.8)) machine.after(weather.latencyMs(), () => reject(connectionReset()));
      };
      const deliver = (delayMs: number, then: (reply: Json) => unknown = () => {}) =>
        scheduler.after(delayMs, async () => then(await this.serve(action, JSON.parse(json), serving?.call)));

      if (fault === "throttle") answer(awsError(400, "ThrottlingException"));
      else if (fault === "lost request" || (fault === "500" && chance.odds(0.5))) lose();
      else if (fault === "lost reply" || fault === "500") deliver(weather.latencyMs(), lose);
      else if (fault === "duplicate") {
        // A second copy of a write that names links, landing after 8 later writes, is a limit that the docs state.
        deliver(weather.latencyMs());
        deliver(chance.odds(0.5) || json.includes("#linksUntil =") ? weather.latencyMs() : weather.delayMs());
        lose();
      } else if (fault === "late delivery") {
        deliver(weather.delayMs(), answer);
        lose();
      } else deliver(weather.latencyMs(), answer);
    });
  }

  /** A batch may be cut short, and so may a page, even to nothing. */
  private async serve(action: string, request: Json, call: number | undefined) {
    this.tableRequests++;
    const isPartial = /Batch|Query/.test(action) && this.weather.strikes("partial batch or page", 0.4);
    if (!isPartial) return this.tables.serve(action, request, call);
    if (action === "Query") {
      const empty = { status: 200, body: { Items: [], LastEvaluatedKey: request.ExclusiveStartKey } };
      return request.ExclusiveStartKey && this.chance.odds(0.5)
        ? empty
        : this.tables.serve(action, { ...request, Limit: 1 });
    }
    const [[table, all]] = Object.entries<Json>(request.RequestItems);
    const entries = all.Keys ?? all;
    const left = entries.splice(this.chance.between(0, entries.length - 1));
    const body = entries.length > 0 ? (await this.tables.serve(action, request, call)).body : {};
    const unprocessed = all.Keys
      ? { UnprocessedKeys: { [table]: { ...all, Keys: left } } }
      : { UnprocessedItems: { [table]: left } };
    return { status: 200, body: { ...body, ...unprocessed } };
  }
}
