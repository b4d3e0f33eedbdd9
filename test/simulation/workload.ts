/** What the servers do. Few keys, so that calls collide. */
import { type Application, SESSION_KEYS } from "./application.ts";
import { read, tidy } from "./healed-storage.ts";
import type { Json } from "./history.ts";
import { fairly, holdBoth, LeasingOwner, revoke, transact } from "./locks.ts";
import type { Chance } from "./scheduler.ts";
import type { Server } from "./server.ts";

const DAY_MS = 86_400_000;

/** Anyone may do anything to these. */
export const FREE_RECORDS = ["r1", "r2", "r3"];
export const FREE_LEASES = ["l1"];
/** Only their owners, and the operator, write these. So No overlap holds for them, or else Told does. */
export const HELD_RECORDS = ["h1", "h2"];
export const HELD_LEASES = ["w1", "w2"];
export const ADDITIONAL_KEYS = ["x", "y", "z"];
/** Every run has these. Some have more. */
export const NODE_IDS = ["a", "b", "c"];
export const LARGEST_FLEET = [..."abcdefghijkl"];

type Step = (server: Server, chance: Chance) => Promise<unknown> | undefined;

function contentOf(chance: Chance) {
  return {
    attributes: { value: chance.id() },
    additionalKeys: chance.odds(0.6) ? ADDITIONAL_KEYS.filter(() => chance.odds(0.5)) : undefined,
    ttlMs: chance.pick([200, 1500, undefined, undefined, 20 * DAY_MS]),
    sequence: chance.odds(0.1) ? chance.between(100, 103) : undefined,
  };
}

const refOf = ({ node }: Server) => node && { cluster: node.cluster, nodeId: node.nodeId, epoch: node.epoch };

/** Conditions from what this server last saw, which is often out of date. */
function conditionsOf(server: Server, chance: Chance, primaryKey: string): Json {
  const { sequence: expectedSequence = 1, revision: expectedRevision = 1 } = server.tenure.peekRecord(primaryKey) ?? {};
  const node = refOf(server);
  return chance.pick([
    { expectedSequence },
    { expectedRevision },
    { expectedRevision },
    node ? { node } : { expectedSequence },
  ]);
}

const onRecord =
  (operation: Json, inputOf: (server: Server, chance: Chance, primaryKey: string) => Json): Step =>
  (server, chance) => {
    const primaryKey = chance.pick(FREE_RECORDS);
    const input = inputOf(server, chance, primaryKey);
    if (input.sequence !== undefined && input.sequence === input.expectedSequence) input.sequence++;
    return server.tenure.call(operation, { primaryKey, ...input });
  };

const withNode =
  (step: Step): Step =>
  (server, chance) =>
    server.node && step(server, chance);

const owned = (server: Server, chance: Chance) => ({
  ...contentOf(chance),
  node: chance.odds(0.7) ? refOf(server) : undefined,
});

const rawLease: Step = async (server, chance) => {
  const { tenure, machine } = server;
  const name = chance.pick(FREE_LEASES);
  const node = chance.odds(0.4) ? refOf(server) : undefined;
  const ttlMs = node && chance.odds(0.5) ? undefined : chance.pick([200, 900]);
  const { token } = (await tenure.call("acquireLease", { name, holder: server.nodeId, node, ttlMs })).lease;
  await machine.sleep(chance.pick([0, 100, 800]));
  if (chance.odds(0.5))
    await tenure.call("renewLease", { name, token, ttlMs: chance.pick([100, 900]) }).catch(server.expected);
  await machine.sleep(chance.pick([0, 0, 800]));
  if (node || chance.odds(0.7)) await tenure.call("releaseLease", { name, token });
};

const heldLease: Step = (server, chance) => {
  const name = chance.pick(HELD_LEASES);
  const giveUp = new AbortController();
  if (chance.odds(0.15)) server.machine.after(chance.between(1, 20), () => giveUp.abort());
  const options = { holder: server.nodeId, waitMs: chance.pick([0, 500, 4000]), signal: giveUp.signal };
  const work = ({ token, signal }: Json) => {
    server.believe("lease", name, token, signal);
    return server.machine.sleep(chance.pick([0, 0, 0, 50, 2500]));
  };
  if (server.node && chance.odds(0.5)) return server.node.tryWithLease(name, options, work);
  return server.tenure.tryWithLease(name, { ...options, ttlMs: 1000 }, work);
};

export async function hold(server: Server, key: string, ttlMs: number) {
  const isNew = !server.node?.heldRecord(key);
  const held = await server.node?.holdRecord(key, { ttlMs, additionalKeys: ["x"] });
  if (held?.owned && isNew) server.believe("record", key, held.token, held.signal);
  return held?.owned ? held : undefined;
}

const heldRecord: Step = async (server, chance) => {
  const held = await hold(server, chance.pick(HELD_RECORDS), chance.pick([1500, 60_000]));
  if (chance.odds(0.5)) await held?.update({ attributes: { value: chance.id() } });
  else if (chance.odds(0.3)) await held?.end();
};

/** A node's own write that ends or shortens its hold, while requests for the key keep coming. */
const ownWrite: Step = async (server, chance) => {
  const key = chance.pick(HELD_RECORDS);
  const held = await hold(server, key, 60_000);
  const { node, machine } = server;
  if (!held || !node) return;
  const giveUp = new AbortController();
  if (chance.odds(0.4)) machine.after(chance.between(1, 20), () => giveUp.abort());
  for (const delayMs of [1, 30]) machine.after(delayMs, () => hold(server, key, 60_000).catch(server.expected));
  const options = { signal: giveUp.signal };
  await chance.pick([
    () => node.transferRecords([key], chance.pick(NODE_IDS), options),
    () => node.deleteRecord(key, options),
    () => node.updateRecord(held.record, { ...options, ttlMs: 800 }),
  ])();
};

/** A request that lands on this server, and is passed on to the owner. */
export async function request(server: Server, key: string, waitMs?: number, signal?: AbortSignal) {
  for (let at: Server | undefined = server, hops = 0; at?.app?.runs(key) && !at.machine.isPaused && hops <= 4; hops++) {
    const result = await at.app.add(key, waitMs, signal);
    if (result.here) return true;
    await at.machine.sleep(1);
    at = server.stage.servers.get(result.record?.owner?.nodeId ?? "");
  }
  return false;
}

const handOver: Step = ({ app, nodeId }, chance) => {
  const to = chance.pick([undefined, ...NODE_IDS.filter((each) => each !== nodeId)]);
  return app?.sessions.handOver(sessionOn(app, chance), to);
};

const sessionOn = (app: Application, chance: Chance) => chance.pick(SESSION_KEYS.filter((key) => app.runs(key)));

/** What `tenure move` and `tenure call` can do to a live owner. */
export async function operate({ stage }: Server, chance: Chance, key: string) {
  const { tenure } = stage.operator;
  const owner = (await tenure.retrieveRecord(key))?.owner;
  if (!owner) return;
  const node = { cluster: owner.cluster, nodeId: owner.nodeId, epoch: owner.epoch };
  const move = { node, primaryKeys: [key], toNodeId: chance.pick(NODE_IDS.filter((each) => each !== node.nodeId)) };
  const operation = chance.pick(["askNode", "askNode", "transferRecords", "transferRecords", "deleteRecord"] as const);
  // A forced move does as it is told, so the operator takes care.
  const isStranger = SESSION_KEYS.includes(key) && !key.startsWith(stage.prefixOf(move.toNodeId) ?? "none");
  if (operation === "transferRecords" && isStranger) return;
  await tenure.call(operation, operation === "deleteRecord" ? { primaryKey: key } : move);
}

const pagesOf = (chance: Chance) => ({ limit: chance.pick([1, 2, 100]) });

/** Each step, with how often it is taken. */
type Steps = Record<string, [weight: number, Step]>;

const recordSteps: Steps = {
  create: [3, onRecord("createRecord", owned)],
  store: [2, onRecord("storeRecord", owned)],
  update: [
    4,
    onRecord("updateRecord", (server, chance, key) => ({ ...contentOf(chance), ...conditionsOf(server, chance, key) })),
  ],
  "keep, or stop keeping": [
    1,
    onRecord("updateRecord", (server, chance, key) => ({
      keep: chance.odds(0.6),
      ...conditionsOf(server, chance, key),
    })),
  ],
  delete: [
    2,
    onRecord("deleteRecord", (server, chance, key) => (chance.odds(0.5) ? {} : conditionsOf(server, chance, key))),
  ],
  retrieve: [2, onRecord("retrieveRecord", () => ({}))],
  claim: [3, withNode(onRecord("claimRecord", (server, chance) => ({ ...contentOf(chance), node: refOf(server) })))],
  adopt: [
    2,
    withNode(onRecord("tryAdoptRecord", (server, chance) => ({ node: refOf(server), ttlMs: contentOf(chance).ttlMs }))),
  ],
  "adopt a batch": [1, (server) => server.node?.tryAdoptRecords(FREE_RECORDS)],
  "transfer a batch": [1, (server, chance) => server.node?.transferRecords(FREE_RECORDS, chance.pick(NODE_IDS))],
  "look up by key": [
    2,
    ({ tenure }, chance) => tenure.retrieveRecordsByAdditionalKey(chance.pick(ADDITIONAL_KEYS), pagesOf(chance)),
  ],
  "look up by owner": [
    1,
    ({ tenure }, chance) => tenure.retrieveRecordsByOwner(chance.pick(NODE_IDS), pagesOf(chance)),
  ],
  "use a bare lease": [2, rawLease],
  "read a lease": [1, ({ tenure }, chance) => tenure.call("getLease", { name: chance.pick(FREE_LEASES) })],
  "hold a lease": [4, heldLease],
  "hold a record": [4, heldRecord],
  "write over a hold": [2, ownWrite],
  "override a hold": [1, (server, chance) => operate(server, chance, chance.pick(HELD_RECORDS))],
};

const lockSteps: Steps = {
  "hold a fair lease": [4, fairly(["fair"])],
  "hold a lease": [1, heldLease],
  "hold permits": [4, fairly(["permit"])],
  "read or write under a lock": [4, fairly(["read", "read", "write"])],
  "hold two leases": [1, holdBoth],
  "revoke a lock": [1, revoke],
  "lock in a transaction": [3, transact],
  "use leasing": [
    5,
    (server, chance) => {
      server.leasing ??= new LeasingOwner(server);
      return server.leasing.step(chance);
    },
  ],
};

const sessionSteps: Steps = {
  "hand a session over": [4, handOver],
  "end a session": [1, ({ app }, chance) => app?.end(sessionOn(app, chance))],
  "serve a request": [8, ({ app }, chance) => void app?.serve(sessionOn(app, chance))],
  "transfer one's own session": [
    2,
    ({ app, node }, chance) => app && node?.transferRecords([sessionOn(app, chance)], chance.pick(NODE_IDS)),
  ],
  "move a session from outside": [2, (server, chance) => operate(server, chance, chance.pick(SESSION_KEYS))],
};

async function listSessions({ tenure }: Server, chance: Chance) {
  for await (const _ of tenure.listSessions({ prefix: chance.pick(["", "s", "s1"]) }));
}

const storageSteps: Steps = {
  "change storage in a burst": [6, ({ app }, chance) => app?.burst(sessionOn(app, chance))],
  "release a session": [2, ({ app }, chance) => app?.end(sessionOn(app, chance), "release")],
  "read storage from outside": [3, ({ stage }, chance) => read(stage.operator, chance.pick(SESSION_KEYS))],
  "list the sessions": [1, listSessions],
  "tidy storage": [1, ({ stage }) => tidy(stage.operator)],
};

/** A run leaves out some kinds of step, or nearly all, so that the others meet more often. `counts` gets those taken. */
export function drawWorkload(
  chance: Chance,
  focus: "sessions" | "storage" | "locks" | undefined,
  counts: Record<string, number>,
): Step & { names: string[] } {
  const some = (steps: Steps, share: number) => Object.entries(steps).filter(() => chance.odds(share));
  const kept = some(recordSteps, chance.pick(focus ? [0, 0, 0.15] : [0.15, 0.4, 0.7, 1]));
  const count: Step = (server) => {
    const giveUp = new AbortController();
    if (chance.odds(0.1)) server.machine.after(chance.between(1, 100), () => giveUp.abort());
    return request(server, chance.pick(SESSION_KEYS), chance.pick([0, 2000, undefined]), giveUp.signal);
  };
  if (focus === "locks") kept.push(...some(lockSteps, chance.pick([0.3, 0.6, 1])));
  if (focus === "storage") kept.push(...some(storageSteps, 0.7));
  if (focus === "sessions" || focus === "storage")
    kept.push(["count in a session", [12, count]], ...some(sessionSteps, 0.7));
  const urn = (kept.length > 0 ? kept : Object.entries(recordSteps)).flatMap(([name, [weight, step]]) =>
    Array.from({ length: weight }, () => ({ name, step })),
  );
  const next: Step = (server) => {
    const { name, step } = chance.pick(urn);
    counts[name] = (counts[name] ?? 0) + 1;
    return step(server, chance);
  };
  return Object.assign(next, { names: urn.map(({ name }) => name) });
}
