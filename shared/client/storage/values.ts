/** A value as storage keeps it: JSON text, or bytes of its own. So nothing that the application holds can change it. */
import { types } from "node:util";
import { quote, TenureError } from "../../contract/errors.ts";
import { limits } from "../../contract/limits.ts";

export type Encoded = string | Uint8Array;

const SHOWN_STEPS = 12;

function isPlain(value: object): boolean {
  const prototype = Object.getPrototypeOf(value);
  // By depth, since a test runner's sandbox has an `Object` and an `Array` of its own.
  if (Array.isArray(value)) return Array.isArray(prototype);
  return prototype === null || (Object.getPrototypeOf(prototype) === null && prototype.constructor?.name === "Object");
}

function describe(value: unknown): string {
  if (value === undefined || typeof value === "number") return String(value);
  if (typeof value !== "object") return `a ${typeof value}`;
  return `of the class ${quote(String(value?.constructor?.name))}`;
}

/** `JSON.stringify` would quietly change or drop what this refuses. */
class Writer {
  private readonly path: (string | number)[] = [];
  private readonly within = new Set<object>();
  private length = 0;

  constructor(private readonly name: string) {}

  text(value: unknown): string {
    if (typeof value === "string") return this.counted(JSON.stringify(value));
    if (typeof value === "boolean" || value === null || Number.isFinite(value))
      return this.counted(Object.is(value, -0) ? "-0" : String(value));
    if (types.isUint8Array(value)) throw this.refusal("is bytes, which must be a value by themselves");
    if (typeof value !== "object" || !isPlain(value))
      throw this.refusal(`is ${describe(value)}, which JSON cannot hold`);
    if (this.within.has(value)) throw this.refusal("contains itself");
    if (this.within.size === limits.storageDepth) throw this.refusal(`is nested over ${limits.storageDepth} deep`);
    this.within.add(value);
    this.counted("[]");
    const text = Array.isArray(value) ? this.array(value) : this.object(value as Record<string, unknown>);
    this.within.delete(value);
    return text;
  }

  private array(values: unknown[]): string {
    const texts: string[] = [];
    for (let index = 0; index < values.length; index++) texts.push(this.at(index, values[index]));
    return `[${texts.join(",")}]`;
  }

  private object(fields: Record<string, unknown>): string {
    if (Object.getOwnPropertySymbols(fields).some((key) => Object.prototype.propertyIsEnumerable.call(fields, key)))
      throw this.refusal("has a symbol for a key, which JSON cannot hold");
    const texts = Object.keys(fields).map((key) => `${this.text(key)}:${this.at(key, fields[key])}`);
    return `{${texts.join(",")}}`;
  }

  private at(step: string | number, value: unknown): string {
    this.path.push(step);
    const text = this.text(value);
    this.path.pop();
    return text;
  }

  /** An object that is reached by many paths could otherwise take for ever to find too large. */
  private counted(text: string): string {
    this.length += text.length;
    if (this.length > limits.storageBytes) throw tooLarge(this.name);
    return text;
  }

  private refusal(why: string): TenureError {
    const steps = this.path.map((step) =>
      typeof step === "number" ? `[${step}]` : /^[a-z_$][\w$]{0,79}$/i.test(step) ? `.${step}` : `[${quote(step)}]`,
    );
    const place = `value${steps.slice(0, SHOWN_STEPS).join("")}${steps.length > SHOWN_STEPS ? "…" : ""}`;
    return new TenureError("INVALID_INPUT", `cannot store ${quote(this.name)}: ${place} ${why}`);
  }
}

export function tooLarge(name: string): TenureError {
  const limit = `${limits.storageBytes / 2 ** 20} MiB`;
  return new TenureError("TOO_LARGE", `cannot store ${quote(name)}: a session's storage holds ${limit} at most`);
}

export function encode(name: string, value: unknown): Encoded {
  if (!types.isUint8Array(value)) return new Writer(name).text(value);
  if (value.length > limits.storageBytes) throw tooLarge(name);
  return new Uint8Array(value);
}

export function decode(encoded: Encoded): unknown {
  return typeof encoded === "string" ? JSON.parse(encoded) : encoded.slice();
}
