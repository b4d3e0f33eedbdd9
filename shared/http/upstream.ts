import type { Context } from "../client/core/context.ts";
import { printable, quote, TenureError } from "../contract/errors.ts";
import type { NodeRef } from "../contract/shapes.ts";
import { Controller } from "../runtime/controller.ts";
import { Countdown, Stopwatch } from "../runtime/countdown.ts";
import { Connections, type OwnerTls, type Requester } from "./connections.ts";

/** Most requests are answered sooner than this, and so cost no look. */
const FIRST_LOOK_MS = 1000;
/** What a server that has died, or is starting, gives. Any other failure will not mend itself. */
const PASSING_CODES = /^(ECONN\w+|EPIPE|ETIMEDOUT|E\w+UNREACH|EHOSTDOWN|ENOTFOUND|EAI_AGAIN)$/;
/** The type, flags and stream of the frame with which every HTTP/2 server begins. They follow three bytes of length. */
const HTTP2_SETTINGS = Uint8Array.of(4, 0, 0, 0, 0, 0);

export interface Watchfulness {
  context: Context;
  tls: OwnerTls | undefined;
  /** Failures that go on for longer than this are not those of a node that has died. */
  lastingAfterMs: number;
}

/** A request or a socket that is open to an owner. */
export interface Open {
  abandon(): void;
}

/** One address of one owner. */
export interface Route {
  readonly owner: Upstream;
  readonly url: URL;
  readonly request: Requester;
}

export function isLasting(error: unknown): boolean {
  return !PASSING_CODES.test((error as NodeJS.ErrnoException).code ?? "");
}

function explain(failure: unknown): string {
  const { code, message, rawPacket } = failure as NodeJS.ErrnoException & { rawPacket?: Buffer };
  const isHttp2 = rawPacket?.subarray(3, 9).equals(HTTP2_SETTINGS);
  return isHttp2 ? "it speaks only HTTP/2, and peers need an address that takes HTTP/1.1" : message || String(code);
}

/**
 * One epoch of a peer, as a router knows it. A frozen owner still accepts connections, and would keep them open for
 * good. A time limit cannot tell that from a long poll, but its heartbeat can, for one read at each of its deadlines.
 */
export class Upstream {
  readonly open = new Set<Open>();
  /** Its epoch is dead, or it has said that it is closing. */
  isOver = false;
  /** While this runs, it is known to be alive. */
  private trust: Countdown | undefined;
  private hasBeenRead = false;
  private reading: Promise<boolean> | undefined;
  private readonly watch: Controller;
  private failing: { since: Stopwatch; wasReported: boolean } | undefined;
  private wasMisaddressed = false;
  private readonly connections: Connections;
  private readonly routes = new Map<string, Route>();

  constructor(
    private readonly settings: Watchfulness,
    private readonly node?: NodeRef,
  ) {
    this.connections = new Connections(settings.tls);
    const backoff = { firstMs: FIRST_LOOK_MS, everyMs: FIRST_LOOK_MS };
    this.watch = new Controller(settings.context.runtime, { reconcile: () => this.look(), backoff, background: true });
  }

  get isTrusted(): boolean {
    return !this.isOver && (this.trust?.remainingMs ?? 0) > 0;
  }

  /** For an owner that the service has just named. Nothing, if the address is not one for HTTP. */
  routeTo(address: string): Route | undefined {
    this.trust ??= Countdown.start(this.settings.context.runtime, FIRST_LOOK_MS);
    const known = this.routes.get(address);
    if (known || !/^\s*https?:/i.test(address) || !URL.canParse(address)) return known;
    const url = new URL(address);
    const route = { owner: this, url, request: this.connections.to(url) };
    // Records can each have an address of their own.
    if (this.routes.size < 32) this.routes.set(address, route);
    return route;
  }

  /** Reads its node, and resolves to whether what is open to it should be given up. Never rejects. */
  read(): Promise<boolean> {
    const { caller, runtime } = this.settings.context;
    if (!this.node) return Promise.resolve(false);
    const { cluster, nodeId, epoch } = this.node;
    this.reading ??= caller
      .call("getNode", { cluster, nodeId }, { attempts: 2 })
      .then(
        ({ node, now }) => {
          const isDead = node?.epoch !== epoch || node.state === "fenced" || node.state === "left";
          // An owner that left is given until its old deadline to finish its replies.
          const leftMs = node?.epoch === epoch ? node.expiresAt - now : 0;
          this.trust = Countdown.start(runtime, leftMs);
          this.hasBeenRead = true;
          if (isDead) this.letGo();
          // A node that is only late keeps its connections. After an outage every node is, and may yet resume.
          return leftMs <= 0 && isDead;
        },
        () => false,
      )
      .finally(() => {
        this.reading = undefined;
      });
    return this.reading;
  }

  add(open: Open): void {
    this.open.add(open);
    if (this.watch.size === 0) this.watch.queueIn(FIRST_LOOK_MS);
  }

  /** Closes the connections that are not in use, so that the owner never closes one just as it is reused. */
  letGo(): void {
    this.isOver = true;
    this.connections.closeIdle();
  }

  answered(): void {
    this.failing = undefined;
  }

  /** Reports a lasting failure, once until the owner answers again. */
  failed(route: Route, cause: unknown): void {
    const { context, lastingAfterMs } = this.settings;
    this.failing ??= { since: new Stopwatch(context.runtime), wasReported: false };
    if (this.failing.wasReported || !(isLasting(cause) || this.failing.since.elapsedMs > lastingAfterMs)) return;
    this.failing.wasReported = true;
    const { code, message } = cause as NodeJS.ErrnoException;
    const text = `cannot forward to ${quote(route.url.origin)}: ${printable(explain(cause))}`;
    context.report(new TenureError("UNAVAILABLE", text, { cause: Object.assign(new Error(message), { code }) }));
  }

  /** Reports, once, that the addresses it gave cannot lead to it. */
  misaddressed(why: string): void {
    if (this.wasMisaddressed) return;
    this.wasMisaddressed = true;
    const owner = this.node ? `the node ${quote(this.node.nodeId)}` : "a record with no owner";
    this.settings.context.report(new TenureError("UNAVAILABLE", `cannot forward to ${owner}: ${why}`));
  }

  private async look(): Promise<void> {
    const aliveForMs = (): number => (this.hasBeenRead ? (this.trust?.remainingMs ?? 0) : 0);
    if (this.open.size > 0 && aliveForMs() <= 0 && (await this.read()))
      for (const open of [...this.open]) open.abandon();
    if (this.open.size > 0 && this.settings.context.caller.isOpen)
      this.watch.queueIn(aliveForMs() > 0 ? aliveForMs() : FIRST_LOOK_MS);
  }
}
