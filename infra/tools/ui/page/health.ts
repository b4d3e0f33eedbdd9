/** What is wrong with a fleet, and what has happened to it. */
import type { NodeInfo } from "../../../../shared/contract/shapes.ts";
import { canTakeWork, sweptAt } from "../../../../shared/contract/standing.ts";
import { conditionOf, endingInWords } from "../../operator/words.ts";
import type { Tone } from "./parts.tsx";
import { count, span } from "./text.tsx";

/** A death stays among the troubles for this long, even once all that the node had is running elsewhere. */
const RECENT_MS = 15 * 60_000;
/** A node with this many times the mean load stands out, once that is more than a few sessions. */
const OVERLOAD = { times: 2, atLeast: 20 };

export interface Trouble {
  node: NodeInfo;
  tone: Tone;
  text: string;
}

export interface Happening {
  at: number;
  nodeId: string;
  kind: "joined" | "left" | "fenced" | "evicted";
  text: string;
}

export const loadOf = (node: NodeInfo): number => node.load?.records ?? 0;

export function meanLoadOf(nodes: NodeInfo[]): number {
  return nodes.reduce((sum, node) => sum + loadOf(node), 0) / Math.max(1, nodes.length);
}

function troubleOf(node: NodeInfo, now: number, meanLoad: number): Omit<Trouble, "node"> | undefined {
  const { state, expiresAt, lastHeartbeatAt, evictedAt, cordoned, history = [] } = node;
  const isSwept = sweptAt(node) !== undefined;
  const isRecent = now - expiresAt < RECENT_MS;
  const had = node.load ? ` It had ${count(loadOf(node), "session")}.` : "";
  if (state === "late" && (isRecent || !isSwept))
    return { tone: "bad", text: `has been silent for ${span(now - lastHeartbeatAt)}, and is past its deadline.${had}` };
  if (state === "fenced" && isRecent) {
    const how = history[0] ? endingInWords(history[0]) : "fenced";
    const estate = isSwept ? " Nothing is left on it." : had;
    return {
      tone: isSwept ? "warn" : "bad",
      text: `was ${how}, ${span(now - (history[0]?.at ?? expiresAt))} ago.${estate}`,
    };
  }
  if (node.exit && isRecent)
    return { tone: "warn", text: `${conditionOf(node)}, with no drain.${isSwept ? " Nothing is left on it." : had}` };
  if (state !== "alive") return undefined;
  if (evictedAt !== undefined)
    return { tone: "bad", text: `was evicted, and loses all that it has in ${span(expiresAt - now)}.` };
  // A node beats three times in its timeout, so this is one that it has missed.
  if (now - lastHeartbeatAt > expiresAt - now && node.runs)
    return { tone: "bad", text: `has missed a heartbeat, and its deadline is in ${span(expiresAt - now)}.` };
  if (cordoned) return { tone: "warn", text: "is cordoned, so it takes nothing new." };
  if (loadOf(node) < Math.max(OVERLOAD.atLeast, OVERLOAD.times * meanLoad)) return undefined;
  return { tone: "warn", text: `has ${count(loadOf(node), "session")}, where the mean is ${Math.round(meanLoad)}.` };
}

/** The worst first. */
export function troublesOf(nodes: NodeInfo[], now: number): Trouble[] {
  const meanLoad = meanLoadOf(nodes.filter(canTakeWork));
  const all = nodes.flatMap((node) => {
    const trouble = troubleOf(node, now, meanLoad);
    return trouble ? { node, ...trouble } : [];
  });
  return [...all.filter(({ tone }) => tone === "bad"), ...all.filter(({ tone }) => tone !== "bad")];
}

/** Newest first. An epoch that the first release ended has no time of its own, so its last sign of life stands in. */
export function happeningsOf(nodes: NodeInfo[]): Happening[] {
  const all = nodes.flatMap((node): Happening[] => {
    const { nodeId, history = [] } = node;
    const joins = new Set([node.joinedAt, ...history.map(({ joinedAt }) => joinedAt)]);
    const endings = history.flatMap((ending): Happening[] => {
      const lastSign = ending.how === "left" ? node.lastHeartbeatAt : node.expiresAt;
      const at =
        ending.how === "evicted"
          ? ending.evictedAt
          : (ending.at ?? (ending.epoch === node.epoch ? lastSign : undefined));
      const kind = ending.how === "replaced" || ending.how === "exited" ? "fenced" : ending.how;
      return at === undefined ? [] : [{ at, nodeId, kind, text: endingInWords(ending) }];
    });
    return [...[...joins].map((at): Happening => ({ at, nodeId, kind: "joined", text: "joined" })), ...endings];
  });
  return all.sort((a, b) => b.at - a.at);
}
