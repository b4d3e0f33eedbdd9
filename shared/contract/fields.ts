/** The rules for each input field. A message finishes a sentence that begins with the field's name. */
import * as z from "zod/mini";
import { defaults, limits } from "./limits.ts";

/** Marks an issue as TOO_LARGE rather than INVALID_INPUT. */
const tooLarge = { tooLarge: true };

function totalBytes(texts: readonly string[]): number {
  return texts.reduce((sum, each) => sum + Buffer.byteLength(each), 0);
}

function text(maxBytes: number): z.ZodMiniString<string> {
  const error = `must be a string of 1 to ${maxBytes} bytes of well-formed Unicode`;
  return z.string({ error }).check(
    z.minLength(1, { error, abort: true }),
    z.maxLength(maxBytes, { error, abort: true }),
    z.refine((value) => value.isWellFormed() && Buffer.byteLength(value) <= maxBytes, { error, abort: true }),
  );
}

export function integer(min: number, max: number = Number.MAX_SAFE_INTEGER): z.ZodMiniNumber<number> {
  const error = `must be a whole number from ${min} to ${max}`;
  return z.int({ error }).check(z.gte(min, { error }), z.lte(max, { error }));
}

function distinct(element: z.ZodMiniString<string>, max: number): z.ZodMiniArray<z.ZodMiniString<string>> {
  return z.array(element, { error: "must be an array of strings" }).check(
    z.overwrite((values: string[]) => [...new Set(values)]),
    z.maxLength(max, { error: `must have at most ${max} different entries`, abort: true }),
  );
}

export function batchOf<Element extends z.ZodMiniType>(
  element: Element,
  max: number = limits.batch,
): z.ZodMiniArray<Element> {
  const error = `must be an array of at most ${max} entries`;
  return z.array(element, { error }).check(z.maxLength(max, { error }));
}

export const key = text(limits.keyBytes);
export const id = text(limits.idBytes);
export const cluster = z._default(id, defaults.cluster);
export const uris = distinct(text(limits.uriBytes), limits.uris);
export const ttlMs = integer(1, limits.maxTtlMs);
export const heartbeatTimeoutMs = integer(limits.minHeartbeatTimeoutMs, limits.maxHeartbeatTimeoutMs);
export const counter = integer(0);

/** Not strict, so that a record's `owner` or a NodeInfo can be passed as it is. */
export const node = z.object(
  { cluster, nodeId: id, epoch: integer(1) },
  { error: "must be an object with cluster, nodeId and epoch" },
);

/** For an input that may name a cluster, a node, or both. */
export const inNodesCluster = z.refine<{ cluster?: string; node?: { cluster: string } }>(
  ({ cluster, node }) => cluster === undefined || node === undefined || cluster === node.cluster,
  { path: ["cluster"], error: "must be the node's own" },
);

const sender = z.extend(node, { turn: z.optional(counter) });
export type Sender = z.output<typeof sender>;

/** For a write that a node makes itself, and so need not be told of. `turn` counts its writes, and rises with each. */
export const sentBy = { from: z.optional(sender) };

export const flag = z.optional(z.boolean({ error: "must be true or false" }));

export function prefixOf(maxBytes: number): z.ZodMiniString<string> {
  const error = `must be a string of at most ${maxBytes} bytes of well-formed Unicode`;
  const whole = text(maxBytes);
  return z.string({ error }).check(z.refine((value) => value === "" || whole.safeParse(value).success, { error }));
}

export const prefix = prefixOf(limits.idBytes);

const additionalKeys = distinct(key, limits.additionalKeys).check(
  z.refine((keys) => totalBytes(keys) <= limits.additionalKeysBytes, {
    error: "must be at most 128 KiB together",
    params: tooLarge,
  }),
);

/** Not an array, and not a Map either, whose entries JSON would silently drop. */
export function isObject(value: unknown): value is Record<string, unknown> {
  return Object.prototype.toString.call(value) === "[object Object]";
}

/** Checked by hand because `z.record` silently drops a name of `__proto__`. */
export const attributes = z
  .custom<Record<string, string>>(isObject, { error: "must be an object whose values are strings" })
  .check(({ value, issues }) => {
    const entries = Object.entries(value);
    const bad = entries.find(
      ([name, each]) => typeof each !== "string" || !each.isWellFormed() || !name.isWellFormed(),
    );
    if (bad) {
      issues.push({ code: "custom", input: null, path: [bad[0]], message: "must be a string of well-formed Unicode" });
    } else if (totalBytes(entries.flat()) > limits.attributesBytes) {
      issues.push({ code: "custom", input: null, message: "must be at most 128 KiB together", params: tooLarge });
    }
  });

export const content = {
  additionalKeys: z.optional(additionalKeys),
  ownerUris: z.optional(uris),
  attributes: z.optional(attributes),
  sequence: z.optional(integer(0, limits.maxSequence)),
  ttlMs: z.optional(ttlMs),
};

export const expected = {
  expectedSequence: z.optional(counter),
  expectedRevision: z.optional(counter),
};

export const paging = {
  limit: z._default(integer(1, limits.maxPage), defaults.page),
  cursor: z.optional(text(2048)),
};

export type Content = z.output<z.ZodMiniObject<typeof content>>;
export type Expected = z.output<z.ZodMiniObject<typeof expected>>;
export type Paging = z.output<z.ZodMiniObject<typeof paging>>;
