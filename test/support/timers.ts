/** The queue behind every virtual clock. Each clock decides for itself when time moves. */
export interface Timer {
  readonly dueAt: number;
  readonly callback: () => unknown;
  readonly background?: boolean;
}

/** Timers of one moment come in the order in which they were added, which a seed's replay depends on. */
export class TimerQueue {
  /** Latest first, so that the next is the cheapest to take. */
  private readonly timers: Timer[] = [];

  get size(): number {
    return this.timers.length;
  }

  /** Infinity if there is none. */
  get nextDueAt(): number {
    return this.timers.at(-1)?.dueAt ?? Number.POSITIVE_INFINITY;
  }

  /** Returns the function that cancels it. */
  add(timer: Timer): () => void {
    this.timers.splice(this.countAfter(timer.dueAt), 0, timer);
    return () => {
      const index = this.timers.indexOf(timer, this.countAfter(timer.dueAt));
      if (index >= 0) this.timers.splice(index, 1);
    };
  }

  takeNext(): Timer | undefined {
    return this.timers.pop();
  }

  [Symbol.iterator](): Iterator<Timer> {
    return this.timers.toReversed().values();
  }

  private countAfter(moment: number): number {
    let [low, high] = [0, this.timers.length];
    while (low < high) {
      const middle = (low + high) >> 1;
      if ((this.timers[middle] as Timer).dueAt > moment) low = middle + 1;
      else high = middle;
    }
    return low;
  }
}
