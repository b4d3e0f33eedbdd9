/** Which nodes can take a thing, and which should. The dashboard's page imports this, so it brings no schema with it. */
import type { NodeInfo, OwnershipRecord } from "./shapes.ts";
import { canTakeWork } from "./standing.ts";

/** A session needs a node that runs its prefix, and partitions one that has registered them. Any node can have a record. */
export type Thing =
  | { readonly kind: "session"; readonly key: string }
  | { readonly kind: "record"; readonly key?: string }
  | { readonly kind: "partitions"; readonly name: string; readonly count: number };

export type Candidate = Pick<NodeInfo, "state" | "evictedAt" | "cordoned" | "runs" | "load">;

export interface Taker<Node> {
  readonly node: Node;
  readonly load: number;
  readonly weight: number;
  /** Its part of the amount, if the least loaded are filled first, until all that get any are level. */
  readonly share: number;
}

export interface Placing<Node> {
  /** How many there are to place. Default: 1. */
  readonly amount?: number;
  /** What each node has already. Default: the records that it last reported. */
  loadOf?(node: Node): number;
}

/** Which of the node's kinds of session the key belongs to, or -1. */
export function prefixIndexOf({ runs }: Candidate, key: string): number {
  return runs?.sessions?.findIndex(({ prefix }) => key.startsWith(prefix)) ?? -1;
}

/** A record is a session's if it is kept or has storage, or if its owner runs such keys. */
export function thingOf(
  record: Pick<OwnershipRecord, "primaryKey" | "kept" | "storage">,
  owner?: Candidate | null,
): Thing {
  const { primaryKey: key, kept, storage } = record;
  return { kind: kept || storage || (owner && prefixIndexOf(owner, key) >= 0) ? "session" : "record", key };
}

interface Fit {
  readonly weight: number;
  /** Only the nodes with the lowest are chosen. */
  readonly reluctance: number;
}

function fitOf(thing: Thing, node: Candidate): Fit | undefined {
  const { runs, cordoned } = node;
  if (!canTakeWork(node)) return undefined;
  if (thing.kind === "partitions") {
    const set = runs?.partitions?.find(({ name, count }) => name === thing.name && count === thing.count);
    return set && { weight: 1, reluctance: set.keeps === undefined ? 0 : 1 };
  }
  const sessions = runs?.sessions?.[thing.key === undefined ? 0 : prefixIndexOf(node, thing.key)];
  if (!sessions && thing.kind === "session") return undefined;
  const isStranger = !sessions && thing.key !== undefined;
  return { weight: sessions?.weight ?? 1, reluctance: (isStranger ? 2 : 0) + (cordoned ? 1 : 0) };
}

function sum<T>(values: readonly T[], of: (value: T) => number): number {
  return values.reduce((total, value) => total + of(value), 0);
}

/**
 * The nodes that can take the thing, with the one that should get the next first. Equals stay in the order given.
 * A node that is cordoned is among them only if no other is.
 */
export function place<Node extends Candidate>(
  thing: Thing,
  nodes: readonly Node[],
  placing: Placing<Node> = {},
): Taker<Node>[] {
  const { amount = 1, loadOf = ({ load }: Node): number => load?.records ?? 0 } = placing;
  const fits = nodes.flatMap((node) => {
    const fit = fitOf(thing, node);
    return fit ? { ...fit, node } : [];
  });
  const least = fits.reduce((lowest, { reluctance }) => Math.min(lowest, reluctance), Number.POSITIVE_INFINITY);
  const takers = fits.flatMap(({ node, weight, reluctance }) =>
    reluctance === least ? { node, weight, load: loadOf(node) } : [],
  );
  let filled = takers;
  let level = 0;
  for (let before = 0; filled.length > 0 && filled.length !== before; ) {
    before = filled.length;
    level = (amount + sum(filled, ({ load }) => load)) / sum(filled, ({ weight }) => weight);
    filled = filled.filter(({ load, weight }) => load < level * weight);
  }
  return takers
    .map((taker) => ({ ...taker, share: Math.max(0, level * taker.weight - taker.load) }))
    .sort((a, b) => (a.load + 1) / a.weight - (b.load + 1) / b.weight);
}

/** For a move that names its receiver. */
export function canTake(node: Candidate, thing: Thing): boolean {
  return place(thing, [node]).length > 0;
}
