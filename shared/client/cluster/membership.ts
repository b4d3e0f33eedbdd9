import { setMaxListeners } from "node:events";
import { hasCode, quote, TenureError, willPass } from "../../contract/errors.ts";
import type { Load } from "../../contract/fleet-fields.ts";
import { PROTOCOL } from "../../contract/limits.ts";
import { isSameNode, type NodeRef } from "../../contract/shapes.ts";
import { Controller } from "../../runtime/controller.ts";
import { Countdown, Stopwatch } from "../../runtime/countdown.ts";
import type { Context } from "../core/context.ts";
import { renewalOptions } from "../terms/renewed-term.ts";
import { type Keeper, relyOn, Term } from "../terms/term.ts";
import { publishState } from "../transport/diagnostics.ts";
import { Inbox, type News } from "./inbox.ts";
import { type Joined, type JoinRequest, join } from "./join.ts";
import { ServiceTime } from "./service-time.ts";

const REJOIN_BACKOFF = { firstMs: 20, everyMs: 5000 };
/** Of the heartbeat timeout. At the least, one heartbeat has failed and the next is overdue. At the most, the first is. */
const WARNING_SHARES = { least: 0.15, most: 0.4 };
/** A little more than it takes to save a session whose `onSave` is quick. */
const WARNING_MS_PER_RECORD = 0.15;
/** Of the heartbeat timeout. With less than this left, a term would fade or end before the next reply. */
const SHORTEST_RESUMED_SHARE = 0.5;
/** Of the heartbeat timeout. If replies stay as slow for this long, a short term is better than none. */
const RESUMING_PATIENCE_SHARE = 2;
/** Of the heartbeat timeout. A reply that takes longer shows a backlog. */
const PROMPT_REPLY_SHARE = 1 / 8;
/** It reads its notices, and watches its neighbours. */
const ATTENTIVE = { listens: true, runs: {}, protocol: PROTOCOL };

export type Change = "suspended" | "resumed" | "fenced" | "joined";

type State =
  | { name: "alive"; by: "resumed" | "joined"; deadline: Countdown }
  /** The deadline has passed. The epoch keeps what it has until somebody fences it, so the heartbeats go on. */
  | { name: "suspended"; reason: unknown }
  /** The epoch is dead, and the node is joining again. */
  | { name: "fenced"; reason: unknown; request: JoinRequest }
  | { name: "stopped"; reason: unknown };

export function isEviction(error: unknown): boolean {
  return hasCode(error, "NODE_FENCED") && "evictedAt" in (error.current ?? {});
}

/** A node's place in its cluster: its epoch, and the one heartbeat that keeps it. */
export class Membership implements Keeper {
  node!: NodeRef;
  viewId!: number;
  /** The current term, or the last one while the node is not alive. */
  term!: Term;
  inbox!: Inbox;
  readonly time: ServiceTime;
  /** How long before the end of a term it counts as fading. */
  warningMs = 0;
  /** The term is about to end, unless a heartbeat is answered first. */
  isFading = false;
  /** The epoch will get no more time, and is using what it has left. */
  isEvicted = false;
  /** Runs for a timeout after it has resumed. Its peers are probably about to resume too, and it may fence none of them. */
  caution: Countdown | undefined;
  /** The epoch is given up once this has resolved. */
  onEvicted: (() => Promise<unknown>) | undefined;
  /** What each heartbeat reports. */
  measureLoad: (() => Load | undefined) | undefined;
  private readonly beatListeners = new Set<() => void>();
  private readonly readers = new Set<(news: News) => void>();
  private state!: State;
  private readonly pulse: Controller;
  private resumingPatience: Countdown | undefined;
  private lastFailure: unknown;
  private lastReplyMs = 0;
  private cancelWarning: (() => void) | undefined;
  private readonly fadeListeners = new Set<() => void>();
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
    setMaxListeners(0, this.stopped.signal);
    this.time = new ServiceTime(context.runtime);
    this.pulse = new Controller(context.runtime, {
      reconcile: () => this.keepUp(),
      backoff: REJOIN_BACKOFF,
      onFailure: (error) => willPass(error) || context.report(error),
      signal: this.stopped.signal,
    });
    this.beginEpoch(joined);
  }

  /** Told whenever `isFading` changes while the term runs. */
  onFading(listener: () => void): void {
    this.fadeListeners.add(listener);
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

  /** Its last heartbeat was answered slowly, or the next is overdue. */
  get isStrained(): boolean {
    const spanMs = this.input.heartbeatTimeoutMs;
    const isSlow =
      this.lastReplyMs > spanMs * PROMPT_REPLY_SHARE || this.term.remainingMs < spanMs * SHORTEST_RESUMED_SHARE;
    return isSlow && this.term.isRunning;
  }

  /** Whether the epoch may still have what it had: it is the current one, and is not known to be dead. */
  isCurrent(node: NodeRef | null): boolean {
    return isSameNode(node, this.node) && (this.state.name === "alive" || this.state.name === "suspended");
  }

  /** Ends the term and the heartbeat, and tells nobody. */
  stop(reason: unknown): void {
    this.become({ name: "stopped", reason });
  }

  /** A heartbeat outlives its term, since even a late answer lets the node resume. It never rejects. */
  private async beat(): Promise<void> {
    const sinceSent = new Stopwatch(this.context.runtime);
    const { node } = this;
    try {
      const untilStopped = { ...renewalOptions(this.input.heartbeatTimeoutMs), signal: this.stopped.signal };
      const result = await this.context.caller.ownCall(
        "heartbeat",
        { node, listens: true, load: this.measureLoad?.() },
        untilStopped,
      );
      if (!this.isCurrent(node)) return;
      this.lastFailure = undefined;
      this.lastReplyMs = sinceSent.elapsedMs;
      this.time.saw(result.now, sinceSent);
      this.viewId = Math.max(this.viewId, result.viewId);
      this.inbox.counted(result.notices ?? 0, untilStopped);
      const deadline = relyOn(sinceSent, result);
      if (this.term.isRunning) this.confirm(deadline);
      else if (this.isWorthResuming(deadline)) this.become({ name: "alive", by: "resumed", deadline });
      for (const listener of this.beatListeners) listener();
    } catch (error) {
      this.lastFailure = error;
      if (!hasCode(error, "NODE_FENCED")) return;
      if (this.isCurrent(node) && isEviction(error) && this.term.isRunning) {
        if (this.isEvicted) return;
        this.isEvicted = true;
        await this.onEvicted?.().catch(this.context.report);
      }
      if (this.isCurrent(node))
        this.become({ name: "fenced", reason: error, request: { ...this.input, ...ATTENTIVE } });
    }
  }

  lost(): TenureError {
    const message = `node ${quote(this.node.nodeId)} is suspended: no heartbeat was answered before its deadline`;
    return new TenureError("UNAVAILABLE", message, { cause: this.lastFailure });
  }

  ended(): void {
    if (this.state.name === "alive") this.become({ name: "suspended", reason: this.term.reason });
  }

  private beginEpoch(joined: Joined): void {
    if (this.stopped.signal.aborted) return;
    this.node = joined.node;
    this.viewId = joined.viewId;
    this.time.saw(joined.now, joined.sinceSent);
    this.isEvicted = false;
    this.inbox = new Inbox(this.context, joined.node, (news) => {
      if (this.isCurrent(joined.node)) for (const reader of this.readers) reader(news);
    });
    const deadline = relyOn(joined.sinceSent, joined);
    const spanMs = this.input.heartbeatTimeoutMs;
    this.become({ name: "alive", by: "joined", deadline });
    this.pulse.forget();
    this.pulse.queueIn(Math.min(spanMs / 3, deadline.remainingMs - spanMs / 2));
  }

  /** Recovers: each resumption loads sessions, and each suspension saves them, so a node must not flap while a backlog clears. */
  private isWorthResuming({ remainingMs }: Countdown): boolean {
    const spanMs = this.input.heartbeatTimeoutMs;
    if (remainingMs <= 0) return false;
    this.resumingPatience ??= Countdown.start(this.context.runtime, spanMs * RESUMING_PATIENCE_SHARE);
    return remainingMs >= spanMs * SHORTEST_RESUMED_SHARE || this.resumingPatience.remainingMs <= 0;
  }

  private confirm(deadline: Countdown): void {
    const fade = (isFading: boolean): void => {
      if (isFading === this.isFading || !this.term.isRunning) return;
      this.isFading = isFading;
      for (const listener of this.fadeListeners) listener();
    };
    // Replies come out of order.
    if (deadline.remainingMs > this.term.remainingMs || !Number.isFinite(this.term.remainingMs))
      this.term.moveTo(deadline);
    this.cancelWarning?.();
    const spanMs = this.input.heartbeatTimeoutMs;
    const neededMs = Math.max(
      spanMs * WARNING_SHARES.least,
      (this.measureLoad?.()?.records ?? 0) * WARNING_MS_PER_RECORD,
    );
    this.warningMs = Math.min(spanMs * WARNING_SHARES.most, neededMs);
    const calmMs = this.term.remainingMs - this.warningMs;
    if (calmMs > 0) this.cancelWarning = this.context.runtime.setTimer(calmMs, () => fade(true));
    fade(calmMs <= 0);
  }

  private become(state: State): void {
    if (this.stopped.signal.aborted) return;
    const isFirst = this.state === undefined;
    this.state = state;
    publishState(() => ({ kind: "node", name: this.node.nodeId, node: this.node, state: state.name }));
    this.cancelWarning?.();
    this.isFading = false;
    this.resumingPatience = undefined;
    if (state.name === "alive") {
      if (!isFirst) this.announce(state.by);
      this.caution =
        state.by === "resumed" ? Countdown.start(this.context.runtime, this.input.heartbeatTimeoutMs) : undefined;
      this.term = new Term(this.context.runtime, this);
      this.confirm(state.deadline);
      return;
    }
    if (state.name === "stopped") this.stopped.abort(state.reason);
    else {
      this.announce(state.name, state.reason);
      if (state.name === "fenced") this.pulse.queue();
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

  /** Recovers: one heartbeat in each third of the timeout, whatever became of the last, and whatever the state. */
  private async keepUp(): Promise<void> {
    const { context, state, input } = this;
    if (state.name === "fenced") {
      context.orphans.forget(this.node);
      this.beginEpoch(await join(context, state.request, { signal: this.stopped.signal }));
    } else {
      this.pulse.queueIn(input.heartbeatTimeoutMs / 3);
      void this.beat();
    }
  }
}
