/** The rules for what a node says of itself to its peers. */
import * as z from "zod/mini";
import { counter, flag, id, integer, isObject, key, prefix } from "./fields.ts";
import { limits } from "./limits.ts";

function listOf<Element extends z.ZodMiniType>(
  element: Element,
  max: number,
): z.ZodMiniOptional<z.ZodMiniArray<Element>> {
  const error = `must be an array of at most ${max} entries`;
  return z.optional(z.array(element, { error }).check(z.maxLength(max, { error })));
}

function isLabelText(text: unknown): boolean {
  return typeof text === "string" && text.isWellFormed() && Buffer.byteLength(text) <= limits.labelBytes;
}

/** Checked by hand because `z.record` silently drops a name of `__proto__`. */
export const labels = z
  .custom<Record<string, string>>(isObject, { error: "must be an object whose values are strings" })
  .check(({ value, issues }) => {
    const entries = Object.entries(value);
    const refuse = (message: string, path?: string[]): unknown =>
      issues.push({ code: "custom", input: null, path, message });
    const bad = entries.find(([, text]) => !isLabelText(text));
    if (entries.length > limits.labels) refuse(`must have at most ${limits.labels} entries`);
    else if (entries.some(([name]) => name === "" || !isLabelText(name)))
      refuse(`must have names of 1 to ${limits.labelBytes} bytes`);
    else if (bad) refuse(`must be a string of at most ${limits.labelBytes} bytes of well-formed Unicode`, [bad[0]]);
  });

const weightError = `must be a number from ${1 / limits.maxWeight} to ${limits.maxWeight}`;
export const weight = z
  .number({ error: weightError })
  .check(z.gte(1 / limits.maxWeight, { error: weightError }), z.lte(limits.maxWeight, { error: weightError }));

export const partitionCount = integer(1, limits.partitions);

const anObject = { error: "must be an object" };

const partitionSet = z.strictObject(
  {
    name: id,
    count: partitionCount,
    /** Set by a node that takes no more: how many it has. */
    keeps: z.optional(integer(0, limits.partitions)),
    /** It shares out what does not divide evenly by each node's partitions of all names. That needs all the nodes to. */
    levels: flag,
    /** Those that it has lately failed to activate. */
    refuses: listOf(integer(0, limits.partitions - 1), limits.refusedPartitions),
  },
  anObject,
);
export type PartitionSet = z.output<typeof partitionSet>;

export const runs = z.strictObject(
  {
    sessions: listOf(z.strictObject({ prefix, weight: z.optional(weight), rings: flag }, anObject), limits.prefixes),
    adopts: flag,
    /** It is handing everything over, and takes nothing. */
    leaving: flag,
    partitions: listOf(partitionSet, limits.partitionSets),
  },
  anObject,
);
/** The work that a node can take. A node that gives this, even empty, also watches its neighbours. */
export type Runs = z.output<typeof runs>;

export const troubleKinds = ["load", "save", "slow", "timer"] as const;
const trouble = z.strictObject({ kind: z.enum(troubleKinds), sessions: counter, key, cause: key }, anObject);
/** How many of a node's sessions have lately failed to load or save, been slow to commit, or had a timer fail, with the latest. */
export type StateTrouble = z.output<typeof trouble>;

export const load = z.strictObject(
  { records: counter, sessions: listOf(counter, limits.prefixes), trouble: listOf(trouble, troubleKinds.length) },
  anObject,
);
/** How many records a node holds, and how many sessions it has for each entry of `runs.sessions`. */
export type Load = z.output<typeof load>;

/** A node's records fall evenly into this many slices. */
export const SLICES = 4096;

export const share = z.strictObject({ from: integer(0, SLICES), to: integer(0, SLICES) }, anObject);
/** The slices from `from`, up to but not including `to`. */
export type Share = z.output<typeof share>;
