/** The stand-in for Lambda's Invoke API, as the AWS SDKs and the AWS command line call it. */
import { randomUUID } from "node:crypto";
import type { IncomingMessage } from "node:http";
import { unescape as percentDecode } from "node:querystring";
import { printable, quote } from "../../shared/contract/errors.ts";
import { type FunctionName, functionNames } from "../../shared/contract/operation.ts";
import type { HttpReply } from "../../shared/server/handler/http.ts";
import { readBody, targetOf } from "../loopback/exchange.ts";
import { type Functions, TOO_MANY_CALLS } from "./functions.ts";

const INVOKE_PATH = /^\/2015-03-31\/functions\/([^/]+)\/invocations$/;
/** A name, a partial ARN or an ARN. Every Region, account and qualifier leads to the one local instance. */
const FUNCTION_REFERENCE = /^(?:(?:arn:[\w-]+:lambda:[\w-]+:)?\d{12}:function:)?([\w-]+)(?::[\w$.-]+)?$/;
const MIB = 1024 * 1024;

const maxPayloadBytes = { RequestResponse: 6 * MIB, Event: MIB, DryRun: 6 * MIB };
type InvocationType = keyof typeof maxPayloadBytes;

const statusOf = {
  ValidationException: 400,
  InvalidRequestContentException: 400,
  ResourceNotFoundException: 404,
  RequestTooLargeException: 413,
  TooManyRequestsException: 429,
};

/** Lambda's own refusal, given before any function runs. */
class InvokeError extends Error {
  constructor(
    readonly type: keyof typeof statusOf,
    message: string,
  ) {
    super(message);
  }
}

const functionsByName = new Map(functionNames.map((name) => [`tenure-${name}`, name]));
const utf8 = new TextDecoder("utf-8", { fatal: true });

export function isInvoke(request: IncomingMessage): boolean {
  return request.method === "POST" && INVOKE_PATH.test(targetOf(request).path);
}

export async function serveInvoke(request: IncomingMessage, functions: Functions): Promise<HttpReply> {
  const requestId = randomUUID();
  const headers = { "content-type": "application/json", "x-amzn-requestid": requestId };
  try {
    const type = invocationTypeOf(request);
    const name = functionOf(request);
    const event = await payloadOf(request, maxPayloadBytes[type]);
    if (type === "DryRun") return { statusCode: 204, headers, body: "" };
    if (functions.isFull) throw new InvokeError("TooManyRequestsException", TOO_MANY_CALLS);
    const invocation = functions.invoke(name, event, requestId, type === "Event" ? undefined : request.socket);
    if (type === "Event") return { statusCode: 202, headers, body: "" };
    const body = JSON.stringify(await invocation);
    return { statusCode: 200, headers: { ...headers, "x-amz-executed-version": "$LATEST" }, body };
  } catch (error) {
    if (!(error instanceof InvokeError)) throw error;
    return {
      statusCode: statusOf[error.type],
      headers: { ...headers, "x-amzn-errortype": error.type },
      body: bodyOf(error),
    };
  }
}

function invocationTypeOf(request: IncomingMessage): InvocationType {
  const type = String(request.headers["x-amz-invocation-type"] ?? "RequestResponse");
  if (Object.hasOwn(maxPayloadBytes, type)) return type as InvocationType;
  const known = Object.keys(maxPayloadBytes).join(", ");
  throw new InvokeError("ValidationException", `The invocation type ${quote(type)} is not one of: ${known}`);
}

function functionOf(request: IncomingMessage): FunctionName {
  const reference = percentDecode(INVOKE_PATH.exec(targetOf(request).path)?.[1] ?? "");
  const name = functionsByName.get(FUNCTION_REFERENCE.exec(reference)?.[1] ?? "");
  if (name !== undefined) return name;
  const known = [...functionsByName.keys()].join(", ");
  throw new InvokeError("ResourceNotFoundException", `Function not found: ${quote(reference)}. There are: ${known}`);
}

async function payloadOf(request: IncomingMessage, maxBytes: number): Promise<unknown> {
  const payload = await readBody(request, (bytes) => {
    if (bytes <= maxBytes) return;
    throw new InvokeError("RequestTooLargeException", `The payload must be at most ${maxBytes} bytes`);
  });
  try {
    return JSON.parse(utf8.decode(payload) || "{}");
  } catch (error) {
    const reason = printable((error as Error).message);
    throw new InvokeError("InvalidRequestContentException", `Could not parse request body into json: ${reason}`);
  }
}

/** Lambda's model spells the field with a capital for this one error. */
function bodyOf({ type, message }: InvokeError): string {
  return JSON.stringify({ Type: "User", [type === "ResourceNotFoundException" ? "Message" : "message"]: message });
}
