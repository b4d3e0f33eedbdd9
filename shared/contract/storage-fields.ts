/** The rules for a session's storage as it travels. Only the client reads the bytes: docs/storage-format.md describes them. */
import * as z from "zod/mini";
import { batchOf, counter, integer } from "./fields.ts";
import { limits, NEVER } from "./limits.ts";

function base64(maxBytes: number): z.ZodMiniString<string> {
  const error = `must be base64 of 1 to ${maxBytes} bytes`;
  return z
    .string({ error })
    .check(
      z.maxLength(4 * Math.ceil(maxBytes / 3), { error, abort: true }),
      z.regex(/^[A-Za-z0-9+/]{2,}={0,2}$/, { error }),
    );
}

const anObject = { error: "must be an object" };
const idError = 'must be two numbers in base 36, such as "hq3k2v9z1c.0"';
const runId = z.string({ error: idError }).check(z.regex(/^[0-9a-z]{1,11}\.[0-9a-z]{1,11}$/, { error: idError }));
const partNumber = integer(0, limits.partsPerRun - 1);
const partCount = integer(1, limits.partsPerRun);

const run = z.strictObject({ id: runId, parts: partCount, bytes: counter, checksum: counter }, anObject);
/** A numbered series of parts, none of which ever changes. */
export type Run = z.output<typeof run>;

export const head = {
  /** One more with each commit. */
  version: integer(1),
  /** Oldest first. */
  runs: batchOf(run, limits.runs),
  /** The changes that are in no run. */
  tail: base64(limits.tailBytes),
};
/** All that the record holds of its session's storage. */
export type Head = z.output<z.ZodMiniObject<typeof head>>;

export const summary = { bytes: counter, dueAt: z.optional(integer(0, NEVER)) };

export const retiring = {
  /** No run with a lower ID will be named, unless it is named now. */
  nextRun: runId,
  dropped: z._default(batchOf(runId, limits.runs * 2), []),
};

export const partsAt = { run: runId, first: partNumber };

export const newParts = {
  ...partsAt,
  parts: batchOf(base64(limits.partBytes), limits.partsPerWrite),
  /** How many parts the run may come to have. It is needed before the first, and before any that is beyond it. */
  reserve: z.optional(partCount),
};
export type NewParts = z.output<z.ZodMiniObject<typeof newParts>>;

/** The writer is the record's revision when the session was loaded, so it is new with each load, and rises. */
export function runIdOf(writer: number, serial: number): string {
  return `${writer.toString(36)}.${serial.toString(36)}`;
}

export function numbersOf(id: string): { writer: number; serial: number } {
  const [writer = 0, serial = 0] = id.split(".").map((digits) => Number.parseInt(digits, 36));
  return { writer, serial };
}
