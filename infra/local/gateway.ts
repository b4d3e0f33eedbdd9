/** The stand-in for API Gateway: one route for each operation, each leading to a function. */
import { isUtf8 } from "node:buffer";
import { randomUUID } from "node:crypto";
import type { IncomingMessage } from "node:http";
import type { APIGatewayProxyEventV2 } from "aws-lambda";
import { quote, TenureError } from "../../shared/contract/errors.ts";
import { functionFor, type OperationName, operationNames, routeOf } from "../../shared/contract/operations.ts";
import { type HttpReply, operationIn } from "../../shared/server/handler/http.ts";
import { checkBodySize } from "../../shared/server/handler/request.ts";
import { readBody, targetOf } from "../loopback/exchange.ts";
import { type Functions, TOO_MANY_CALLS } from "./functions.ts";

const routes = new Map(operationNames.map((name) => [`POST ${routeOf(name)}`, name]));

/** Throws the contract's error for a request that reaches no function. */
export async function serveHttpApi(request: IncomingMessage, functions: Functions): Promise<HttpReply> {
  const name = routedOperation(request);
  const event = gatewayEvent(request, await readBody(request, checkBodySize), new Date());
  if (functions.isFull) throw new TenureError("UNAVAILABLE", TOO_MANY_CALLS);
  return (await functions.invoke(functionFor(name), event, randomUUID(), request.socket)) as HttpReply;
}

function routedOperation(request: IncomingMessage): OperationName {
  const { path } = targetOf(request);
  const name = routes.get(`${request.method} ${path}`);
  if (name !== undefined) return name;
  const asked = operationIn(path);
  const isWellFormed = request.method === "POST" && asked !== undefined && path === `/v1/${asked}`;
  const problem = isWellFormed
    ? `there is no operation ${quote(asked)}`
    : "an operation is called as POST /v1/<operation>";
  throw new TenureError("UNKNOWN_OPERATION", `${problem}; the operations are: ${operationNames.join(", ")}`);
}

/** Payload format 2.0, on the `$default` stage. It has no `authorizer`, since nobody is authenticated. */
export function gatewayEvent(request: IncomingMessage, body: Buffer, receivedAt: Date): APIGatewayProxyEventV2 {
  const { path, query } = targetOf(request);
  const { method = "", headers, headersDistinct } = request;
  const routeKey = `${method} ${path}`;
  const domainName = headers.host ?? "";
  // What `curl -d` sends is labelled as a form, and so arrives in base64.
  const isBase64Encoded = body.length > 0 && !(/^text\/|json/i.test(headers["content-type"] ?? "") && isUtf8(body));
  return {
    version: "2.0",
    routeKey,
    rawPath: path,
    rawQueryString: query,
    cookies: headers.cookie?.split("; "),
    headers: joined(
      Object.keys(headers).filter((name) => name !== "cookie"),
      (name) => headersDistinct[name],
    ),
    queryStringParameters: query === "" ? undefined : parametersOf(new URLSearchParams(query)),
    requestContext: {
      accountId: "000000000000",
      apiId: "local",
      domainName,
      domainPrefix: domainName.replace(/[.:].*/, ""),
      http: {
        method,
        path,
        protocol: `HTTP/${request.httpVersion}`,
        sourceIp: request.socket.remoteAddress ?? "",
        userAgent: headers["user-agent"] ?? "",
      },
      requestId: randomUUID(),
      routeKey,
      stage: "$default",
      time: commonLogTime(receivedAt),
      timeEpoch: receivedAt.getTime(),
    },
    body: body.length > 0 ? body.toString(isBase64Encoded ? "base64" : "utf8") : undefined,
    isBase64Encoded,
  };
}

function parametersOf(query: URLSearchParams): Record<string, string> {
  return joined([...new Set(query.keys())], (name) => query.getAll(name));
}

/** The format has one value a name: repeats are joined by commas. */
function joined(names: string[], valuesOf: (name: string) => string[] | undefined): Record<string, string> {
  return Object.fromEntries(names.map((name) => [name, valuesOf(name)?.join(",") ?? ""]));
}

/** As in `12/Mar/2020:19:03:58 +0000`. */
function commonLogTime(date: Date): string {
  const [, day, month, year, time] = date.toUTCString().split(" ");
  return `${day}/${month}/${year}:${time} +0000`;
}
