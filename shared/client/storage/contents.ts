/** One session's values and timers, in memory. An ID is a name, after a letter that says which of the two it is. */
import { quote, TenureError } from "../../contract/errors.ts";
import { limits } from "../../contract/limits.ts";
import { type Entry, entryOf } from "./format.ts";
import { decode, type Encoded, tooLarge } from "./values.ts";

/** Up to this many new names are put in their places one by one. */
const FEW_NAMES = 16;

export const valueId = (name: string): string => `v${name}`;
export const timerId = (name: string): string => `t${name}`;

function placeOf(sorted: readonly string[], name: string): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >>> 1;
    if ((sorted[middle] as string) < name) low = middle + 1;
    else high = middle;
  }
  return low;
}

export class Contents {
  /** What all the entries would take in one run. */
  bytes = 0;
  readonly values = new Map<string, Entry>();
  readonly timers = new Map<string, Entry>();
  /** Made for the first listing. It may have names that have since been deleted, and some of those twice. */
  private order: { sorted: string[]; added: string[] } | undefined;
  private earliest: { at: number | undefined } | undefined;

  /** Of the earliest timer. */
  get dueAt(): number | undefined {
    if (this.timers.size === 0) return undefined;
    this.earliest ??= { at: Math.min(...Array.from(this.timers.values(), ({ value }) => Number(value))) };
    return this.earliest.at;
  }

  ids(): string[] {
    return [...Array.from(this.values.keys(), valueId), ...Array.from(this.timers.keys(), timerId)];
  }

  find(id: string): Entry | undefined {
    return this.mapFor(id).get(id.slice(1));
  }

  /** Past a limit it throws, and changes nothing. */
  set(id: string, value: Encoded): void {
    const entry = entryOf(id, value);
    this.requireRoom([[id, entry]]);
    this.apply(id, entry);
  }

  /** For all of these together. Each ID may come once. */
  requireRoom(entries: Iterable<readonly [string, Entry]>): void {
    const after = { bytes: this.bytes, values: this.values.size, timers: this.timers.size };
    let name = "";
    for (const [id, { value, bytes }] of entries) {
      const before = this.find(id);
      after.bytes += (value === undefined ? 0 : bytes) - (before?.bytes ?? 0);
      after[this.mapFor(id) === this.timers ? "timers" : "values"] +=
        Number(value !== undefined) - Number(before !== undefined);
      if (value !== undefined) name = id.slice(1);
    }
    const most =
      after.timers > limits.timers
        ? `${limits.timers} timers`
        : after.values > limits.storageNames && `${limits.storageNames} values`;
    if (after.bytes > limits.storageBytes) throw tooLarge(name);
    if (most) throw new TenureError("TOO_LARGE", `cannot store ${quote(name)}: a session has ${most} at most`);
  }

  apply(id: string, entry: Entry): void {
    const [name, map] = [id.slice(1), this.mapFor(id)];
    const before = map.get(name);
    this.bytes += (entry.value === undefined ? 0 : entry.bytes) - (before?.bytes ?? 0);
    if (entry.value === undefined) map.delete(name);
    else map.set(name, entry);
    if (map === this.timers) this.earliest = undefined;
    else if (this.order && !before) this.order.added.push(name);
    // Otherwise a session that adds and deletes names for ever would keep them all.
    if (this.order && this.order.sorted.length + this.order.added.length > 2 * this.values.size + FEW_NAMES)
      this.order = undefined;
  }

  get(name: string): unknown {
    const encoded = this.values.get(name)?.value;
    return encoded === undefined ? undefined : decode(encoded);
  }

  timeOf(name: string): number | undefined {
    const entry = this.timers.get(name);
    return entry && Number(entry.value);
  }

  times(): Map<string, number> {
    return new Map(Array.from(this.timers, ([name, { value }]) => [name, Number(value)]));
  }

  entries(prefix: string): [string, unknown][] {
    const sorted = this.sortedNames();
    const found: [string, unknown][] = [];
    for (let place = placeOf(sorted, prefix); sorted[place]?.startsWith(prefix); place++) {
      const name = sorted[place] as string;
      if (this.values.has(name) && name !== sorted[place + 1]) found.push([name, this.get(name)]);
    }
    return found;
  }

  private sortedNames(): readonly string[] {
    const { sorted, added } = this.order ?? { sorted: [], added: [...this.values.keys()] };
    if (added.length <= FEW_NAMES) for (const name of added) sorted.splice(placeOf(sorted, name), 0, name);
    this.order = { sorted: added.length <= FEW_NAMES ? sorted : sorted.concat(added).sort(), added: [] };
    return this.order.sorted;
  }

  private mapFor(id: string): Map<string, Entry> {
    return id.startsWith("t") ? this.timers : this.values;
  }
}
