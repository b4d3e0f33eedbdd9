import type { IncomingMessage } from "node:http";
import { DEFAULT_WAIT_MS, type NewSession, TurnedAway } from "../client/sessions/seeker.ts";
import type { Entrance } from "../client/sessions/sessions.ts";
import { isRefusal, quote, willPass } from "../contract/errors.ts";
import type { OwnershipRecord } from "../contract/shapes.ts";
import { Countdown } from "../runtime/countdown.ts";
import { backingOff, Watcher } from "../runtime/watcher.ts";
import type { OwnerTls } from "./connections.ts";
import type { Exchange } from "./exchange.ts";
import type { Forwarded } from "./forward.ts";
import { hopsOf } from "./headers.ts";
import { type Redirect, type Refusal, redirection, refusals } from "./refusal.ts";
import { Routes } from "./routes.ts";
import type { Route } from "./upstream.ts";

/** A stale route, and then a session that moves twice while its request is on the way. Any more is a loop. */
const MOST_HOPS = 4;
/** How often a request looks again for an owner that cannot be reached. */
const LONGEST_POLL_MS = 1000;
/** Past this, a request is refused at once, so that a flood takes bounded memory. */
const MOST_WAITING = 10_000;

/** How a router treats a request whose session is not ready on this node. */
export interface DispatchOptions {
  /** What the session starts with if it does not exist, or `false` to answer 404. Default: it is created, empty. */
  create?(request: IncomingMessage): NewSession | undefined | Promise<NewSession | undefined>;
  /** How long a request waits for a session that is moving, or whose owner is silent. Default: 15,000. */
  waitMs?: number;
  /** Gives a URL to redirect the client to, or a status and headers to answer with. If it gives nothing, the request is proxied. */
  onElsewhere?(request: IncomingMessage, record: OwnershipRecord): Redirect | undefined | Promise<Redirect | undefined>;
  /** For owners whose URIs are `https:`, such as `{ ca }` for a private authority. */
  tls?: OwnerTls;
}

function endLoop({ owner, url }: Route): Refusal {
  const advice = "Each node's uris must lead to it alone, from every peer";
  owner.misaddressed(`requests go round in a loop, so ${quote(url.origin)} leads to another node. ${advice}`);
  return refusals.moving;
}

/** Sees each such request through to being served, forwarded or refused. */
export class Dispatcher {
  readonly routes: Routes;
  /** Aborting one refuses its request. */
  readonly waiting = new Set<AbortController>();

  constructor(
    private readonly entrance: Entrance,
    private readonly options: DispatchOptions,
  ) {
    const { context, heartbeatTimeoutMs } = entrance;
    this.routes = new Routes({ context, tls: options.tls, lastingAfterMs: heartbeatTimeoutMs + 2000 });
  }

  /** Never rejects. */
  async dispatch(key: string, exchange: Exchange): Promise<void> {
    try {
      // A peer's request is never routed from the cache, or two stale routes could pass it back and forth.
      const mayBeCached = hopsOf(exchange.request) === 0 && !this.options.onElsewhere && !this.entrance.seeker.has(key);
      const route = mayBeCached ? this.routes.cached(key) : undefined;
      const first = route?.owner.isTrusted ? await this.forward(key, exchange, route) : undefined;
      const isOpen = first === undefined || first === "unsent" || first === "repeatable";
      const outcome = isOpen
        ? await this.search(key, exchange, first ? undefined : route, first === "repeatable")
        : first;
      if (outcome !== "answered") exchange.refuse(outcome);
    } catch (error) {
      if (error instanceof TurnedAway && error.wasRefused) return exchange.refuse(refusals.noSession);
      const mayPass = isRefusal(error) || willPass(error) || error === refusals.moving;
      if (!mayPass) this.entrance.context.report(error);
      exchange.refuse(mayPass ? refusals.moving : refusals.failed);
    }
  }

  private async search(
    key: string,
    exchange: Exchange,
    doubted: Route | undefined,
    wasRepeated: boolean,
  ): Promise<"answered" | Refusal> {
    if (this.waiting.size >= MOST_WAITING) return refusals.moving;
    const { entrance, options, waiting } = this;
    const { runtime } = entrance.context;
    const { request } = exchange;
    const stop = new AbortController();
    const { signal } = stop;
    const stopListening = exchange.onHangUp(() => stop.abort(refusals.moving));
    const moving = Countdown.start(runtime, options.waitMs ?? DEFAULT_WAIT_MS);
    let repeats = wasRepeated ? 1 : 0;
    let created: Promise<NewSession> | undefined;
    const create = (): Promise<NewSession> => (created ??= (async () => (await options.create?.(request)) ?? true)());

    const send = async (route: Route): Promise<"answered" | Refusal | undefined> => {
      signal.throwIfAborted();
      waiting.delete(stop);
      const outcome = await this.forward(key, exchange, route);
      waiting.add(stop);
      if (outcome === "repeatable") return repeats++ > 0 ? refusals.moving : undefined;
      return outcome === "unsent" ? undefined : outcome;
    };
    const look = async (): Promise<"answered" | Refusal | undefined> => {
      const seeking = { create, waitMs: Math.max(0, moving.remainingMs), signal };
      const found = await entrance.seeker.seek(key, seeking, exchange.serve);
      if (found.here) return "answered";
      if (!found.record) return refusals.noSession;
      const redirect = hopsOf(request) === 0 && (await options.onElsewhere?.(request, found.record));
      if (redirect) return redirection(redirect);
      const route = this.routes.learn(found.record);
      if (!route) return refusals.noAddress;
      return hopsOf(request) < MOST_HOPS ? send(route) : endLoop(route);
    };

    waiting.add(stop);
    try {
      await doubted?.owner.read();
      const cached = doubted?.owner.isTrusted ? await send(doubted) : undefined;
      const watcher = new Watcher(runtime, { ...backingOff(LONGEST_POLL_MS), deadline: moving, signal });
      return cached ?? (await watcher.until(look)) ?? refusals.moving;
    } finally {
      waiting.delete(stop);
      stopListening();
    }
  }

  private forward(key: string, exchange: Exchange, route: Route): Promise<Forwarded> {
    const onStale = (): void => this.routes.forget(key, route);
    return new Promise((onOutcome) => exchange.forward({ request: exchange.request, route, onStale, onOutcome }));
  }
}
