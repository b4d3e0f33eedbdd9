/** One `tenure serve`: a node, a router, and the parent of the application. This is the order in which they start and stop. */
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import type { Server } from "node:http";
import type { AddressInfo } from "node:net";
import type { JoinOptions, SessionOptions, TenureNode } from "../../../shared/client/index.ts";
import type { Client } from "../../../shared/client/tenure.ts";
import { quote } from "../../../shared/contract/errors.ts";
import { routeSessions, type SessionRouter } from "../../../shared/http/index.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { abortable, inTime } from "../../../shared/runtime/signals.ts";
import { listenOnLoopback, listenProblem } from "../../loopback/loopback.ts";
import { type Child, exitOf, statusOf } from "../child/child.ts";
import type { Ending } from "../child/protocol.ts";
import { Application, freePort, LOOPBACK } from "./application.ts";
import { Front } from "./front.ts";
import { Hooks } from "./hooks.ts";
import { type KeyPattern, keyOf } from "./keys.ts";
import { createLocalApi } from "./local-api.ts";

/** After the application has died: for its last changes to be stored, for the epoch to end, and for requests to be passed on. */
const LAST_COMMITS_MS = 250;
const LEAVING_MS = 3000;
const LAST_REQUESTS_MS = 500;

type Launched = Pick<Child, "ended" | "signal" | "stop">;

export interface Plan {
  launch(env: Record<string, string>): Launched;
  host: string;
  port: number;
  /** For the port that it has come to listen on. */
  joining(port: number): JoinOptions;
  sessions: Omit<SessionOptions<undefined>, `on${string}`> & { prefix: string; graceMs: number };
  keys: KeyPattern[];
  waitMs: number | undefined;
  hooksPath: string | undefined;
  healthPath: string | undefined;
  startMs: number;
  allowsExposed: boolean;
  warn(message: string): void;
  onReady(node: TenureNode, port: number): unknown;
}

interface Running {
  node: TenureNode;
  router: SessionRouter;
}

const within = (limitMs: number, promise: Promise<unknown>): Promise<unknown> =>
  inTime(systemRuntime, { limitMs }, promise).catch(() => {});

export class Service {
  child: Launched | undefined;
  private readonly front: Front;
  private readonly servers: Server[];
  private readonly stopping = new AbortController();
  private running: Running | undefined;

  constructor(
    private readonly client: Client,
    private readonly plan: Plan,
  ) {
    this.front = new Front(plan.hooksPath);
    this.servers = [this.front.server];
  }

  /** Drains, and only then stops the application. */
  stop(): void {
    this.stopping.abort();
  }

  /** Resolves to the application's exit status, with nothing left running. */
  async run(): Promise<number> {
    const { plan, front, client } = this;
    try {
      await once(front.server.listen(plan.port, plan.host), "listening").catch(listenProblem(plan.port));
      const secret = randomBytes(24).toString("base64url");
      const application = new Application(client.context, await freePort(), plan.healthPath);
      const hooks = new Hooks(application, { path: plan.hooksPath, secret, warn: plan.warn });
      const { tenure, context } = client;
      const local = createLocalApi({
        tenure,
        secret,
        sessions: hooks.sessions,
        hasHooks: plan.hooksPath !== undefined,
        report: context.report,
      });
      this.servers.push(local);
      const env = {
        PORT: String(application.port),
        HOST: LOOPBACK,
        TENURE_LOCAL: `${await listenOnLoopback(local, 0)}/${secret}`,
      };
      this.child = plan.launch(env);
      return statusOf(
        await this.accompany(this.child, application, hooks).finally(() => application.route.owner.letGo()),
      );
    } finally {
      await this.child?.stop().catch(() => {});
      for (const server of this.servers) server.close().closeAllConnections();
    }
  }

  private async accompany(child: Launched, application: Application, hooks: Hooks): Promise<Ending> {
    const death = new AbortController();
    const { signal } = death;
    const died = (): void => {
      hooks.isOver = true;
      death.abort();
      this.stop();
    };
    child.ended.then(died, died);
    try {
      await this.start(application, hooks);
      if (!this.stopping.signal.aborted) await once(this.stopping.signal, "abort");
      await abortable(this.drain(signal), signal);
    } catch (error) {
      if (!this.stopping.signal.aborted) throw error;
      if (signal.aborted) await this.leaveAtOnce(child, hooks);
    } finally {
      for (const open of [...application.route.owner.open]) open.abandon();
    }
    return child.stop();
  }

  private async start(application: Application, hooks: Hooks): Promise<void> {
    const { plan, front } = this;
    const { signal } = this.stopping;
    const { port } = front.server.address() as AddressInfo;
    const { prefix, serial, graceMs } = plan.sessions;
    await application.started(plan.startMs, signal);
    if (!plan.allowsExposed) await application.requirePrivate();
    const node = await this.client.tenure.join({ ...plan.joining(port), signal });
    const sessions = await (async () => node.sessions({ ...plan.sessions, ...hooks.forSessions }))().catch(
      (error: unknown) => node.leave().then(() => Promise.reject(error)),
    );
    const router = routeSessions(sessions, {
      waitMs: plan.waitMs,
      keyOf(request) {
        const key = front.isOwn(request) ? undefined : keyOf(plan.keys, request);
        return key && `${prefix}${key}`;
      },
    });
    this.running = { node, router };
    const isReady = (): boolean => node.isAlive && !node.isLeaving;
    front.open({ router, application, isReady, outlastsClientMs: serial ? graceMs : undefined });
    await plan.onReady(node, port);
  }

  private async drain(death: AbortSignal): Promise<void> {
    const { plan, front } = this;
    const { node, router } = this.running as Running;
    death.throwIfAborted();
    const failed = (error: unknown): undefined => void (death.aborted || this.client.context.report(error));
    const { unsaved = [] } = (await node.drain({ signal: death }).catch(failed)) ?? {};
    death.throwIfAborted();
    if (unsaved.length > 0) plan.warn(`these sessions could not be saved: ${unsaved.map(quote).join(", ")}`);
    await router.close();
    // Requests with no key are not the router's to wait for.
    await within(plan.sessions.graceMs, once(front.server.close(), "close"));
  }

  /** A death that is seen needs no timeout. No overlap: the node stops believing in its sessions before its epoch is ended. */
  private async leaveAtOnce(child: Launched, hooks: Hooks): Promise<void> {
    const { plan, running } = this;
    if (!running) return;
    const { node, router } = running;
    const ending = await child.ended.catch(() => undefined);
    await within(
      LAST_COMMITS_MS,
      Promise.allSettled([...hooks.sessions.values()].map(({ storage }) => storage.flush())),
    );
    await node.leave({ signal: AbortSignal.abort() }).catch(() => {});
    if (ending?.isClear === false)
      plan.warn("some of the application's processes remain after SIGKILL, so the node is left to its timeout");
    else
      await this.client.tenure
        .call(
          "leaveCluster",
          { node, exit: ending ? exitOf(ending) : { signal: "SIGKILL" } },
          { timeoutMs: LEAVING_MS },
        )
        .catch((error: Error) => plan.warn(`the node is left to its timeout: ${error.message}`));
    await within(LAST_REQUESTS_MS, router.close());
  }
}
