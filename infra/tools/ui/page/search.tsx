import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Match, QueueMatch } from "../../operator/search.ts";
import { count } from "../../operator/words.ts";
import { useReading } from "./api.ts";
import { Holder, labelOf, QUEUE_KINDS } from "./leases.tsx";
import { Card, Empty, Heading, Shown } from "./parts.tsx";
import { Owner } from "./record.tsx";
import { Here, hrefOf } from "./route.tsx";
import { Table } from "./tables.tsx";
import { LeaseLink, RecordLink } from "./text.tsx";

const KINDS = {
  primaryKey: "Session",
  additionalKey: "Session, by an additional key",
  lease: "Lease",
  singleton: "Singleton",
  lock: "Lock",
  partition: "Partition",
};

function nameOf(match: Match): string {
  return "record" in match ? match.record.primaryKey : "queue" in match ? match.queue.name : match.name;
}

function whoHas(match: Match, waiting: number | undefined): JSX.Element | string {
  if ("record" in match) return <Owner {...match} />;
  if ("lease" in match)
    return (
      <span>
        {match.lease ? <Holder lease={match.lease} /> : "Nobody"}
        {waiting !== undefined && ` (${waiting} waiting)`}
      </span>
    );
  const holders = match.queue.tickets.filter(({ granted }) => granted).length;
  return `${holders > 0 ? count(holders, "holder") : "Nobody"} (${match.queue.tickets.length - holders} waiting)`;
}

/** A fair lease is found as a lease and as a queue, and is one row. */
function Matches({ matches }: { matches: Match[] }): JSX.Element {
  const leases = new Set(matches.flatMap((match) => ("lease" in match ? match.name : [])));
  const isTurns = (match: Match): match is QueueMatch =>
    "queue" in match && match.queue.kind === "lease" && leases.has(match.queue.name);
  const waiting = new Map(matches.filter(isTurns).map(({ queue }) => [queue.name, queue.tickets.length]));
  const waitingFor = (match: Match): number | undefined => ("lease" in match ? waiting.get(match.name) : undefined);
  const rows: Match[] = matches.filter((match): boolean => !isTurns(match));
  return (
    <Card title={rows.length === 1 ? "1 match" : `${rows.length.toLocaleString("en-US")} matches`}>
      <Table
        rows={rows}
        keyOf={(match) => `${match.by} ${nameOf(match)}`}
        columns={{
          Name: (match) =>
            "record" in match ? (
              <RecordLink primaryKey={nameOf(match)} />
            ) : (
              <LeaseLink name={nameOf(match)} label={labelOf(nameOf(match))} />
            ),
          Kind: (match) =>
            match.by === "queue"
              ? QUEUE_KINDS[match.queue.kind]
              : waitingFor(match)
                ? QUEUE_KINDS.lease
                : KINDS[match.by],
          "Who has it": (match) => whoHas(match, waitingFor(match)),
        }}
      />
    </Card>
  );
}

export function SearchView(): JSX.Element {
  const { cluster, params } = useContext(Here);
  const { q = "" } = params;
  return (
    <>
      <Heading kind="Search" name={q} />
      <Shown live={useReading("search", { cluster, q })}>
        {({ matches }) =>
          matches.length === 0 ? (
            <Empty title="Nothing has this name">
              Give a whole key, lease name, singleton ID or partition. Capitals matter. Or{" "}
              <a href={hrefOf("/sessions", { prefix: q.trim() })}>browse the sessions that begin with it</a>.
            </Empty>
          ) : (
            <Matches matches={matches} />
          )
        }
      </Shown>
    </>
  );
}
