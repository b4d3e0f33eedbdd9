import { LogFormatter, Logger, LogItem } from "@aws-lambda-powertools/logger";
import type { LogAttributes, UnformattedAttributes } from "@aws-lambda-powertools/logger/types";
import { isRefusal, TenureError } from "../../contract/errors.ts";
import type { FunctionName } from "../../contract/operation.ts";
import type { OperationName } from "../../contract/operations.ts";
import type { Report, ServiceEvent } from "../rules/events.ts";

export const logLevels = ["DEBUG", "INFO", "WARN", "ERROR", "SILENT"] as const;
export type LogLevel = (typeof logLevels)[number];

export interface Origin {
  caller: string;
  awsRequestId?: string;
}

/** The log of one call. */
export interface LogEntry {
  /** Adds to every later line. */
  begin(call: { operation?: OperationName; requestId?: string }): void;
  report: Report;
}

export interface Log {
  open(origin: Origin): LogEntry;
}

/** Every byte is billed, and the library's own format adds a sampling rate and the ID of a trace that nobody records. */
class ShortFormatter extends LogFormatter {
  formatAttributes({ logLevel, message, timestamp, serviceName }: UnformattedAttributes, own: LogAttributes): LogItem {
    const attributes = { level: logLevel, message, timestamp: timestamp.toISOString(), service: serviceName };
    return new LogItem({ attributes }).addAttributes(own);
  }
}

/**
 * One JSON line for each event. It is never given an input or a record, so it cannot hold attribute values.
 * Without a level, it takes the function's from Lambda's logging settings.
 */
export function createLog(functionName: FunctionName, logLevel?: LogLevel): Log {
  const logger = new Logger({ serviceName: `tenure-${functionName}`, logLevel, logFormatter: new ShortFormatter() });
  return {
    open(origin) {
      const context = { ...origin };
      return {
        begin: (call) => void Object.assign(context, call),
        report: (event) => write(logger, event, context),
      };
    },
  };
}

function write(logger: Logger, serviceEvent: ServiceEvent, context: object): void {
  if (serviceEvent.event !== "failed") {
    const { event, ...fields } = serviceEvent;
    logger[event === "race lost" ? "debug" : event === "part missing" ? "error" : "info"](event, {
      ...context,
      ...fields,
    });
    return;
  }
  const { error } = serviceEvent;
  if (!(error instanceof TenureError)) {
    logger.error("failed", { ...context, code: "INTERNAL", cause: describe(error), stack: framesOf(error) });
  } else if (error.retryable && !isRefusal(error)) {
    logger.warn("failed", { ...context, code: error.code, cause: describe(error.cause) });
  } else {
    // The message stays out: for a body that is not JSON, it quotes a piece of that body.
    logger.debug("refused", { ...context, code: error.code });
  }
}

/** Names and messages only: an error's other properties can hold a whole item. */
function describe(error: unknown): string | undefined {
  if (!(error instanceof Error)) return undefined;
  const own = error instanceof SyntaxError ? error.name : `${error.name}: ${error.message}`;
  return error.cause instanceof Error ? `${own} (${describe(error.cause)})` : own;
}

function framesOf(error: unknown): string[] | undefined {
  return error instanceof Error ? error.stack?.match(/(?<=^ {4}at ).*/gm)?.slice() : undefined;
}
