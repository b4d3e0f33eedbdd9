import { hostname } from "node:os";
import { TenureError } from "../../contract/errors.ts";
import { key } from "../../contract/fields.ts";
import { limits } from "../../contract/limits.ts";
import { digest } from "../../runtime/digest.ts";
import { requireArgument } from "../core/arguments.ts";

const kinds = ["lock", "singleton"] as const;
const WHOLE_DIGEST = 43;

/** A lease name of the user's own. */
export function requireLeaseName(name: unknown): string {
  const valid = requireArgument("name", key, name);
  const kind = kinds.find((each) => valid.startsWith(`tenure:${each}:`));
  if (kind) throw new TenureError("INVALID_INPUT", `name must not begin with "tenure:${kind}:", which ${kind}s use`);
  return valid;
}

/** The lease behind a lock, a singleton or a partition. An ID that is too long is hashed, as is one that could pass for a hash. */
export function reservedName(kind: (typeof kinds)[number] | "partition", id: string): string {
  const prefix = `tenure:${kind}:`;
  const isPlain = Buffer.byteLength(prefix + id) <= limits.keyBytes && !id.startsWith("#");
  return isPlain ? prefix + id : `${prefix}#${digest(id, WHOLE_DIGEST)}`;
}

/** The lease behind a Locker's lock on a name, or on a key and a column. */
export function lockName(id: string | [key: string, column: string]): string {
  return reservedName("lock", JSON.stringify(id));
}

export function processLabel(): string {
  return `${hostname()}:${process.pid}`;
}
