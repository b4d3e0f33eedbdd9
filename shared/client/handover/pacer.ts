/**
 * How many sessions move at once. A session takes no work while it moves, so more at once only helps while that does not
 * make each move slower. A store that is slow but has room gets many, and one that is saturated gets few.
 */
import { Stopwatch } from "../../runtime/countdown.ts";
import { type Exit, Limiter } from "../../runtime/limiter.ts";
import type { Runtime } from "../../runtime/runtime.ts";

const FEWEST = 3;
const MOST = 256;
/** A move that takes this much longer than the quickest has had to queue somewhere. */
const SLACK_MS = 50;
/** After this much longer, its own work or hook is the cause, and it gives its place to the next. */
const STUCK_MS = 750;

export interface Slot {
  /** The move is over. */
  finish(): void;
  /** Gives the place back, and says nothing of how long a move takes. */
  exit: Exit;
}

export class Pacer {
  private places = FEWEST;
  private quickestMs: number | undefined;
  private readonly limiter = new Limiter(FEWEST, () => {
    this.quickestMs = undefined;
    this.resize(FEWEST);
  });

  constructor(private readonly runtime: Runtime) {}

  async enter(): Promise<Slot> {
    const leave = await this.limiter.enter();
    const since = new Stopwatch(this.runtime);
    let isInside = true;
    const exit = (change: number = 0): void => {
      if (isInside) this.resize(this.places + change);
      isInside = false;
      cancel();
      leave();
    };
    const cancel = this.runtime.setTimer(STUCK_MS + 2 * (this.quickestMs ?? 0), () => exit(1));
    const finish = (): void => {
      if (!isInside) return;
      this.quickestMs = Math.min(this.quickestMs ?? since.elapsedMs, since.elapsedMs);
      exit(since.elapsedMs < 1.5 * this.quickestMs + SLACK_MS ? 1 : -1);
    };
    return { finish, exit: () => exit() };
  }

  private resize(places: number): void {
    this.places = Math.min(MOST, Math.max(FEWEST, places));
    this.limiter.resize(this.places);
  }
}
