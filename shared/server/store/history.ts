import { REMEMBERED_WRITES } from "../../contract/limits.ts";
import { all, type Changes, type Expression, equals, not, storedOr, type Write } from "./expression.ts";
import type { Item } from "./item.ts";

/** 66 bits: the chance that a new request matches one of eight remembered ones is about one in 10^19. */
export const REQUEST_HASH_LENGTH = 11;

/**
 * Honest outcome: the hashes of an item's latest requests, newest first. Each has an attribute of its own,
 * because one update cannot both add to a list and trim it.
 */
export class History {
  /** Moves each hash along by one slot, oldest first. */
  private readonly shift: Record<string, Expression>;

  constructor(private readonly slots: readonly string[]) {
    const moves = slots.slice(1).map((slot, newer) => [slot, storedOr(slots[newer] as string, "")]);
    this.shift = Object.fromEntries(moves.reverse());
  }

  /** The same write, but remembered, and refused if it is remembered already. */
  once<Stored>(request: string, write: Write<Stored>): Write<Stored> {
    const notYetApplied = all(...this.slots.map((slot) => not(equals(slot, request))));
    return {
      condition: all(notYetApplied, write.condition),
      changes: { ...write.changes, ...this.shift, [this.slots[0] as string]: request } as Changes<Stored>,
    };
  }

  /** How many writes have followed the request, or undefined if the item does not remember it. */
  writesSince(request: string, item: Item): number | undefined {
    const age = this.slots.findIndex((slot) => Reflect.get(item, slot) === request);
    return age < 0 ? undefined : age;
  }
}

export const requestHistory: History = new History(Array.from({ length: REMEMBERED_WRITES }, (_, age) => `h${age}`));

/** Heartbeats keep apart, or they would soon push a node's join out of its history. */
export const heartbeatHistory: History = new History(["beat"]);
