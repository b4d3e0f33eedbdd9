import { Command, InvalidArgumentError } from "commander";
import ms from "ms";
import type { Lease, Result } from "../../../shared/client/index.ts";
import { reservedName } from "../../../shared/client/locks/names.ts";
import { hasCode, quote } from "../../../shared/contract/errors.ts";
import { Failure } from "../operator/failure.ts";
import { type Holding, holdingsOf, listHoldings } from "../operator/holdings.ts";
import { endsWithin, grantsIn, revoke } from "../operator/revoking.ts";
import { shareOf } from "../operator/words.ts";
import { duration, relative } from "./durations.ts";
import { type Row, table } from "./output.ts";
import { examples, type Session } from "./session.ts";

const HEADINGS = ["NAME", "KIND", "HOLDER", "TOKEN", "SINCE", "KEPT", "WAITING"];

function rowOf(lease: Lease, kind: string, waiting: number, now: number): Row {
  const until = lease.expiresAt === null ? `by node ${lease.node?.nodeId}` : `ends ${relative(lease.expiresAt, now)}`;
  const kept = lease.revokedAt === undefined ? until : `revoked, ${until}`;
  return [lease.name, kind, lease.holder, lease.token, relative(lease.acquiredAt, now), kept, waiting || "-"];
}

function rowsOf({ name, kind, holders, waiters, queue }: Holding, now: number): Row[] {
  if (holders.length === 0) return [[name, kind, "-", "-", "-", "-", waiters.length]];
  return holders.map((each) => rowOf(each, queue ? shareOf(queue, each.permits ?? 1) : kind, waiters.length, now));
}

export function leasesCommand(session: Session): Command {
  return new Command("leases")
    .description("List the cluster's held leases, locks and permits.")
    .argument("[prefix]", "only the names that begin with this")
    .option("--node <id>", "only the leases that are bound to this node")
    .addHelpText("after", examples("tenure leases", "tenure leases tenure:singleton:", "tenure leases --node edge-1"))
    .action(async (prefix: string | undefined, { node: nodeId }: { node?: string }) => {
      const { cluster } = session;
      const { leases, queues, now } = await listHoldings(session.connect(), { cluster, prefix, nodeId });
      const rows = holdingsOf({ leases, queues }).flatMap((holding) => rowsOf(holding, now));
      const where = `in the cluster ${quote(cluster)}${prefix ? ` that begins with ${quote(prefix)}` : ""}`;
      await session.show({ leases, queues, now }, () =>
        rows.length === 0 ? [`Nothing is held ${where}.`] : table([HEADINGS, ...rows]),
      );
    });
}

function tokenOf(text: string): number {
  if (/^\d{1,16}$/.test(text) && Number.isSafeInteger(Number(text))) return Number(text);
  throw new InvalidArgumentError("It must be a token, as `tenure who` shows it.");
}

interface RevokeFlags {
  token?: number;
  evict?: true;
  wait?: number;
}

export function revokeCommand(session: Session): Command {
  return new Command("revoke")
    .description("Tell whoever holds a lease or a lock to stop. It is free once they have, or at their deadline.")
    .argument("<name>", "as `tenure leases` shows it, or a singleton's ID")
    .option("--token <token>", "only this grant or waiter (default: every holder)", tokenOf)
    .option("--evict", "if the holder's node cannot be told, evict it, which costs it all that it has")
    .option("--wait <duration>", "wait this long for it to be free (default: 0s)", duration("0s", "1d"))
    .addHelpText("after", examples("tenure revoke backup --wait 1m", "tenure revoke exports --token 1798500000000004"))
    .action(async (given: string, flags: RevokeFlags) => {
      const { cluster } = session;
      const tenure = session.connect();
      const tryName = (name: string): Promise<Result<"revokeLease">> =>
        revoke(tenure, { cluster, name, token: flags.token, evict: flags.evict }, session.audience).catch(
          (error: unknown) => {
            throw hasCode(error, "LEASE_HELD") ? new Failure("REFUSED", `${error.message}, or give --evict`) : error;
          },
        );
      let result = await tryName(given);
      if (grantsIn(result).length === 0) result = await tryName(reservedName("singleton", given));
      const grants = grantsIn(result);
      if (grants.length === 0) {
        const which = flags.token === undefined ? "" : ` with token ${flags.token}`;
        throw new Failure("NOT_FOUND", `nobody in the cluster ${quote(cluster)} holds ${quote(given)}${which}`);
      }
      const isFree = flags.wait !== undefined && (await endsWithin(tenure, grants, flags.wait));
      const outlook =
        result.lease?.expiresAt === null ? "once its node has let go" : `within ${ms(result.retryAfterMs)}`;
      await session.show({ ...result, isFree }, () => [
        ...grants.map(({ name, holder, token }) => `Revoked ${quote(name)} from ${quote(holder)} (token ${token}).`),
        isFree ? "It has been given up." : `It will be free ${outlook}.`,
      ]);
      if (flags.wait && !isFree) throw new Failure("HELD", `${quote(given)} is still held after ${ms(flags.wait)}`);
    });
}
