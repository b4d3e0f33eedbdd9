/** Stored text, times and counts, as the page shows them. */
import { createContext, type JSX } from "preact";
import { useContext } from "preact/hooks";
import type { NodeRef } from "../../../../shared/contract/shapes.ts";
import { span } from "../../operator/words.ts";
import { Here, hrefOf } from "./route.tsx";

/** The service's time. It stands still while what is shown is old. */
export const Now = createContext(0);

/** White space at either end, more than one space together, and any other kind of space. */
const EASILY_MISSED = /(^\s+|\s+$|\s{2,}|[^\S ])/;

/** Spells out what would be unseen, or would reorder the text around it. */
export function plain(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}\u200b\ufeff]/gu,
    (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`,
  );
}

export function Text({ of }: { of: string }): JSX.Element {
  const pieces = plain(of).split(EASILY_MISSED);
  return (
    <bdi>
      {pieces.map((piece, index) =>
        index % 2 === 0 ? (
          piece
        ) : (
          <span key={index} class="space">
            {piece}
          </span>
        ),
      )}
    </bdi>
  );
}

export function When({ at }: { at: number }): JSX.Element {
  const now = useContext(Now);
  const iso = new Date(at).toISOString();
  return (
    <time dateTime={iso} title={iso}>
      {at > now ? `in ${span(at - now)}` : `${span(now - at)} ago`}
    </time>
  );
}

/** Any other scheme could run a script, or start a program. */
export function Uri({ of }: { of: string }): JSX.Element {
  const url = URL.canParse(of) ? new URL(of) : undefined;
  if (url?.protocol !== "http:" && url?.protocol !== "https:") return <Text of={of} />;
  return (
    <a href={url.href} target="_blank" rel="noopener noreferrer">
      <Text of={of} />
    </a>
  );
}

export function NodeLink({ nodeId, cluster }: Pick<NodeRef, "nodeId"> & { cluster?: string }): JSX.Element {
  const here = useContext(Here);
  const isElsewhere = cluster !== undefined && cluster !== here.cluster;
  return (
    <a href={hrefOf("/node", { id: nodeId, ...(isElsewhere && { cluster }) })}>
      <Text of={nodeId} />
    </a>
  );
}

export function RecordLink({ primaryKey }: { primaryKey: string }): JSX.Element {
  return (
    <a href={hrefOf("/record", { key: primaryKey })}>
      <Text of={primaryKey} />
    </a>
  );
}

export function LeaseLink({ name, label = name }: { name: string; label?: string }): JSX.Element {
  return (
    <a href={hrefOf("/lease", { name })}>
      <Text of={label} />
    </a>
  );
}
