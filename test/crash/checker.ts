/** Judges all that one session's clients saw, by the log that it has at the end. */
import { createHash } from "node:crypto";
import { isDeepStrictEqual } from "node:util";

export interface Change {
  id: string;
  values: Record<string, string | null>;
}

/** A reply or a message. One that answers a read has digests. */
export interface Sighting {
  number: number;
  id: string | null;
  digests?: Record<string, string>;
}

export interface Verdict {
  /** Changes that a client saw, and that the log lacks. */
  lost: number;
  /** Reads that show something other than whole changes, in order and once each. The log itself counts as a read. */
  torn: number;
  /** Answers that are behind what a client had seen before they were asked for. */
  stale: number;
}

export class History {
  /** The highest number that anybody has seen. */
  latest = 0;
  private stale = 0;
  /** With digests in place of values. */
  private readonly changes = new Map<string | null, Change["values"]>();
  private readonly sightings: Sighting[] = [];

  sent({ id, values }: Change): void {
    const digestOf = (value: string | null) => (value === null ? null : createHash("sha1").update(value).digest("hex"));
    this.changes.set(id, Object.fromEntries(Object.entries(values).map(([name, value]) => [name, digestOf(value)])));
  }

  /** `atLeast` is the lowest number that it may have. */
  saw(sighting: Sighting, atLeast = 0): void {
    if (sighting.number < atLeast) this.stale++;
    this.latest = Math.max(this.latest, sighting.number);
    this.sightings.push(sighting);
  }

  judge({ log, ...last }: Sighting & { log: (string | null)[] }): Verdict {
    const states: Record<string, string>[] = [{}];
    for (const id of log) {
      const next = Object.entries({ ...states.at(-1), ...this.changes.get(id) });
      states.push(Object.fromEntries(next.filter(([, digest]) => digest !== null)));
    }
    const lost = new Set<string | null>();
    let torn = log.length - new Set(log.filter((id) => this.changes.has(id))).size;
    for (const { number, id, digests } of [...this.sightings, last]) {
      if (number > 0 && log[number - 1] !== id) lost.add(id);
      else if (digests && !isDeepStrictEqual(digests, states[number])) torn++;
    }
    return { lost: lost.size, torn, stale: this.stale };
  }
}
