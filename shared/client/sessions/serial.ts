/** `serial: true`: each key has a line, and its work takes turns. The line is before the gate, so it outlasts a load or a failed move. */
import { quote, TenureError } from "../../contract/errors.ts";
import type { OwnershipRecord } from "../../contract/shapes.ts";
import { type Exit, Limiter } from "../../runtime/limiter.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import { withAnySignal, withTimeLimit } from "../../runtime/signals.ts";

/** Work that was started and not awaited looks like a wait too, so a cycle counts only once it has lasted this long. */
const CYCLE_MS = 250;

export class Line {
  readonly limiter: Limiter;
  holder: Turn | undefined;
  arrivals = 0;
  /** Where the session was found to be. That answers everybody who had arrived by then. */
  elsewhere: { record: OwnershipRecord; upTo: number } | undefined;

  constructor(
    readonly key: string,
    onEmpty: () => void,
  ) {
    this.limiter = new Limiter(1, onEmpty);
  }
}

/** One piece of work's turn. Work that it starts in the same session shares it, and it ends with the last of those. */
export class Turn {
  /** The lines in which work that it has started is waiting. */
  readonly waits = new Set<{ line: Line }>();
  private sharers = 1;

  constructor(
    readonly line: Line,
    private readonly exit: Exit,
    private readonly arrival: number,
  ) {
    line.holder = this;
  }

  get elsewhere(): OwnershipRecord | undefined {
    const { elsewhere } = this.line;
    return elsewhere && elsewhere.upTo >= this.arrival ? elsewhere.record : undefined;
  }

  foundElsewhere(record: OwnershipRecord): void {
    this.line.elsewhere = { record, upTo: this.line.arrivals };
  }

  share(): this {
    this.sharers++;
    return this;
  }

  release(): void {
    if (--this.sharers > 0) return;
    this.line.holder = undefined;
    this.exit();
  }
}

/** The keys by which the line's holder waits for one of these turns, if it does. */
function pathTo(turns: readonly Turn[], line: Line, seen: Set<Line> = new Set()): string[] | undefined {
  if (!line.holder || seen.has(line)) return undefined;
  if (turns.includes(line.holder)) return [line.key];
  seen.add(line);
  for (const wait of line.holder.waits) {
    const rest = pathTo(turns, wait.line, seen);
    if (rest) return [line.key, ...rest];
  }
}

export class Serial {
  private readonly lines = new Map<string, Line>();

  /** `heldTurns` gives those of the work that is running, and of the work that started it. */
  constructor(
    private readonly runtime: Runtime,
    private readonly heldTurns: () => Turn[],
  ) {}

  isFree(key: string): boolean {
    const line = this.lines.get(key);
    return !line || (line.holder !== undefined && this.heldTurns().includes(line.holder));
  }

  /** Call it in the same turn as `isFree` says so. */
  takeNow(key: string): Turn {
    const held = this.lines.get(key)?.holder;
    if (held) return held.share();
    const line = new Line(key, () => this.lines.delete(key));
    this.lines.set(key, line);
    return new Turn(line, line.limiter.tryEnter() as Exit, ++line.arrivals);
  }

  async take(key: string, waitMs: number, signal?: AbortSignal): Promise<Turn> {
    if (this.isFree(key)) return this.takeNow(key);
    const line = this.lines.get(key) as Line;
    const arrival = ++line.arrivals;
    const late = (): TenureError =>
      new TenureError(
        "UNAVAILABLE",
        `not run: earlier work has had the serial session ${quote(key)} for ${Math.ceil(waitMs)} ms. It may be slow, or in a cycle with another node's`,
      );
    const held = this.heldTurns();
    const enter = (stop?: AbortSignal): Promise<Exit> =>
      held.length > 0 ? this.enterWatchingForCycle(line, held, stop) : line.limiter.enter(stop);
    const limit = { limitMs: waitMs, signal, late };
    return new Turn(
      line,
      await (Number.isFinite(waitMs) ? withTimeLimit(this.runtime, limit, enter) : enter(signal)),
      arrival,
    );
  }

  /** The wait that closes a cycle is the one to find it. */
  private enterWatchingForCycle(line: Line, held: Turn[], signal: AbortSignal | undefined): Promise<Exit> {
    const wait = { line };
    const cycle = new AbortController();
    const stopWaiting = (): void => {
      cancel();
      for (const turn of held) turn.waits.delete(wait);
    };
    const cancel = this.runtime.setTimer(CYCLE_MS, () => {
      const path = pathTo(held, line);
      if (!path) return;
      stopWaiting();
      const keys = [path.at(-1) as string, ...path].map(quote).join(" waits for ");
      cycle.abort(new TenureError("UNAVAILABLE", `not run: serial sessions are in a cycle, in which ${keys}`));
    });
    for (const turn of held) turn.waits.add(wait);
    return withAnySignal([signal, cycle.signal], (either) => line.limiter.enter(either)).finally(stopWaiting);
  }
}
