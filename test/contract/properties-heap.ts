/** Run in a small heap. It sends hopeless inputs to a handler, and prints how each was answered. */
import { localConnection } from "../../infra/local/engine.ts";
import { limits } from "../../shared/contract/limits.ts";
import { createHandler } from "../../shared/server/handler/handler.ts";
import { createLog } from "../../shared/server/handler/log.ts";
import type { Json } from "../support/proxy.ts";

const ENVELOPE_BYTES = 256;
const LAMBDA_BYTES = 6 * 1024 * 1024;

const list = (entry: string, bytes: number) => `[${`${entry},`.repeat(bytes / (entry.length + 1))}${entry}]`;

function manyKeys(bytes: number) {
  const entries = Array.from({ length: bytes / 9 }, (_, index) => `"${index.toString(36).padStart(4, "_")}":0`);
  return `{${entries.join()}}`;
}

/** Each is JSON of nearly `bytes`. */
const shapes: Record<string, (bytes: number) => string> = {
  "deep arrays": (bytes) => "[".repeat(bytes / 2) + "]".repeat(bytes / 2),
  "deep objects": (bytes) => `${'{"":'.repeat(bytes / 5)}0${"}".repeat(bytes / 5)}`,
  "many keys": manyKeys,
  "many numbers": (bytes) => list("0", bytes),
  "many objects": (bytes) => list("{}", bytes),
  "a long string": (bytes) => `"${"a".repeat(bytes)}"`,
};

const handler = createHandler("records", {
  settings: { tables: { records: "records", heartbeats: "heartbeats" }, defaultTtlMs: 1000, clockSkewMs: 0 },
  connection: localConnection(process.argv[2] as string),
  log: createLog("records", "SILENT"),
});

const direct = (input: string) => `{"operation":"storeRecord","input":${input}}`;
const http = (body: string) => JSON.stringify({ requestContext: {}, rawPath: "/v1/storeRecord", body });
const inField = (field: string, value: string) => `{"primaryKey":"a","${field}":${value}}`;

/** Lambda's runtime parses an event in the function's own heap, so that is done here too. */
async function send(shape: string, where: string, text: string) {
  const startedAt = performance.now();
  const event = JSON.parse(text);
  const parsedAt = performance.now();
  const reply: Json = await handler(event);
  const { error } = reply.body ? JSON.parse(reply.body) : reply;
  const times = { parseMs: Math.round(parsedAt - startedAt), handlerMs: Math.round(performance.now() - parsedAt) };
  const sizes = { bytes: text.length, replyBytes: JSON.stringify(reply).length };
  console.log(JSON.stringify({ shape, where, code: error?.code, ...sizes, ...times }));
}

for (const [shape, make] of Object.entries(shapes)) {
  const largest = make(LAMBDA_BYTES - ENVELOPE_BYTES);
  await send(shape, "the input", direct(inField("attributes", largest)));
  await send(shape, "the event", largest);
  // Quotes are escaped in the event, which leaves less room for the body.
  const growth = JSON.stringify(largest).length / largest.length;
  await send(shape, "the body", http(make(Math.floor((LAMBDA_BYTES - ENVELOPE_BYTES) / growth))));
  // These pass the limit on size, and so reach the rules for each field.
  const allowed = make(limits.bodyBytes - ENVELOPE_BYTES);
  for (const field of ["attributes", "additionalKeys", "node"]) await send(shape, field, http(inField(field, allowed)));
}
// The most work that the rules can be given: every attribute is examined, and every entry of the list is an error.
await send("many strings", "attributes", http(inField("attributes", manyKeys(900_000).replaceAll(":0", ':""'))));
await send("many errors", "additionalKeys", http(inField("additionalKeys", list("0", 19_990))));
handler.close();
