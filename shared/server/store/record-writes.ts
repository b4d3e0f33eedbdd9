/** The conditional writes to a record's item. Its additional keys are in `links.ts`. */
import type { Content, Expected, Sender } from "../../contract/fields.ts";
import { NEVER } from "../../contract/limits.ts";
import { isSameNode, type NodeRef, type OwnerChange, refOf } from "../../contract/shapes.ts";
import {
  above,
  all,
  any,
  atMost,
  type Changes,
  type Condition,
  equals,
  missing,
  not,
  plus,
  REMOVE,
  storedOr,
  together,
  type Write,
} from "./expression.ts";
import { formats, purgeAfter } from "./item.ts";
import { keptEntry } from "./kept-index.ts";
import { noNameEntry } from "./name-index.ts";
import { noChanges, notingChange, notingDisplaced } from "./owner-changes.ts";
import { noOwnerEntry, ownerEntry } from "./owner-index.ts";
import { flatAttributes, primaryKeyOf, type RecordItem } from "./record-item.ts";
import { hasRevision, nextRevision } from "./revision.ts";
import { hasNoExpiredStorage, listingTimers, noStorage } from "./storage-writes.ts";

type RecordWrite = Write<RecordItem>;

/** A node that is about to own a record. */
export interface NewOwner {
  node: NodeRef;
  uris: string[];
  viewId: number;
  turn?: number;
}

export interface Moment {
  pk: string;
  now: number;
}

export type Conditions = Expected & { node?: NodeRef };

function isLive(now: number): Condition {
  return above("expiresAt", now);
}

function hasSequence(sequence: number | undefined): Condition {
  return sequence === undefined ? undefined : equals("sequence", sequence);
}

function isOwnedBy(node: NodeRef | undefined): Condition {
  return (
    node &&
    all(equals("owner.epoch", node.epoch), equals("owner.nodeId", node.nodeId), equals("owner.cluster", node.cluster))
  );
}

export function hasToken(token: number | undefined): Condition {
  return token === undefined ? undefined : equals("token", token);
}

/** The turn of a write that `node` makes itself. */
export function turnOf(node: NodeRef | undefined, from: Sender | undefined): number | undefined {
  return node && isSameNode(from, node) ? from?.turn : undefined;
}

/**
 * That a write may go ahead with no notice: the owner never held the record, or is the sender and has not written
 * since, or would have lost the record by `endsAt` anyway.
 */
export function needsNoNotice(from: Sender | undefined, endsAt?: number): Condition {
  const isLatest = from?.turn === undefined ? undefined : atMost("owner.turn", from.turn);
  const endsSooner = endsAt === undefined ? undefined : all(not(isOwnedBy(from)), atMost("expiresAt", endsAt));
  return any(missing("owner.turn"), all(isOwnedBy(from), isLatest), endsSooner);
}

/** The same, in fewer clauses, for a write whose other conditions show that the sender is the owner. */
export function isInTurn(turn: number): Condition {
  return not(above("owner.turn", turn));
}

function ownerAt(node: NodeRef, turn: number | undefined): RecordItem["owner"] {
  return turn === undefined ? refOf(node) : { ...refOf(node), turn };
}

function isLiveAndMeets(now: number, { node, expectedSequence, expectedRevision }: Conditions): Condition {
  return all(isLive(now), isOwnedBy(node), hasSequence(expectedSequence), hasRevision(expectedRevision));
}

function expiring(at: Moment, expiresAt: number | undefined): Changes<RecordItem> {
  if (expiresAt === NEVER) return { expiresAt, ttl: REMOVE, ...keptEntry(primaryKeyOf(at)) };
  return expiresAt === undefined ? {} : { expiresAt, ttl: purgeAfter(expiresAt), ...noNameEntry };
}

/** An older function would give a kept record an expiry, wake an idle one without listing it again, and give storage to a new one. */
function formatFor(expiresAt: number | undefined, idle: boolean | undefined): Changes<RecordItem> {
  if (expiresAt === NEVER || idle) return { v: formats.session };
  return { v: storedOr(idle === undefined ? "v" : "leastV", formats.plain) };
}

/** An idle record has nothing to fail over, so it is not listed under its owner. */
function listing(pk: string, owner: NodeRef | undefined, idle: boolean): Changes<RecordItem> {
  return owner && !idle ? ownerEntry("record", pk, owner) : noOwnerEntry;
}

/** That the record would not be shortened by ending at `endsAt`. */
export function endsBy(endsAt: number): Condition {
  return not(above("expiresAt", endsAt));
}

export function hasExpiry(expiresAt: number): Condition {
  return equals("expiresAt", expiresAt);
}

function ownedBy({ pk, now }: Moment, { node, viewId, turn }: NewOwner, idle: boolean = false): Changes<RecordItem> {
  return {
    token: nextRevision(now),
    owner: ownerAt(node, turn),
    viewId,
    since: now,
    ...listing(pk, node, idle),
  };
}

const unowned: Changes<RecordItem> = { owner: REMOVE, token: REMOVE, viewId: REMOVE, since: REMOVE, ...noOwnerEntry };

function revised(now: number): Changes<RecordItem> {
  return { revision: nextRevision(now), updatedAt: now };
}

function wholeRecord(at: Moment, content: Content, expiresAt: number, owner?: NewOwner): Changes<RecordItem> {
  return {
    ...(owner ? ownedBy(at, owner) : unowned),
    previous: REMOVE,
    idle: REMOVE,
    uris: content.ownerUris ?? owner?.uris ?? [],
    attrs: flatAttributes(content.attributes ?? {}),
    ...expiring(at, expiresAt),
    ...formatFor(expiresAt, false),
    ...revised(at.now),
  };
}

/** One owner: of racing creates, only the first finds nothing live. */
export function creating(at: Moment, content: Content, expiresAt: number, owner?: NewOwner): RecordWrite {
  return {
    condition: not(isLive(at.now)),
    changes: {
      ...wholeRecord(at, content, expiresAt, owner),
      ...noChanges,
      ...noStorage,
      freed: REMOVE,
      v: expiresAt === NEVER ? formats.session : formats.plain,
      sequence: content.sequence ?? 1,
    },
  };
}

/** Expired is absent: an expired record's sequence must not be carried on, so that one case is left to `creating`. */
export function replacing(
  at: Moment,
  content: Content,
  expiresAt: number,
  owner?: NewOwner,
  seen?: RecordItem,
): RecordWrite {
  return together(listingTimers(at, seen, owner?.node.cluster, false), {
    condition: content.sequence === undefined ? any(isLive(at.now), missing("sequence")) : hasNoExpiredStorage(at.now),
    changes: {
      ...(seen?.owner ? notingChange(seen, at.now, owner?.node, "overridden") : notingDisplaced(at.now)),
      ...wholeRecord(at, content, expiresAt, owner),
      sequence: content.sequence ?? plus(storedOr("sequence", 0), 1),
    },
  });
}

/** An owner that writes a record is using it, unless it says otherwise. With no `node`, waking it needs the item. */
export function updating(
  at: Moment,
  update: Content & Conditions & { from?: Sender; idle?: boolean },
  expiresAt: number,
  seen: RecordItem | undefined,
): RecordWrite {
  const { pk, now } = at;
  const { node, idle = node && false } = update;
  const owner = node ?? seen?.owner;
  const turn = turnOf(node, update.from);
  const write: RecordWrite = {
    condition: isLiveAndMeets(now, update),
    changes: {
      owner: node && turn !== undefined ? ownerAt(node, turn) : undefined,
      idle: idle === false ? REMOVE : idle,
      ...(idle !== undefined && listing(pk, owner, idle)),
      ...formatFor(expiresAt, idle),
      uris: update.ownerUris,
      attrs: update.attributes && flatAttributes(update.attributes),
      sequence: update.sequence ?? plus(storedOr("sequence", 0), 1),
      ...expiring(at, expiresAt),
      ...revised(now),
    },
  };
  return idle ? together(write, listingTimers(at, seen, owner?.cluster, true)) : write;
}

/** Kept: for a session's first commit. The rest of the record stays as it is. */
export function keeping(at: Moment, token: number): RecordWrite {
  return {
    condition: all(isLive(at.now), hasToken(token)),
    changes: { ...expiring(at, NEVER), v: formats.session, ...revised(at.now) },
  };
}

/** For an idle record. Its owner stays, and whatever was sent under the old token can no longer be stored. */
export function renewingToken({ now }: Moment, revision: number): RecordWrite {
  return {
    condition: isLiveAndMeets(now, { expectedRevision: revision }),
    changes: { token: nextRevision(now), revision: nextRevision(now) },
  };
}

/** One owner: an adoption or a transfer is a compare-and-set on the revision that it was decided from. */
export function handingOver(
  at: Moment,
  item: RecordItem,
  owner: NewOwner & { why: OwnerChange["why"] },
  expiresAt?: number,
): RecordWrite {
  const { revision } = item;
  const isIdle = item.idle === true && owner.why !== "woken";
  const write: RecordWrite = {
    condition: isLiveAndMeets(at.now, { expectedRevision: revision }),
    changes: {
      previous: storedOr("owner", null),
      ...notingChange(item, at.now, owner.node, owner.why),
      ...ownedBy(at, owner, isIdle),
      ...formatFor(expiresAt ?? item.expiresAt, isIdle),
      idle: isIdle || REMOVE,
      uris: owner.uris,
      sequence: plus(storedOr("sequence", 0), 1),
      ...expiring(at, expiresAt),
      ...revised(at.now),
    },
  };
  return owner.why === "woken" ? together(write, listingTimers(at, item, owner.node.cluster, false)) : write;
}

/** Rising tokens: the tombstone carries the revision on, and the history with it. */
export function deleting(now: number, conditions: Conditions): RecordWrite {
  return {
    condition: isLiveAndMeets(now, conditions),
    changes: {
      previous: storedOr("owner", null),
      freed: storedOr("runs", ""),
      ...noStorage,
      ...noNameEntry,
      ...unowned,
      ...noChanges,
      idle: REMOVE,
      sequence: REMOVE,
      uris: REMOVE,
      attrs: REMOVE,
      updatedAt: REMOVE,
      expiresAt: REMOVE,
      ttl: purgeAfter(now),
      revision: nextRevision(now),
    },
  };
}
