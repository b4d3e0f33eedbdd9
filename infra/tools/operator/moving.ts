import type { Calls } from "../../../shared/client/core/paging.ts";
import type { NodeInfo, NodeRef } from "../../../shared/client/index.ts";
import { quote } from "../../../shared/contract/errors.ts";
import { limits } from "../../../shared/contract/limits.ts";
import { canTake } from "../../../shared/contract/placement.ts";
import { refOf } from "../../../shared/contract/shapes.ts";
import { chunksOf } from "../../../shared/runtime/concurrency.ts";
import { Failure, noSuchNode } from "./failure.ts";
import { type Asked, type Entry, MoveOrder, type Report } from "./move-order.ts";
import { type Audience, patiently } from "./outcomes.ts";
import { conditionOf, count } from "./words.ts";

const DEFAULT_WAIT_MS = 60_000;

export interface MoveRequest {
  cluster: string;
  /** With none, all of the records of `from`. */
  keys: string[];
  from?: string;
  to: string;
  wait?: number;
  force?: boolean;
}

export interface Moved {
  report: Report;
  total: number;
  summary: string;
  warnings: string[];
}

export async function moveRecords(
  calls: Calls,
  order: MoveRequest,
  audience: Audience,
  onProgress: (text: string) => void,
): Promise<Moved> {
  const { cluster, keys, from, to, wait = DEFAULT_WAIT_MS, force = false } = order;
  const receiver = await requireReceiver(calls, cluster, to);
  const reported = keys.length === 0 && from !== undefined ? await reportedBy(calls, cluster, from) : 0;
  const mover = new MoveOrder(patiently(calls, audience), refOf(receiver));
  const entries = keys.length > 0 ? await mover.read(keys, from) : await mover.listOf(from as string);
  const total = keys.length || entries.length;
  const { transferred, adopted, alreadyThere, failed } = mover.report;
  const moved = (): number => transferred.length + adopted.length + alreadyThere.length;

  const progress = (): void => onProgress(`${moved()} of ${total} moved, ${failed.length} failed`);

  // Every owner is asked before any is waited for, since each hears of it only at its next heartbeat.
  const asked: Asked[] = [];
  const overridden = new Set<string>();
  for (const [owner, owned] of byOwner(entries)) {
    const ownersKeys = await mover.suitable(owner, owned, receiver);
    for (const batch of chunksOf(ownersKeys, limits.batch)) {
      const begun = await mover.begin(owner, batch, force);
      if (begun === "overridden") overridden.add(owner.nodeId);
      if (begun === "asked") asked.push({ owner, left: new Set(batch) });
      else progress();
    }
  }
  await mover.awaitHandOvers(asked, wait, progress);
  const counts = `${transferred.length} transferred, ${adopted.length} adopted, ${alreadyThere.length} already there`;
  const warnings = [...(force ? [] : overridden)].map(
    (nodeId) => `${quote(nodeId)} cannot be asked, so it was overridden, and may go on serving`,
  );
  if (reported > total)
    warnings.push(
      `the index listed ${count(total, "record")}, and the node last reported ${reported}: the index may be behind, so look again`,
    );
  return { report: mover.report, total, summary: `Moved ${moved()} of ${total} to ${quote(to)}: ${counts}.`, warnings };
}

async function reportedBy(calls: Calls, cluster: string, nodeId: string): Promise<number> {
  const { node } = await calls.call("getNode", { cluster, nodeId });
  return node?.state === "alive" ? (node.load?.records ?? 0) : 0;
}

async function requireReceiver(calls: Calls, cluster: string, nodeId: string): Promise<NodeInfo> {
  const { node } = await calls.call("getNode", { cluster, nodeId });
  if (!node) throw noSuchNode(cluster, nodeId);
  if (canTake(node, { kind: "record" })) return node;
  throw new Failure("REFUSED", `${quote(nodeId)} cannot receive records: it is ${conditionOf(node)}`);
}

function byOwner(entries: readonly Entry[]): Iterable<[NodeRef, Entry[]]> {
  const groups = new Map<string, [NodeRef, Entry[]]>();
  for (const entry of entries) {
    const { owner } = entry;
    if (!owner) continue;
    const id = JSON.stringify(refOf(owner));
    const group = groups.get(id) ?? [refOf(owner), []];
    groups.set(id, group);
    group[1].push(entry);
  }
  return groups.values();
}
