import { Stopwatch } from "../../runtime/countdown.ts";
import type { Clock } from "../../runtime/runtime.ts";

/** How fast a good reading loses its worth, as two clocks drift. */
const DRIFT = 0.0001;

/** The service's clock, as replies show it. Timers go by this, since a server's own may be set to anything. */
export class ServiceTime {
  private reading = { now: 0, at: 0, spanMs: Number.POSITIVE_INFINITY };
  private sinceRead: Stopwatch;

  constructor(private readonly clock: Clock) {
    this.sinceRead = new Stopwatch(clock);
  }

  /** The time is no earlier than this. */
  get earliest(): number {
    return this.reading.now + this.ageMs;
  }

  /** And no later than this. A time is in whole milliseconds, and so can be one behind. It counts a suspend, which `earliest` may miss. */
  get latest(): number {
    return this.reading.now + this.sinceRead.elapsedMs + this.reading.spanMs + 1;
  }

  /** `now` was read between the call and its reply. The quickest reply says most, until another contradicts it. */
  saw(now: number, sinceSent: Stopwatch): void {
    const spanMs = sinceSent.elapsedMs;
    const agrees = now <= this.latest && now + spanMs + 1 >= this.earliest;
    const doubtMs = this.reading.spanMs + this.sinceRead.elapsedMs - this.ageMs * (1 - DRIFT);
    if (agrees && spanMs > doubtMs) return;
    this.reading = { now, at: this.clock.monotonic(), spanMs };
    this.sinceRead = new Stopwatch(this.clock);
  }

  private get ageMs(): number {
    return this.clock.monotonic() - this.reading.at;
  }
}
