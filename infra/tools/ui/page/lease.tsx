import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Lease, Queue } from "../../../../shared/contract/shapes.ts";
import { shareOf } from "../../operator/words.ts";
import type { Readings } from "../protocol.ts";
import { ActionButton } from "./action.tsx";
import { useReading } from "./api.ts";
import { Holder, partitionOf, QUEUE_KINDS, Until } from "./leases.tsx";
import { Badge, Card, Empty, Facts, Heading, Shown, Table } from "./parts.tsx";
import { Here } from "./route.tsx";
import { Text, When } from "./text.tsx";

/** By its token, so that it cannot hit a later holder than the one that was on the screen. */
function Revoke({ lease: { cluster, name, token, holder, revokedAt } }: { lease: Lease }): JSX.Element | null {
  if (revokedAt !== undefined) return null;
  return <ActionButton action={{ kind: "revoke", cluster, name, token, subject: `${name} from ${holder}` }} />;
}

function Tickets({ queue }: { queue: Queue }): JSX.Element {
  const { allowsActions } = useContext(Here);
  return (
    <Card title={queue.kind === "lease" ? "Waiters" : "Holders and waiters"} aside={<span>In order</span>}>
      <Table
        rows={queue.tickets}
        keyOf={({ token }) => String(token)}
        columns={{
          Who: (ticket) => <Holder lease={ticket} />,
          State: ({ granted }) => <Badge of={granted ? "holding" : "waiting"} tone={granted ? "good" : "quiet"} />,
          For: ({ permits }) => shareOf(queue, permits),
          Asked: ({ acquiredAt }) => <When at={acquiredAt} />,
          Token: ({ token }) => <code>{token}</code>,
          ...(allowsActions && { Action: (ticket: Lease) => <Revoke lease={ticket} /> }),
        }}
      />
    </Card>
  );
}

function LeaseAndQueue({ match: { lease, nodeState, previousHolder }, queue }: Readings["lease"]): JSX.Element {
  const isLease = lease || previousHolder;
  if (!isLease && !queue) return <Empty title="Nobody holds this">A lease is forgotten two hours after it ends.</Empty>;
  return (
    <>
      {isLease && (
        <Card title="Now">
          <Facts
            of={{
              Holder: lease ? <Holder lease={lease} /> : "Nobody",
              "Its node": nodeState !== null && <Badge of={nodeState} />,
              Since: lease !== null && <When at={lease.acquiredAt} />,
              Ends: lease !== null && <Until lease={lease} />,
              Token: lease !== null && <code>{lease.token}</code>,
              Revoked: lease?.revokedAt !== undefined && <When at={lease.revokedAt} />,
              "Held before by": previousHolder !== null && <Text of={previousHolder} />,
            }}
          />
        </Card>
      )}
      {queue ? (
        <Tickets queue={queue} />
      ) : (
        <Card title="Waiters">
          <Empty title="Nobody is in the queue">Only those who ask for a fair lease are known.</Empty>
        </Card>
      )}
    </>
  );
}

export function LeaseView(): JSX.Element {
  const { cluster, params } = useContext(Here);
  const { name = "" } = params;
  const live = useReading("lease", { cluster, name });
  const { match, queue } = live.data ?? {};
  const own = name.startsWith("tenure:singleton:") ? "Singleton" : partitionOf(name) !== undefined && "Partition";
  return (
    <>
      <Heading kind={own || (queue ? QUEUE_KINDS[queue.kind] : "Lease")} name={name}>
        {match?.lease && <Revoke lease={match.lease} />}
      </Heading>
      <Shown live={live}>{(data) => <LeaseAndQueue {...data} />}</Shown>
    </>
  );
}
