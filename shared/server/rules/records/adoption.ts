/** Claiming and adopting. Fence first: a record is taken only from an epoch that is dead for good. */
import type { ValidInput } from "../../../contract/operations.ts";
import { type AdoptionOutcome, isSameNode, type NodeRef, type OwnershipRecord } from "../../../contract/shapes.ts";
import type { NodeItem } from "../../store/node-item.ts";
import { ifLive, type LiveRecordItem, type RecordItem, recordKey, recordOf } from "../../store/record-item.ts";
import { runBatch } from "../batch.ts";
import type { Call, Rule } from "../call.ts";
import { commit, type Decision, type Seen } from "../commit.ts";
import { fenceIfOverdue, requireCaller } from "../nodes/liveness.ts";
import { readRecord } from "./lookups.ts";
import { asOwner, isAsExpected, proposeCreate, proposeHandOver, reportOwner, writtenRecord } from "./ownership.ts";
import { mustTell, newSubject, subjectOf, tellGiven } from "./telling.ts";

type Adoption = ValidInput<"tryAdoptRecord">;
type Obstacle = Exclude<AdoptionOutcome, "RECORD_DOES_NOT_EXIST" | "RACE_WON_BY_THIS_NODE">;

interface Verdict<Outcome, Record = OwnershipRecord> {
  outcome: Outcome;
  owned: boolean;
  record: Record;
}

/** One call's tries at one record. It remembers the owner as first read. */
class Adopter {
  private firstOwner: NodeRef | undefined;

  constructor(
    private readonly call: Call,
    private readonly adoption: Adoption,
  ) {}

  async decide(item: LiveRecordItem, caller: NodeItem): Promise<Decision<RecordItem, Verdict<Obstacle>>> {
    const outcome = await this.obstacle(item, caller);
    if (outcome)
      return { answer: { outcome, owned: outcome === "ALREADY_OWNED_BY_THIS_NODE", record: recordOf(item) } };
    await tellGiven(this.call, caller, this.adoption.from, [subjectOf(item)]);
    return proposeHandOver(this.call, this.adoption, item, {
      ...asOwner(this.call, caller, this.adoption),
      why: "adopted",
    });
  }

  private async obstacle(item: LiveRecordItem, caller: NodeItem): Promise<Obstacle | undefined> {
    const { node, viewId } = this.adoption;
    const { owner } = item;
    if (!owner) return "RECORD_NOT_APPROPRIATE";
    if (owner.cluster !== node.cluster) return "RECORD_NOT_SAME_CLUSTER";
    if (isSameNode(owner, node)) return "ALREADY_OWNED_BY_THIS_NODE";
    // Losing to the dead owner's own late write is no lost race: nobody else has won, so the adoption goes on.
    this.firstOwner ??= owner;
    if (!isSameNode(owner, this.firstOwner)) return "RACE_WON_BY_OTHER_NODE";
    if (await fenceIfOverdue(this.call, owner, caller)) return "ALREADY_OWNED_BY_OTHER_NODE";
    if (viewId !== undefined && (item.viewId ?? 0) > viewId) return "RECORD_VIEW_ID_NEWER";
    return isAsExpected(item, this.adoption) ? undefined : "RACE_WON_BY_OTHER_NODE";
  }
}

function declined<Answer extends Verdict<string, unknown>>(call: Call, primaryKey: string, answer: Answer): Answer {
  if (answer.outcome === "RACE_WON_BY_OTHER_NODE") call.report({ event: "race lost", primaryKey });
  return answer;
}

type Adopted = Verdict<AdoptionOutcome, OwnershipRecord | null>;

async function adopt(call: Call, adoption: Adoption, first: Seen<RecordItem>): Promise<Adopted> {
  const adopter = new Adopter(call, adoption);
  const done = await commit<RecordItem, Adopted>(call, {
    table: call.records,
    key: recordKey(adoption.primaryKey),
    seen: first,
    decide: async (seen) => {
      const caller = await requireCaller(call, adoption.node);
      const item = ifLive(seen?.item, call.now());
      if (item) return adopter.decide(item, caller);
      return { answer: { outcome: "RECORD_DOES_NOT_EXIST", owned: false, record: null } };
    },
  });
  if (!done.applied) return declined(call, adoption.primaryKey, done.answer);
  reportOwner(call, "adopted", adoption.primaryKey, done);
  return { outcome: "RACE_WON_BY_THIS_NODE", owned: true, record: writtenRecord(call, done) };
}

export const tryAdoptRecord: Rule<"tryAdoptRecord"> = async (call, adoption) =>
  adopt(call, adoption, await readRecord(call, adoption.primaryKey));

/** One notice for a whole batch that is adopted on a node's behalf. */
async function tellOfAdoptions(
  call: Call,
  { node, from }: ValidInput<"tryAdoptRecords">,
  items: RecordItem[],
): Promise<void> {
  const caller = await requireCaller(call, node);
  if (!mustTell(caller, from)) return;
  const subjects = [];
  for (const item of items) {
    const isOrphan = item.owner?.cluster === node.cluster && !(await fenceIfOverdue(call, item.owner, caller));
    if (isOrphan) subjects.push(subjectOf(item));
  }
  await tellGiven(call, caller, from, subjects);
}

export const tryAdoptRecords: Rule<"tryAdoptRecords"> = async (call, input) => {
  const { primaryKeys, node, viewId, from } = input;
  if (primaryKeys.length === 0) await requireCaller(call, node);
  const results = await runBatch(call, primaryKeys, {
    prepare: (items) => tellOfAdoptions(call, input, items),
    run: (primaryKey, seen) => adopt(call, { primaryKey, node, viewId, from }, seen),
  });
  return { results };
};

export const claimRecord: Rule<"claimRecord"> = async (call, claim) => {
  const { primaryKey, node, viewId, from } = claim;
  const adopter = new Adopter(call, { primaryKey, node, viewId, from });
  const done = await commit<RecordItem, Verdict<Obstacle>>(call, {
    table: call.records,
    key: recordKey(primaryKey),
    seen: await readRecord(call, primaryKey),
    decide: async (seen) => {
      const caller = await requireCaller(call, node);
      const item = ifLive(seen?.item, call.now());
      if (item) return adopter.decide(item, caller);
      await tellGiven(call, caller, from, [newSubject(call, primaryKey, seen?.item)]);
      return proposeCreate(call, claim, asOwner(call, caller, claim));
    },
  });
  if (!done.applied) return declined(call, primaryKey, done.answer);
  const wasAdopted = Boolean(done.item.previous);
  reportOwner(call, wasAdopted ? "adopted" : "created", primaryKey, done);
  return { outcome: wasAdopted ? "RACE_WON_BY_THIS_NODE" : "CREATED", owned: true, record: writtenRecord(call, done) };
};
