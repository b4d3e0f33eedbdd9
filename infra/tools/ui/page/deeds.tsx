/** What has become of the actions that have been begun. */
import type { JSX } from "preact";
import { count } from "../../operator/words.ts";
import type { Deed, Problem } from "../protocol.ts";
import type { Live } from "./api.ts";
import { Badge } from "./parts.tsx";
import { RecordLink, Text } from "./text.tsx";

const TONES = { done: "good", failed: "bad", unknown: "warn", working: "quiet" } as const;

function Clock({ at }: { at: number }): JSX.Element {
  const date = new Date(at);
  return <time dateTime={date.toISOString()}>{date.toLocaleTimeString("en-GB")}</time>;
}

export function Progress({ deed, problem }: { deed?: Deed; problem?: Problem }): JSX.Element {
  const { notes = [], progress, ending } = deed ?? {};
  const failures = Map.groupBy(ending?.failures ?? [], ({ message }) => message);
  return (
    <ol class="steps">
      {notes.map((text, index) => (
        <li key={index}>
          <Text of={text} />
        </li>
      ))}
      {!ending && problem && <li class="warn">Unknown: {problem.message}</li>}
      {!ending && !problem && <li class="working">{progress ?? "Working"}. It goes on if you close this.</li>}
      {ending && (
        <li class={TONES[ending.outcome]}>
          <Text of={ending.outcome === "unknown" ? `Unknown: ${ending.text}` : ending.text} /> <Clock at={ending.at} />
        </li>
      )}
      {[...failures].map(([message, keys]) => (
        <li key={message}>
          <Text of={`${count(keys.length, "session")}: ${message}.`} />
          <span class="chips">
            {keys.map(({ primaryKey }) => (
              <RecordLink key={primaryKey} primaryKey={primaryKey} />
            ))}
          </span>
        </li>
      ))}
    </ol>
  );
}

function Result({ deed, problem }: { deed: Deed; problem?: Problem }): JSX.Element {
  const outcome = deed.ending?.outcome ?? (problem ? "unknown" : "working");
  return (
    <details>
      <summary>
        <Badge of={outcome} tone={TONES[outcome]} /> <Text of={`${deed.title}, in ${deed.cluster}`} />{" "}
        <Clock at={deed.startedAt} />
        <p class="detail">
          <Text of={deed.ending?.text ?? deed.progress ?? ""} />
        </p>
      </summary>
      <Progress deed={deed} problem={problem} />
    </details>
  );
}

export function Results({ deeds: { data = [], problem } }: { deeds: Live<Deed[]> }): JSX.Element | null {
  if (data.length === 0) return null;
  return (
    <section class="card results" aria-label="Results">
      {data.map((deed) => (
        <Result key={deed.id} deed={deed} problem={problem} />
      ))}
    </section>
  );
}
