/** `--key`: where a request's session key is. Wherever that is, it is percent-decoded, so two spellings are one key. */
import type { IncomingMessage } from "node:http";
import { isSegment, readingsOf, segmentsOf } from "./paths.ts";

/** Each key that the request could be taken to have. It throws at one that cannot be decoded. */
export type KeyPattern = (request: IncomingMessage) => string[];

const TOKEN = /^[\w!#$%&'*+.^`|~-]+$/;
export const OWN_HEADER = /^tenure[^a-z\d]/i;

/** Node gives a header's bytes as Latin-1, and a client may have sent UTF-8 with no escapes. */
function decoded(text: string): string {
  return decodeURIComponent(text.replace(/[\x80-\xff]/g, (byte) => `%${byte.charCodeAt(0).toString(16)}`));
}

function valuesIn(pairs: readonly string[], isWanted: (name: string) => boolean): string[] {
  return pairs.flatMap((pair) => {
    const at = pair.indexOf("=");
    return at >= 0 && isWanted(pair.slice(0, at)) ? pair.slice(at + 1) : [];
  });
}

const places: Record<string, (name: string) => KeyPattern> = {
  header: (name) => (request) => (request.headersDistinct[name.toLowerCase()] ?? []).map(decoded),
  cookie: (name) => (request) =>
    valuesIn(request.headers.cookie?.split(";") ?? [], (each) => each.trim() === name).map((value) =>
      decoded(value.trim().replace(/^"(.*)"$/, "$1")),
    ),
  query:
    (name) =>
    ({ url = "" }) => {
      const pairs = url.includes("?")
        ? url
            .slice(url.indexOf("?") + 1)
            .replaceAll("+", " ")
            .split("&")
        : [];
      return valuesIn(pairs, (each) => each === name || new URLSearchParams(each).has(name)).map(decoded);
    },
};

function pathPattern(pattern: string): KeyPattern {
  const segments = segmentsOf(pattern).map((segment) => segment.replace(/^\{(\w+)\}$/, ":$1"));
  const keyAt = segments.indexOf(":key");
  if (keyAt < 0 || segments.lastIndexOf(":key") !== keyAt || /[?#]/.test(pattern))
    throw new Error("A path must have :key as a whole segment, once, and no query.");
  const isAny = (segment: string): boolean => segment === "*" || segment.startsWith(":");
  // A last * says what is true anyway: a pattern covers the paths below it.
  if (segments.at(-1) === "*") segments.pop();
  return ({ url = "" }) =>
    readingsOf(url).flatMap((reading) => {
      const matches =
        reading.segments.length >= segments.length &&
        segments.every((segment, place) => isAny(segment) || isSegment(segment, reading, place));
      const key = reading.segments[keyAt] as string;
      return matches ? (reading.isDecoded ? key : decoded(key)) : [];
    });
}

/** It throws a sentence that says what is wrong. */
export function keyPattern(text: string): KeyPattern {
  const pattern = text.trim();
  if (pattern.startsWith("/")) return pathPattern(pattern);
  const [, given = "", name = ""] = /^(\w+)\s*:\s*(.+)$/.exec(pattern) ?? [];
  const place = given.toLowerCase();
  if (!Object.hasOwn(places, place))
    throw new Error("It must be a path such as /rooms/:key, or header:NAME, cookie:NAME or query:NAME.");
  if (place !== "query" && !TOKEN.test(name)) throw new Error(`That cannot be the name of a ${place}.`);
  if (place === "header" && OWN_HEADER.test(name)) throw new Error("Headers that begin with Tenure- are Tenure's own.");
  return (places[place] as (name: string) => KeyPattern)(name);
}

/** By the first pattern that finds one. It throws if the application could take the request for another session's. */
export function keyOf(patterns: readonly KeyPattern[], request: IncomingMessage): string | undefined {
  for (const pattern of patterns) {
    const [key, ...others] = pattern(request);
    if (key === "" || others.some((other) => other !== key)) throw new Error("the request has no one key");
    if (key !== undefined) return key;
  }
}
