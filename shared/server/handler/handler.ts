import { type Outcome, quote, TenureError, wireErrorOf } from "../../contract/errors.ts";
import { id, isObject } from "../../contract/fields.ts";
import type { FunctionName } from "../../contract/operation.ts";
import { isOperationName, type OperationName, operations, serves } from "../../contract/operations.ts";
import { type Runtime, systemRuntime } from "../../runtime/runtime.ts";
import type { Report } from "../rules/events.ts";
import { Service } from "../service.ts";
import type { Connection } from "../store/client.ts";
import { directRequest } from "./direct.ts";
import type { FunctionSettings } from "./environment.ts";
import { httpRequest, isHttpEvent } from "./http.ts";
import { createLog, type Log } from "./log.ts";
import { Meter } from "./metrics.ts";

export interface HandlerOptions {
  settings: FunctionSettings;
  /** Default: the Region and the role that Lambda provides. */
  connection?: Connection;
  runtime?: Runtime;
  log?: Log;
}

export interface Handler {
  /** Takes an HTTP API event or a direct invoke, and never rejects. */
  (event: unknown, context?: { awsRequestId?: string }): Promise<unknown>;
  /** Closes the connections to DynamoDB. */
  close(): void;
}

/** One instance of one function, with caches of its own. */
export function createHandler(functionName: FunctionName, options: HandlerOptions): Handler {
  const { settings, runtime = systemRuntime } = options;
  const service = new Service(settings, runtime, options.connection);
  const log = options.log ?? createLog(functionName);
  const meter = settings.deployment ? new Meter(settings.deployment, runtime) : undefined;

  async function handle(event: unknown, context?: { awsRequestId?: string }): Promise<unknown> {
    const startedAt = runtime.monotonic();
    const request = isHttpEvent(event) ? httpRequest(event) : directRequest(event);
    const entry = log.open({ caller: request.caller, awsRequestId: context?.awsRequestId });
    const report: Report = (happened) => {
      entry.report(happened);
      meter?.count(happened);
    };
    let name: OperationName | undefined;
    let outcome: Outcome;
    let requestId: string | undefined;
    try {
      name = servedOperation(functionName, request.operation());
      entry.begin({ operation: name });
      const input = request.input();
      requestId = id.safeParse(isObject(input) && input.requestId).data ?? runtime.randomId();
      entry.begin({ requestId });
      outcome = { ok: true, result: await service.run(name, input, { report, identity: request.identity, requestId }) };
    } catch (error) {
      requestId ??= runtime.randomId();
      entry.begin({ requestId });
      report({ event: "failed", error });
      outcome = { ok: false, error: { ...wireErrorOf(error), requestId } };
    }
    meter?.endCall(name, runtime.monotonic() - startedAt);
    return request.reply(outcome);
  }

  return Object.assign(handle, { close: () => service.close() });
}

function servedOperation(functionName: FunctionName, name: string): OperationName {
  if (!isOperationName(name)) throw new TenureError("UNKNOWN_OPERATION", `there is no operation ${quote(name)}`);
  if (serves(functionName, name)) return name;
  throw new TenureError(
    "UNKNOWN_OPERATION",
    `${name} is served by the ${operations[name].home} function, not by ${functionName}`,
  );
}
