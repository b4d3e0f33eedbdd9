/** `tenure serve` in this process, in real time, with an application that the test plays. */
import { once } from "node:events";
import { createServer } from "node:http";
import { test as base, onTestFinished } from "vitest";
import { startLocalStack } from "../../infra/local/stack.ts";
import { keyPattern } from "../../infra/tools/serve/keys.ts";
import { Service } from "../../infra/tools/serve/service.ts";
import { httpClient } from "../../shared/client/connect.ts";
import { Wire } from "../support/wire.ts";

/** Requests that reach the application are emitted as "exchange", and hooks are given to `onHook`, which gives the status. */
async function serve(
  stack,
  nodeId: string,
  { keys = ["/rooms/:key"], sessions = {}, onHook = () => 204, ...plan } = {},
) {
  const wire = await new Wire(stack.url).start();
  const client = httpClient({ url: wire.url });
  const [warnings, hooks] = [[], []];
  client.tenure.on("error", ({ message }) => warnings.push(message));
  const app = createServer({ keepAliveTimeout: 0 }, async (request, response) => {
    if (!request.url.startsWith("/hooks/"))
      return app.emit("exchange", request, response) || response.end(JSON.stringify(request.headers));
    const hook = { hook: request.url.slice("/hooks/".length), ...JSON.parse(Buffer.concat(await request.toArray())) };
    hooks.push({ ...hook, secret: request.headers["tenure-secret"] });
    response.writeHead(await onHook(hook, local)).end();
  }).on("upgrade", (...both) => app.emit("exchange", ...both));
  let localUrl: string;
  let end: (ending: object) => void;
  const ended = new Promise((resolve) => (end = resolve));
  const die = (ending: object) => {
    app.close().closeAllConnections();
    end({ isClear: true, ...ending });
    return ended;
  };
  async function local(path: string, body: unknown, init = {}) {
    const text = typeof body === "string" || body instanceof Uint8Array ? body : JSON.stringify(body);
    const reply = await fetch(`${localUrl}/${path}`, { method: "POST", body: text, ...init });
    return { status: reply.status, ...(await reply.json()) };
  }
  const service = new Service(client, {
    launch(env) {
      localUrl = env.TENURE_LOCAL;
      app.listen(Number(env.PORT), env.HOST);
      return { ended, stop: () => die({ status: 0 }) };
    },
    host: "127.0.0.1",
    port: 0,
    joining: (port) => ({ nodeId, uris: [`http://127.0.0.1:${port}`] }),
    sessions: { prefix: "", graceMs: 10_000, ...sessions },
    keys: keys.map(keyPattern),
    hooksPath: "/hooks",
    startMs: 30_000,
    warn: (message) => warnings.push(message),
    onReady: (_, port) => app.emit("ready", port),
    ...plan,
  });
  const exited = service.run();
  const [port] = await Promise.race([once(app, "ready"), exited]);
  const url = `http://127.0.0.1:${port}`;
  onTestFinished(async () => {
    wire.heal();
    await die({ status: 0 }).then(() => exited);
    await client.tenure.close();
    wire.close();
  });
  /** The key and the token with which the application gets a request for this path. */
  async function enter(path: string) {
    const seen = await (await fetch(`${url}${path}`)).json();
    return { key: seen["tenure-key"], token: seen["tenure-token"] };
  }
  return { url, port, localUrl, app, wire, warnings, hooks, local, enter, die, exited, service };
}

export const test = base.extend({
  // biome-ignore lint/correctness/noEmptyPattern: vitest reads a fixture's needs from this pattern
  stack: async ({}, use) => {
    const stack = await startLocalStack();
    // Those that are added later run first.
    onTestFinished(() => stack.close());
    await use({ ...stack, tenure: stack.connect(), serve: (nodeId, options) => serve(stack, nodeId, options) });
  },
});
