import type { Socket } from "node:net";
import { TenureError } from "../../shared/contract/errors.ts";
import { type FunctionName, functionNames } from "../../shared/contract/operation.ts";
import { type Exit, Limiter } from "../../shared/runtime/limiter.ts";
import { directRequest } from "../../shared/server/handler/direct.ts";
import { createHandler, type Handler, type HandlerOptions } from "../../shared/server/handler/handler.ts";
import { httpRequest, isHttpEvent } from "../../shared/server/handler/http.ts";
import { createLog, type LogLevel } from "../../shared/server/handler/log.ts";
import { Faults } from "./faults.ts";
import { InFlight } from "./in-flight.ts";

/** As many as an account can run on Lambda by default. Past this, counting those that wait, a call is refused. */
export const MOST_CALLS = 1000;
export const TOO_MANY_CALLS = `the local stack is serving ${MOST_CALLS} calls already; nothing was applied`;

/** Heartbeats, and then the rest. More at once would make none of them sooner, and a heartbeat would wait for them all. */
const CALLS_AT_ONCE = [32, 16];

/** One warm instance of each function. As on Lambda, they share nothing but the tables. */
export class Functions {
  private readonly handlers: Record<FunctionName, Handler>;
  readonly faults = new Faults();
  private readonly invocations = new InFlight();
  private readonly places = new Limiter(CALLS_AT_ONCE);

  constructor(options: Omit<HandlerOptions, "log">, logLevel: LogLevel) {
    this.handlers = Object.fromEntries(
      functionNames.map((name) => [name, createHandler(name, { ...options, log: createLog(name, logLevel) })]),
    ) as Record<FunctionName, Handler>;
  }

  get isFull(): boolean {
    return this.invocations.size >= MOST_CALLS;
  }

  /** Never rejects. A call whose caller has gone by the time that its turn comes is not served. */
  invoke(name: FunctionName, event: unknown, awsRequestId: string, caller?: Socket): Promise<unknown> {
    const request = isHttpEvent(event) ? httpRequest(event) : directRequest(event);
    const refuse = async (why: string): Promise<unknown> =>
      request.reply({ ok: false, error: new TenureError("UNAVAILABLE", why).toJSON() });
    const refusal = this.faults.hasAny && ifReadable(() => this.faults.refusalOf(request.operation(), request.input()));
    if (refusal) return refuse(refusal);
    const serve = (exit: Exit): Promise<unknown> =>
      (caller?.destroyed ? refuse("the caller has gone") : this.handlers[name](event, { awsRequestId })).finally(exit);
    const isHeartbeat = ifReadable(request.operation) === "heartbeat";
    return this.invocations.add(this.places.enter(undefined, isHeartbeat ? 0 : 1).then(serve));
  }

  /** Waits for the invocations begun so far. Each has a deadline of its own. */
  finished(): Promise<void> {
    return this.invocations.finished();
  }

  async close(): Promise<void> {
    await this.finished();
    for (const handler of Object.values(this.handlers)) handler.close();
  }
}

/** A request that cannot be read is left for its handler to refuse. */
function ifReadable<T>(read: () => T): T | undefined {
  try {
    return read();
  } catch {
    return undefined;
  }
}
