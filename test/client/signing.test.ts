import { createHash, createHmac } from "node:crypto";
import { once } from "node:events";
import { writeFileSync } from "node:fs";
import { Agent, createServer, type IncomingMessage } from "node:http";
import type { AddressInfo } from "node:net";
import { buffer } from "node:stream/consumers";
import { InvokeCommand, LambdaClient } from "@aws-sdk/client-lambda";
import { SignatureV4 } from "@smithy/signature-v4";
import { afterEach, describe, expect, onTestFinished, test, vi } from "vitest";
import { type ConnectOptions, connect } from "../../shared/client/index.ts";
import { connect as connectDirectly } from "../../shared/client/lambda.ts";
import { gatewayApi, HttpTransport } from "../../shared/client/transport/http.ts";
import { type Credentials, Signer } from "../../shared/client/transport/signer.ts";
import { systemRuntime } from "../../shared/runtime/runtime.ts";
import { temporaryFolder } from "../support/processes.ts";

const region = "eu-west-2";
const keys = { accessKeyId: "AKIDEXAMPLE", secretAccessKey: "not/a+secret" };
const session = { ...keys, sessionToken: "to/ken+=" };

class Sha256 {
  private readonly hash;
  constructor(secret?: unknown) {
    this.hash = secret ? createHmac("sha256", secret as Uint8Array) : createHash("sha256");
  }
  update(data: unknown) {
    this.hash.update(data as Uint8Array);
  }
  async digest() {
    return this.hash.digest();
  }
}

/** Checks signatures as AWS does, with the AWS SDK's signer, from the bytes that arrived. */
async function gateway(credentials: Credentials, clockAheadMs = 0) {
  const requests: IncomingMessage[] = [];
  const server = createServer(async (request, response) => {
    requests.push(request);
    const { url: path = "", headers } = request;
    const isDirect = path.endsWith("/invocations");
    const now = Date.now() + clockAheadMs;
    const names = /SignedHeaders=([^,]+)/.exec(headers.authorization ?? "")?.[1]?.split(";") ?? [];
    const signingDate = new Date(
      String(headers["x-amz-date"] ?? "19700101T000000Z").replace(/(....)(..)(..T..)(..)/, "$1-$2-$3:$4:"),
    );
    const signer = new SignatureV4({
      credentials,
      region,
      service: isDirect ? "lambda" : "execute-api",
      sha256: Sha256,
      applyChecksum: false,
    });
    const signed = Object.fromEntries(["host", ...names].map((name) => [name, String(headers[name])]));
    const expected = await signer.sign(
      { method: "POST", protocol: "http:", hostname: "127.0.0.1", path, headers: signed, body: await buffer(request) },
      { signingDate },
    );
    const isValid =
      expected.headers.authorization === headers.authorization &&
      headers["x-amz-security-token"] === credentials.sessionToken &&
      Math.abs(now - signingDate.getTime()) < 300_000;
    const result = { record: null, now };
    response.setHeader("date", new Date(now).toUTCString());
    if (isValid) response.end(JSON.stringify(isDirect ? { ok: true, result } : result));
    else response.writeHead(403, { "x-amzn-errortype": "InvalidSignatureException" }).end('{"message":"Forbidden"}');
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  return { url: `http://127.0.0.1:${(server.address() as AddressInfo).port}`, requests };
}

afterEach(() => void vi.unstubAllEnvs());

describe.for([
  ["over HTTP", (url: string, options: ConnectOptions) => connect({ url, ...options })],
  ["by direct invoke", (endpoint: string, options: ConnectOptions) => connectDirectly({ endpoint, ...options })],
] as const)("%s", ([, open]) => {
  test("a request with text outside ASCII is signed, with or without a session token", async () => {
    for (const credentials of [keys, session]) {
      const { url } = await gateway(credentials);
      expect(
        await open(url, { region, credentials: async () => ({ ...credentials }) }).retrieveRecord("é😀"),
      ).toBeNull();
    }
  });

  test("a wrong secret is FORBIDDEN at once", async () => {
    const { url, requests } = await gateway({ ...keys, secretAccessKey: "another" });
    await expect(open(url, { region, credentials: { ...keys } }).createRecord("k")).rejects.toMatchObject({
      code: "FORBIDDEN",
    });
    expect(requests.length).toBe(1);
  });

  test.for([3_600_000, -3_600_000])("a clock that is %i ms out is corrected, for calls in parallel too", async (ms) => {
    const { url, requests } = await gateway(keys, ms);
    const tenure = open(url, { region, credentials: { ...keys } });
    expect(await Promise.all(["a", "b", "c"].map((key) => tenure.retrieveRecord(key)))).toEqual([null, null, null]);
    const before = requests.length;
    await tenure.retrieveRecord("d");
    expect(requests.length).toBe(before + 1);
  });

  const none = () => Object.assign(new Error("none found"), { name: "CredentialsProviderError" });

  test("a lookup of credentials that fails is made again, and once one has worked, a failure is an outage", async () => {
    const { url } = await gateway(keys);
    let failures = 2;
    const tenure = open(url, { region, credentials: async () => (failures-- > 0 ? Promise.reject(none()) : keys) });
    expect(await tenure.retrieveRecord("k")).toBeNull();
    failures = 5;
    expect(await tenure.retrieveRecord("k")).toBeNull();
  });

  test("missing or malformed credentials send nothing, and no error shows them", async () => {
    const { url, requests } = await gateway(keys);
    const write = (credentials: () => Promise<Credentials>) => open(url, { region, credentials }).createRecord("k");
    await expect(write(() => Promise.reject(none()))).rejects.toMatchObject({ code: "FORBIDDEN" });
    await expect(write(async () => ({ ...keys, sessionToken: "hidden\nx" }))).rejects.toMatchObject({
      code: "INVALID_INPUT",
      message: expect.not.stringContaining("hidden"),
    });
    expect(() => open(url, { credentials: { accessKeyId: "a" } as never })).toThrow("credentials must have");
    expect(requests).toEqual([]);
  });
});

test.for(["/prod", "/prod/", "/$default", "/a b/é"])("the stage path %s is kept and signed", async (stage) => {
  const { url, requests } = await gateway(session);
  expect(await connect({ url: url + stage, region, credentials: session }).retrieveRecord("k")).toBeNull();
  expect(requests[0]?.url).toBe(`${encodeURI(stage.replace(/\/$/, ""))}/v1/retrieveRecord`);
});

test("the default chain finds credentials in the environment", async () => {
  const env = {
    AWS_PROFILE: undefined,
    AWS_ACCESS_KEY_ID: session.accessKeyId,
    AWS_SECRET_ACCESS_KEY: session.secretAccessKey,
    AWS_SESSION_TOKEN: session.sessionToken,
  };
  for (const [name, value] of Object.entries(env)) vi.stubEnv(name, value);
  const url = new URL((await gateway(session)).url);
  // Put together here, since `connect` does not use the chain on loopback.
  const transport = new HttpTransport(gatewayApi(url, new Signer("execute-api", systemRuntime, { region })));
  expect(await transport.send("getConfig", "{}", new AbortController().signal)).toMatchObject({ ok: true });
});

/** The first request of a client, which its agent keeps from leaving the process. */
function firstRequest(send: (agent: Agent) => Promise<unknown>) {
  return new Promise<{ url: string; scope?: string }>((resolve, reject) => {
    function addRequest(request) {
      const scope = /\/\d{8}\/(.*)\/aws4_request/.exec(request.getHeader("authorization"))?.[1];
      resolve({ url: `https://${request.getHeader("host")}${request.path}`, scope });
      request.emit("error", new Error("not sent"));
    }
    send(Object.assign(new Agent(), { protocol: "https:", defaultPort: 443, addRequest })).catch(reject);
  });
}

function firstCall(open: typeof connect | typeof connectDirectly, options: object) {
  return firstRequest((agent) => {
    const tenure = open({ credentials: keys, agent, ...options });
    onTestFinished(() => tenure.close());
    return tenure.retrieveRecord("k");
  });
}

describe("a direct invoke", () => {
  function configure(env: object, file = "") {
    const AWS_CONFIG_FILE = `${temporaryFolder()}/config`;
    writeFileSync(AWS_CONFIG_FILE, file);
    const unset = { AWS_ENDPOINT_URL: undefined, AWS_REGION: undefined, AWS_PROFILE: undefined };
    const files = { AWS_CONFIG_FILE, AWS_SHARED_CREDENTIALS_FILE: AWS_CONFIG_FILE };
    for (const [name, value] of Object.entries({ ...unset, ...files, ...env })) vi.stubEnv(name, value);
  }

  test.for([
    ...["us-gov-west-1", "cn-north-1", "eusc-de-east-1", "us-iso-east-1", "xx-new-1"].map((region) => ({ region })),
    { env: { AWS_REGION: region } },
    { env: { AWS_PROFILE: "ops" } },
    { profile: "ops" },
    { profile: "ops", env: { AWS_REGION: region } },
    { profile: "strict" },
    { env: { AWS_PROFILE: "private" } },
    { region, env: { AWS_USE_FIPS_ENDPOINT: "true" } },
    { region: "cn-north-1", env: { AWS_USE_DUALSTACK_ENDPOINT: "true" } },
    { region, env: { AWS_ENDPOINT_URL: "https://all.test" } },
    { region, env: { AWS_ENDPOINT_URL: "https://all.test", AWS_ENDPOINT_URL_LAMBDA: "https://lambda.test" } },
    { region, endpoint: "https://given.test:8443/under", env: { AWS_ENDPOINT_URL: "https://all.test" } },
  ])("goes where the AWS SDK's does, with %j", async ({ env = {}, ...options }) => {
    const profiles = [
      "[profile ops]\nregion = ap-south-1",
      "[profile strict]\nregion = us-east-2\nuse_fips_endpoint = true",
      "[profile private]\nregion = us-east-2\nendpoint_url = https://private.test",
    ];
    configure(env, profiles.join("\n"));
    const expected = await firstRequest((httpsAgent) => {
      const requestHandler = { httpsAgent };
      const sdk = new LambdaClient({ ...options, credentials: { ...keys }, maxAttempts: 1, requestHandler });
      return sdk.send(new InvokeCommand({ FunctionName: "tenure-reader" }));
    });
    expect(expected.scope).toMatch(/\/lambda$/);
    expect(await firstCall(connectDirectly, options)).toEqual(expected);
  });

  test("signs a name that is an ARN", async () => {
    const { url: endpoint, requests } = await gateway(keys);
    const namePrefix = "arn:aws:lambda:eu-west-2:123456789012:function:tenure";
    expect(await connectDirectly({ endpoint, namePrefix, region, credentials: keys }).retrieveRecord("k")).toBeNull();
    expect(requests[0]?.url).toContain("%3Afunction%3Atenure-reader/");
  });

  test.for([undefined, "elsewhere.test/"])("is not sent with the Region %s", async (region) => {
    configure({});
    await expect(firstCall(connectDirectly, { region })).rejects.toMatchObject({
      code: "INVALID_INPUT",
      message: expect.stringMatching(/^region (is required|must be)/),
    });
  });
});

test("the Region comes from the gateway's host name, or the environment, and is asked for if there is none", async () => {
  vi.stubEnv("AWS_REGION", region);
  const scopeAt = async (url: string) => (await firstCall(connect, { url })).scope;
  expect(await scopeAt("https://abc.execute-api.ap-south-1.test")).toBe("ap-south-1/execute-api");
  expect(await scopeAt("https://tenure.test")).toBe(`${region}/execute-api`);
  for (const name of ["AWS_REGION", "AWS_DEFAULT_REGION"]) vi.stubEnv(name, undefined);
  expect(() => connect({ url: "https://tenure.example" })).toThrow("region is required");
});

test("TENURE_URL is the default, and on loopback a request is unsigned", async () => {
  const { url, requests } = await gateway(keys);
  vi.stubEnv("TENURE_URL", url);
  await expect(connect().getConfig()).rejects.toMatchObject({ code: "FORBIDDEN" });
  expect(requests.map(({ headers }) => headers.authorization)).toEqual([undefined]);
});

test("a bad option is named", () => {
  vi.stubEnv("TENURE_URL", undefined);
  expect(() => connect()).toThrow("set TENURE_URL");
  expect(() => connect({ url: "localhost:4600" })).toThrow("url must be");
  expect(() => connect(null as never)).toThrow("must be an object");
  expect(() => connect({ url: "http://127.0.0.1", cacheSize: 0 })).toThrow("cacheSize");
  expect(() => connectDirectly({ url: "http://127.0.0.1" } as never)).toThrow('"url" is not a field');
});
