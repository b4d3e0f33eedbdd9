/** Whatever a handler is sent, it answers with a result or an error that the contract allows, and never INTERNAL. */
import fc from "fast-check";
import { expect } from "vitest";
import { errorCodes, wireError } from "../../shared/contract/errors.ts";
import { type FunctionName, functionNames } from "../../shared/contract/operation.ts";
import {
  functionFor,
  type Input,
  type OperationName,
  operationNames,
  operations,
} from "../../shared/contract/operations.ts";
import { digest } from "../../shared/runtime/digest.ts";
import type { Json } from "../support/proxy.ts";
import { test, type World } from "../support/world.ts";

const seed = Number(process.env.PROPERTY_SEED ?? 1);
const scale = Number(process.env.PROPERTY_SCALE ?? 1);
/** No shrinking: the tables change from run to run, so a smaller input would not be tried against the same data. */
const runs = (count: number) => ({ seed, numRuns: count * scale, endOnFailure: true });

const awkwardText = fc.oneof(
  fc.string({ unit: "binary" }),
  fc.constantFrom(
    "",
    "\0",
    "\ud800",
    "a\udc00",
    "__proto__",
    "constructor",
    "toString",
    "#view",
    "n#a",
    ":0",
    "~",
    "\uffff",
  ),
  fc
    .tuple(fc.constantFrom("a", "0", "€", "😀", "\0"), fc.constantFrom(42, 128, 129, 170, 512, 513, 1024, 1025, 2049))
    .map(([unit, count]) => unit.repeat(count)),
);
const awkwardNumber = fc.oneof(
  fc.constantFrom(0, 1, 2, -1, 0.5, 100, 1000, 2 ** 31, 2 ** 52, 2 ** 53 - 1, 2 ** 53, 1e21, 1e308, 5e-324),
  fc.maxSafeNat(),
);
const anyJson = fc.oneof(
  fc.jsonValue({ maxDepth: 3, stringUnit: "binary" }),
  awkwardText,
  awkwardNumber,
  fc.array(awkwardText, { maxLength: 4 }),
  fc.dictionary(awkwardText, awkwardText, { maxKeys: 4 }),
);
const anyOperation = fc.constantFrom(...operationNames);

const httpEvent = (operation: string, body: string) => ({ requestContext: {}, rawPath: `/v1/${operation}`, body });
const overTheWire = (value: unknown): Json => JSON.parse(JSON.stringify(value));

/** Sends an event, holds the reply to the contract, and gives it as an outcome. `candidates` could have answered. */
async function answer(world: World, name: FunctionName, event: unknown, candidates: readonly OperationName[]) {
  const reply = overTheWire(await world.handlers[name](overTheWire(event)));
  let outcome = reply;
  if ("statusCode" in reply) {
    const body = JSON.parse(reply.body);
    outcome = body.error ? { ok: false, error: body.error } : { ok: true, result: body };
    expect(reply.statusCode).toBe(outcome.ok ? 200 : (errorCodes as Json)[body.error.code].status);
  }
  if (outcome.ok) {
    expect(candidates.map((each) => operations[each].result.safeParse(outcome.result).data)).toContainEqual(
      outcome.result,
    );
  }
  const refusals = candidates.flatMap((each) => operations[each].refusals);
  if (!outcome.ok) {
    expect(wireError.parse(outcome.error)).toEqual(outcome.error);
    expect(["INVALID_INPUT", "TOO_LARGE", "UNKNOWN_OPERATION", ...refusals]).toContain(outcome.error.code);
  }
  // A batch has an error for each key, inside a result.
  expect(outcome.result?.results?.map((each: Json) => each.error?.code) ?? []).not.toContain("INTERNAL");
  expect(world.proxy.failures).toEqual([]);
  return outcome;
}

function call(world: World, operation: OperationName, input: unknown, overHttp: boolean) {
  const event = overHttp ? httpEvent(operation, JSON.stringify(input)) : { operation, input };
  return answer(world, overHttp ? functionFor(operation) : operations[operation].home, event, [operation]);
}

/** A cluster in which node `a` has records and leases, and node `gone` has left a record behind. */
async function populate(world: World, cluster: string) {
  const [node, gone] = [await world.join("a", { cluster }), await world.join("gone", { cluster })];
  const [primaryKey, orphan, fresh] = [`${cluster}-own`, `${cluster}-orphan`, `${cluster}-fresh`];
  const content = {
    additionalKeys: [cluster],
    ownerUris: ["sip:a"],
    attributes: { a: "b" },
    sequence: 5,
    ttlMs: 60_000,
  };
  const { record } = await world.call("createRecord", { primaryKey, ...content, node });
  const left = await world.call("createRecord", { primaryKey: orphan, sequence: 5, node: gone });
  await world.call("leaveCluster", { node: gone });
  const { token } = (await world.call("acquireLease", { name: "held", holder: "a", ttlMs: 60_000, node })).lease;
  const ticket = {
    cluster,
    name: "pool",
    kind: "semaphore",
    limit: 2,
    permits: 2,
    holder: "a",
    ttlMs: 60_000,
  } as const;
  await world.call("takeTicket", { ...ticket, ticketId: "t" });

  const expected = { expectedSequence: 5, expectedRevision: record.revision };
  const orphanExpected = { expectedSequence: 5, expectedRevision: left.record.revision };
  const named = { cluster, nodeId: "a" };
  const owned = { primaryKey, token: record.owner.token };
  const at = { run: "zzzzzzzzzzz.0", first: 0 };
  const spill = { ...at, reserve: 4, parts: ["AAAA"] };
  const runs = [{ id: at.run, parts: 1, bytes: 3, checksum: 1 }];
  const head = { version: 1, runs, tail: "AAAA", bytes: 3, dueAt: 1, nextRun: "zzzzzzzzzzz.1", dropped: ["1.0"] };
  const inputs: { [Name in OperationName]: Input<Name> } = {
    createRecord: { primaryKey: fresh, ...content, node },
    storeRecord: { primaryKey, ...content, node },
    updateRecord: { primaryKey, ...content, ...expected, node },
    deleteRecord: { primaryKey, ...expected, node },
    retrieveRecord: { primaryKey },
    retrieveRecordsByAdditionalKey: { additionalKey: cluster, limit: 1 },
    retrieveRecordsByOwner: { ...named, maxEpoch: node.epoch, limit: 1 },
    claimRecord: { primaryKey: orphan, ...content, node, viewId: 9 },
    tryAdoptRecord: { primaryKey: orphan, node, viewId: 9, ...orphanExpected, ttlMs: 1000 },
    tryAdoptRecords: { primaryKeys: [primaryKey, orphan], node, viewId: 9 },
    transferRecords: { primaryKeys: [primaryKey, orphan], node, toNodeId: "a" },
    getConfig: {},
    joinCluster: { cluster, nodeId: "gone", uris: ["sip:b"], heartbeatTimeoutMs: 1000 },
    heartbeat: { node, heartbeatTimeoutMs: 20_000 },
    updateNode: {
      node,
      cordoned: true,
      runs: { sessions: [{ prefix: "p", weight: 2 }], partitions: [{ name: "p", count: 4 }] },
      turn: 1,
    },
    sweepNode: { node, nodeId: "gone", step: "share", heirs: ["a"], kind: "k", cleanAsOf: 1 },
    getLeases: { cluster, names: ["held", "free"] },
    readNotices: { node, done: ["notice"] },
    askNode: { node, primaryKeys: [primaryKey, orphan], toNodeId: "a" },
    leaveCluster: { node },
    evictNode: named,
    getNode: named,
    listNodes: { cluster, expiredForMs: 0, limit: 1 },
    acquireLease: { cluster, name: "free", holder: "a", ttlMs: 1000, node },
    renewLease: { cluster, name: "held", token, ttlMs: 90_000 },
    releaseLease: { cluster, name: "held", token },
    getLease: { cluster, name: "held" },
    checkLeases: { cluster, leases: [{ name: "held", token }] },
    listLeases: { cluster, prefix: "h", limit: 1 },
    revokeLease: { cluster, name: "held", token },
    takeTicket: { ...ticket, ticketId: "new", node },
    checkTicket: { cluster, name: "pool", ticketId: "t", ttlMs: 90_000 },
    renewTickets: { cluster, name: "pool", ticketIds: ["t"], ttlMs: 90_000 },
    releaseTicket: { cluster, name: "pool", ticketId: "t", inDoubt: true },
    getQueue: { cluster, name: "pool" },
    commitStorage: { from: node, commits: [{ ...owned, ...head, spill, keep: true }] },
    writeParts: { ...owned, ...spill },
    importSession: {
      primaryKey,
      cluster,
      attributes: {},
      overwrite: true,
      storage: { runs: [], tail: "AAAA", bytes: 3, dueAt: 1 },
    },
    loadStorage: { primaryKeys: [primaryKey, fresh] },
    readParts: { primaryKey, ...at, count: 2 },
    listSessions: { prefix: cluster, limit: 1 },
    listDueSessions: { cluster, shards: [0, 3], prefix: cluster, since: 1, withinMs: 1000, limit: 1 },
    wakeSessions: { primaryKeys: [primaryKey, orphan], from: node, toNodeId: "a", withinMs: 1000 },
    tidyStorage: { shard: 1 },
  };
  return { node, inputs };
}

test("any event gets an answer from the contract", async ({ world }) => {
  const or = (likely: fc.Arbitrary<unknown>) => fc.oneof({ arbitrary: likely, weight: 4 }, anyJson);
  const some = (fields: Record<string, fc.Arbitrary<unknown>>) => or(fc.record(fields, { requiredKeys: [] }));
  const path = anyOperation.map((name) => `/v1/${name}`);
  const http = fc.record({
    requestContext: some({
      http: some({ method: or(fc.constant("POST")) }),
      authorizer: some({ iam: some({ userArn: anyJson }) }),
    }),
    routeKey: or(
      fc.oneof(
        path.map((each) => `POST ${each}`),
        fc.constant("$default"),
      ),
    ),
    rawPath: or(
      fc.oneof(
        path,
        awkwardText.map((name) => `/v1/${name}`),
      ),
    ),
    body: or(fc.oneof(fc.json(), fc.base64String(), fc.constantFrom("{}", "e30=", "{"))),
    isBase64Encoded: or(fc.boolean()),
  });
  const direct = some({ operation: or(anyOperation), input: or(fc.constant({})) });
  const codes = new Set<string>();
  const property = fc.asyncProperty(
    fc.constantFrom(...functionNames),
    fc.oneof(anyJson, http, direct),
    async (name, event) => {
      codes.add((await answer(world, name, event, operationNames)).error?.code ?? "ok");
    },
  );
  await fc.assert(property, runs(1000));
  expect([...codes]).toEqual(expect.arrayContaining(["ok", "INVALID_INPUT", "UNKNOWN_OPERATION"]));
});

test("any body gets an answer from the contract", async ({ world }) => {
  const calls = anyOperation.chain((operation) => {
    const field = fc.constantFrom(...Object.keys(operations[operation].input.shape));
    return fc.tuple(fc.constant(operation), fc.oneof(anyJson, fc.dictionary(field, anyJson, { maxKeys: 4 })));
  });
  const property = fc.asyncProperty(calls, fc.boolean(), async ([operation, input], overHttp) => {
    await call(world, operation, input, overHttp);
  });
  await fc.assert(property, runs(1000));
});

/** Every place in a value, as the object or array that holds it and its key there. */
function placesIn(holder: Json): [Json, string][] {
  if (typeof holder !== "object") return [];
  return Object.keys(holder).flatMap((key): [Json, string][] => [[holder, key], ...placesIn(holder[key])]);
}

test("[scale] a valid input with one field changed gets an answer from the contract", async ({ world }) => {
  // Mostly a value of the field's own type, which has a chance of getting past the parser to the rules.
  const change = fc.record({
    place: fc.noBias(fc.nat()),
    kind: fc.constantFrom("alike", "alike", "alike", "any", "absent"),
    text: awkwardText,
    number: awkwardNumber,
    any: anyJson,
  });
  const reached = new Set<string>();
  let clusters = 0;
  for (const [index, operation] of operationNames.entries()) {
    let { inputs } = await populate(world, `c${clusters++}`);
    const property = fc.asyncProperty(change, fc.boolean(), async ({ place, kind, text, number, any }, overHttp) => {
      const input = overTheWire({ ...inputs[operation], requestId: "request" });
      const places = placesIn(input);
      const [holder, key] = places[place % places.length] as [Json, string];
      const alike = { string: text, number }[typeof holder[key] as string] ?? any;
      holder[key] = { alike, any, absent: undefined }[kind];
      const outcome = await call(world, operation, input, overHttp);
      if (!outcome.ok) return;
      reached.add(operation);
      // A write that worked has used up its data. New data is costly, so some runs do meet the old.
      if (operations[operation].access !== "read" && place % 3 === 0)
        ({ inputs } = await populate(world, `c${clusters++}`));
    });
    await fc.assert(property, { ...runs(25), seed: seed * 100 + index });
  }
  expect([...reached]).toEqual(operationNames);
}, 180_000);

test("any cursor gets an answer from the contract, even one forged with the right checksum", async ({ world }) => {
  const cluster = "c";
  const { node } = await populate(world, cluster);
  await world.call("createRecord", { primaryKey: "second", additionalKeys: [cluster], node });
  await world.call("acquireLease", { name: "second", holder: "a", node });
  const listings = [
    ["retrieveRecordsByAdditionalKey", { additionalKey: cluster }, ["additional key", cluster]],
    ["retrieveRecordsByOwner", { cluster, nodeId: "a", maxEpoch: 1 }, ["owner", cluster, "a", 1]],
    ["listNodes", { cluster }, ["nodes", cluster]],
    ["listLeases", { cluster, nodeId: "a" }, ["leases", cluster, "a"]],
    ["listLeases", { cluster }, ["names", cluster, ""]],
  ] as const;

  for (const [operation, input, scope] of listings) {
    const forge = (position: string) => `${digest([scope, position], 8)}${Buffer.from(position).toString("base64url")}`;
    const { cursor: real } = (await call(world, operation, { ...input, limit: 1 }, false)).result;
    const position = Buffer.from(real.slice(8), "base64url").toString();
    expect(forge(position)).toBe(real);

    const spliced = (text: string) =>
      fc
        .tuple(fc.nat(text.length), fc.nat(3), awkwardText)
        .map(([at, cut, put]) => text.slice(0, at) + put + text.slice(at + cut));
    const afterShard = fc.tuple(fc.constantFrom(..."0349 -."), awkwardText).map((parts) => parts.join(""));
    const cursors = fc.oneof(
      anyJson,
      spliced(real),
      ...[awkwardText, afterShard, spliced(position)].map((each) => each.map(forge)),
    );
    const property = fc.asyncProperty(cursors, fc.boolean(), async (cursor, overHttp) => {
      await call(world, operation, { ...input, cursor }, overHttp);
    });
    const edges = ["", "0", "0~", "0😀", "9", ...[511, 512, 1023, 1024, 1500].map((length) => "0".repeat(length))];
    const examples = edges.map((edge): [string, boolean] => [forge(edge), false]);
    await fc.assert(property, { ...runs(75), examples });
  }
}, 180_000);
