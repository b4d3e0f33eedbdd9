/** Reaching the service by unusual roads. */
import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { Agent, createServer } from "node:http";
import { connect as dial } from "node:net";
import { join } from "node:path";
import { createServer as createTlsServer } from "node:tls";
import { expect, onTestFinished, test } from "vitest";
import { startLocalStack } from "../../infra/local/stack.ts";
import { connect } from "../../shared/client/index.ts";
import { bundled } from "../support/bundles.ts";
import { TestProcess, temporaryFolder } from "../support/processes.ts";

async function portOf(server) {
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => void server.close());
  return server.address().port;
}

function splice(near, port: number) {
  const far = dial(port, "127.0.0.1");
  for (const socket of [near, far]) socket.on("error", () => {});
  near.pipe(far).pipe(near);
}

test("[slow] the command reaches an HTTPS deployment through a proxy, by both transports", async () => {
  const stack = await startLocalStack();
  onTestFinished(() => stack.close());
  const folder = temporaryFolder();
  const [key, cert] = [join(folder, "key"), join(folder, "cert")];
  const subject = ["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"];
  const kind = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"];
  execFileSync("openssl", ["req", "-x509", ...kind, "-keyout", key, "-out", cert, ...subject], { stdio: "ignore" });
  const pem = { key: readFileSync(key), cert: readFileSync(cert) };
  const tlsPort = await portOf(createTlsServer(pem, (socket) => splice(socket, Number(new URL(stack.url).port))));
  const tunnels = [];
  const proxy = createServer().on("connect", (request, socket) => {
    tunnels.push(`${request.url} ${request.headers["proxy-authorization"]}`);
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    splice(socket, tlsPort);
  });
  const through = ["--proxy", `http://user:secret@127.0.0.1:${await portOf(proxy)}`];
  // Nothing listens on this port, so a call that went round the proxy would fail.
  const place = "https://localhost:9";
  for (const flag of ["--url", "--endpoint"]) {
    const command = [process.execPath, bundled("infra/tools/cli/main.ts"), "leases", flag, place, ...through];
    const run = new TestProcess("env", [`NODE_EXTRA_CA_CERTS=${cert}`, ...command]);
    expect({ code: (await run.exited).code, stdout: run.stdout }, run.stderr).toEqual({
      code: 0,
      stdout: expect.stringMatching(/^Nothing is held/),
    });
  }
  expect(new Set(tunnels)).toEqual(new Set([`localhost:9 Basic ${btoa("user:secret")}`]));
});

test("a write to a host whose every address is unreachable is known not to have been applied", async () => {
  const lookup = (_host, _options, found) =>
    found(
      null,
      ["127.0.0.1", "127.0.0.2"].map((address) => ({ address, family: 4 })),
    );
  const agent = new Agent({ lookup, autoSelectFamily: true });
  const create = agent.createConnection;
  const seen = [];
  // Loopback can only refuse. Elsewhere the first address times out or has no route, and Node gives the whole its code.
  agent.createConnection = (...given) =>
    create
      .apply(agent, given)
      .prependListener("error", (error) => seen.push(Object.assign(error, { code: "ETIMEDOUT" }).name));
  const tenure = connect({ url: "http://localhost:9", agent, timeoutMs: 1500 });
  await expect(tenure.createRecord("k")).rejects.toMatchObject({ code: "UNAVAILABLE" });
  expect(seen).toContain("AggregateError");
});
