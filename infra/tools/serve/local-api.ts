/** What the application calls, on loopback: its sessions' storage, and Tenure itself. */
import { timingSafeEqual } from "node:crypto";
import { createServer, type IncomingMessage, type Server } from "node:http";
import { unescape as decodeLeniently } from "node:querystring";
import type { Session } from "../../../shared/client/sessions/hooks.ts";
import { fromJsonForm, toJsonForm } from "../../../shared/client/storage/json-form.ts";
import { Storage, type When } from "../../../shared/client/storage/storage.ts";
import type { Tenure } from "../../../shared/client/tenure.ts";
import { printable, quote, TenureError } from "../../../shared/contract/errors.ts";
import { limits } from "../../../shared/contract/limits.ts";
import { parseFields } from "../../../shared/contract/parse.ts";
import { httpReply } from "../../../shared/server/handler/http.ts";
import { errorReply, readBody, sendReply, targetOf } from "../../loopback/exchange.ts";
import { LOCAL_BODY_BYTES, type LocalInput, type LocalName, localCalls, localOpenApi } from "./contract.ts";

const utf8 = new TextDecoder("utf-8", { fatal: true });
const LONG_INTEGER = /[:,[]\s*(-?\d{16,})(?=\s*[,\]}])/g;

export interface Local {
  tenure: Tenure;
  secret: string;
  sessions: ReadonlyMap<string, Session>;
  hasHooks: boolean;
  report(error: unknown): void;
}

const invalid = (message: string): TenureError => new TenureError("INVALID_INPUT", message);

/** Other languages have integers that JavaScript would round. */
function exactly(name: string, value: unknown): unknown {
  if (!Number.isInteger(value) || Number.isSafeInteger(value)) return value;
  throw invalid(`${quote(name)} is a whole number beyond 2^53, which would not come back the same; send it as text`);
}

async function inputOf(request: IncomingMessage, mostBytes: number): Promise<unknown> {
  function checkSize(bytes: number): void {
    if (bytes > mostBytes) throw new TenureError("TOO_LARGE", `the body must be at most ${mostBytes / 2 ** 20} MiB`);
  }
  checkSize(Number(request.headers["content-length"]));
  const body = await readBody(request, checkSize);
  try {
    const text = utf8.decode(body).trim() || "{}";
    const mayRound = [...text.matchAll(LONG_INTEGER)].some(([, digits]) => !Number.isSafeInteger(Number(digits)));
    return JSON.parse(text, mayRound ? exactly : undefined);
  } catch (error) {
    throw error instanceof TenureError
      ? error
      : invalid(`the body must be JSON in UTF-8: ${printable((error as Error).message)}`);
  }
}

/** The key may be as it is, or as `Tenure-Key` has it. No two sessions have both one spelling and one token. */
function sessionOf({ sessions }: Local, { key, token }: LocalInput<"end">): Session {
  const candidates = [key, decodeLeniently(key)].map((each) => sessions.get(each));
  const session = candidates.find((each) => each?.token === Number(token) && each.isHeld);
  if (session) return session;
  throw new TenureError("NOT_OWNER", `the session ${quote(key)} is not on this node with the token ${token}`);
}

const calls: {
  [Name in LocalName]: (session: Session, input: LocalInput<Name>, local: Local) => Promise<object> | object;
} = {
  read({ storage }, { names, prefix }) {
    if (names && prefix !== undefined) throw invalid("read takes names or prefix, and not both");
    const found = names?.map((name): [string, unknown] => [name, storage.get(name)]) ?? storage.entries(prefix);
    const values = found.flatMap(([name, value]) => (value === undefined ? [] : [[name, toJsonForm(value)]]));
    return { values: Object.fromEntries(values), timers: Object.fromEntries(Storage.timersOf(storage)) };
  },
  async write({ storage }, { set = {}, delete: deleted = [], timers = {}, lazy, flush }, { hasHooks }) {
    const both = deleted.find((name) => Object.hasOwn(set, name));
    if (both !== undefined) throw invalid(`${quote(both)} is in both set and delete`);
    if (!hasHooks && Object.values(timers).some((when) => when !== null))
      throw invalid("a timer could not ring: give tenure serve --hooks");
    Storage.applyBatch(storage, {
      set: Object.entries(set).map(([name, form]) => [name, fromJsonForm(name, form)]),
      delete: deleted,
      timers: Object.entries(timers as Record<string, When | null>),
      lazy,
    });
    if (flush) await storage.flush();
    return {};
  },
  async end(session) {
    if (!(await session.end())) throw new TenureError("NOT_OWNER", `somebody else has ${quote(session.key)} by now`);
    return {};
  },
};

async function answer(local: Local, request: IncomingMessage): Promise<unknown> {
  const [given = "", ...rest] = targetOf(request).path.split("/").filter(Boolean);
  const [ours, theirs] = [Buffer.from(local.secret), Buffer.from(given)];
  if (ours.length !== theirs.length || !timingSafeEqual(ours, theirs))
    throw new TenureError("FORBIDDEN", "the URL must begin with TENURE_LOCAL, which holds a secret");
  const path = rest.join("/");
  const isPost = request.method === "POST";
  if (path === "openapi.json" && request.method === "GET") return localOpenApi();
  if (isPost && rest.length === 2 && rest[0] === "v1")
    return local.tenure.call(rest[1] as "getConfig", (await inputOf(request, limits.bodyBytes)) as object);
  if (!isPost || !Object.hasOwn(localCalls, path))
    throw new TenureError("UNKNOWN_OPERATION", "the local API takes a POST to /read, /write, /end or /v1/<operation>");
  const name = path as LocalName;
  const input = parseFields(name, localCalls[name].input, await inputOf(request, LOCAL_BODY_BYTES));
  return calls[name](sessionOf(local, input), input as never, local);
}

export function createLocalApi(local: Local): Server {
  return createServer(async (request, response) => {
    const reply = await answer(local, request).then(
      (result) => httpReply({ ok: true, result }),
      (error: unknown) => {
        if (!(error instanceof TenureError) && request.complete) local.report(error);
        return errorReply(error);
      },
    );
    if (request.complete)
      response
        .writeHead(reply.statusCode, { ...reply.headers, "content-length": Buffer.byteLength(reply.body) })
        .end(reply.body);
    else await sendReply(response, reply).catch(() => {});
  });
}
