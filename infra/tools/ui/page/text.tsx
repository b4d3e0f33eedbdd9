/** Stored text, times and counts, as the page shows them. */
import { createContext, type JSX } from "preact";
import { useContext } from "preact/hooks";
import type { NodeRef } from "../../../../shared/contract/shapes.ts";
import { Here, hrefOf, Link } from "./route.tsx";

/** The service's time. It stands still while what is shown is old. */
export const Now = createContext(0);

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["min", 60_000],
] as const;

export function span(ms: number): string {
  const [unit, size] = UNITS.find(([, size]) => ms >= 2 * size) ?? ["s", 1000];
  return `${Math.round(ms / size)} ${unit}`;
}

export function count(amount: number, noun: string): string {
  return `${amount.toLocaleString("en-US")} ${noun}${amount === 1 ? "" : "s"}`;
}

/** Spells out what would be unseen, or would reorder the text around it. */
export function plain(text: string): string {
  return text.replace(/[\p{Cc}\p{Bidi_Control}]/gu, (each) => `\\u${each.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export function Text({ of }: { of: string }): JSX.Element {
  return <bdi>{plain(of)}</bdi>;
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
    <Link href={hrefOf("/node", { id: nodeId, ...(isElsewhere && { cluster }) })}>
      <Text of={nodeId} />
    </Link>
  );
}

export function RecordLink({ primaryKey }: { primaryKey: string }): JSX.Element {
  return (
    <Link href={hrefOf("/record", { key: primaryKey })}>
      <Text of={primaryKey} />
    </Link>
  );
}

export function LeaseLink({ name, label = name }: { name: string; label?: string }): JSX.Element {
  return (
    <Link href={hrefOf("/lease", { name })}>
      <Text of={label} />
    </Link>
  );
}
