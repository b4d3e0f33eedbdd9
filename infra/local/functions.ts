import { TenureError } from "../../shared/contract/errors.ts";
import { type FunctionName, functionNames } from "../../shared/contract/operation.ts";
import { directRequest } from "../../shared/server/handler/direct.ts";
import { createHandler, type Handler, type HandlerOptions } from "../../shared/server/handler/handler.ts";
import { httpRequest, isHttpEvent } from "../../shared/server/handler/http.ts";
import { createLog, type LogLevel } from "../../shared/server/handler/log.ts";
import type { Request } from "../../shared/server/handler/request.ts";
import { Faults } from "./faults.ts";
import { InFlight } from "./in-flight.ts";

/** As many as an account can run on Lambda by default. Past this, a call is refused, and not queued. */
export const MOST_CALLS = 1000;
export const TOO_MANY_CALLS = `the local stack is serving ${MOST_CALLS} calls already; nothing was applied`;

/** One warm instance of each function. As on Lambda, they share nothing but the tables. */
export class Functions {
  private readonly handlers: Record<FunctionName, Handler>;
  readonly faults = new Faults();
  private readonly invocations = new InFlight();

  constructor(options: Omit<HandlerOptions, "log">, logLevel: LogLevel) {
    this.handlers = Object.fromEntries(
      functionNames.map((name) => [name, createHandler(name, { ...options, log: createLog(name, logLevel) })]),
    ) as Record<FunctionName, Handler>;
  }

  get isFull(): boolean {
    return this.invocations.size >= MOST_CALLS;
  }

  /** Never rejects. */
  invoke(name: FunctionName, event: unknown, awsRequestId: string): Promise<unknown> {
    if (this.faults.hasAny) {
      const request = isHttpEvent(event) ? httpRequest(event) : directRequest(event);
      const refusal = this.refusalOf(request);
      if (refusal)
        return Promise.resolve(request.reply({ ok: false, error: new TenureError("UNAVAILABLE", refusal).toJSON() }));
    }
    return this.invocations.add(this.handlers[name](event, { awsRequestId }));
  }

  /** A request that cannot be read is left for its handler to refuse. */
  private refusalOf(request: Request): string | undefined {
    try {
      return this.faults.refusalOf(request.operation(), request.input());
    } catch {
      return undefined;
    }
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
