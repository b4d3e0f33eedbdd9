/** The local API and the hooks, as an application in another language meets them. */
import { once } from "node:events";
import { request as httpRequest } from "node:http";
import { Validator } from "@seriousme/openapi-schema-validator";
import { Ajv2020 } from "ajv/dist/2020.js";
import { expect } from "vitest";
import { until } from "../support/until.ts";
import { test } from "./served.ts";

test("values, bytes and timers are written, read and ended, as its OpenAPI document says", async ({ stack }) => {
  const a = await stack.serve("a", { sessions: { prefix: "chat:" } });
  const document = await (await fetch(`${a.localUrl}/openapi.json`)).json();
  expect(await new Validator().validate(structuredClone(document))).toEqual({ valid: true });
  const fits = ({ content }, value) =>
    new Ajv2020({ strict: false }).validate(content["application/json"].schema, value);
  async function call(name, input) {
    const { status, ...result } = await a.local(name, input);
    const { requestBody, responses } = document.paths[`/${name}`].post;
    expect([fits(requestBody, input), fits(responses[status], result)], name).toEqual([true, true]);
    return result;
  }
  const session = await a.enter("/rooms/%C3%A9");
  const set = JSON.parse('{"a/1":{"$bytes":"AP8="},"a/2":{"$json":{"$bytes":1}},"__proto__":[null],"gone":0}');
  await call("write", { ...session, set, timers: { t: { at: 2e12 }, u: { inMs: 1e6 } } });
  await call("write", {
    key: "chat:é",
    token: Number(session.token),
    delete: ["gone", "never"],
    timers: { u: null },
    flush: true,
  });
  const { gone: _, ...kept } = set;
  expect(await call("read", session)).toEqual({ values: kept, timers: { t: 2e12 } });
  expect(Object.keys((await call("read", { ...session, prefix: "a/" })).values)).toEqual(["a/1", "a/2"]);
  expect((await call("read", { ...session, names: ["a/1", "gone"] })).values).toEqual({ "a/1": set["a/1"] });
  expect((await stack.tenure.readStorage("chat:é")).entries("a/")).toEqual([
    ["a/1", Uint8Array.of(0, 255)],
    ["a/2", { $bytes: 1 }],
  ]);
  expect(await a.local("v1/retrieveRecord", { primaryKey: "chat:é" })).toMatchObject({ record: { kept: true } });
  await call("end", session);
  expect([await stack.tenure.readStorage("chat:é"), await call("read", session)]).toMatchObject([
    null,
    { error: { code: "NOT_OWNER" } },
  ]);
  await until("the last hook", () => a.hooks.length === 2);
  expect(
    a.hooks.map(({ hook, secret, ...body }) => [
      hook,
      fits(document.webhooks[hook].post.requestBody, body),
      a.localUrl.endsWith(`/${secret}`),
    ]),
  ).toEqual([
    ["arrive", true, true],
    ["lost", true, true],
  ]);
});

test("a bad call names its cause, and changes nothing", async ({ stack }) => {
  const a = await stack.serve("a", { hooksPath: undefined });
  const session = await a.enter("/rooms/k");
  const good = { ...session, set: { first: 1 } };
  const raw = (fields) => `{"key":"k","token":${session.token},"set":{"first":1,${fields}}}`;
  const bad = [
    ["write", { ...good, token: Number(session.token) - 1 }, 409, /not on this node with the token/],
    ["write", { ...good, key: "other" }, 409, /"other"/],
    ["write", { ...good, token: undefined }, 400, /token .*Tenure-Token/],
    ["write", { ...good, sett: {} }, 400, /"sett" is not a field/],
    ["write", { ...good, delete: "x" }, 400, /delete must be an array/],
    ["write", { ...good, delete: ["first"] }, 400, /both set and delete/],
    ["write", { ...good, timers: { t: { inMs: 1 } } }, 400, /--hooks/],
    ["write", raw('"":1'), 400, /name must be/],
    ["write", raw('"b":{"$bytes":"%%"}'), 400, /"b": \$bytes must be base64/],
    ["write", raw('"id":12345678901234567890'), 400, /"id" is a whole number beyond/],
    ["write", raw('"n":NaN'), 400, /must be JSON/],
    ["write", raw('"n":1e999'), 400, /Infinity/],
    ["write", raw(`"deep":${"[".repeat(5000)}${"]".repeat(5000)}`), 400, /nested/],
    ["write", Uint8Array.of(0xff), 400, /UTF-8/],
    ["write", "[]", 400, /must be an object/],
    ["read", { ...session, names: [], prefix: "" }, 400, /not both/],
    ["constructor", session, 404, /takes a POST/],
    ["v1/nothing", {}, 404, /no operation "nothing"/],
    ["../write", good, 403, /secret/],
  ];
  for (const [path, body, status, message] of bad)
    expect(await a.local(path, body), String(message)).toMatchObject({
      status,
      error: { message: expect.stringMatching(message) },
    });
  const huge = httpRequest(`${a.localUrl}/write`, { method: "POST", headers: { "content-length": 2 ** 30 } });
  huge.on("error", () => {}).flushHeaders();
  expect((await once(huge, "response"))[0].statusCode).toBe(413);
  huge.destroy();
  await a.local("write", { ...session, flush: true });
  expect([await a.local("read", session), a.wire.operations().includes("commitStorage")]).toEqual([
    { status: 200, values: {}, timers: {} },
    false,
  ]);
  expect(await a.local("write", `\ufeff${raw('"b":{"$bytes":"AP\\n_-"}, "big":1e300')}\r\n`)).toEqual({ status: 200 });
});

test("a write that would pass a limit makes none of its changes", async ({ stack }) => {
  const a = await stack.serve("a");
  const session = await a.enter("/rooms/k");
  const timers = Object.fromEntries(Array.from({ length: 10_001 }, (_, n) => [n, { inMs: 1e6 }]));
  expect(await a.local("write", { ...session, set: { first: 1 }, timers })).toMatchObject({ status: 413 });
  expect(await a.local("read", session)).toEqual({ status: 200, values: {}, timers: {} });
});

test("hooks can use storage: a drain saves, the next node arrives, and a timer is tried until it succeeds", async ({
  stack,
}) => {
  const seen = [];
  async function onHook({ hook, key, token }, local) {
    if (hook === "save") await local("write", { key, token, set: { saved: true }, timers: { t: { inMs: 0 } } });
    if (hook === "arrive" || hook === "timer") seen.push([hook, (await local("read", { key, token })).values]);
    return hook === "timer" && seen.length === 3 ? 500 : hook === "lost" ? 404 : 200;
  }
  const [a, b] = [await stack.serve("a", { onHook }), await stack.serve("b", { onHook })];
  await a.enter("/rooms/k");
  a.service.stop();
  expect(await a.exited).toBe(0);
  await b.enter("/rooms/k");
  await until("the timer to be gone", async () => (await stack.tenure.readStorage("k")).timers.size === 0);
  expect(seen).toEqual([["arrive", {}], ...["arrive", "timer", "timer"].map((hook) => [hook, { saved: true }])]);
  expect([a.hooks, b.hooks[0].isNew]).toMatchObject([[{ isNew: true }, { hook: "save" }, { reason: "move" }], false]);
  expect([a.warnings, b.warnings]).toEqual([
    [],
    ['onTimer for "t" of "k" failed: the application answered 500 at /hooks/timer'],
  ]);
});

test("arrive refuses a new session with 404 and leaves nothing stored, but cannot wipe one that exists", async ({
  stack,
}) => {
  async function onHook({ hook, key, token }, local) {
    if (hook === "arrive") await local("write", { key, token, set: { tried: true } });
    return 404;
  }
  const node = await stack.tenure.join();
  await node.sessions().run("old", ({ storage }) => storage.set("n", 1));
  await node.leave();
  const a = await stack.serve("a", { onHook });
  expect([(await fetch(`${a.url}/rooms/new`)).status, (await fetch(`${a.url}/rooms/old`)).status]).toEqual([404, 200]);
  await until("its record to go", async () => (await stack.tenure.retrieveRecord("new")) === null);
  expect((await stack.tenure.readStorage("old")).get("n")).toBe(1);
});
