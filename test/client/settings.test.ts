/** A setting that cannot work is refused by name, and a call that was never sent is never in doubt. */
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { createServer } from "node:http";
import { createServer as createTlsServer, Agent as TlsAgent } from "node:https";
import { createServer as createRawServer } from "node:net";
import { HttpsProxyAgent } from "https-proxy-agent";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { connect } from "../../shared/client/index.ts";
import { connect as connectDirectly } from "../../shared/client/lambda.ts";
import { gatewayApi, HttpTransport } from "../../shared/client/transport/http.ts";
import { Signer } from "../../shared/client/transport/signer.ts";
import { systemRuntime } from "../../shared/runtime/runtime.ts";
import { certificate } from "../support/certificate.ts";
import { temporaryFolder } from "../support/processes.ts";
import { listen } from "../support/sockets.ts";

const credentials = { accessKeyId: "AKID", secretAccessKey: "secret" };
const region = "eu-west-2";

afterEach(() => void vi.unstubAllEnvs());

/** Gives what a first call came to, and the path and signature of each request. `URL` in a text stands for the server's. */
async function firstCall(isDirect: boolean, options: object, env: object = {}) {
  const sent: string[] = [];
  const { url } = await listen(
    createServer((request, response) => {
      sent.push(
        `${request.url} ${/Credential=([^,]+)/.exec(request.headers.authorization)?.[1].replace(/\d{8}\//, "")}`,
      );
      const result = { now: 0, deleted: true };
      response.end(JSON.stringify(isDirect ? { ok: true, result } : result));
    }),
  );
  const AWS_CONFIG_FILE = `${temporaryFolder()}/config`;
  writeFileSync(AWS_CONFIG_FILE, "[profile ops]\naws_access_key_id = OPS\naws_secret_access_key = secret\n");
  const files = { AWS_CONFIG_FILE, AWS_SHARED_CREDENTIALS_FILE: AWS_CONFIG_FILE };
  const usual = { TENURE_URL: "URL", AWS_ENDPOINT_URL: "URL", AWS_REGION: region, AWS_PROFILE: undefined };
  for (const [name, value] of Object.entries({ ...files, ...usual, ...env }))
    vi.stubEnv(name, value?.replace("URL", url));
  const call = async () => {
    const tenure = (isDirect ? connectDirectly : connect)({ credentials, ...options });
    onTestFinished(() => tenure.close());
    await tenure.call("deleteRecord", { primaryKey: "k" });
  };
  return { error: await call().catch((error) => error), sent };
}

const BOTH = [false, true];

test.for([
  [BOTH, { region: "“eu-west-2”" }, {}, /^region must/],
  [BOTH, { region: "Europe (London)" }, {}, /^region must/],
  [BOTH, {}, { AWS_REGION: "“eu-west-2”" }, /^AWS_REGION must/],
  [BOTH, {}, { AWS_REGION: '"eu-west-2"' }, /^AWS_REGION must/],
  [[false], {}, { AWS_REGION: "", AWS_DEFAULT_REGION: "eu west" }, /^AWS_DEFAULT_REGION must/],
  [[false], {}, { TENURE_URL: "URL/”" }, /^TENURE_URL must/],
  [[true], {}, { AWS_ENDPOINT_URL: "localhost:4600" }, /^AWS_ENDPOINT_URL.* must/],
  [[true], { namePrefix: "“tenure”" }, {}, /^namePrefix must/],
  [[true], { namePrefix: "my app" }, {}, /^namePrefix must/],
  [BOTH, { credentials: { ...credentials, secretAccessKey: '"secret"' } }, {}, /secretAccessKey/],
  [[true], { credentials: undefined }, { AWS_ACCESS_KEY_ID: "“AKID”" }, /AWS_ACCESS_KEY_ID/],
  [BOTH, { credentials: undefined, profile: "opps" }, {}, /^profile "opps" is not in/],
] as const)("%j: %j with %j is refused by name, and nothing is sent", async ([ways, options, env, message]) => {
  for (const isDirect of ways)
    expect(await firstCall(isDirect, options, env)).toMatchObject({
      error: { code: "INVALID_INPUT", message: expect.stringMatching(message) },
      sent: [],
    });
});

test("an agent for the wrong protocol is named", async () => {
  expect(await firstCall(false, { agent: new TlsAgent() })).toMatchObject({
    error: { code: "INVALID_INPUT", message: expect.stringMatching(/^agent/) },
    sent: [],
  });
});

test("an AWS_PROFILE that leads to no credentials is named", async () => {
  expect(
    await firstCall(true, { credentials: undefined }, { AWS_PROFILE: "opps", AWS_ACCESS_KEY_ID: undefined }),
  ).toMatchObject({
    error: { code: "FORBIDDEN", message: expect.stringContaining('AWS_PROFILE is "opps"') },
    sent: [],
  });
});

test.for([
  [BOTH, {}, { TENURE_URL: " URL \n", AWS_ENDPOINT_URL: " URL \n", AWS_REGION: ` ${region}\r\n` }],
  [BOTH, { region: `${region}\n`, credentials: { accessKeyId: " AKID\n", secretAccessKey: "secret\n" } }, {}],
  [BOTH, { credentials: undefined, profile: "ops\n" }, {}],
  [[true], { credentials: undefined, namePrefix: " sip\n" }, { AWS_PROFILE: "ops ", AWS_ACCESS_KEY_ID: undefined }],
  [[true], { credentials: undefined }, { AWS_ACCESS_KEY_ID: "AKID\n", AWS_SECRET_ACCESS_KEY: "secret\n" }],
] as const)("%j: %j with %j works as clean text does", async ([ways, ...pasted]) => {
  const trimmed = (value) =>
    value?.trim?.() ??
    (value && Object.fromEntries(Object.entries(value).map(([name, each]) => [name, trimmed(each)])));
  for (const isDirect of ways) {
    const clean = await firstCall(isDirect, ...pasted.map(trimmed));
    expect(clean).toEqual({ error: undefined, sent: [expect.stringContaining(`/${region}/`)] });
    expect(await firstCall(isDirect, ...pasted)).toEqual(clean);
  }
});

describe("an attempt", () => {
  function send(port: number, { agent, signer, signal = new AbortController().signal } = {}) {
    const transport = new HttpTransport(gatewayApi(new URL(`https://127.0.0.1:${port}`), signer), agent);
    onTestFinished(() => transport.close());
    return transport.send("createRecord", "{}", signal).catch((error) => error);
  }
  const unsent = (words: RegExp) => ({ code: "UNAVAILABLE", message: expect.stringMatching(words) });

  test("is not in doubt if the certificate is not trusted, and is once the request has gone", async () => {
    const pem = certificate();
    const { port } = await listen(createTlsServer(pem, ({ socket }) => socket.destroy()));
    expect(await send(port)).toMatchObject(unsent(/certificate/));
    expect(await send(port, { agent: new TlsAgent({ ca: pem.cert }) })).toMatchObject({ code: "OUTCOME_UNKNOWN" });
  });

  test("is in doubt on a connection that was used before", async () => {
    const pem = certificate();
    const replies = [(response) => response.end('{"now":0}'), (response) => response.destroy()];
    const { port } = await listen(createTlsServer(pem, (_, response) => replies.shift()(response)));
    const agent = new TlsAgent({ ca: pem.cert, keepAlive: true, maxSockets: 1 });
    expect(await Promise.all([send(port, { agent }), send(port, { agent })])).toMatchObject([
      { ok: true },
      { code: "OUTCOME_UNKNOWN" },
    ]);
  });

  test("is not in doubt if the port does not speak TLS", async () => {
    expect(await send((await listen(createServer())).port)).toMatchObject(unsent(/127.0.0.1/));
  });

  test.for(["HTTP/1.1 502 Bad Gateway\r\n\r\n", ""])(
    "is not in doubt if a proxy answers %j to CONNECT",
    async (said) => {
      const { url, port } = await listen(createServer().on("connect", (_, socket) => socket.end(said)));
      expect(await send(port, { agent: new HttpsProxyAgent(url) })).toMatchObject(unsent(/proxy/i));
    },
  );

  test("is not in doubt if its time runs out during the handshake, or while it waits for credentials", async () => {
    const silent = createRawServer();
    const { port } = await listen(silent);
    const late = new AbortController();
    const { signal } = late;
    const signer = new Signer("execute-api", systemRuntime, { region, credentials: () => new Promise(() => {}) });
    const attempts = Promise.all([send(port, { signal }), send(port, { signal, signer })]);
    await once(silent, "connection");
    late.abort(new Error("too late"));
    expect(await Promise.race([attempts, once(AbortSignal.timeout(10_000), "abort")])).toMatchObject([
      unsent(/not sent/),
      unsent(/not sent/),
    ]);
  });
});
