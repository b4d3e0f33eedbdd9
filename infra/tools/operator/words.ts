/** How the command and the page both put things. It runs in a browser too, so it imports only types. */
import type { EpochEnding, Exit, NodeInfo, OwnerChange, Queue } from "../../../shared/contract/shapes.ts";

/** Puts edge-2 before edge-10. */
export const inNameOrder: (a: string, b: string) => number = new Intl.Collator("en", { numeric: true }).compare;

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
] as const;

export function span(ms: number): string {
  const [unit, size] = UNITS.find(([, size]) => ms >= 2 * size) ?? ["s", 1000];
  return `${Math.round(ms / size)} ${unit}`;
}

export function count(amount: number, noun: string): string {
  return `${amount.toLocaleString("en-US")} ${noun}${amount === 1 ? "" : "s"}`;
}

export function loadInWords({ load }: NodeInfo): string {
  return load ? count(load.records, "session") : "not reported";
}

function exitInWords({ status, signal }: Exit = {}): string {
  return signal ? `exited on ${signal}` : `exited with status ${status}`;
}

export function conditionOf({ state, evictedAt, cordoned, exit }: NodeInfo): string {
  const isCordoned = cordoned && (state === "alive" || state === "late");
  return [exit ? exitInWords(exit) : state, evictedAt !== undefined && "evicted", isCordoned && "cordoned"]
    .filter(Boolean)
    .join(", ");
}

export function sizeInWords(bytes: number): string {
  if (bytes < 1024) return `${bytes} B`;
  return bytes < 2 ** 20 ? `${(bytes / 1024).toFixed(1)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`;
}

/** What a ticket holds or waits for. */
export function shareOf({ kind, limit }: Queue, permits: number): string {
  if (kind === "semaphore") return `${permits} of ${limit} permits`;
  return kind === "lease" ? "lease" : permits === limit ? "write" : "read";
}

export function endingInWords({ how, by, exit, evictedAt, evictedBy }: EpochEnding): string {
  const evicted = evictedAt !== undefined && `evicted${evictedBy ? ` by ${evictedBy}` : ""}`;
  const ended = {
    left: "left",
    exited: exitInWords(exit),
    fenced: `fenced${by ? ` by ${by}` : ""}`,
    replaced: "replaced by a new run",
    evicted: "",
  }[how];
  return [evicted, ended].filter(Boolean).join(", then ");
}

export const reasonsInWords: Record<OwnerChange["why"], string> = {
  woken: "woken for a timer",
  adopted: "its owner was dead",
  drained: "its owner was shutting down",
  moved: "its owner was asked to hand it over",
  refused: "its owner could not load it",
  rebalanced: "its owner had more than its share",
  overridden: "it was stored over, without its owner being asked",
};
