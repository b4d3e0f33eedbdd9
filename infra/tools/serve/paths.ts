/** Servers disagree about what an odd path means. So it is read in each of the usual ways, and judged by all of them. */
import { unescape as decodeLeniently } from "node:querystring";

const PLAIN = /^(\/[\w~-][\w.~-]*)*\/?$/;
const ORIGIN = /^[a-z][a-z\d+.-]*:\/\/[^/?#]*/i;

/** A segment as it was sent, if it is still to be decoded, or else as text. */
export type Reading = { segments: string[]; isDecoded: boolean };

function resolved(path: string): string[] {
  const segments: string[] = [];
  for (const segment of path.split(/[/\\]/))
    if (segment === "..") segments.pop();
    else if (segment !== "" && segment !== ".") segments.push(segment);
  return segments;
}

const split = (path: string): string[] => path.split("/").filter((segment) => segment !== "");

export function pathOf(target: string): string {
  const end = target.indexOf("?");
  const path = end < 0 ? target : target.slice(0, end);
  return path.startsWith("/") ? path : path.replace(ORIGIN, "");
}

export function readingsOf(target: string): Reading[] {
  const path = pathOf(target);
  const asSent = { segments: split(path), isDecoded: PLAIN.test(path) };
  if (asSent.isDecoded) return [asSent];
  // A servlet container drops what follows a semicolon, and Python's servers decode a path before they split it.
  const loosely = resolved(decodeLeniently(path.replace(/#.*|;[^/]*/g, "")));
  const asUrl = URL.canParse(target, "http://host") ? split(new URL(target, "http://host").pathname) : [];
  return [asSent, { segments: asUrl, isDecoded: false }, { segments: loosely, isDecoded: true }];
}

/** Without regard to case, since some routers have none. */
export function isSegment(wanted: string, { segments, isDecoded }: Reading, place: number): boolean {
  const segment = segments[place] ?? "";
  return (isDecoded ? segment : decodeLeniently(segment)).toLowerCase() === wanted;
}

export function segmentsOf(path: string): string[] {
  return split(path).map((segment) => decodeLeniently(segment).toLowerCase());
}

/** Whether any server could take the target for this path or one below it, even one that decodes twice, or trims. */
export function couldBeUnder(wanted: readonly string[], target: string): boolean {
  const readings = readingsOf(target);
  if (readings.length > 1) {
    const twice = decodeLeniently(decodeLeniently(pathOf(target)))
      .normalize("NFKC")
      .replace(/;[^/]*|[\s\0]/g, "");
    readings.push(...[resolved(twice), split(twice)].map((segments) => ({ segments, isDecoded: true })));
  }
  return readings.some((reading) => wanted.every((segment, place) => isSegment(segment, reading, place)));
}
