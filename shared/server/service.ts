import { hasCode, TenureError } from "../contract/errors.ts";
import { limits } from "../contract/limits.ts";
import { deadlineMsOf, type OperationName, type Result } from "../contract/operations.ts";
import { parseInput } from "../contract/parse.ts";
import { Deadline } from "../runtime/deadline.ts";
import type { Runtime } from "../runtime/runtime.ts";
import type { Call, Rule, Settings } from "./rules/call.ts";
import { listLeases } from "./rules/leases/lease-listing.ts";
import { checkLeases, getLease, getLeases } from "./rules/leases/lease-state.ts";
import { acquireLease, releaseLease, renewLease } from "./rules/leases/leases.ts";
import { leaveCluster } from "./rules/leases/leaving.ts";
import { sweepNode } from "./rules/leases/sweeping.ts";
import { Memory } from "./rules/memory.ts";
import { heartbeat } from "./rules/nodes/heartbeat.ts";
import { evictNode, joinCluster, updateNode } from "./rules/nodes/membership.ts";
import { getNode, listNodes } from "./rules/nodes/node-listing.ts";
import { revokeLease } from "./rules/queues/revoking.ts";
import { checkTicket, getQueue, releaseTicket, renewTickets, takeTicket } from "./rules/queues/tickets.ts";
import { claimRecord, tryAdoptRecord, tryAdoptRecords } from "./rules/records/adoption.ts";
import { retrieveRecord, retrieveRecordsByAdditionalKey, retrieveRecordsByOwner } from "./rules/records/lookups.ts";
import { askNode, readNotices } from "./rules/records/notices.ts";
import { createRecord, deleteRecord, storeRecord, updateRecord } from "./rules/records/records.ts";
import { transferRecords } from "./rules/records/transfer.ts";
import { requestHash } from "./rules/request-hash.ts";
import { commitStorage } from "./rules/storage/commits.ts";
import { importSession } from "./rules/storage/importing.ts";
import { loadStorage, readParts, writeParts } from "./rules/storage/parts.ts";
import { tidyStorage } from "./rules/storage/tidying.ts";
import { listDueSessions, listSessions, wakeSessions } from "./rules/storage/waking.ts";
import { type Connection, connectTo } from "./store/client.ts";
import { Table } from "./store/table.ts";

/** The rest of a handler's deadline is left for writing its reply. */
const WORKING_SHARE = 0.9;

const rules: { [Name in OperationName]: Rule<Name> } = {
  createRecord,
  storeRecord,
  updateRecord,
  deleteRecord,
  retrieveRecord,
  retrieveRecordsByAdditionalKey,
  retrieveRecordsByOwner,
  claimRecord,
  tryAdoptRecord,
  tryAdoptRecords,
  transferRecords,
  getConfig: async ({ settings: { defaultTtlMs, clockSkewMs } }) => ({ defaultTtlMs, clockSkewMs, limits }),
  joinCluster,
  heartbeat,
  updateNode,
  sweepNode,
  leaveCluster,
  evictNode,
  getNode,
  listNodes,
  acquireLease,
  renewLease,
  releaseLease,
  getLease,
  getLeases,
  checkLeases,
  listLeases,
  revokeLease,
  takeTicket,
  checkTicket,
  renewTickets,
  releaseTicket,
  getQueue,
  readNotices,
  askNode,
  commitStorage,
  writeParts,
  importSession,
  loadStorage,
  readParts,
  listSessions,
  listDueSessions,
  wakeSessions,
  tidyStorage,
};

/** Honest outcome: `UNAVAILABLE` and `INTERNAL` both tell a caller that its write was not made. */
function afterWriting(call: Call, error: unknown): unknown {
  if (error instanceof TenureError && !hasCode(error, "UNAVAILABLE")) return error;
  if (!(error instanceof TenureError)) call.report({ event: "failed", error });
  const message = "the write may have been applied, but what follows it failed; repeat it with the same requestId";
  return new TenureError("OUTCOME_UNKNOWN", message, { cause: error });
}

export interface Origin extends Pick<Call, "report" | "identity"> {
  /** The input's, or else one that was drawn for it. */
  requestId: string;
}

/** Every operation, over one connection and one memory. */
export class Service {
  private readonly shared: Pick<Call, "settings" | "runtime" | "records" | "heartbeats" | "memory">;
  readonly close: () => void;

  constructor(settings: Settings, runtime: Runtime, connection?: Connection) {
    const client = connectTo(connection);
    const records = new Table(client, settings.tables.records);
    const heartbeats = new Table(client, settings.tables.heartbeats);
    this.shared = { settings, runtime, records, heartbeats, memory: new Memory() };
    this.close = () => client.destroy();
  }

  async run<Name extends OperationName>(
    name: Name,
    raw: unknown,
    { report, identity, requestId }: Origin,
  ): Promise<Result<Name>> {
    const { runtime } = this.shared;
    const deadline = new Deadline(runtime, deadlineMsOf(name) * WORKING_SHARE);
    const input = parseInput(name, raw);
    const answers = new Map<string, Promise<unknown>>();
    let request: string | undefined;
    let now: number | undefined;
    let hasWritten = false;
    const call: Call = {
      ...this.shared,
      deadline,
      report,
      identity,
      request: () => (request ??= requestHash(name, { ...input, requestId })),
      now: () => (now = runtime.now()),
      hasWritten: () => {
        hasWritten = true;
      },
      once: <T>(question: string, ask: () => Promise<T>) => {
        if (!answers.has(question)) answers.set(question, ask());
        return answers.get(question) as Promise<T>;
      },
    };
    const answer = await rules[name](call, input).catch((error: unknown) => {
      throw hasWritten ? afterWriting(call, error) : error;
    });
    return { ...answer, now: now ?? runtime.now() } as Result<Name>;
  }
}
