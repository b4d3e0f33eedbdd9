/** What is wrong with a fleet, and what has happened to it. It runs in a browser too. */
import type { StateTrouble } from "../../../shared/contract/fleet-fields.ts";
import type { NodeInfo } from "../../../shared/contract/shapes.ts";
import { canTakeWork } from "../../../shared/contract/standing.ts";
import { count, endingInWords, span } from "./words.ts";

/** A death stays among the troubles for this long, even once all that the node had is running elsewhere. */
const RECENT_MS = 15 * 60_000;
/** A node with this many times the mean load of the others stands out, once that is more than a few sessions. */
const OVERLOAD = { times: 2, atLeast: 20 };

const STATE_TROUBLES: Record<StateTrouble["kind"], string> = {
  load: "could not load",
  save: "could not save",
  slow: "was slow to commit for",
  timer: "had a timer fail in",
};

/** The first of a list that may be long. */
export interface Some {
  keys: string[];
  isMore: boolean;
}

export interface Survey {
  nodes: NodeInfo[];
  /** What dead epochs still own. */
  leftovers: (Some & { nodeId: string })[];
  /** The sessions that have a timer past its time. */
  overdue: Some;
  /** What could not be found out. */
  unknowns: string[];
}

/** Its text follows the node's ID, if it has one, and leads up to the session's key. */
export interface Trouble {
  nodeId?: string;
  tone: "bad" | "warn";
  text: string;
  key?: string;
  cause?: string;
}

export interface Happening {
  at: number;
  nodeId: string;
  kind: "joined" | "left" | "fenced" | "evicted";
  text: string;
}

export const loadOf = (node: NodeInfo): number => node.load?.records ?? 0;

function inWords({ keys, isMore }: Some): string {
  return `${isMore ? "at least " : ""}${count(keys.length, "session")}`;
}

function livenessOf(node: NodeInfo, now: number): Trouble | undefined {
  const { state, expiresAt, lastHeartbeatAt, evictedAt } = node;
  if (state === "late" && now - expiresAt < RECENT_MS)
    return { tone: "bad", text: `has been silent for ${span(now - lastHeartbeatAt)}, and is past its deadline.` };
  if (state !== "alive") return undefined;
  if (evictedAt !== undefined)
    return { tone: "bad", text: `was evicted, and loses all that it has in ${span(expiresAt - now)}.` };
  // A node beats three times in its timeout, so this is one that it has missed.
  if (now - lastHeartbeatAt > expiresAt - now && node.runs)
    return { tone: "bad", text: `has missed a heartbeat, and its deadline is in ${span(expiresAt - now)}.` };
  return node.cordoned ? { tone: "warn", text: "is cordoned, so it takes nothing new." } : undefined;
}

/** The latest epoch that ended with no drain, even if the node has joined again. */
function deathOf({ history = [], epoch, joinedAt, expiresAt }: NodeInfo, now: number): Trouble | undefined {
  const ending = history.find(({ how }) => how !== "left" && how !== "evicted");
  if (!ending) return undefined;
  const hasRejoined = ending.epoch !== epoch;
  const ageMs = now - (ending.at ?? (hasRejoined ? joinedAt : expiresAt));
  const how = `${ending.exit ? "" : "was "}${endingInWords(ending)}`;
  const text = `${how}, ${span(ageMs)} ago, with no drain.${hasRejoined ? " It has joined again." : ""}`;
  return ageMs < RECENT_MS ? { tone: "warn", text } : undefined;
}

function stateTroublesOf({ state, load }: NodeInfo): Trouble[] {
  return ((state === "alive" && load?.trouble) || []).map(({ kind, sessions, key, cause }) => ({
    tone: kind === "slow" ? "warn" : "bad",
    text: `${STATE_TROUBLES[kind]} ${count(sessions, "session")} in the last minute, most lately`,
    key,
    cause,
  }));
}

/** Each is compared with the others that run the same sessions, by weight. */
function overloadsOf(nodes: NodeInfo[]): Trouble[] {
  const groups = new Map<string, { load: number; weight: number }>();
  const members = nodes.flatMap((node) => {
    if (!canTakeWork(node) || node.cordoned || !node.load) return [];
    const sessions = node.runs?.sessions ?? [];
    const [kind, weight] = [JSON.stringify(sessions.map(({ prefix }) => prefix)), sessions[0]?.weight ?? 1];
    const group = groups.get(kind) ?? { load: 0, weight: 0 };
    groups.set(kind, Object.assign(group, { load: group.load + loadOf(node), weight: group.weight + weight }));
    return { nodeId: node.nodeId, load: loadOf(node), weight, group };
  });
  return members.flatMap(({ nodeId, load, weight, group }) => {
    const usual = (weight * (group.load - load)) / (group.weight - weight);
    const text = `has ${count(load, "session")}, where the others have ${Math.round(usual)} on average.`;
    return load >= Math.max(OVERLOAD.atLeast, OVERLOAD.times * usual) ? { nodeId, tone: "warn", text } : [];
  });
}

/** The worst first. */
export function troublesOf({ nodes, leftovers, overdue }: Survey, now: number): Trouble[] {
  const all: Trouble[] = [
    ...nodes.flatMap((node) =>
      [livenessOf(node, now) ?? [], deathOf(node, now) ?? [], stateTroublesOf(node)]
        .flat()
        .map((trouble) => ({ ...trouble, nodeId: node.nodeId })),
    ),
    ...leftovers.map(({ nodeId, ...left }): Trouble => {
      const text = `died, and still owns ${inWords(left)} that nobody is running, such as`;
      return { nodeId, tone: "bad", text, key: left.keys[0] };
    }),
    ...overloadsOf(nodes),
  ];
  if (overdue.keys.length > 0)
    all.push({ tone: "bad", text: `Timers are overdue in ${inWords(overdue)}, such as`, key: overdue.keys[0] });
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
