import { onAbort } from "./signals.ts";

/** Gives the place back. Calling it again does nothing. */
export type Exit = () => void;

/** Something that waits for a place. An object, so that a long queue needs no closures. */
export interface Waiter {
  admit(exit: Exit): void;
}

interface Lane {
  places: number;
  readonly waiting: Set<Waiter>;
  /** Kept between turns: finding the first of a Set afresh passes over all that were deleted from it. */
  head?: Iterator<Waiter>;
  inside: number;
}

/**
 * Lets a number of callers in at once. The rest wait in order, and one that gives up leaves the queue.
 *
 * Given several numbers, it has a priority for each, with 0 the highest. A caller is let in while fewer than its
 * number are inside at its own priority or above. So nobody ever waits for a lower priority.
 */
export class Limiter {
  private readonly lanes: Lane[];

  constructor(
    places: number | readonly number[],
    private readonly onEmpty?: () => void,
  ) {
    this.lanes = [places].flat().map((places) => ({ places, waiting: new Set(), inside: 0 }));
  }

  /** A number for each priority. */
  resize(...places: number[]): void {
    for (const [priority, lane] of this.lanes.entries()) {
      lane.places = places[priority] ?? lane.places;
      while (lane.waiting.size > 0 && this.hasRoom(lane)) this.admitNext(lane);
    }
  }

  /** For a limiter with one priority. */
  get isFull(): boolean {
    return !this.hasRoom(this.lanes[0] as Lane);
  }

  tryEnter(priority: number = 0): Exit | undefined {
    const lane = this.lanes[priority] as Lane;
    return this.hasRoom(lane) ? this.occupy(lane) : undefined;
  }

  /** Does nothing for a waiter that is in the queue already. */
  enqueue(waiter: Waiter, priority: number = 0): void {
    const exit = this.tryEnter(priority);
    if (exit) waiter.admit(exit);
    else this.lanes[priority]?.waiting.add(waiter);
  }

  withdraw(waiter: Waiter): void {
    for (const lane of this.lanes) if (lane.waiting.delete(waiter) && lane.waiting.size === 0) lane.head = undefined;
  }

  enter(signal?: AbortSignal, priority: number = 0): Promise<Exit> {
    return new Promise((resolve, reject) => {
      const exit = this.tryEnter(priority);
      if (exit) return resolve(exit);
      const waiter: Waiter = {
        admit: (exit) => {
          stopListening();
          resolve(exit);
        },
      };
      this.enqueue(waiter, priority);
      const stopListening = onAbort(signal, (reason) => {
        this.withdraw(waiter);
        reject(reason);
      });
    });
  }

  run<T>(job: () => Promise<T>, signal?: AbortSignal): Promise<T> {
    return this.enter(signal).then((exit) => job().finally(exit));
  }

  private hasRoom(lane: Lane): boolean {
    let inside = 0;
    for (const each of this.lanes) {
      inside += each.inside;
      if (each === lane) break;
    }
    return inside < lane.places;
  }

  private occupy(lane: Lane): Exit {
    lane.inside++;
    let isInside = true;
    return () => {
      if (!isInside) return;
      isInside = false;
      lane.inside--;
      for (const each of this.lanes) this.admitNext(each);
      if (this.lanes.every(({ inside }) => inside === 0)) this.onEmpty?.();
    };
  }

  private admitNext(lane: Lane): void {
    if (lane.waiting.size === 0 || !this.hasRoom(lane)) return;
    lane.head ??= lane.waiting.values();
    const waiter: Waiter = lane.head.next().value;
    this.withdraw(waiter);
    waiter.admit(this.occupy(lane));
  }
}

/** A limiter for each key, of one place unless told otherwise, which exists only while it is in use. Enter it as soon as you have it. */
export class Turns {
  private readonly limiters = new Map<string, Limiter>();

  constructor(private readonly places: number = 1) {}

  for(key: string): Limiter {
    const limiter = this.limiters.get(key) ?? new Limiter(this.places, () => this.limiters.delete(key));
    this.limiters.set(key, limiter);
    return limiter;
  }
}
