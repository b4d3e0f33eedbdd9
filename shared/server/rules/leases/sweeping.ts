/** What a silent or dead node's watchers and heirs ask of the service. None of it decides who owns anything. */
import { type Share, SLICES } from "../../../contract/fleet-fields.ts";
import { LATEST_LANDING_MS } from "../../../contract/limits.ts";
import type { ValidInput } from "../../../contract/operations.ts";
import { place } from "../../../contract/placement.ts";
import type { NodeInfo, NodeRef } from "../../../contract/shapes.ts";
import { departureOf } from "../../../contract/standing.ts";
import { mapConcurrently } from "../../../runtime/concurrency.ts";
import { type PlanItem, planKey, planning } from "../../store/change-item.ts";
import { expiring, isInTerm, type LeaseItem } from "../../store/lease-item.ts";
import { nodeInfoOf, nodeKey } from "../../store/node-item.ts";
import { markingSwept } from "../../store/node-writes.ts";
import { hitsByOwner } from "../../store/owner-index.ts";
import type { Call, Rule } from "../call.ts";
import { writeSurely } from "../commit.ts";
import { fenceIfOverdue, readNode, requireCaller } from "../nodes/liveness.ts";
import { readNodes } from "../nodes/node-listing.ts";
import { announce } from "../nodes/view.ts";
import { lookUp } from "../records/lookups.ts";

const LEASES_PER_PAGE = 500;
const CONCURRENT_WRITES = 16;

function sharesOf(heirs: NodeInfo[], records: number | undefined): PlanItem["shares"] {
  // A node that gave no load is taken to have had as much as the others.
  const amount = records || heirs.reduce((sum, { load }) => sum + (load?.records ?? 0), 0) / heirs.length || 1;
  let given = 0;
  return place({ kind: "record" }, heirs, { amount })
    .filter(({ share }) => share > 0)
    .map(({ node, share }) => {
      const from = Math.round((SLICES * given) / amount);
      given += share;
      return { epoch: node.epoch, from, to: Math.round((SLICES * given) / amount) };
    });
}

async function shareOf(call: Call, input: ValidInput<"sweepNode">, dead: NodeInfo, heirs: string[]): Promise<Share> {
  const { heartbeats, deadline } = call;
  const { maxEpoch } = departureOf(dead);
  const key = planKey(dead.cluster, [dead.nodeId, maxEpoch, input.kind]);
  let plan = await heartbeats.get<PlanItem>(deadline, key);
  if (!plan || plan.until <= call.now()) {
    const items = await readNodes(call, dead.cluster, [...new Set(heirs)]);
    const nodes = items.map((item) => nodeInfoOf(item, call.now()));
    const shares = sharesOf(nodes, maxEpoch === dead.epoch ? dead.load?.records : undefined);
    plan =
      (await writeSurely(heartbeats, deadline, key, planning(shares, call.now()))) ??
      (await heartbeats.get<PlanItem>(deadline, key));
  }
  const { from = 0, to = 0 } = plan?.shares.find(({ epoch }) => epoch === input.node.epoch) ?? {};
  return { from, to };
}

/** Gives a TTL to the leases of dead epochs. False if some are left, because a term is running or time is short. */
async function expireLeases(call: Call, { cluster, nodeId, epoch: maxEpoch }: NodeRef): Promise<boolean> {
  let isDone = true;
  let cursor: string | undefined;
  do {
    const page = await lookUp<LeaseItem, LeaseItem>(
      call,
      { limit: LEASES_PER_PAGE, cursor },
      {
        scope: [],
        rows: (after, limit) =>
          hitsByOwner(call.records, call.deadline, { kind: "lease", cluster, nodeId, maxEpoch, after, limit }),
        check: (item) =>
          item.ttl === undefined && item.node?.nodeId === nodeId && item.node.epoch <= maxEpoch ? item : undefined,
      },
    );
    await mapConcurrently(page.entries, CONCURRENT_WRITES, async (item) => {
      if (isInTerm(item, call.now())) isDone = false;
      else await writeSurely(call.records, call.deadline, { pk: item.pk }, expiring(call.now(), item.revision));
    });
    ({ cursor } = page);
  } while (cursor !== undefined && call.deadline.remainingMs > call.deadline.totalMs / 2);
  return isDone && cursor === undefined;
}

/** A node that is only late keeps its chance to resume for a long time, unless somebody wants what it has. */
async function tidy(call: Call, { node, cleanAsOf }: ValidInput<"sweepNode">, dead: NodeInfo): Promise<NodeInfo> {
  const { maxEpoch, since } = departureOf(dead);
  const isLate = dead.state === "late";
  if (isLate && call.now() - since > LATEST_LANDING_MS)
    await fenceIfOverdue(call, dead, await requireCaller(call, node));
  else if ((isLate || (await expireLeases(call, { ...dead, epoch: maxEpoch }))) && cleanAsOf === since)
    await writeSurely(call.heartbeats, call.deadline, nodeKey(dead), markingSwept(dead.epoch, since, call.now()));
  const item = await readNode(call, dead);
  return item ? nodeInfoOf(item, call.now()) : dead;
}

export const sweepNode: Rule<"sweepNode"> = async (call, input) => {
  const name = { cluster: input.node.cluster, nodeId: input.nodeId };
  const item = await readNode(call, name);
  if (!item) return { node: null };
  const node = nodeInfoOf(item, call.now());
  if (input.step === "announce") await announce(call, name);
  if (input.step === "share") return { node, share: await shareOf(call, input, node, input.heirs) };
  return { node: input.step === "tidy" ? await tidy(call, input, node) : node };
};
