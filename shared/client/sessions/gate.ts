/** The one way into a session. It counts the work in flight, and holds the connections that bring more. */
import type { Journal } from "../storage/journal.ts";
import { scope } from "./scope.ts";
import type { Turn } from "./serial.ts";

/** "quiescing" lets in only the work that a hand-over may be waiting for, and "backedUp" only what other work has started. */
export type GateMode = "open" | "backedUp" | "quiescing" | "shut";

/** A long-lived source of work, such as a WebSocket. */
export interface Connection {
  /** Resolves once no more messages will be delivered. */
  pause(): Promise<void>;
  resume(): void;
  close(hasEnded: boolean): void;
}

/** The session behind a gate. */
export interface Gated {
  /** Looks at the clock. If the hold turns out to be over, the work is cut before this returns. */
  readonly isHeld: boolean;
  /** What its output waits for, if it uses storage. */
  readonly journal: Pick<Journal, "isOwing" | "afterOwed" | "owedStored"> | undefined;
  /** Some work or some connection has ended. */
  used(): void;
}

/** A piece of work that has been let in. */
export class Work {
  isInFlight = true;
  onCut: (() => void) | undefined;
  private wasCut = false;

  constructor(
    readonly gate: Gate,
    /** The work that started this one. */
    public parent: Work | undefined,
    /** In a serial session. */
    public turn: Turn | undefined,
  ) {}

  /** Clean hand-over: what it did may be in no save, so it must not be acknowledged. */
  get isCut(): boolean {
    void this.gate.session.isHeld;
    return this.wasCut;
  }

  run<T>(job: () => T): T {
    return scope.run(this, job);
  }

  cut(): void {
    this.wasCut = true;
    this.onCut?.();
    this.finish();
  }

  /** It goes on, but other work may begin. */
  endTurn(): void {
    this.turn?.release();
    this.turn = undefined;
  }

  finish(): void {
    if (!this.isInFlight) return;
    this.endTurn();
    this.isInFlight = false;
    // A timer that the work has started keeps this object for as long as it runs.
    this.parent = this.onCut = undefined;
    this.gate.leave(this);
  }
}

function enclosingWork(): Work | undefined {
  const current = scope.getStore();
  return current instanceof Work && current.isInFlight ? current : undefined;
}

export function heldTurns(): Turn[] {
  const turns: Turn[] = [];
  for (let work = enclosingWork(); work?.isInFlight; work = work.parent) if (work.turn) turns.push(work.turn);
  return turns;
}

/** Its sets exist only while they are in use, since a node has very many gates. */
export class Gate {
  private mode: GateMode = "shut";
  /** Most sessions do one thing at a time, and a set for each request would be most of the cost of serving it. */
  private only: Work | undefined;
  private others: Set<Work> | undefined;
  private connections: Set<Connection> | undefined;
  private pausing: Promise<unknown> | undefined;

  constructor(readonly session: Gated) {}

  /** No overlap: work may enter only in the same turn as this says so. */
  get admits(): boolean {
    if (!this.session.isHeld || this.mode === "shut") return false;
    if (this.mode === "open") return true;
    if (this.mode === "backedUp") return enclosingWork() !== undefined;
    // A hand-over is waiting for the work that asks, so keeping this out would stop both.
    for (let work = enclosingWork(); work?.isInFlight; work = work.parent)
      if (work.gate.mode === "quiescing") return true;
    return false;
  }

  get hasWork(): boolean {
    return (this.only ?? this.others) !== undefined;
  }

  get hasConnections(): boolean {
    return this.connections !== undefined;
  }

  /** Whether nothing is in flight, and no connection has more to deliver. */
  get isQuiet(): boolean {
    return !this.hasWork && !this.pausing;
  }

  setMode(mode: GateMode): void {
    const wasOpen = this.mode === "open";
    this.mode = mode;
    if (!this.connections || wasOpen === (mode === "open")) return;
    if (!wasOpen) {
      for (const connection of this.connections) connection.resume();
      return;
    }
    const pausing = Promise.all([...this.connections].map((connection) => connection.pause())).then(() => {
      if (this.pausing === pausing) this.pausing = undefined;
      this.session.used();
    });
    this.pausing = pausing;
  }

  enter(turn?: Turn): Work {
    const work = new Work(this, enclosingWork(), turn);
    if (this.only) this.others = (this.others ?? new Set<Work>()).add(work);
    else this.only = work;
    return work;
  }

  leave(work: Work): void {
    if (this.only === work) this.only = undefined;
    else if (this.others?.delete(work) && this.others.size === 0) this.others = undefined;
    this.session.used();
  }

  cut(): void {
    for (const work of [this.only, ...(this.others ?? [])]) work?.cut();
  }

  connect(connection: Connection): void {
    this.connections = (this.connections ?? new Set<Connection>()).add(connection);
  }

  disconnect(connection: Connection): void {
    if (this.connections?.delete(connection) && this.connections.size === 0) this.connections = undefined;
    this.session.used();
  }

  closeConnections(hasEnded: boolean): void {
    for (const connection of this.connections ?? []) connection.close(hasEnded);
  }
}
