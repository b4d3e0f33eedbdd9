import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { Lease, Queue } from "../../../../shared/contract/shapes.ts";
import { shareOf } from "../../operator/words.ts";
import type { Readings } from "../protocol.ts";
import { ActionButton } from "./action.tsx";
import { useReading } from "./api.ts";
import { Holder, kindOf, QUEUE_KINDS, Until } from "./leases.tsx";
import { Badge, Card, Empty, Facts, Heading, Shown } from "./parts.tsx";
import { Here } from "./route.tsx";
import { Table } from "./tables.tsx";
import { NodeLink, Text, When } from "./text.tsx";

function Revoke({
  lease: { cluster, name, token, holder, revokedAt },
  of,
}: {
  lease: Lease;
  of: "lease" | "ticket";
}): JSX.Element | null {
  if (revokedAt !== undefined) return null;
  return (
    <ActionButton
      target={{ kind: "revoke", cluster, name, token, of }}
      subject={of === "lease" ? name : `${name} from ${holder}`}
    />
  );
}

function Tickets({ queue }: { queue: Queue }): JSX.Element {
  const { allowsActions } = useContext(Here);
  return (
    <Card
      title={queue.kind === "lease" ? "Waiters in the queue" : `${QUEUE_KINDS[queue.kind]}: holders and waiters`}
      aside={<span>In order</span>}
    >
      <Table
        rows={queue.tickets}
        keyOf={({ token }) => String(token)}
        columns={{
          Who: (ticket) => <Holder lease={ticket} />,
          State: ({ granted }) => <Badge of={granted ? "holding" : "waiting"} tone={granted ? "good" : "quiet"} />,
          For: ({ permits }) => shareOf(queue, permits),
          Asked: ({ acquiredAt }) => <When at={acquiredAt} />,
          Token: ({ token }) => <code>{token}</code>,
          ...(allowsActions && { Action: (ticket: Lease) => <Revoke lease={ticket} of="ticket" /> }),
        }}
      />
    </Card>
  );
}

function TheLease({ lease, nodeState, previousHolder, previousNode }: Readings["lease"]["match"]): JSX.Element {
  const node = lease ? lease.node : previousNode;
  const isLate = !lease && nodeState === "late";
  return (
    <Card title="Lease" aside={lease && <Revoke lease={lease} of="lease" />}>
      <Facts
        of={{
          Holder: lease ? (
            <Holder lease={lease} />
          ) : isLate ? (
            <Text of={`${previousHolder}, unless it is taken before its node is back`} />
          ) : (
            "Nobody"
          ),
          [lease || isLate ? "Its node" : "Its last node"]:
            node && nodeState ? (
              <span>
                <NodeLink {...node} /> <Badge of={nodeState} />
              </span>
            ) : (
              false
            ),
          Since: lease !== null && <When at={lease.acquiredAt} />,
          Ends: lease !== null && <Until lease={lease} />,
          Token: lease !== null && <code>{lease.token}</code>,
          Revoked: lease?.revokedAt !== undefined && <When at={lease.revokedAt} />,
          "Held before by": previousHolder !== null && !isLate && <Text of={previousHolder} />,
          Waiters: "Those who wait for a plain lease cannot be seen. Only those who ask for a fair one join its queue.",
        }}
      />
    </Card>
  );
}

function LeaseAndQueue({ match, queue }: Readings["lease"]): JSX.Element {
  const isLease = Boolean(match.lease ?? match.previousHolder);
  if (!isLease && !queue) return <Empty title="Nobody holds this">A lease is forgotten two hours after it ends.</Empty>;
  return (
    <>
      {isLease && queue && queue.kind !== "lease" && (
        <p>Two things have this name. Neither keeps anyone out of the other.</p>
      )}
      {isLease && <TheLease {...match} />}
      {queue && <Tickets queue={queue} />}
    </>
  );
}

export function LeaseView(): JSX.Element {
  const { cluster, params } = useContext(Here);
  const { name = "" } = params;
  const live = useReading("lease", { cluster, name });
  const queue = live.data?.queue ?? undefined;
  const isTwo = queue && queue.kind !== "lease" && live.data?.match.lease;
  return (
    <>
      <Heading kind={isTwo ? undefined : kindOf({ name, kind: queue?.kind ?? "lease", queue })} name={name} />
      <Shown live={live}>{(data) => <LeaseAndQueue {...data} />}</Shown>
    </>
  );
}
