/** How a node's latest epochs ended. It rides in the writes that end them, and decides nothing. */
import type { EpochEnding } from "../../contract/shapes.ts";
import type { Deed, NodeItem } from "./node-item.ts";

/** Few, and short, since every heartbeat is billed by the item's size. */
const KEPT_ENDINGS = 3;
const NAME_CHARACTERS = 64;

/** The end of a long name, which is where an ARN has its role and its user. */
export function deed(epoch: number, at: number, by?: string): Deed {
  return by === undefined ? { epoch, at } : { epoch, at, by: [...by].slice(-NAME_CHARACTERS).join("") };
}

function endingOf(item: NodeItem, how: EpochEnding["how"]): EpochEnding {
  const { epoch, joinedAt, evictedAt } = item;
  const [end, eviction] = [item.end, item.eviction].map((each) => (each?.epoch === epoch ? each : undefined));
  return {
    epoch,
    joinedAt,
    how: end?.exit ? "exited" : how,
    exit: end?.exit,
    at: end?.at,
    by: end?.by,
    evictedAt,
    evictedBy: eviction?.by,
  };
}

/** Newest first, with the latest epoch if it has ended or is bound to. */
export function endingsOf(item: NodeItem): EpochEnding[] {
  const how = item.ended ?? (item.evictedAt === undefined ? undefined : "evicted");
  return [...(how ? [endingOf(item, how)] : []), ...JSON.parse(item.endings ?? "[]")];
}

/** What a join keeps of the item that it replaces. */
export function endingsAfter(earlier: NodeItem, now: number): string {
  const last = earlier.ended ? endingOf(earlier, earlier.ended) : { ...endingOf(earlier, "replaced"), at: now };
  return JSON.stringify([last, ...JSON.parse(earlier.endings ?? "[]")].slice(0, KEPT_ENDINGS));
}
