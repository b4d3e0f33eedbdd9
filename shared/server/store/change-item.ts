/** A cluster's change log, and the plans for its dead nodes' records. They have a partition of their own, which spares the cluster's. */
import type { Share } from "../../contract/fleet-fields.ts";
import type { NodeInfo } from "../../contract/shapes.ts";
import type { Deadline } from "../../runtime/deadline.ts";
import { digest } from "../../runtime/digest.ts";
import { above, any, atMost, equals, missing, type Write } from "./expression.ts";
import { type Item, type Key, purgeAfter } from "./item.ts";
import type { Table } from "./table.ts";

/** Both sort below a node's key, whatever a cluster is called, and a plan below every change. */
const CHANGE = "c#";
const PLAN = "a#";
/** A node that was only late can resume and fall silent again, and then needs a new plan. */
const PLAN_LIFE_MS = 60_000;

function partitionOf(cluster: string): string {
  return `${CHANGE}${digest(cluster, 22)}`;
}

/** One view ID, and the node that it is about, as it was read after the ID had been drawn. */
export interface ChangeItem extends Item {
  sk: string;
  /** A `NodeInfo` as JSON, or null. */
  node: string;
}

export function changeKey(cluster: string, viewId: number): Required<Key> {
  return { pk: partitionOf(cluster), sk: `${CHANGE}${String(viewId).padStart(16, "0")}` };
}

export function logging(node: NodeInfo | null, now: number): Write<ChangeItem> {
  return { condition: undefined, changes: { node: JSON.stringify(node), ttl: purgeAfter(now) } };
}

export function changesAfter(
  table: Table,
  deadline: Deadline,
  { cluster, viewId, limit }: { cluster: string; viewId: number; limit: number },
): AsyncGenerator<ChangeItem> {
  const { pk, sk } = changeKey(cluster, viewId);
  return table.query<ChangeItem>(deadline, { key: [equals("pk", pk), above("sk", sk)], limit });
}

/** Who takes which of one dead epoch's records. The first to be written stands, so that all the heirs agree. */
export interface PlanItem extends Item {
  shares: (Share & { epoch: number })[];
  until: number;
}

export function planKey(cluster: string, subject: readonly unknown[]): Key {
  return { pk: partitionOf(cluster), sk: `${PLAN}${digest(subject, 22)}` };
}

export function planning(shares: PlanItem["shares"], now: number): Write<PlanItem> {
  return {
    condition: any(missing("until"), atMost("until", now)),
    changes: { shares, until: now + PLAN_LIFE_MS, ttl: purgeAfter(now) },
  };
}
