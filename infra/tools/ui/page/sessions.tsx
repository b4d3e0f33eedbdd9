import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { OwnershipRecord } from "../../../../shared/contract/shapes.ts";
import { sizeInWords } from "../../operator/words.ts";
import { useReading } from "./api.ts";
import { Badge, Card, Empty, Heading, Shown } from "./parts.tsx";
import { Here, useVariant } from "./route.tsx";
import { Due } from "./storage.tsx";
import { CursorPager, Filter, Table } from "./tables.tsx";
import { NodeLink, RecordLink, Text, When } from "./text.tsx";

function ownerOf({ idle, owner }: OwnershipRecord): JSX.Element | string {
  if (idle) return <Badge of="idle" />;
  return owner ? <NodeLink {...owner} /> : "No node";
}

function None({ prefix }: { prefix: string }): JSX.Element {
  const variant = useVariant();
  const trimmed = prefix.trim();
  return (
    <Empty title={prefix ? "No kept session has a key that begins with this" : "There are no kept sessions"}>
      A session is kept once it has stored something. A new one can take a moment to be listed.{" "}
      {trimmed !== prefix && (
        <a href={variant({ prefix: trimmed })}>
          <Text of={`Try “${trimmed}”, without the spaces.`} />
        </a>
      )}
    </Empty>
  );
}

export function SessionsView(): JSX.Element {
  const { prefix = "", cursor } = useContext(Here).params;
  return (
    <>
      <Heading name="Sessions" scope="Every cluster">
        <Filter label="Keys that begin with" param="prefix" />
      </Heading>
      <Shown live={useReading("sessions", { prefix, cursor })}>
        {({ records, cursor: next }) =>
          records.length === 0 && !cursor && !next ? (
            <None prefix={prefix} />
          ) : (
            <Card title="Kept sessions" aside={<span>In order of key</span>}>
              <Table
                rows={records}
                keyOf={({ primaryKey }) => primaryKey}
                columns={{
                  Key: ({ primaryKey }) => <RecordLink primaryKey={primaryKey} />,
                  Owner: ownerOf,
                  Size: ({ storage }) => sizeInWords(storage?.bytes ?? 0),
                  "Next timer": ({ storage }) => storage?.dueAt !== undefined && <Due at={storage.dueAt} />,
                  Changed: ({ updatedAt }) => <When at={updatedAt} />,
                }}
              />
              <CursorPager next={next} />
            </Card>
          )
        }
      </Shown>
    </>
  );
}
