import { hasCode, quote, TenureError, willPass } from "../../contract/errors.ts";
import type { Load } from "../../contract/fleet-fields.ts";
import { isSameNode, type NodeRef } from "../../contract/shapes.ts";
import { type Countdown, Stopwatch } from "../../runtime/countdown.ts";
import { backingOff, Watcher } from "../../runtime/watcher.ts";
import type { Context } from "../core/context.ts";
import { RenewedTerm, type Renewer, type Rhythm, renewalOptions } from "../terms/renewed-term.ts";
import { relyOn, Term } from "../terms/term.ts";
import type { OwnCallOptions } from "../transport/caller.ts";
import { publishState } from "../transport/diagnostics.ts";
import { Inbox, type News } from "./inbox.ts";
import { type Joined, type JoinRequest, join } from "./join.ts";

const LONGEST_REJOIN_WAIT_MS = 5000;
/** It reads its notices, and watches its neighbours. */
const ATTENTIVE = { listens: true, runs: {} };

export type Change = "suspended" | "resumed" | "fenced" | "joined";

type State =
  | { name: "alive"; by: "resumed" | "joined"; deadline: Countdown }
  /** The deadline has passed. The epoch keeps what it has until somebody fences it, so the heartbeats go on. */
  | { name: "suspended"; reason: unknown }
  /** The epoch is dead, and the node is joining again. */
  | { name: "fenced"; reason: unknown }
  | { name: "stopped"; reason: unknown };

/** A node's place in its cluster: its epoch, and the one heartbeat that keeps it. */
export class Membership implements Renewer {
  readonly rhythm: Rhythm;
  node!: NodeRef;
  viewId!: number;
  /** The current term, or the last one while the node is not alive. */
  term!: RenewedTerm;
  inbox!: Inbox;
  /** Whether the deployment writes notices. The first release's does not. */
  isTold = false;
  /** What each heartbeat reports. */
  measureLoad: (() => Load | undefined) | undefined;
  private readonly beatListeners = new Set<() => void>();
  private readonly readers = new Set<(news: News) => void>();
  private state!: State;
  /** Lasts as long as a state in which the node is trying to come alive again. */
  private recovery: Term | undefined;
  private readonly stopped = new AbortController();
  private readonly listeners = new Set<(change: Change, reason?: unknown) => void>();

  static async join(context: Context, input: JoinRequest, signal: AbortSignal, waitMs?: number): Promise<Membership> {
    let joined = await join(context, { ...input, ...ATTENTIVE }, { signal }, waitMs);
    // A reply that took longer than the timeout promises nothing any more, but a heartbeat still can.
    if (relyOn(joined.sinceSent, joined).remainingMs <= 0) {
      const sinceSent = new Stopwatch(context.runtime);
      joined = { ...joined, ...(await context.caller.call("heartbeat", { node: joined.node }, { signal })), sinceSent };
    }
    signal.throwIfAborted();
    return new Membership(context, input, joined);
  }

  private constructor(
    private readonly context: Context,
    readonly input: JoinRequest,
    joined: Joined,
  ) {
    this.rhythm = { spanMs: input.heartbeatTimeoutMs };
    this.beginEpoch(joined);
  }

  onChange(listener: (change: Change, reason?: unknown) => void): () => void {
    this.listeners.add(listener);
    return () => void this.listeners.delete(listener);
  }

  onNews(reader: (news: News) => void): void {
    this.readers.add(reader);
  }

  /** Told of each heartbeat that is answered. */
  onBeat(listener: () => void): void {
    this.beatListeners.add(listener);
  }

  /** Aborts when the node has left or closed. */
  get stopSignal(): AbortSignal {
    return this.stopped.signal;
  }

  /** Whether the epoch may still have what it had: it is the current one, and is not known to be dead. */
  isCurrent(node: NodeRef | null): boolean {
    return isSameNode(node, this.node) && (this.state.name === "alive" || this.state.name === "suspended");
  }

  /** Ends the term and the heartbeat, and tells nobody. */
  stop(reason: unknown): void {
    this.become({ name: "stopped", reason });
  }

  /** A heartbeat outlives its term, since even a late answer lets the node resume. */
  async renew(options: OwnCallOptions): Promise<void> {
    const sinceSent = new Stopwatch(this.context.runtime);
    const { node } = this;
    try {
      const untilStopped = { ...options, signal: this.stopped.signal };
      const result = await this.context.caller.ownCall(
        "heartbeat",
        { node, listens: true, load: this.measureLoad?.() },
        untilStopped,
      );
      if (!this.isCurrent(node)) return;
      this.viewId = Math.max(this.viewId, result.viewId);
      this.isTold = result.notices !== undefined;
      this.inbox.counted(result.notices ?? 0, untilStopped);
      const deadline = relyOn(sinceSent, result);
      if (this.term.isRunning) this.term.confirm(deadline);
      else if (deadline.remainingMs > 0) this.become({ name: "alive", by: "resumed", deadline });
      for (const listener of this.beatListeners) listener();
    } catch (error) {
      if (!hasCode(error, "NODE_FENCED")) throw error;
      if (this.isCurrent(node)) this.become({ name: "fenced", reason: error });
    }
  }

  lost(): TenureError {
    const message = `node ${quote(this.node.nodeId)} is suspended: no heartbeat was answered before its deadline`;
    return new TenureError("UNAVAILABLE", message, { cause: this.term.lastFailure });
  }

  ended(): void {
    if (this.state.name === "alive") this.become({ name: "suspended", reason: this.term.reason });
  }

  private beginEpoch(joined: Joined): void {
    if (this.stopped.signal.aborted) return;
    this.node = joined.node;
    this.viewId = joined.viewId;
    this.isTold = joined.notices !== undefined;
    this.inbox = new Inbox(this.context, joined.node, (news) => {
      if (this.isCurrent(joined.node)) for (const reader of this.readers) reader(news);
    });
    this.become({ name: "alive", by: "joined", deadline: relyOn(joined.sinceSent, joined) });
  }

  private become(state: State): void {
    if (this.stopped.signal.aborted) return;
    const isFirst = this.state === undefined;
    this.state = state;
    publishState(() => ({ kind: "node", name: this.node.nodeId, node: this.node, state: state.name }));
    this.recovery?.end(null);
    if (state.name === "alive") {
      if (!isFirst) this.announce(state.by);
      this.term = new RenewedTerm(this.context.runtime, this);
      this.term.confirm(state.deadline);
      return;
    }
    if (state.name === "stopped") this.stopped.abort(state.reason);
    else {
      this.announce(state.name, state.reason);
      this.recovery = new Term(this.context.runtime);
      const { signal } = this.recovery;
      (state.name === "fenced" ? this.rejoin(signal) : this.beatOn(signal)).catch(() => {});
    }
    this.term.end(state.reason);
    if (state.name === "fenced") this.term.reason = state.reason;
  }

  /** By the time that listeners hear of it, everything that rode on the term has been told. */
  private announce(change: Change, reason?: unknown): void {
    queueMicrotask(() => {
      if (this.state.name !== "stopped") for (const listener of [...this.listeners]) listener(change, reason);
    });
  }

  private beatOn(signal: AbortSignal): Promise<void> {
    const { runtime } = this.context;
    const { heartbeatTimeoutMs: spanMs } = this.input;
    const beat = (): undefined => void this.renew(renewalOptions(spanMs)).catch(() => {});
    return new Watcher(runtime, { everyMs: spanMs / 3, signal }).lookWithin(0).waitUntil(beat);
  }

  private rejoin(signal: AbortSignal): Promise<void> {
    const { runtime, orphans, report } = this.context;
    const request = { ...this.input, ...ATTENTIVE };
    orphans.forget(this.node);
    const tryToJoin = async (): Promise<void> => this.beginEpoch(await join(this.context, request, { signal }));
    const watcher = new Watcher(runtime, { ...backingOff(LONGEST_REJOIN_WAIT_MS), signal });
    return watcher.keepLooking(tryToJoin, (error) => willPass(error) || report(error));
  }
}
