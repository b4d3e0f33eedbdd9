import { isObject, withoutHints } from "../../contract/fields.ts";
import { digest } from "../../runtime/digest.ts";
import { REQUEST_HASH_LENGTH } from "../store/history.ts";

/** The same for two requests that mean the same, in whatever order their JSON lists fields and attributes.
 * Hints are left out, since a retry that meets an older function comes without them. */
export function requestHash(operation: string, input: object): string {
  return digest([operation, ordered(withoutHints(input))], REQUEST_HASH_LENGTH);
}

function ordered(value: unknown): unknown {
  if (!isObject(value)) return value;
  return Object.keys(value)
    .sort()
    .map((name) => [name, ordered(value[name])]);
}
