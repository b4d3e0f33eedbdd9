/** The pieces that every view is made of. */
import type { ComponentChildren, JSX } from "preact";
import { useContext, useEffect, useLayoutEffect, useState } from "preact/hooks";
import { span } from "../../operator/words.ts";
import type { Problem } from "../protocol.ts";
import type { Live } from "./api.ts";
import { Here, restorePlace } from "./route.tsx";
import { Now, plain, Text } from "./text.tsx";

export type Tone = "good" | "warn" | "bad" | "quiet";

const TITLES: Record<string, string> = {
  UNAVAILABLE: "Tenure is not answering",
  FORBIDDEN: "Your credentials do not allow this",
  NO_SECRET: "This page needs its secret",
  NO_SERVER: "The dashboard is not running",
  INVALID_INPUT: "That cannot be looked up",
};
const TONES: Record<string, Tone> = {
  alive: "good",
  late: "bad",
  fenced: "bad",
  evicted: "bad",
  revoked: "bad",
  cordoned: "warn",
};

export function Badge({ of, tone = TONES[of] ?? "quiet" }: { of: string; tone?: Tone }): JSX.Element {
  return <span class={`badge ${tone}`}>{of}</span>;
}

export function Chips({ of }: { of: string[] }): JSX.Element {
  return (
    <span class="chips">
      {of.map((text) => (
        <span class="chip" key={text}>
          <Text of={text} />
        </span>
      ))}
    </span>
  );
}

export function Card(props: { title: string; aside?: ComponentChildren; children: ComponentChildren }): JSX.Element {
  return (
    <section class="card" aria-label={props.title}>
      <header>
        <h2>{props.title}</h2>
        {props.aside}
      </header>
      {props.children}
    </section>
  );
}

export function Empty({ title, children }: { title: string; children?: ComponentChildren }): JSX.Element {
  return (
    <div class="empty">
      <strong>{title}</strong>
      {children && <p>{children}</p>}
    </div>
  );
}

export function Heading(props: {
  kind?: string;
  name: string;
  scope?: string;
  children?: ComponentChildren;
}): JSX.Element {
  const { cluster } = useContext(Here);
  useEffect(() => {
    document.title = `${plain(props.name)} · Tenure`;
  }, [props.name]);
  return (
    <div class="heading">
      <h1>
        <small>
          {props.kind && `${props.kind} · `}
          {props.scope ?? `Cluster ${plain(cluster)}`}
        </small>
        <Text of={props.name} />
      </h1>
      <div class="actions">{props.children}</div>
    </div>
  );
}

/** A fact whose value is `false` is left out. */
export function Facts({ of }: { of: Record<string, ComponentChildren> }): JSX.Element {
  return (
    <dl class="facts">
      {Object.entries(of).map(
        ([name, value]) =>
          value !== false && (
            <div key={name}>
              <dt>{name}</dt>
              <dd>{value}</dd>
            </div>
          ),
      )}
    </dl>
  );
}

export function Alert({ problem, children }: { problem: Problem; children?: ComponentChildren }): JSX.Element {
  const { code, message, requestId } = problem;
  return (
    <div class="alert" role="alert">
      <strong>{TITLES[code] ?? "Something went wrong"}</strong>
      {children && <p>{children}</p>}
      <p class="detail">
        <Text of={requestId ? `${message} (request ${requestId})` : message} />
      </p>
    </div>
  );
}

export function Loading(): JSX.Element {
  return (
    <div class="loading" role="status" aria-label="Loading">
      <div />
      <div />
      <div />
    </div>
  );
}

/** Shows a reading once there is one. If the latest read failed, it says so, and marks the last good one as old. */
export function Shown<Data>({
  live,
  children,
}: {
  live: Live<Data>;
  children: (data: Data) => ComponentChildren;
}): JSX.Element {
  const [, tick] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => document.hidden || tick(Date.now()), 1000);
    return () => clearInterval(timer);
  }, []);
  const { data, problem, now, readAt } = live;
  useLayoutEffect(() => {
    if (data !== undefined) restorePlace();
  });
  const ageMs = Math.max(0, Date.now() - readAt);
  const willPass = problem?.code !== "INVALID_INPUT" && problem?.code !== "NO_SECRET";
  if (data === undefined)
    return problem ? <Alert problem={problem}>{willPass && "This page keeps trying."}</Alert> : <Loading />;
  return (
    <>
      {problem && (
        <Alert problem={problem}>
          What you see is old: it was read {span(ageMs)} ago. {willPass && "This page keeps trying."}
        </Alert>
      )}
      <div class={problem ? "view old" : "view"}>
        <Now.Provider value={now}>{children(data)}</Now.Provider>
      </div>
    </>
  );
}
