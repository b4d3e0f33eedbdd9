import { isObject } from "../../contract/fields.ts";
import { digest } from "../../runtime/digest.ts";
import { REQUEST_HASH_LENGTH } from "../store/history.ts";

/** These say who is asking, or why. Stored hashes leave them out, so the list is part of the format. */
const UNHASHED = new Set(
  "from listens idle runs load since nodeIds cached share termOnly bind history reason by settledNotices".split(" "),
);

/** The same for two requests that mean the same, in whatever order their JSON lists fields and attributes. */
export function requestHash(operation: string, input: object): string {
  const hashed = Object.entries(input).filter(([field]) => !UNHASHED.has(field));
  return digest([operation, ordered(Object.fromEntries(hashed))], REQUEST_HASH_LENGTH);
}

function ordered(value: unknown): unknown {
  if (!isObject(value)) return value;
  return Object.keys(value)
    .sort()
    .map((name) => [name, ordered(value[name])]);
}
