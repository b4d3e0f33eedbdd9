/** A record's latest changes of owner. They ride in the writes that make them, and decide nothing. */
import type { NodeRef, OwnerChange } from "../../contract/shapes.ts";
import { type Changes, REMOVE, storedOr } from "./expression.ts";
import type { RecordItem } from "./record-item.ts";

const KEPT_CHANGES = 5;
/** What is left of an item when all else is at its limit. Only IDs that JSON must escape can make five changes longer. */
const MOVES_BYTES = 2048;

type Party = OwnerChange["from"];
type Packed = [at: number, why: OwnerChange["why"], from: [string, number] | null, to: [string, number] | null];

export const noChanges: Changes<RecordItem> = { moves: REMOVE, displaced: REMOVE, displacedAt: REMOVE };

function partyOf(node: NodeRef | null | undefined): Party {
  return node ? { nodeId: node.nodeId, epoch: node.epoch } : null;
}

function isChange({ from, to }: OwnerChange): boolean {
  return from?.nodeId !== to?.nodeId || from?.epoch !== to?.epoch;
}

/** Newest first. */
export function changesOf({ moves = "[]", displaced, displacedAt, owner, since }: RecordItem): OwnerChange[] {
  const unpack = (party: Packed[2]): Party => party && { nodeId: party[0], epoch: party[1] };
  const changes = (JSON.parse(moves) as Packed[]).map(([at, why, from, to]) => ({
    at,
    from: unpack(from),
    to: unpack(to),
    why,
  }));
  // An older release's write may have changed the owner since.
  if (!displaced || displacedAt === undefined || (owner && since !== displacedAt)) return changes;
  const override: OwnerChange = { at: displacedAt, from: partyOf(displaced), to: partyOf(owner), why: "overridden" };
  return [override, ...changes].filter(isChange).slice(0, KEPT_CHANGES);
}

/** For a write that was decided from `item`. */
export function notingChange(
  item: RecordItem,
  at: number,
  to: NodeRef | undefined,
  why: OwnerChange["why"],
): Changes<RecordItem> {
  const pack = (party: Party): Packed[2] => party && [party.nodeId, party.epoch];
  const changes = [{ at, from: partyOf(item.owner), to: partyOf(to), why }, ...changesOf(item)].filter(isChange);
  const packed = changes.slice(0, KEPT_CHANGES).map(({ at, why, from, to }): Packed => [at, why, pack(from), pack(to)]);
  while (Buffer.byteLength(JSON.stringify(packed)) > MOVES_BYTES) packed.pop();
  return { ...noChanges, moves: packed.length > 0 ? JSON.stringify(packed) : REMOVE };
}

/** A store that reads nothing first cannot add to the list. It leaves the owner that it found, until the next such store. */
export function notingDisplaced(at: number): Changes<RecordItem> {
  return { displaced: storedOr("owner", null), displacedAt: at };
}
