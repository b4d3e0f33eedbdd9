/** Told: a notice is written before the change that it tells of, so that no crash between the two can lose it. */
import { TenureError } from "../../../contract/errors.ts";
import type { Sender } from "../../../contract/fields.ts";
import { isSameNode, type NodeRef } from "../../../contract/shapes.ts";
import type { Condition } from "../../store/expression.ts";
import { listens, type NodeItem, nodeKey, nodeRefOf } from "../../store/node-item.ts";
import { countingNotice } from "../../store/node-writes.ts";
import { type Notice, noticeKey, posting, type Subject } from "../../store/notice-item.ts";
import { ifLive, primaryKeyOf, type RecordItem, recordOf } from "../../store/record-item.ts";
import { hasToken } from "../../store/record-writes.ts";
import type { Call } from "../call.ts";
import { writeSurely } from "../commit.ts";
import { nodeFenced } from "../nodes/liveness.ts";

/** Tells of each subject once in a call, however often its write is decided again. False if the node is dead. */
export async function tell(call: Call, node: NodeRef, notice: Notice): Promise<boolean> {
  if (call.memory.isDead(node)) return false;
  const subjects: Subject[] = [];
  // A microtask later, by when every subject that is new has joined.
  const posted = Promise.resolve().then(async () => {
    if (subjects.length === 0) return true;
    const key = noticeKey(node, call.runtime.randomId());
    await writeSurely(call.heartbeats, call.deadline, key, posting({ ...notice, subjects }, call.now()));
    return (await writeSurely(call.heartbeats, call.deadline, nodeKey(node), countingNotice(node.epoch))) !== undefined;
  });
  const told = notice.subjects.map((subject) =>
    call.once(JSON.stringify([node.nodeId, node.epoch, subject]), () => {
      subjects.push(subject);
      return posted;
    }),
  );
  return !(await Promise.all(told)).includes(false);
}

export function subjectOf(item: RecordItem): Subject {
  return { key: primaryKeyOf(item), token: item.token };
}

/** A node that makes the call itself learns the result from the reply. */
export function mustTell(receiver: NodeItem, from: Sender | undefined): boolean {
  return listens(receiver) && !isSameNode(from, nodeRefOf(receiver));
}

export async function tellGiven(
  call: Call,
  receiver: NodeItem,
  from: Sender | undefined,
  subjects: Subject[],
): Promise<void> {
  const gifts = subjects.map((subject): Subject => ({ ...subject, isGift: true }));
  const node = nodeRefOf(receiver);
  // Nothing stranded: a node that has left may have been found to have nothing, for good.
  if (mustTell(receiver, from) && !(await tell(call, node, { kind: "record", subjects: gifts })))
    throw nodeFenced(node);
}

/** A record that is about to be written whole, and may not exist yet. */
export function newSubject(call: Call, key: string, item: RecordItem | undefined): Subject {
  const token = ifLive(item, call.now())?.token;
  return token === undefined ? { key, revision: item?.revision ?? 0 } : { key, token };
}

/** Whether the record's owner has held it, and so must hear of another's write that ends or shortens that. */
export function isOverride({ owner }: RecordItem, from: Sender | undefined): boolean {
  return owner?.turn !== undefined && !isSameNode(from, owner);
}

/** No overlap: a write that its node gave up on must not land on a hold that the node has begun since. */
export function requireInTurn(item: RecordItem, from: Sender | undefined): void {
  if (from?.turn === undefined || !isSameNode(item.owner, from) || (item.owner?.turn ?? 0) <= from.turn) return;
  throw new TenureError("NOT_OWNER", "a later write of this node's has overtaken this one", {
    current: recordOf(item),
  });
}

/**
 * Clears the way for a write that ends an ownership. If that is an override, it tells the owner, and resolves to the
 * condition that the ownership is still the one that it told of.
 */
export async function tellTaken(
  call: Call,
  stored: RecordItem | undefined,
  from: Sender | undefined,
): Promise<Condition> {
  const item = ifLive(stored, call.now());
  if (!item?.owner) return undefined;
  requireInTurn(item, from);
  if (!isOverride(item, from)) return undefined;
  await tell(call, item.owner, { kind: "record", subjects: [subjectOf(item)] });
  return hasToken(item.token);
}
