import { errorCodes, type Outcome, printable, TenureError } from "../../contract/errors.ts";
import { isObject } from "../../contract/fields.ts";
import { checkBodySize, type Request } from "./request.ts";

/** An HTTP API event, payload format 2.0. Anyone who may invoke the function can send one, so nothing is assumed. */
interface HttpEvent {
  routeKey?: unknown;
  rawPath?: unknown;
  body?: unknown;
  isBase64Encoded?: unknown;
  requestContext: { http?: { method?: unknown }; authorizer?: { iam?: { userArn?: unknown } } };
}

export interface HttpReply {
  statusCode: number;
  headers: Record<string, string>;
  body: string;
}

const utf8 = new TextDecoder("utf-8", { fatal: true });

export function isHttpEvent(event: unknown): event is HttpEvent {
  return isObject(event) && isObject(event.requestContext) && !("operation" in event);
}

export function httpRequest(event: HttpEvent): Request {
  const userArn = event.requestContext.authorizer?.iam?.userArn;
  const identity = typeof userArn === "string" ? userArn.slice(0, 2048).toWellFormed() : undefined;
  return {
    caller: identity ?? "unauthenticated",
    identity,
    operation: () => operationOf(event),
    input: () => inputOf(event),
    reply: httpReply,
  };
}

export function httpReply(outcome: Outcome): HttpReply {
  return {
    statusCode: outcome.ok ? 200 : errorCodes[outcome.error.code].status,
    headers: { "content-type": "application/json" },
    body: JSON.stringify(outcome.ok ? outcome.result : { error: outcome.error }),
  };
}

/** Only the end is matched, since a path begins with the stage's name unless the stage is `$default`. */
export function operationIn(path: unknown): string | undefined {
  return typeof path === "string" ? /\/v1\/([^/{]+)\/?$/.exec(path)?.[1] : undefined;
}

function operationOf(event: HttpEvent): string {
  const name = operationIn(event.routeKey) ?? operationIn(event.rawPath);
  if (name !== undefined && (event.requestContext.http?.method ?? "POST") === "POST") return name;
  throw new TenureError("UNKNOWN_OPERATION", "an operation is called as POST /v1/<operation>");
}

function inputOf(event: HttpEvent): unknown {
  const body = event.body ?? "";
  if (typeof body !== "string") throw new TenureError("INVALID_INPUT", "the event's body must be a string");
  const bytes = Buffer.from(body, event.isBase64Encoded === true ? "base64" : "utf8");
  checkBodySize(bytes.length);
  try {
    return JSON.parse(utf8.decode(bytes).trim() || "{}");
  } catch (error) {
    throw new TenureError("INVALID_INPUT", `the body must be JSON in UTF-8: ${printable((error as Error).message)}`);
  }
}
