/** Creating, storing, updating and deleting. Each writes first, and reads only if its condition fails. */
import { TenureError } from "../../../contract/errors.ts";
import type { ValidInput } from "../../../contract/operations.ts";
import { all, type Condition, provided } from "../../store/expression.ts";
import { ifLive, type RecordItem, recordKey, recordOf } from "../../store/record-item.ts";
import {
  creating,
  deleting,
  hasToken,
  isInTurn,
  type NewOwner,
  needsNoNotice,
  replacing,
  turnOf,
  updating,
} from "../../store/record-writes.ts";
import { hasRevision } from "../../store/revision.ts";
import { runsIn } from "../../store/storage-writes.ts";
import type { Call, Rule } from "../call.ts";
import { commit, commitWrite, needing, type Seen } from "../commit.ts";
import { requireCaller } from "../nodes/liveness.ts";
import { forGood, type Life, lasting, renewed } from "./life.ts";
import { withLinks, withoutLinks } from "./linking.ts";
import { readRecord } from "./lookups.ts";
import { asOwner, proposeCreate, reportOwner, requireRecord, writtenRecord } from "./ownership.ts";
import { retireRuns } from "./retiring.ts";
import { isOverride, mustTell, newSubject, requireInTurn, subjectOf, tell, tellGiven, tellTaken } from "./telling.ts";

type Whole = ValidInput<"createRecord" | "storeRecord">;

/** The owner that a whole new record gets. It is told first, unless it makes the call itself. */
async function newOwner(call: Call, input: Whole, seen: Seen<RecordItem> | undefined): Promise<NewOwner | undefined> {
  if (!input.node) return undefined;
  const caller = await requireCaller(call, input.node);
  if (mustTell(caller, input.from)) {
    const { item } = seen ?? (await readRecord(call, input.primaryKey));
    await tellGiven(call, caller, input.from, [newSubject(call, input.primaryKey, item)]);
  }
  return asOwner(call, caller, input);
}

/** Told: an update by anyone else that shortens a held record's life is an override too. */
async function updateCondition(
  call: Call,
  input: ValidInput<"updateRecord">,
  item: RecordItem | undefined,
  endsAt: number,
): Promise<Condition> {
  const { node, from } = input;
  if (item) requireInTurn(item, from);
  if (item?.owner && isOverride(item, from) && (item.expiresAt ?? 0) > endsAt) {
    await tell(call, item.owner, { kind: "record", subjects: [{ ...subjectOf(item), revision: item.revision }] });
    return hasRevision(item.revision);
  }
  const turn = turnOf(node, from);
  return turn === undefined ? needsNoNotice(from, endsAt) : isInTurn(turn);
}

export const createRecord: Rule<"createRecord"> = async (call, input) => {
  const done = await commitWrite<RecordItem>(call, {
    table: call.records,
    key: recordKey(input.primaryKey),
    decide: async (seen) => {
      if (input.node) await requireCaller(call, input.node);
      const existing = ifLive(seen?.item, call.now());
      if (existing) throw new TenureError("RECORD_EXISTS", "the record exists", { current: recordOf(existing) });
      return proposeCreate(call, input, await newOwner(call, input, seen));
    },
  });
  reportOwner(call, "created", input.primaryKey, done);
  return { record: writtenRecord(call, done) };
};

export const storeRecord: Rule<"storeRecord"> = async (call, input) => {
  const { primaryKey, additionalKeys: keys = [], ttlMs = call.settings.defaultTtlMs } = input;
  const key = recordKey(primaryKey);
  const done = await commitWrite<RecordItem>(call, {
    table: call.records,
    key,
    decide: async (seen) => {
      const owner = await newOwner(call, input, seen);
      const told = await tellTaken(call, seen?.item, input.from);
      return withLinks(call, { primaryKey, keys, life: renewed(seen?.item, ttlMs), seen }, (now, expiresAt) => {
        const at = { pk: key.pk, now };
        if (seen?.item?.expiresAt !== undefined && !ifLive(seen.item, now))
          return creating(at, input, expiresAt, owner);
        return provided(told ?? needsNoNotice(input.from), replacing(at, input, expiresAt, owner, seen?.item));
      });
    },
  });
  reportOwner(call, "stored", primaryKey, done);
  return { record: writtenRecord(call, done) };
};

/** Kept: only `keep: false` gives a kept record an expiry, and an update that names no `ttlMs` shortens nothing. */
function lifeAfter(call: Call, { keep, ttlMs }: ValidInput<"updateRecord">, item: RecordItem | undefined): Life {
  if (keep) return forGood;
  const lifeMs = ttlMs ?? call.settings.defaultTtlMs;
  // A record that stops being kept needs new links, so a write that has not seen it presumes that it is not.
  return keep === false && item ? lasting(lifeMs) : renewed(item, lifeMs, ttlMs === undefined);
}

export const updateRecord: Rule<"updateRecord"> = async (call, input) => {
  const { primaryKey, additionalKeys: keys } = input;
  const key = recordKey(primaryKey);
  const wakesForOwner = input.idle === false && !input.node;
  const done = await commitWrite<RecordItem>(call, {
    table: call.records,
    key,
    seen: wakesForOwner ? await readRecord(call, primaryKey) : undefined,
    decide: async (seen) => {
      if (input.node) await requireCaller(call, input.node);
      const item = seen && requireRecord(call, seen.item, input);
      const life = lifeAfter(call, input, item);
      const told = await updateCondition(call, input, item, life(call.now()).expiresAt);
      const condition = all(told, wakesForOwner ? hasToken(item?.token) : undefined);
      const proposal = await withLinks(call, { primaryKey, keys, life, seen }, (now, expiresAt) =>
        provided(condition, updating({ pk: key.pk, now }, input, expiresAt, item)),
      );
      return needing(input.expectedRevision, proposal);
    },
  });
  return { record: writtenRecord(call, done) };
};

export const deleteRecord: Rule<"deleteRecord"> = async (call, input) => {
  const isBlind = (input.expectedSequence ?? input.expectedRevision ?? input.node) === undefined;
  const done = await commit<RecordItem, false>(call, {
    table: call.records,
    key: recordKey(input.primaryKey),
    decide: async (seen) => {
      if (input.node) await requireCaller(call, input.node);
      if (seen && isBlind && !ifLive(seen.item, call.now())) return { answer: false };
      if (seen && !isBlind) requireRecord(call, seen.item, input);
      const turn = turnOf(input.node, input.from);
      const told = await tellTaken(call, seen?.item, input.from);
      const condition = told ?? (turn === undefined ? needsNoNotice(input.from) : isInTurn(turn));
      return needing(input.expectedRevision, withoutLinks(call, provided(condition, deleting(call.now(), input))));
    },
  });
  if (!done.applied) return { deleted: false };
  reportOwner(call, "deleted", input.primaryKey, done);
  const freed = runsIn(done.item.freed).map(({ id }) => id);
  await retireRuns(call, input.primaryKey, freed, done.item);
  return { deleted: true, revision: done.item.revision - done.laterWrites };
};
