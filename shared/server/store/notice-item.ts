/** A notice as it is stored: a reason for one epoch of a node to look at some items. */
import { DAY_MS } from "../../contract/limits.ts";
import type { NodeRef } from "../../contract/shapes.ts";
import type { Deadline } from "../../runtime/deadline.ts";
import { digest } from "../../runtime/digest.ts";
import { above, equals, type Write } from "./expression.ts";
import type { Item, Key } from "./item.ts";
import type { OwnedKind } from "./owner-index.ts";
import type { Table } from "./table.ts";

/** Sorts below a node's key, so that no listing of nodes meets a notice, whatever its cluster is called. */
const PREFIX = "i#";
/** The change that a notice tells of lands within 15 minutes, and two functions' clocks differ by 20 at most. */
const CAN_LAND_MS = 40 * 60_000;
/** As long as a silent node is kept, since it could resume. */
const KEPT_MS = 8 * DAY_MS;

/** An item as it was before the change. The change has been made, or overtaken, once either number is different. */
export interface Subject {
  key: string;
  /** Left out if the item had no owner. */
  token?: number;
  /** Given for a change that may leave the token as it is. */
  revision?: number;
  /** The node is the receiver, so the token was never its own. */
  isGift?: true;
}

export interface Notice {
  kind: OwnedKind;
  subjects: Subject[];
  /** Makes it a request to hand the records over, and not news of a change. */
  toNodeId?: string;
}

export interface NoticeItem extends Item, Notice {
  sk: string;
  /** After this, the change can no longer land. */
  until: number;
}

/** Each epoch's notices have a partition of their own, which spares the cluster's. */
export function noticeKey({ cluster, nodeId, epoch }: NodeRef, id: string): Key {
  return { pk: `${PREFIX}${digest([cluster, nodeId, epoch], 22)}`, sk: `${PREFIX}${id}` };
}

export function noticeIdOf(item: NoticeItem): string {
  return item.sk.slice(PREFIX.length);
}

export function posting({ kind, subjects, toNodeId }: Notice, now: number): Write<NoticeItem> {
  const until = now + CAN_LAND_MS;
  // The table takes no `undefined` inside a list.
  const stored: Subject[] = JSON.parse(JSON.stringify(subjects));
  return {
    condition: undefined,
    changes: { kind, subjects: stored, toNodeId, until, ttl: Math.ceil((until + KEPT_MS) / 1000) },
  };
}

export function noticesOf(
  table: Table,
  deadline: Deadline,
  { node, after = "", limit }: { node: NodeRef; after?: string; limit: number },
): AsyncGenerator<NoticeItem> {
  const { pk, sk = "" } = noticeKey(node, after);
  return table.query<NoticeItem>(deadline, { key: [equals("pk", pk), above("sk", sk)], limit });
}
