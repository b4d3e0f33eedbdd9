/** Every operation through every function that serves it, while the owner is alive, overdue and fenced. */
import { expect } from "vitest";
import { DUE_SHARDS, limits } from "../../shared/contract/limits.ts";
import { functionNames } from "../../shared/contract/operation.ts";
import { type Input, type OperationName, operationNames, serves } from "../../shared/contract/operations.ts";
import { runIdOf } from "../../shared/contract/storage-fields.ts";
import { RETIREMENT_MS } from "../../shared/server/store/part-item.ts";
import type { Json } from "./proxy.ts";
import { SKEW_MS, times, type World } from "./world.ts";

export interface Sizes {
  /** Text that starts with `label`, for a field that takes up to `maxBytes`. */
  text(label: string, maxBytes: number): string;
  /** How many to give of something that has this limit. */
  amount(max: number): number;
  additionalKeys: string[];
  attributes: Record<string, string>;
}

export async function tour(world: World, { text, amount, additionalKeys, attributes }: Sizes) {
  const id = (label: string) => text(label, limits.idBytes);
  const key = (label: string) => text(label, limits.keyBytes);
  const visited = new Set<string>();
  let calls = 0;

  async function call<Name extends OperationName>(operation: Name, input: Input<Name>): Promise<Json> {
    let outcome: Json;
    for (const name of functionNames.filter((each) => serves(each, operation))) {
      outcome = await world.handlers[name]({ operation, input: { ...input, requestId: id(`r${calls++}`) } });
      expect(outcome.error, `${operation} through ${name}`).toBeUndefined();
      expect(outcome.result.results?.filter((each: Json) => each.error) ?? []).toEqual([]);
      visited.add(`${operation} ${name}`);
    }
    return outcome.result;
  }

  async function list(operation: OperationName, input: object) {
    const { cursor } = await call(operation, { ...input, limit: 1 });
    await call(operation, { ...input, cursor, limit: amount(limits.maxPage) });
  }

  const cluster = id("cluster");
  const uris = times(amount(limits.uris), (index) => text(`uri${index}`, limits.uriBytes));
  const ttlMs = limits.maxTtlMs;
  const label = (index: number) => text(`label${index}`, limits.labelBytes);
  const labels = Object.fromEntries(times(amount(limits.labels), (index) => [label(index), label(index)]));
  const heartbeatTimeoutMs = limits.maxHeartbeatTimeoutMs;
  const viewId = Number.MAX_SAFE_INTEGER;
  const content = { additionalKeys, ownerUris: uris, attributes, ttlMs, sequence: limits.maxSequence };
  const primaryKeys = times(amount(limits.batch), (index) => key(`record${index}`));
  const [primaryKey = "", second = ""] = primaryKeys;
  const join = async (name: string) =>
    (await call("joinCluster", { cluster, nodeId: id(name), uris, heartbeatTimeoutMs, listens: true, labels })).node;
  const [a, b, heir] = [await join("a"), await join("b"), await join("heir")];

  await call("getConfig", {});
  await call("createRecord", { primaryKey, ...content, node: a });
  await call("storeRecord", { primaryKey, ...content, node: a });
  const { revision } = (await call("retrieveRecord", { primaryKey })).record;
  const expected = { expectedSequence: limits.maxSequence, expectedRevision: revision };
  const { record } = await call("updateRecord", {
    primaryKey,
    ...content,
    ...expected,
    node: a,
    from: { ...a, turn: Number.MAX_SAFE_INTEGER },
  });
  await world.call("createRecord", { primaryKey: second, additionalKeys: additionalKeys.slice(0, 1), ttlMs, node: a });
  for (const each of primaryKeys.slice(2)) await world.call("createRecord", { primaryKey: each, ttlMs, node: a });

  const holder = key("holder");
  const [name, bound] = [key("lease"), key("bound")];
  const { token } = (await call("acquireLease", { cluster, name, holder, ttlMs, node: b })).lease;
  await call("acquireLease", { cluster, name: bound, holder, node: b });
  await call("renewLease", { cluster, name, token, ttlMs });

  const terms = { cluster, holder, ttlMs: limits.maxTicketTtlMs, node: b };
  const pool = { cluster, name: key("pool") };
  const permits = { kind: "semaphore", limit: limits.permits, permits: 1 } as const;
  const ticketIds = times(amount(limits.tickets), (index) => id(`ticket${index}`));
  for (const ticketId of ticketIds) await call("takeTicket", { ...terms, ...pool, ...permits, ticketId, ttlMs: 1000 });
  const [ticketId = ""] = ticketIds;
  await call("checkTicket", { ...pool, ticketId, ttlMs: limits.maxTicketTtlMs });
  await call("renewTickets", {
    ...pool,
    ticketIds: ticketIds.slice(0, limits.renewedTickets),
    ttlMs: limits.maxTicketTtlMs,
  });
  await call("revokeLease", pool);
  await call("takeTicket", { ...terms, name: bound, kind: "lease", ticketId });

  async function readEverything() {
    await call("getQueue", pool);
    await list("listLeases", { cluster });
    await call("listLeases", { cluster, prefix: name });
    await call("checkTicket", { cluster, name: bound, ticketId });
    await call("getLease", { cluster, name: bound });
    const others = primaryKeys.slice(2).map((each) => ({ name: each, token: Number.MAX_SAFE_INTEGER }));
    await call("checkLeases", { cluster, leases: [{ name, token }, { name: bound, token }, ...others] });
    await list("listLeases", { cluster, nodeId: b.nodeId });
    await call("getNode", { cluster, nodeId: a.nodeId });
    await list("listNodes", { cluster });
    await call("getLeases", { cluster, names: [name, bound] });
    await call("listNodes", { cluster, since: 0 });
    await call("listNodes", { cluster, nodeIds: [a.nodeId, b.nodeId] });
    await call("listNodes", { cluster, expiredForMs: amount(limits.maxExpiredForMs) });
  }

  await list("retrieveRecordsByAdditionalKey", { additionalKey: additionalKeys[0] });
  await list("retrieveRecordsByOwner", { cluster, nodeId: a.nodeId, maxEpoch: Number.MAX_SAFE_INTEGER });
  await readEverything();
  world.clock.advance(heartbeatTimeoutMs / 2);
  const sessions = times(amount(limits.prefixes), (index) => ({ prefix: id(`prefix${index}`), weight: 0.5 }));
  const refuses = times(amount(limits.refusedPartitions), (index) => 1000 - index);
  const partitions = times(amount(limits.partitionSets), (index) => ({
    name: id(`set${index}`),
    count: 1024,
    refuses,
  }));
  await call("updateNode", { node: heir, cordoned: true, runs: { sessions, partitions, adopts: true }, turn: viewId });
  await call("heartbeat", { node: heir, heartbeatTimeoutMs, listens: true, load: { records: viewId, sessions: [1] } });
  world.clock.advance(heartbeatTimeoutMs / 2 + SKEW_MS);
  await readEverything();

  const asRead = { expectedSequence: record.sequence, expectedRevision: record.revision };
  const adopted = await call("tryAdoptRecord", { primaryKey, node: heir, viewId, ttlMs, ...asRead });
  expect(adopted.outcome).toBe("RACE_WON_BY_THIS_NODE");
  await call("tryAdoptRecords", { primaryKeys, node: heir, viewId });
  const taken = (await call("acquireLease", { cluster, name: bound, holder, ttlMs, node: heir, from: heir })).lease;
  await readEverything();

  for (const step of ["announce", "share", "tidy"] as const)
    await call("sweepNode", {
      node: heir,
      nodeId: b.nodeId,
      step,
      heirs: [heir.nodeId],
      kind: id("kind"),
      cleanAsOf: 0,
    });

  const owned = { primaryKey, token: adopted.record.owner.token };
  const run = (serial: number) => runIdOf(Number.MAX_SAFE_INTEGER, serial);
  const base64 = (bytes: number) => Buffer.alloc(amount(bytes)).toString("base64");
  const parts = times(amount(limits.partsPerWrite), () => base64(limits.partBytes));
  const largest = { parts: limits.partsPerRun, bytes: viewId, checksum: viewId };
  const runs = times(amount(limits.runs), (serial) => ({ id: run(viewId - serial), ...largest }));
  const head = { ...owned, runs, tail: base64(limits.tailBytes), bytes: viewId, dueAt: 1, nextRun: run(0) };
  await call("writeParts", { ...owned, run: run(0), first: 0, reserve: 4, parts });
  const spill = { run: run(0), first: 3, parts: parts.slice(0, 1) };
  await call("commitStorage", { from: heir, commits: [{ ...head, version: 1, spill, keep: true }] });
  await call("commitStorage", { from: heir, commits: [{ ...head, version: 2, nextRun: run(1), dropped: [run(0)] }] });
  const loose = { ...runs[0], id: runIdOf(world.clock.now * 1000, 0) };
  const imported = { primaryKey: key("imported"), cluster, additionalKeys: ["imported"], attributes };
  await call("writeParts", { primaryKey: imported.primaryKey, run: loose.id, first: 0, reserve: 1, parts: ["AAAA"] });
  await call("importSession", { ...imported, storage: { runs: [loose], tail: head.tail, bytes: 1, dueAt: 1 } });
  await call("loadStorage", { primaryKeys });
  await call("readParts", { primaryKey, run: run(0), first: 0, count: amount(limits.batch) });
  await call("listSessions", { prefix: primaryKey });
  await call("updateRecord", { primaryKey, node: heir, idle: true });
  await call("listDueSessions", { cluster, prefix: primaryKey });
  await call("wakeSessions", { primaryKeys, from: heir, toNodeId: heir.nodeId });
  await call("heartbeat", { node: heir, heartbeatTimeoutMs });
  world.clock.advance(RETIREMENT_MS);
  for (let shard = 0; shard < DUE_SHARDS; shard++) await call("tidyStorage", { shard });

  const last = await join("last");
  await call("askNode", { primaryKeys, node: heir, toNodeId: last.nodeId });
  await call("transferRecords", { primaryKeys, node: heir, toNodeId: last.nodeId });
  const moved = await world.read(primaryKey);
  const asMoved = { expectedSequence: moved?.sequence, expectedRevision: moved?.revision };
  await call("deleteRecord", { primaryKey, node: last, ...asMoved });
  await call("claimRecord", { primaryKey, ...content, node: last, viewId });
  await call("takeTicket", { ...terms, ...pool, ...permits, ticketId: id("last") });
  await call("releaseTicket", { ...pool, ticketId, inDoubt: true });
  await call("revokeLease", { cluster, name: bound, token: taken.token });
  await call("releaseLease", { cluster, name: bound, token: taken.token });
  const { settled } = await call("readNotices", { node: heir });
  await call("readNotices", { node: heir, done: settled });
  await call("evictNode", { cluster, nodeId: last.nodeId });
  await call("leaveCluster", { node: last });
  await call("leaveCluster", { node: heir });

  const routes = operationNames.flatMap((operation) =>
    functionNames.filter((each) => serves(each, operation)).map((each) => `${operation} ${each}`),
  );
  expect([...visited].sort()).toEqual(routes.sort());
}
