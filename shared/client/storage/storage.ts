/** Storage and timers, as users see them. */
import * as z from "zod/mini";
import { TenureError } from "../../contract/errors.ts";
import { flag, isObject, key as nameRule, prefixOf } from "../../contract/fields.ts";
import { limits, NEVER } from "../../contract/limits.ts";
import { parseFields } from "../../contract/parse.ts";
import { requireArgument } from "../core/arguments.ts";
import { printsAs } from "../core/printing.ts";
import { type Contents, timerId, valueId } from "./contents.ts";
import { type Entry, entryOf } from "./format.ts";
import { type Encoded, encode } from "./values.ts";

/** Values by name. Each read gives a copy. */
export interface StoredValues {
  get<Value = unknown>(name: string): Value | undefined;
  /** In order of name. */
  entries<Value = unknown>(prefix?: string): [name: string, value: Value][];
}

/**
 * A session's own values. Calls are synchronous, and no reply leaves until the changes made before it are stored.
 *
 * @example
 * storage.set("count", (storage.get<number>("count") ?? 0) + 1);
 */
export interface SessionStorage extends StoredValues {
  /** Takes JSON, or a `Uint8Array`. A `lazy` change holds back no output, and is stored within about a second. */
  set(name: string, value: unknown, options?: { lazy?: boolean }): void;
  /** Whether there was such a value. */
  delete(name: string): boolean;
  /** Resolves once every change so far is stored. Await it before an effect that Tenure cannot hold back. */
  flush(): Promise<void>;
}

/** When a timer is to ring: after a wait, or at a time by the service's clock. */
export type When = { inMs: number; at?: undefined } | { at: number | Date; inMs?: undefined };

/** A session's timers. They are stored with its values, and `onTimer` is called for each, even if the session is idle by then. */
export interface SessionTimers {
  /** Replaces any time that the name had. */
  set(name: string, when: When): void;
  /** In epoch milliseconds. */
  get(name: string): number | undefined;
  /** Whether there was such a timer. */
  delete(name: string): boolean;
}

export type Change = readonly [id: string, entry: Entry];

/** With no value, a deletion. */
function changeOf(id: string, value?: Encoded): Change {
  return [id, entryOf(id, value)];
}

/** Changes that come from outside the process, and so are checked together before any is made. A time of null deletes a timer. */
export interface Batch {
  set: Iterable<[name: string, value: unknown]>;
  delete: readonly string[];
  timers: Iterable<[name: string, when: When | null]>;
  lazy?: boolean;
}

/** What storage and timers need of their session. */
export interface Backing {
  readonly contents: Contents;
  /** Past a limit it throws, and makes none of them. */
  change(entries: readonly Change[], isLazy?: boolean): void;
  flush(): Promise<void>;
  /** The service's time, or a little after it. It throws if no timer could ring. */
  timersNow(): number;
}

const prefixRule = prefixOf(limits.keyBytes);
const setOptions = z.object({ lazy: flag });
const timeOf = (value: unknown): number => (typeof value === "number" ? value : Date.prototype.getTime.call(value));
const whenOptions = z.object({
  inMs: z.optional(z.number({ error: "must be a number of milliseconds" })),
  at: z.optional(z.union([z.number(), z.date()], { error: "must be a valid Date, or epoch milliseconds" })),
});
/** September 2001. An earlier time is in seconds, or is a wait. */
const EARLIEST_AT = 1e12;

export function requireName(name: string): string {
  // Most names are short, and this is most of the cost of a read.
  const isShort = typeof name === "string" && name.length > 0 && name.length * 3 <= limits.keyBytes;
  return isShort && name.isWellFormed() ? name : requireArgument("name", nameRule, name);
}

function dueAtOf(when: When, now: number): number {
  const refuse = (message: string): TenureError => new TenureError("INVALID_INPUT", message);
  const { inMs, at } = isObject(when) ? parseFields("timers.set", whenOptions, when) : {};
  if ((inMs === undefined) === (at === undefined)) throw refuse("a timer needs either { inMs } or { at }");
  const dueAt = Math.ceil(inMs === undefined ? timeOf(at) : now + Math.max(0, inMs));
  if (dueAt < EARLIEST_AT && typeof at === "number")
    throw refuse(`at must be in epoch milliseconds, and ${at} is before 2001. For a wait, use inMs`);
  if (dueAt > NEVER) throw refuse(`${at === undefined ? "inMs" : "at"} must not reach beyond the year 9999`);
  return Math.max(0, dueAt);
}

export class Values implements StoredValues {
  readonly #contents: Contents;

  constructor(contents: Contents) {
    this.#contents = contents;
  }

  get<Value>(name: string): Value | undefined {
    return this.#contents.get(requireName(name)) as Value | undefined;
  }

  entries<Value>(prefix: string = ""): [string, Value][] {
    return this.#contents.entries(requireArgument("prefix", prefixRule, prefix)) as [string, Value][];
  }
}

export class Storage extends Values implements SessionStorage {
  readonly #backing: Backing;

  constructor(backing: Backing) {
    super(backing.contents);
    this.#backing = backing;
  }

  static applyBatch(storage: SessionStorage, batch: Batch): void {
    const backing = (storage as Storage).#backing;
    const changes = batch.delete.map((name) => changeOf(valueId(requireName(name))));
    for (const [name, value] of batch.set) changes.push(changeOf(valueId(requireName(name)), encode(name, value)));
    for (const [name, when] of batch.timers)
      changes.push(
        changeOf(timerId(requireName(name)), when === null ? undefined : String(dueAtOf(when, backing.timersNow()))),
      );
    const needed = [...new Map(changes)].filter(([id, { value }]) => value !== undefined || backing.contents.find(id));
    backing.change(needed, batch.lazy);
  }

  static timersOf(storage: SessionStorage): Map<string, number> {
    return (storage as Storage).#backing.contents.times();
  }

  set(name: string, value: unknown, options?: { lazy?: boolean }): void {
    const isLazy = options !== undefined && parseFields("storage.set", setOptions, options).lazy;
    this.#backing.change([changeOf(valueId(requireName(name)), encode(name, value))], isLazy);
  }

  delete(name: string): boolean {
    const exists = this.#backing.contents.values.has(requireName(name));
    if (exists) this.#backing.change([changeOf(valueId(name))]);
    return exists;
  }

  flush(): Promise<void> {
    return this.#backing.flush();
  }
}

export class Timers implements SessionTimers {
  readonly #backing: Backing;

  constructor(backing: Backing) {
    this.#backing = backing;
  }

  set(name: string, when: When): void {
    this.#backing.change([changeOf(timerId(requireName(name)), String(dueAtOf(when, this.#backing.timersNow())))]);
  }

  get(name: string): number | undefined {
    return this.#backing.contents.timeOf(requireName(name));
  }

  delete(name: string): boolean {
    const exists = this.get(name) !== undefined;
    if (exists) this.#backing.change([changeOf(timerId(name))]);
    return exists;
  }
}

printsAs("SessionStorage", Values.prototype);
printsAs("SessionTimers", Timers.prototype);
