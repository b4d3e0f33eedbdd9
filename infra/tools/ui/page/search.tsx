import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Match } from "../../operator/search.ts";
import { useReading } from "./api.ts";
import { Holder, QUEUE_KINDS } from "./leases.tsx";
import { Card, Empty, Heading, Shown, Table } from "./parts.tsx";
import { Owner } from "./record.tsx";
import { Here } from "./route.tsx";
import { count, LeaseLink, RecordLink } from "./text.tsx";

const KINDS = {
  primaryKey: "Session",
  additionalKey: "Session, by an additional key",
  lease: "Lease",
  singleton: "Singleton",
  lock: "Lock",
};

function nameOf(match: Match): string {
  return "record" in match ? match.record.primaryKey : "queue" in match ? match.queue.name : match.name;
}

function whoHas(match: Match): JSX.Element | string {
  if ("record" in match) return <Owner {...match} />;
  if ("lease" in match) return match.lease ? <Holder lease={match.lease} /> : "Nobody";
  const holders = match.queue.tickets.filter(({ granted }) => granted).length;
  return `${count(holders, "holder")}, ${match.queue.tickets.length - holders} waiting`;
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
              Give a whole primary key, additional key, lease name or singleton ID. Capitals matter.
            </Empty>
          ) : (
            <Card title={matches.length === 1 ? "1 match" : `${matches.length} matches`}>
              <Table
                rows={matches}
                keyOf={(match) => `${match.by} ${nameOf(match)}`}
                columns={{
                  Name: (match) =>
                    "record" in match ? <RecordLink primaryKey={nameOf(match)} /> : <LeaseLink name={nameOf(match)} />,
                  Kind: (match) => (match.by === "queue" ? QUEUE_KINDS[match.queue.kind] : KINDS[match.by]),
                  "Who has it": whoHas,
                }}
              />
            </Card>
          )
        }
      </Shown>
    </>
  );
}
