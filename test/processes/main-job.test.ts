/** Claim, route and adopt, with real processes against the local stack. Time is judged by the service's clock alone. */
import { randomUUID } from "node:crypto";
import { expect, onTestFinished, test } from "vitest";
import { localConnection } from "../../infra/local/engine.ts";
import { tableNamesFor } from "../../infra/local/stack.ts";
import { refOf } from "../../shared/contract/shapes.ts";
import { mapConcurrently } from "../../shared/runtime/concurrency.ts";
import { deleteTables } from "../../shared/server/store/provision.ts";
import { listening, spawnScript, spawnStack, until } from "../support/processes.ts";
import { httpCaller, resultOf } from "./callers.ts";

/** A node that was late fences nobody, so the survivors get a timeout that no busy machine can miss. */
const SURVIVOR_TIMEOUT_MS = 600_000;
/** Being late costs a victim nothing while nobody else claims its sessions. */
const VICTIM_TIMEOUT_MS = 1000;
const LAST_TERM_MS = 5000;
const TEST_TIMEOUT_MS = 240_000;
const USERS = 25;
const SESSIONS = 300;

function sipSessions(count) {
  return Array.from({ length: count }, (_, index) => {
    const callId = `a84b4c76e${66710 + index}@pc33.example.com`;
    const from = `sip:alice${index % USERS}@example.com`;
    return {
      primaryKey: `${callId};local-tag=${1928301774 + index};remote-tag=a6c85cf`,
      additionalKeys: [from, callId],
      attributes: { from, cseq: `${314159 + index} INVITE`, displayName: "Zoë ☎" },
    };
  });
}

const keysOf = (sessions) => sessions.map(({ primaryKey }) => ({ primaryKey }));

function ownTablesFlags() {
  const endpoint = process.env.DYNAMODB_ENDPOINT;
  if (!endpoint) return [];
  const prefix = `tenure-test-${randomUUID()}`;
  onTestFinished(() => deleteTables(localConnection(endpoint), tableNamesFor(prefix)));
  return ["--dynamodb-endpoint", endpoint, "--table-prefix", prefix];
}

async function startService() {
  const { url } = await listening(spawnStack(ownTablesFlags()));
  const send = httpCaller(url);
  const call = async (operation, input) => resultOf(await send(operation, input));
  const { clockSkewMs } = await call("getConfig");
  const untilFenceable = ({ node }) =>
    until(`the deadline of ${node.nodeId} to pass`, async () => {
      const read = await call("getNode", { nodeId: node.nodeId });
      return read.now > read.node.expiresAt + clockSkewMs;
    });
  return { url, call, untilFenceable };
}

async function startNode(url, transport, nodeId, heartbeatTimeoutMs) {
  const script = new URL("node-process.ts", import.meta.url);
  const running = spawnScript(script, [url, transport, nodeId, String(heartbeatTimeoutMs)]);
  const { node, uri } = JSON.parse((await running.printed(/^.*\n/))[0]);
  const answers = new Map();
  running.child.on("message", ({ id, outcomes }) => answers.get(id)(outcomes));
  const attempt = (operation, inputs) =>
    new Promise((resolve, reject) => {
      const id = randomUUID();
      answers.set(id, resolve);
      running.child.send({ id, operation, inputs });
      running.exited.then(() => reject(new Error(`${nodeId} ended:\n${running.stderr}`)));
    });
  const call = async (operation, inputs) => (await attempt(operation, inputs)).map(resultOf);
  return { process: running, node, uri, attempt, call };
}

test("the sessions of a killed node go to its URI until its deadline, then each to exactly one survivor", {
  timeout: TEST_TIMEOUT_MS,
}, async () => {
  const service = await startService();
  const fleet = await Promise.all([
    startNode(service.url, "http", "alpha", SURVIVOR_TIMEOUT_MS),
    startNode(service.url, "lambda", "beta", SURVIVOR_TIMEOUT_MS),
    startNode(service.url, "http", "gamma", VICTIM_TIMEOUT_MS),
  ]);
  const [alpha, beta, victim] = fleet;
  const survivors = [alpha, beta];
  const sessions = sipSessions(SESSIONS);
  const shareOf = (member) => sessions.filter((_, index) => fleet[index % fleet.length] === member);

  const created = await Promise.all(fleet.map((member) => member.call("claimRecord", shareOf(member))));
  expect(created.flat().filter(({ outcome, owned }) => outcome === "CREATED" && owned)).toHaveLength(SESSIONS);
  const ownerOf = new Map(fleet.flatMap((member) => shareOf(member).map(({ primaryKey }) => [primaryKey, member])));
  const orphans = keysOf(shareOf(victim));

  await victim.call("heartbeat", [{ heartbeatTimeoutMs: LAST_TERM_MS }]);
  expect(await victim.process.stop("SIGKILL")).toEqual({ code: null, signal: "SIGKILL" });
  const { expiresAt } = (await service.call("getNode", { nodeId: "gamma" })).node;

  const early = await Promise.all(survivors.map((member) => member.call("claimRecord", orphans.slice(0, 30))));
  for (const claims of early) {
    const inTerm = claims.filter(({ now }) => now < expiresAt);
    expect(inTerm).not.toHaveLength(0);
    for (const claim of inTerm) {
      expect(claim).toMatchObject({
        outcome: "ALREADY_OWNED_BY_OTHER_NODE",
        owned: false,
        record: { owner: victim.node, ownerUris: [victim.uri] },
      });
    }
  }

  await service.untilFenceable(victim);
  const raced = await Promise.all(survivors.map((member) => member.call("claimRecord", orphans)));

  // On a slow machine the last of the early claims come after the deadline, and so are part of the race.
  const wins = survivors.flatMap((member, index) =>
    [...early[index], ...raced[index]]
      .filter(({ outcome }) => outcome === "RACE_WON_BY_THIS_NODE")
      .map(({ record }) => ({ member, record })),
  );
  expect(wins.map(({ record }) => record.primaryKey).sort()).toEqual(
    orphans.map(({ primaryKey }) => primaryKey).sort(),
  );
  for (const { member, record } of wins) {
    expect(record).toMatchObject({ sequence: 2, previousOwner: victim.node });
    expect(record.owner.since).toBeGreaterThan(expiresAt);
    ownerOf.set(record.primaryKey, member);
  }
  for (const [index, member] of survivors.entries()) {
    for (const { owned, record } of raced[index]) {
      const owner = ownerOf.get(record.primaryKey);
      expect({ owned, ownerUris: record.ownerUris }).toEqual({ owned: owner === member, ownerUris: [owner.uri] });
    }
  }

  const users = new Set(sessions.map(({ attributes }) => attributes.from));
  const callIds = shareOf(victim).map(({ additionalKeys }) => additionalKeys[1]);
  await mapConcurrently([...users, ...callIds], 4, async (additionalKey) => {
    const expected = sessions
      .filter(({ additionalKeys }) => additionalKeys.includes(additionalKey))
      .map((session) => ({ ...session, owner: ownerOf.get(session.primaryKey).node }));
    const found = await until(`the index to list ${additionalKey}`, async () => {
      const { records } = await service.call("retrieveRecordsByAdditionalKey", { additionalKey });
      return records.length >= expected.length && records;
    });
    const stored = found
      .map(({ primaryKey, additionalKeys, attributes, owner }) => ({
        primaryKey,
        additionalKeys,
        attributes,
        owner: refOf(owner),
      }))
      .sort((a, b) => a.primaryKey.localeCompare(b.primaryKey));
    expect(stored).toEqual(expected);
  });
});

test("a node that is stopped and then resumed cannot change a session that it lost", {
  timeout: TEST_TIMEOUT_MS,
}, async () => {
  const service = await startService();
  const [sleeper, successor] = await Promise.all([
    startNode(service.url, "http", "sleeper", VICTIM_TIMEOUT_MS),
    startNode(service.url, "lambda", "successor", SURVIVOR_TIMEOUT_MS),
  ]);
  const sessions = sipSessions(10);
  const keys = keysOf(sessions);
  const edits = keys.map((key) => ({ ...key, attributes: { state: "terminated" } }));
  await sleeper.call("claimRecord", sessions);
  expect(await sleeper.call("updateRecord", sessions)).toMatchObject(sessions.map(() => ({ record: { sequence: 2 } })));

  sleeper.process.signal("SIGSTOP");
  // A heartbeat that was already on its way can still move the deadline, so one round may not be enough.
  const adopted = await until("the successor to own every session", async () => {
    await service.untilFenceable(sleeper);
    const claims = await successor.call("claimRecord", keys);
    return claims.every(({ owned }) => owned) && claims.map(({ record }) => record);
  });

  // Asked for while it is stopped, these are the first thing that it does on waking.
  const attempts = Promise.all([
    sleeper.attempt("updateRecord", edits),
    sleeper.attempt("deleteRecord", keys),
    sleeper.attempt("claimRecord", keys),
    sleeper.attempt("heartbeat", [{}]),
  ]);
  sleeper.process.signal("SIGCONT");
  const [updates, deletes, claims, [heartbeat]] = await attempts;

  for (const { error } of [...updates, ...deletes]) expect(error?.code).toBeOneOf(["NODE_FENCED", "NOT_OWNER"]);
  expect(claims.filter(({ result }) => result?.owned)).toEqual([]);
  expect(heartbeat.error?.code).toBe("NODE_FENCED");
  const stored = await Promise.all(keys.map((key) => service.call("retrieveRecord", key)));
  expect(stored.map(({ record }) => record)).toEqual(adopted);
  expect(adopted).toMatchObject(sessions.map((session) => ({ ...session, owner: successor.node })));
});
