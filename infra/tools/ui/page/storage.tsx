/** A session's values and timers, as they are stored. */
import type { JSX } from "preact";
import { useContext, useRef, useState } from "preact/hooks";
import { count, sizeInWords } from "../../operator/words.ts";
import type { Readings, StoredValue } from "../protocol.ts";
import { readOnce, useReading } from "./api.ts";
import { Json } from "./json.tsx";
import { Badge, Card, Empty, Shown } from "./parts.tsx";
import { Here } from "./route.tsx";
import { Filter, Table } from "./tables.tsx";
import { Now, Text, When } from "./text.tsx";

/** A timer is deleted once it has rung. One that is still stored this long after its time has failed, or is not being rung. */
const OVERDUE_MS = 5000;

export function Due({ at }: { at: number }): JSX.Element {
  return (
    <span>
      <When at={at} /> {useContext(Now) - at > OVERDUE_MS && <Badge of="overdue" tone="bad" />}
    </span>
  );
}

function Value({ primaryKey, value }: { primaryKey: string; value: StoredValue }): JSX.Element {
  const [asked, setAsked] = useState<{ json?: string | null; note?: string }>({});
  const json = value.json ?? asked.json;
  async function show(): Promise<void> {
    const got = await readOnce("value", { key: primaryKey, name: value.name });
    setAsked(
      "data" in got
        ? { ...got.data, note: got.data.json ? "As it was when you asked." : "It has gone." }
        : { note: got.message },
    );
  }
  if (value.kind === "bytes") return <span class="detail">bytes</span>;
  return (
    <>
      {json && <Json text={json} />}
      {value.json === undefined && (
        <p class="detail">
          <Text of={asked.note ?? ""} />{" "}
          <button type="button" onClick={show}>
            {json ? "Read again" : "Show"}
          </button>
        </p>
      )}
    </>
  );
}

function Timers({ timers, isRunning }: { timers: Readings["storage"]["timers"]; isRunning: boolean }): JSX.Element {
  const now = useContext(Now);
  const late = timers.filter(([, at]) => now - at > OVERDUE_MS);
  const why = isRunning
    ? "Its onTimer keeps failing, or has not returned. A timer that fails is tried again at least once a minute."
    : "No node is running this session. One that runs its prefix, with an onTimer, would wake it.";
  return (
    <Card title="Timers" aside={<span>{count(timers.length, "timer")}</span>}>
      {late[0] && (
        <div class="verdict bad" role="alert">
          <strong>
            <Text of={`“${late[0][0]}”${late.length > 1 ? ` and ${late.length - 1} more are` : " is"} overdue`} />
          </strong>
          <p>{why}</p>
        </div>
      )}
      <Table
        rows={timers}
        pagedBy="timers"
        keyOf={([name]) => name}
        columns={{ Name: ([name]) => <Text of={name} />, Due: ([, at]) => <Due at={at} /> }}
      />
    </Card>
  );
}

export function Storage({ primaryKey, isRunning }: { primaryKey: string; isRunning: boolean }): JSX.Element {
  const { filter, page } = useContext(Here).params;
  const live = useReading("storage", { key: primaryKey, filter, page });
  // The filter's box must stay while what it asks for is being read.
  const last = useRef(live);
  if (live.data || live.problem) last.current = live;
  const { now } = last.current;
  return (
    <Shown live={last.current}>
      {({ values, matching, total, timers, readAt }) => (
        <>
          {timers.length > 0 && (
            <Now.Provider value={readAt}>
              <Timers timers={timers} isRunning={isRunning} />
            </Now.Provider>
          )}
          <Card title="Storage" aside={(total > values.length || filter) && <Filter label="Filter by name" />}>
            {now - readAt > OVERDUE_MS && (
              <p class="detail">
                It is large, and has changed since it was read, <When at={readAt} />.
              </p>
            )}
            {values.length === 0 ? (
              <Empty title={total > 0 ? "No name matches" : "It has no values"} />
            ) : (
              <Table
                rows={values}
                total={matching}
                keyOf={({ name }) => name}
                columns={{
                  Name: ({ name }) => <Text of={name} />,
                  Size: ({ bytes }) => sizeInWords(bytes),
                  Value: (value) => <Value primaryKey={primaryKey} value={value} />,
                }}
              />
            )}
          </Card>
        </>
      )}
    </Shown>
  );
}
