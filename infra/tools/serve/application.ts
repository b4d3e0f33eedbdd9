/** The application, as a server on loopback: finding it a port, waiting for it, and asking it things. */
import { once } from "node:events";
import type { IncomingMessage } from "node:http";
import { connect, createServer } from "node:net";
import type { Context } from "../../../shared/client/core/context.ts";
import type { Session } from "../../../shared/client/sessions/hooks.ts";
import { quote } from "../../../shared/contract/errors.ts";
import { type Route, Upstream } from "../../../shared/http/upstream.ts";
import { Countdown } from "../../../shared/runtime/countdown.ts";
import { systemRuntime } from "../../../shared/runtime/runtime.ts";
import { onAbort, withTimeLimit } from "../../../shared/runtime/signals.ts";
import { Watcher } from "../../../shared/runtime/watcher.ts";
import { Failure } from "../operator/failure.ts";

export const LOOPBACK = "127.0.0.1";
/** Also this machine, on Linux. Only a server that listens on every address answers there. */
const OTHER_LOOPBACK = "127.0.0.2";
const PROBE_MS = 2000;
const EXPOSURE_PROBE_MS = 200;

export interface Asking {
  method: string;
  path: string;
  headers?: string[];
  body?: string;
  signal?: AbortSignal;
}

export async function freePort(): Promise<number> {
  const server = createServer();
  await once(server.listen(0, LOOPBACK), "listening");
  const { port } = server.address() as { port: number };
  await once(server.close(), "close");
  return port;
}

export function sessionHeaders({ key, token }: Session): string[] {
  return ["Tenure-Key", encodeURIComponent(key), "Tenure-Token", String(token)];
}

async function accepts(host: string, port: number, signal: AbortSignal): Promise<boolean> {
  const socket = connect({ host, port, signal });
  return once(socket, "connect")
    .then(Boolean, () => false)
    .finally(() => socket.destroy());
}

export class Application {
  readonly route: Route;

  constructor(
    context: Context,
    readonly port: number,
    private readonly healthPath: string | undefined,
  ) {
    // Its death is seen, so a failure to reach it is never news.
    const upstream = new Upstream({ context, tls: undefined, lastingAfterMs: Number.POSITIVE_INFINITY });
    this.route = upstream.routeTo(`http://${LOOPBACK}:${port}`) as Route;
  }

  /** Resolves to the status. A connection that the application had just closed is tried once more. */
  async ask(asking: Asking, mayRepeat: boolean = true): Promise<number> {
    const { method, path, headers = [], body = "", signal } = asking;
    const framing = ["Host", this.route.url.host, "Content-Length", String(Buffer.byteLength(body))];
    const request = this.route.request(method, path, [...framing, ...headers]).on("error", () => {});
    const stopListening = onAbort(signal, (reason) => request.destroy(reason as Error));
    try {
      const [reply] = (await once(request.end(Buffer.from(body)), "response")) as [IncomingMessage];
      await once(reply.resume(), "end");
      return reply.statusCode ?? 0;
    } catch (error) {
      if (!mayRepeat || !request.reusedSocket || signal?.aborted) throw error;
      return this.ask(asking, false);
    } finally {
      stopListening();
    }
  }

  /** What is wrong with it, if anything. */
  async trouble(): Promise<string | undefined> {
    const { port, healthPath: path } = this;
    return withTimeLimit(systemRuntime, { limitMs: PROBE_MS }, async (signal) => {
      if (path === undefined) return (await accepts(LOOPBACK, port, signal)) ? undefined : this.notListening;
      const status = await this.ask({ method: "GET", path, signal }).catch(() => undefined);
      if (status === undefined) return signal.aborted ? `does not answer at ${quote(path)}` : this.notListening;
      return status < 400 ? undefined : `answers ${status} at ${quote(path)}`;
    });
  }

  async started(limitMs: number, signal: AbortSignal): Promise<void> {
    const deadline = Countdown.start(systemRuntime, limitMs);
    let trouble: string | undefined;
    await new Watcher(systemRuntime, { firstMs: 10, everyMs: 100, deadline, signal }).until(async () => {
      trouble = await this.trouble();
      return trouble === undefined;
    });
    if (trouble)
      throw new Failure("INCOMPLETE", `after ${limitMs / 1000} s the application ${trouble}; see --start-timeout`);
  }

  /** Whoever could reach it directly could name any session, and call its hooks. */
  async requirePrivate(): Promise<void> {
    const limit = { limitMs: EXPOSURE_PROBE_MS };
    if (await withTimeLimit(systemRuntime, limit, (signal) => accepts(OTHER_LOOPBACK, this.port, signal)))
      throw new Failure(
        "USAGE",
        `the application listens on every address, so clients could get round Tenure. Have it listen on ${LOOPBACK}, which is in HOST, or give --allow-exposed`,
      );
  }

  private get notListening(): string {
    return `is not listening on ${LOOPBACK}:${this.port}, the port that is in PORT`;
  }
}
