/** When a session's work may begin: a timer's, and a serial session's. */
import { type History, TIMER } from "../history.ts";
import type { Finding } from "./outcomes.ts";
import { durableStays } from "./storage.ts";

/** Clocks show whole milliseconds. */
const ROUNDING_MS = 1;

/** A time is read from one function's clock. A wait is counted from one's and ended by another's, so it can be out by both. */
export function* ringsInTime(history: History): Iterable<Finding> {
  const { clockErrorMs } = history;
  for (const { key, node, storage } of durableStays(history)) {
    const subject = { kind: "record" as const, key };
    for (const { at, name, after } of storage.rings) {
      const id = TIMER + name;
      const group = storage.groups.slice(0, after).findLast(({ changes }) => id in changes);
      const dueAt = group ? group.changes[id] : storage.loaded[id];
      const earlyMs = Number(dueAt) - at;
      if (!dueAt) yield [subject, `${node} rang ${name}, which was not set`];
      else if (earlyMs > clockErrorMs + ROUNDING_MS) yield [subject, `${node} rang ${name} ${earlyMs} ms early`];
    }
    for (const { at, changes, waits = {} } of storage.groups)
      for (const [name, inMs] of Object.entries(waits)) {
        const shortMs = at + inMs - Number(changes[TIMER + name]);
        if (shortMs > clockErrorMs + ROUNDING_MS)
          yield [subject, `${node} set ${name} ${shortMs} ms short of its wait`];
      }
  }
}

export function* serialWorkTakesTurns(history: History): Iterable<Finding> {
  for (const { key, node, storage } of history.isSerial ? durableStays(history) : [])
    for (const [place, { root, endedAt = 0, isWhole }] of storage.turns.entries()) {
      const rival = isWhole && storage.turns.slice(place + 1).find((each) => each.root !== root && each.at < endedAt);
      if (rival) yield [{ kind: "record", key }, `${node} began work ${rival.root} while ${root} had the turn`];
    }
}
