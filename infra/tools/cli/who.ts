import { Command } from "commander";
import type { NodeRef, Queue } from "../../../shared/client/index.ts";
import { quote } from "../../../shared/contract/errors.ts";
import { Failure } from "../operator/failure.ts";
import { type LeaseMatch, type Match, type RecordMatch, search } from "../operator/search.ts";
import { shareOf } from "../operator/words.ts";
import { moment, relative } from "./durations.ts";
import { list, type Row, table } from "./output.ts";
import { few } from "./records.ts";
import { examples, type Session } from "./session.ts";

const LEASE_TITLES = { lease: "Lease", singleton: "Singleton", lock: "Lock", partition: "Partition" } as const;
const QUEUE_TITLES = { lease: "Queue", semaphore: "Semaphore", readWriteLock: "Read-write lock" } as const;

export function whoCommand(session: Session): Command {
  return new Command("who")
    .description("Show who has a record, a lease, a lock or a singleton, and who is waiting.")
    .argument("<key>", "a primary key, an additional key, a singleton ID, or the name of a lease or a lock")
    .addHelpText("after", examples("tenure who call-1", "tenure who backup --json"))
    .action(async (key: string) => {
      const { cluster } = session;
      const { matches, now } = await search(session.connect(), cluster, key);
      if (matches.length > 0) {
        await session.show({ matches, now }, () =>
          matches.flatMap((match) => ["", ...table(rowsOf(match, now))]).slice(1),
        );
      }
      if (matches.every((match) => "lease" in match && !match.lease))
        throw new Failure(
          "NOT_FOUND",
          `no record has the key ${quote(key)}, and nobody in the cluster ${quote(cluster)} holds it`,
        );
    });
}

function rowsOf(match: Match, now: number): Row[] {
  if ("record" in match) return recordRows(match, now);
  return "queue" in match ? queueRows(match.queue, now) : leaseRows(match, now);
}

function nameOf({ cluster, nodeId, epoch }: NodeRef): string {
  return `${nodeId} (cluster ${cluster}, epoch ${epoch})`;
}

function recordRows({ record, ownerState, history = [] }: RecordMatch, now: number): Row[] {
  const { owner, previousOwner } = record;
  const ownerRows = owner
    ? [
        ["Owner", nameOf(owner)],
        ["State", String(ownerState)],
        ["Since", moment(owner.since, now)],
        ["Token", owner.token],
      ]
    : [["Owner", "no node"]];
  return [
    ["Record", record.primaryKey],
    ...ownerRows,
    ["Before", previousOwner ? nameOf(previousOwner) : "-"],
    ["URIs", list(record.ownerUris)],
    ["Keys", few(record.additionalKeys)],
    ["Expires", record.kept ? "never: it is kept" : moment(record.expiresAt, now)],
    ...history.map(({ at, from, to, why }, index) => [
      index === 0 ? "History" : "",
      `${moment(at, now)} ${why}, from ${from?.nodeId ?? "no node"} to ${to?.nodeId ?? "no node"}`,
    ]),
  ];
}

function leaseRows({ by, name, lease, nodeState, previousHolder, previousNode }: LeaseMatch, now: number): Row[] {
  const rows: Row[] = [
    [LEASE_TITLES[by], by === "singleton" ? name.replace("tenure:singleton:", "") : name],
    ["Holder", lease?.holder ?? "nobody"],
  ];
  if (lease?.node) rows.push(["Node", nameOf(lease.node)], ["State", nodeState ?? "gone"]);
  if (lease) rows.push(["Since", moment(lease.acquiredAt, now)], ["Token", lease.token]);
  rows.push(["Before", previousHolder ?? "-"]);
  if (previousNode) rows.push(["Its node", `${nameOf(previousNode)}, ${nodeState}`]);
  if (lease?.expiresAt) rows.push(["Expires", moment(lease.expiresAt, now)]);
  if (lease?.revokedAt) rows.push(["Revoked", moment(lease.revokedAt, now)]);
  return rows;
}

function queueRows(queue: Queue, now: number): Row[] {
  const rows = queue.tickets.map(({ granted, holder, permits, token, acquiredAt, revokedAt }) => {
    const facts = [shareOf(queue, permits), `token ${token}`, `asked ${relative(acquiredAt, now)}`];
    return [granted ? "Holder" : "Waiter", `${holder} (${list(revokedAt ? [...facts, "revoked"] : facts)})`];
  });
  return [[QUEUE_TITLES[queue.kind], queue.name], ...rows];
}
