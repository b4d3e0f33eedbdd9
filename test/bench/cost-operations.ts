/** Every operation once, on warm functions, with inputs of an everyday size. */
import { type OperationName, operationNames } from "../../shared/contract/operations.ts";
import { startMeter, type Usage } from "./cost-meter.ts";
import { measureStorage } from "./cost-storage.ts";

export const NODES = 20;
const BATCH = 10;

const keyOf = (name: string) => name.padEnd(70, "-");
const attributes = { state: "x".repeat(195) };
const plain = (name: string) => ({ primaryKey: keyOf(name), attributes });
const keyed = (name: string) => ({ ...plain(name), additionalKeys: [`tel:+1555010-${name}`, `imsi:310150-${name}`] });
const joining = (nodeId: string) => ({ nodeId, uris: [`http://${nodeId}.internal:8080`] });

export async function measureOperations(): Promise<Map<string, Usage>> {
  const { call, clock, close } = await startMeter();
  const rows = new Map<string, Usage>();
  const prepare = async (operation: OperationName, input: object) => (await call(operation, input)).result;
  async function row(operation: OperationName, note: string, input: object, refusal?: string) {
    const { result, usage } = await call(operation, input, refusal);
    rows.set(note ? `${operation}, ${note}` : operation, usage);
    return result;
  }

  try {
    const nodes = [];
    for (let at = 1; at < NODES; at++) nodes.push((await prepare("joinCluster", joining(`edge-${at}`))).node);
    const [node, heir, leaver] = nodes;
    // An item grows until its history of requests is full.
    for (let beat = 0; beat < 8; beat++) await prepare("heartbeat", { node });
    for (const each of [node, heir]) await prepare("createRecord", { primaryKey: each.nodeId, node: each });
    await prepare("acquireLease", { name: "warm", holder: "edge-1", node });
    await row("joinCluster", "", joining(`edge-${NODES}`));
    for (const each of nodes) await prepare("heartbeat", { node: each });
    await row("heartbeat", "", { node });
    await row("getNode", "", { nodeId: node.nodeId });
    await row("listNodes", `${NODES} nodes`, {});
    await row("listNodes", "four neighbours", { nodeIds: nodes.slice(4, 8).map(({ nodeId }) => nodeId) });
    await row("listNodes", "two neighbours", { nodeIds: nodes.slice(4, 6).map(({ nodeId }) => nodeId) });
    const { viewId } = await row("updateNode", "", { node: nodes[6], cordoned: true });
    await row("listNodes", "one change", { since: viewId - 1 });
    await row("leaveCluster", "", { node: leaver });
    await row("sweepNode", "tidy", { node, nodeId: leaver.nodeId, step: "tidy" });
    await row("evictNode", "", { nodeId: nodes[3].nodeId });
    await row("getConfig", "", {});

    await row("createRecord", "no owner", plain("a"));
    await row("createRecord", "owned", { ...plain("b"), node });
    await row("createRecord", "refused", plain("b"), "RECORD_EXISTS");
    await row("storeRecord", "owned", { ...plain("c"), node });
    await row("claimRecord", "new", { ...plain("d"), node });
    await row("claimRecord", "new, two keys", { ...keyed("e"), node });
    await row("claimRecord", "mine", { ...keyed("e"), node });
    await row("claimRecord", "another's", { ...keyed("e"), node: heir });
    await row("retrieveRecord", "", { primaryKey: keyOf("e") });
    await row("retrieveRecordsByAdditionalKey", "one hit", { additionalKey: keyed("e").additionalKeys[0] });
    await row("deleteRecord", "owned", { primaryKey: keyOf("d"), node });
    await row("deleteRecord", "two keys", { primaryKey: keyOf("e"), node });
    await prepare("claimRecord", { ...keyed("f"), node });
    for (let write = 0; write < 8; write++) await prepare("updateRecord", { ...plain("f"), node });
    await row("updateRecord", "same keys", { ...plain("f"), node });
    await row("updateRecord", "two new keys", { ...keyed("g"), primaryKey: keyOf("f"), node });

    const term = { name: "nightly-report", holder: "edge-1", ttlMs: 10_000 };
    const { lease } = await row("acquireLease", "term", term);
    const grant = { name: lease.name, token: lease.token };
    await row("acquireLease", "refused", term, "LEASE_HELD");
    await row("renewLease", "", { ...grant, ttlMs: 10_000 });
    await row("checkLeases", "one", { leases: [grant] });
    await row("releaseLease", "term", grant);
    const bound = (await row("acquireLease", "on a node", { name: "scheduler", holder: "edge-1", node })).lease;
    await row("getLease", "on a node", { name: bound.name });
    await row("getLeases", "one", { names: [bound.name] });
    await row("releaseLease", "on a node", { name: bound.name, token: bound.token });
    await row("listLeases", "one", { nodeId: node.nodeId });
    await row("listLeases", "a cluster's one", {});
    const queued = (ticketId: string) => ({ name: "exports", ticketId });
    const permit = { kind: "semaphore", limit: 1, holder: "edge-1", ttlMs: 10_000 };
    await row("takeTicket", "first", { ...queued("0"), ...permit });
    for (let at = 1; at < 19; at++) await prepare("takeTicket", { ...queued(String(at)), ...permit });
    await row("takeTicket", "twentieth", { ...queued("19"), ...permit });
    await row("checkTicket", "of twenty", queued("19"));
    await row("renewTickets", "five of twenty", {
      name: "exports",
      ticketIds: ["15", "16", "17", "18", "19"],
      ttlMs: 600_000,
    });
    await row("getQueue", "of twenty", { name: "exports" });
    await row("revokeLease", "of twenty", { name: "exports" });
    await row("releaseTicket", "of twenty", queued("0"));

    const primaryKeys = Array.from({ length: BATCH }, (_, at) => keyOf(`batch${at}`));
    const giver = nodes[4];
    const dying = nodes[5];
    for (const primaryKey of primaryKeys) await prepare("createRecord", { primaryKey, attributes, node: giver });
    await row("retrieveRecordsByOwner", `${BATCH} hits`, { nodeId: giver.nodeId });
    await row("transferRecords", `${BATCH}`, { primaryKeys, node: giver, toNodeId: dying.nodeId });
    const listener = (await prepare("joinCluster", { ...joining("listener"), listens: true })).node;
    await prepare("createRecord", { ...plain("j"), node: listener, from: listener });
    await row("askNode", "one", { primaryKeys: [keyOf("j")], node: listener, toNodeId: heir.nodeId });
    await row("readNotices", "one", { node: listener });
    for (const name of ["h", "i"]) await prepare("claimRecord", { ...keyed(name), node: dying });
    await prepare("heartbeat", { node: heir, heartbeatTimeoutMs: 60_000 });
    clock.advance(20_000);
    await prepare("claimRecord", { primaryKey: heir.nodeId, node: heir });
    await row("tryAdoptRecord", "with the fence", { primaryKey: keyOf("h"), node: heir });
    await row("tryAdoptRecord", "already fenced", { primaryKey: keyOf("i"), node: heir });
    await row("tryAdoptRecords", `${BATCH}`, { primaryKeys, node: heir });
    await measureStorage({ prepare, row }, keyOf);
  } finally {
    await close();
  }
  const missing = operationNames.filter((name) => ![...rows.values()].some(({ operation }) => operation === name));
  if (missing.length > 0) throw new Error(`no cost was measured for ${missing.join(", ")}`);
  return rows;
}
