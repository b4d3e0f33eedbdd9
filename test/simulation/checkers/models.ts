/**
 * What one record and one lease may do, as pure step functions. Whether a node may be fenced is judged elsewhere.
 *
 * The deadline exception: near its expiry an item can look live to one call and absent to another, in either order.
 * So looking absent changes nothing here, and a call may find it live if the call *began* before the expiry.
 */
import { type Json, nodeName } from "../history.ts";
import type { Told } from "./outcomes.ts";
import type { Model, Step } from "./search.ts";

export interface Operation extends Step, Told {
  clockErrorMs: number;
}

/** When an item expires: exactly, once a reply has shown it, and until then somewhere in a range. */
type Expiry = [earliest: number, latest: number | null];

const DEFAULT_TTL_MS = 60_000;
export const NEVER = Date.UTC(9999, 11, 31, 23, 59, 59);

function expiryFrom({ call: { start }, end, clockErrorMs }: Operation, ttlMs: number): Expiry {
  return [start - clockErrorMs - 1 + ttlMs, Number.isFinite(end) ? end + clockErrorMs + ttlMs : null];
}

const mayLookLive = ([, latest]: Expiry, each: Operation) =>
  latest === null || each.call.start - each.clockErrorMs - 1 < latest;
const mayLookOver = ([earliest]: Expiry, each: Operation) => each.end + each.clockErrorMs >= earliest;
const allows = ([earliest, latest]: Expiry, at: number) => at >= earliest && at <= (latest ?? at);

interface Stored {
  /** Unknown after a create, which may have started from the clock, until a reply shows it. */
  revision?: number;
  sequence: number;
  owner?: string;
  /** How many writes ago the ownership began. */
  age: number;
  content: string[];
  expiry: Expiry;
}

export type RecordState = Stored | null;

const contentOf = (given: Json, old = ["{}", "[]"]) =>
  [given.attributes, given.additionalKeys].map((field, index) =>
    field ? JSON.stringify(field) : (old[index] as string),
  );

/** The state, made exact by what a reply showed, if the two agree. */
function showing(state: Stored, record: Json): Stored[] {
  const agrees =
    (state.revision ?? record.revision) === record.revision &&
    state.sequence === record.sequence &&
    (state.owner?.endsWith("/?")
      ? state.owner === `${record.owner?.nodeId}/?`
      : state.owner === nodeName(record.owner)) &&
    (!record.owner || record.owner.token === record.revision - state.age) &&
    String(state.content) === String(contentOf(record)) &&
    allows(state.expiry, record.expiresAt);
  const exact = {
    revision: record.revision,
    owner: nodeName(record.owner),
    expiry: [record.expiresAt, record.expiresAt] as Expiry,
  };
  return agrees ? [{ ...state, ...exact }] : [];
}

function isOwner(state: Stored, node: Json) {
  return state.owner === nodeName(node) || state.owner === `${node.nodeId}/?`;
}

function isAsExpected(state: Stored, { expectedSequence, expectedRevision }: Json) {
  return (
    (expectedSequence ?? state.sequence) === state.sequence &&
    (expectedRevision ?? state.revision) === (state.revision ?? expectedRevision)
  );
}

/** A kept record stays so until it is told otherwise, and an update with no `ttlMs` shortens nothing. */
function expiryAfter(found: RecordState, each: Operation): Expiry {
  const { keep, ttlMs } = each.call.input;
  const given = expiryFrom(each, ttlMs ?? DEFAULT_TTL_MS);
  if (keep ?? found?.expiry[0] === NEVER) return [NEVER, NEVER];
  if (!found || keep === false || ttlMs || each.call.operation !== "updateRecord") return given;
  const [earliest, latest] = found.expiry;
  return [Math.max(earliest, given[0]), latest && given[1] && Math.max(latest, given[1])];
}

/** A first commit makes the record kept, which takes a revision and leaves the sequence alone. */
function keptByCommit(found: Stored, { key, call }: Operation): RecordState[] {
  const { token } = call.input.commits.find(({ primaryKey }: Json) => primaryKey === key);
  const revision = token + found.age;
  if (!found.owner || (found.revision ?? revision) !== revision) return [];
  return [{ ...found, revision: revision + 1, age: found.age + 1, expiry: [NEVER, NEVER] }];
}

/** What the write leaves, given what it found. */
function written(found: RecordState, each: Operation): RecordState[] {
  const { operation, input } = each.call;
  const expiry = expiryAfter(found, each);
  const whole = { owner: nodeName(input.node), age: 0, content: contentOf(input), expiry };
  if (!found) {
    const mayCreate = /^(create|store|claim)/.test(operation) && each.code !== "RACE_WON_BY_THIS_NODE";
    return mayCreate ? [{ revision: undefined, sequence: input.sequence ?? 1, ...whole }] : [];
  }
  if (operation === "commitStorage") return keptByCommit(found, each);
  if (operation === "createRecord" || each.code === "CREATED" || !isAsExpected(found, input)) return [];
  const revision = found.revision ?? input.expectedRevision;
  const next = { ...found, revision: revision && revision + 1, sequence: found.sequence + 1 };
  if (operation === "tidyStorage") return [{ ...next, sequence: found.sequence, age: 0 }];
  if (operation === "storeRecord") return [{ ...next, ...whole, sequence: input.sequence ?? next.sequence }];
  if (/^(claim|tryAdopt)/.test(operation)) {
    const newExpiry = operation === "tryAdoptRecord" && input.ttlMs ? expiry : found.expiry;
    return found.owner && found.owner !== whole.owner
      ? [{ ...next, owner: whole.owner, age: 0, expiry: newExpiry }]
      : [];
  }
  if (input.node && !isOwner(found, input.node)) return [];
  if (/^(transferRecords|wakeSessions)$/.test(operation)) return [{ ...next, owner: `${input.toNodeId}/?`, age: 0 }];
  if (operation === "deleteRecord") return [null];
  return [
    {
      ...next,
      sequence: input.sequence ?? next.sequence,
      age: found.age + 1,
      content: contentOf(input, found.content),
      expiry,
    },
  ];
}

function justifies(state: Stored, { code, isOutOfTurn, call: { input } }: Operation) {
  if (code === "NOT_OWNER" && isOutOfTurn) return true;
  if (code === "SEQUENCE_MISMATCH") return !isAsExpected(state, input);
  if (code === "RECORD_NOT_APPROPRIATE") return !state.owner;
  if (code === "ALREADY_OWNED_BY_THIS_NODE") return isOwner(state, input.node);
  return (
    !["NOT_OWNER", "ALREADY_OWNED_BY_OTHER_NODE", "RACE_WON_BY_OTHER_NODE"].includes(code ?? "") ||
    !isOwner(state, input.node)
  );
}

export const recordModel: Model<RecordState, Operation> = (state, each) => {
  const live = state && mayLookLive(state.expiry, each) ? [state] : [];
  const absent = !state || mayLookOver(state.expiry, each) ? [null] : [];
  if (each.verdict === "refused") {
    if (each.shown === null) return absent.map(() => state);
    return live.flatMap((found) => showing(found, each.shown)).filter((found) => justifies(found, each));
  }
  const results = [...live, ...absent].flatMap((found) => written(found, each));
  return each.shown ? results.flatMap((result) => (result ? showing(result, each.shown) : [])) : results;
};

interface Grant {
  /** Unknown until a reply shows it. */
  token?: number;
  request: string;
  holder: string;
  node?: string;
  term?: Expiry;
}

export type LeaseState = Grant | null;

function showingGrant(state: Grant, lease: Json): Grant[] {
  const agrees =
    (state.token ?? lease.token) === lease.token &&
    state.holder === lease.holder &&
    state.node === nodeName(lease.node) &&
    (state.term ? allows(state.term, lease.expiresAt) : lease.expiresAt === null);
  return agrees ? [{ ...state, token: lease.token, term: state.term && [lease.expiresAt, lease.expiresAt] }] : [];
}

function leaseWritten(state: LeaseState, each: Operation): LeaseState[] {
  const { operation, input } = each.call;
  const term = input.ttlMs === undefined ? undefined : expiryFrom(each, input.ttlMs);
  if (operation === "acquireLease") {
    const grant = {
      token: undefined,
      request: input.requestId,
      holder: input.holder,
      node: nodeName(input.node),
      term,
    };
    const fresh = !state?.term || mayLookOver(state.term, each) ? [grant] : [];
    return state?.request === input.requestId ? [state, ...fresh] : fresh;
  }
  if (!state || state.token !== input.token || !(state.node || (state.term && mayLookLive(state.term, each))))
    return [];
  if (operation === "releaseLease" || !term) return [null];
  const [earliest, latest] = state.term ?? term;
  return [{ ...state, term: [Math.max(earliest, term[0]), latest && term[1] && Math.max(latest, term[1])] }];
}

export const leaseModel: Model<LeaseState, Operation> = (state, each) => {
  if (each.verdict !== "refused") return leaseWritten(state, each);
  if (each.shown) return state ? showingGrant(state, each.shown) : [];
  const { operation, input } = each.call;
  const isAnothers = !operation.startsWith("getLease") && state?.token !== input.token;
  const mayBeOver = (!state?.term || mayLookOver(state.term, each)) && !(operation === "releaseLease" && state?.node);
  return !state || isAnothers || mayBeOver ? [state] : [];
};
