/** How the target of an action stands now, for the operator to agree to. */
import { type Calls, collect, pagesOf } from "../../../shared/client/core/paging.ts";
import { quote } from "../../../shared/contract/errors.ts";
import { limits } from "../../../shared/contract/limits.ts";
import { canTake, thingOf } from "../../../shared/contract/placement.ts";
import type { OwnershipRecord } from "../../../shared/contract/shapes.ts";
import { grantsOf } from "../operator/revoking.ts";
import { conditionOf, inNameOrder, loadInWords, sizeInWords } from "../operator/words.ts";
import type { Proposal, Target } from "./protocol.ts";

/** Those that can run all of the records, or failing that those that can run some. */
async function receiversOf(
  calls: Calls,
  cluster: string,
  nodeId: string,
  records: OwnershipRecord[],
): Promise<Proposal["receivers"]> {
  const nodes = await collect(pagesOf(calls, "listNodes", { cluster, limit: limits.maxPage }), (page) => page.nodes);
  const owner = nodes.find((node) => node.nodeId === nodeId);
  const things = records.map((record) => thingOf(record, owner));
  const others = nodes.filter((node) => node !== owner && canTake(node, { kind: "record" }));
  const able = others.filter((node) => things.every((thing) => canTake(node, thing)));
  const offered = able.length > 0 ? able : others.filter((node) => things.some((thing) => canTake(node, thing)));
  return offered
    .sort((a, b) => inNameOrder(a.nodeId, b.nodeId))
    .map((node) => {
      const notes = [`load: ${loadInWords(node)}`, node.cordoned && "cordoned", able.length === 0 && "runs only some"];
      return { nodeId: node.nodeId, note: notes.filter(Boolean).join(", ") };
    });
}

async function ofNode(calls: Calls, { cluster, kind }: Target, nodeId: string): Promise<Proposal> {
  const { node } = await calls.call("getNode", { cluster, nodeId });
  if (!node) return { facts: "There is no such node." };
  const proposal = { facts: `It is ${conditionOf(node)}, as epoch ${node.epoch}.`, basis: node.epoch };
  if (kind !== "move") return proposal;
  const { records } = await calls.call("retrieveRecordsByOwner", { cluster, nodeId, limit: limits.maxPage });
  return { ...proposal, receivers: await receiversOf(calls, cluster, nodeId, records) };
}

async function ofSession(calls: Calls, { kind }: Target, primaryKey: string): Promise<Proposal> {
  const { record } = await calls.call("retrieveRecord", { primaryKey });
  if (!record) return { facts: "It has ended." };
  const { owner, idle, storage } = record;
  const where = idle ? "It is idle" : owner ? `${quote(owner.nodeId)} owns it` : "No node owns it";
  const facts = `${where}, and it has ${sizeInWords(storage?.bytes ?? 0)} of storage.`;
  if (kind !== "move") return { facts, basis: idle ? 0 : (owner?.token ?? 0) };
  if (!owner) return { facts };
  return { facts, basis: owner.token, receivers: await receiversOf(calls, owner.cluster, owner.nodeId, [record]) };
}

/** A lease may have passed to another holder. A ticket is only ever its own. */
async function ofGrant(calls: Calls, target: Target & { kind: "revoke" }): Promise<Proposal> {
  const { lease, tickets } = await grantsOf(calls, target);
  const ticket = tickets.find(({ token }) => token === target.token);
  const grant = target.of === "lease" ? lease : ticket;
  if (!grant) return { facts: target.of === "lease" ? "Nobody holds it." : "That place has been given up." };
  const has = grant === lease || ticket?.granted ? "holds it" : "is waiting for it";
  return { facts: `${quote(grant.holder)} ${has}, with token ${grant.token}.`, basis: grant.token };
}

export function propose(calls: Calls, target: Target): Promise<Proposal> {
  if (target.kind === "revoke") return ofGrant(calls, target);
  if ("key" in target && target.key !== undefined) return ofSession(calls, target, target.key);
  return ofNode(calls, target, (target as { nodeId: string }).nodeId);
}
