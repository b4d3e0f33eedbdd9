/** A stored value as JSON, for other languages and for files. Bytes are `{ "$bytes": base64 }`. */
import { quote, TenureError } from "../../contract/errors.ts";
import { isObject } from "../../contract/fields.ts";

function markOf(value: unknown): "$bytes" | "$json" | undefined {
  const [only, ...others] = isObject(value) ? Object.keys(value) : [];
  return others.length === 0 && (only === "$bytes" || only === "$json") ? only : undefined;
}

/** JSON that would be taken for one of the two marks is wrapped in `{ "$json": … }`. */
export function toJsonForm(value: unknown): unknown {
  if (value instanceof Uint8Array)
    return { $bytes: Buffer.from(value.buffer, value.byteOffset, value.length).toString("base64") };
  return markOf(value) ? { $json: value } : value;
}

export function fromJsonForm(name: string, form: unknown): unknown {
  const mark = markOf(form);
  const inner = mark && (form as Record<string, unknown>)[mark];
  if (mark !== "$bytes") return mark ? inner : form;
  // Some libraries break base64 into lines, use the alphabet for URLs, or leave the padding off.
  const text = typeof inner === "string" ? inner.replace(/\s+/g, "").replace(/==?$/, "") : "?";
  if (text.length % 4 === 1 || /[^\w+/-]/.test(text))
    throw new TenureError("INVALID_INPUT", `cannot store ${quote(name)}: $bytes must be base64`);
  return Buffer.from(text, "base64");
}
