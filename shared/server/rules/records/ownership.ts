/** What the rules that write records have in common. */
import { TenureError } from "../../../contract/errors.ts";
import type { Content, Expected, Sender } from "../../../contract/fields.ts";
import { isSameNode, type OwnerChange, type OwnershipRecord } from "../../../contract/shapes.ts";
import { type NodeItem, nodeRefOf } from "../../store/node-item.ts";
import {
  ifLive,
  type LiveRecordItem,
  liveRecordOf,
  type RecordItem,
  recordKey,
  recordOf,
} from "../../store/record-item.ts";
import { type Conditions, creating, handingOver, type NewOwner, turnOf } from "../../store/record-writes.ts";
import type { Call } from "../call.ts";
import { type Applied, needing, type Proposal, superseded } from "../commit.ts";
import type { ServiceEvent } from "../events.ts";
import { describeNode } from "../nodes/liveness.ts";
import { forGood, lasting, renewed } from "./life.ts";
import { withLinks } from "./linking.ts";

type How = Extract<ServiceEvent, { event: "owner changed" }>["how"];

export function asOwner(
  call: Call,
  item: NodeItem,
  { viewId = 0, from }: { viewId?: number; from?: Sender } = {},
): NewOwner {
  const node = nodeRefOf(item);
  const latest = Math.max(viewId, node.epoch, call.memory.latestView(node.cluster));
  return { node, uris: item.uris, viewId: latest, turn: turnOf(node, from) };
}

export function isAsExpected(item: LiveRecordItem, { expectedSequence, expectedRevision }: Expected): boolean {
  return (expectedSequence ?? item.sequence) === item.sequence && (expectedRevision ?? item.revision) === item.revision;
}

/** The live record, or else the first refusal that applies. */
export function requireRecord(call: Call, stored: RecordItem | undefined, conditions: Conditions): LiveRecordItem {
  const item = ifLive(stored, call.now());
  if (!item) throw new TenureError("RECORD_NOT_FOUND", "the record is absent or has expired");
  if (conditions.node && !isSameNode(item.owner, conditions.node)) {
    const owner = item.owner ? describeNode(item.owner) : "nobody";
    throw new TenureError("NOT_OWNER", `the record is owned by ${owner}`, { current: recordOf(item) });
  }
  if (!isAsExpected(item, conditions)) {
    const message = `the record has sequence ${item.sequence} and revision ${item.revision}, not what was expected`;
    throw new TenureError("SEQUENCE_MISMATCH", message, { current: recordOf(item) });
  }
  return item;
}

export function proposeCreate(
  call: Call,
  input: Content & { primaryKey: string; keep?: boolean },
  owner: NewOwner | undefined,
): Promise<Proposal<RecordItem>> {
  const { primaryKey, additionalKeys: keys = [], ttlMs = call.settings.defaultTtlMs } = input;
  const { pk } = recordKey(primaryKey);
  const life = input.keep ? forGood : lasting(ttlMs);
  return withLinks(call, { primaryKey, keys, life, seen: { item: undefined } }, (now, expiresAt) =>
    creating({ pk, now }, input, expiresAt, owner),
  );
}

export async function proposeHandOver(
  call: Call,
  { primaryKey, ttlMs }: { primaryKey: string; ttlMs?: number },
  item: LiveRecordItem,
  owner: NewOwner & { why: OwnerChange["why"] },
): Promise<Proposal<RecordItem>> {
  const { pk, revision } = item;
  if (ttlMs === undefined) return needing(revision, { write: handingOver({ pk, now: call.now() }, item, owner) });
  const life = renewed(item, ttlMs);
  const proposal = await withLinks(call, { primaryKey, keys: undefined, life, seen: { item } }, (now, expiresAt) =>
    handingOver({ pk, now }, item, owner, expiresAt),
  );
  return needing(revision, proposal);
}

/** The record that a request wrote, which only the latest write to a key can still show. */
export function writtenRecord(call: Call, { item, laterWrites }: Applied<RecordItem>): OwnershipRecord {
  if (laterWrites > 0) throw superseded(liveRecordOf(item, call.now()));
  return recordOf(item);
}

export function reportOwner(call: Call, how: How, primaryKey: string, done: Applied<RecordItem>): void {
  if (!done.byThisCall || done.laterWrites > 0) return;
  const { previous, owner: to, revision } = done.item;
  const from = previous ?? undefined;
  if (from || to || how === "stored") call.report({ event: "owner changed", how, primaryKey, from, to, revision });
}
