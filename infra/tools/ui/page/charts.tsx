/** Pictures, as SVG that stretches to its card. Everything in them is in a table or a list too. */
import type { JSX } from "preact";
import { useContext } from "preact/hooks";
import type { NodeInfo } from "../../../../shared/contract/shapes.ts";
import { type Happening, loadOf } from "../../operator/health.ts";
import { count, span } from "../../operator/words.ts";
import type { Tone } from "./parts.tsx";
import { go, hrefOf } from "./route.tsx";
import { NodeLink, Now, plain } from "./text.tsx";

/** Up to this many, each bar has a row and a name. */
const NAMED_BARS = 12;
const WINDOWS_MS = [2, 10, 60, 360, 1440, 10_080].map((minutes) => minutes * 60_000);
const LANES = { joined: "Joins", left: "Leaves", fenced: "Fences" } as const;
const SLOTS = 100;

interface SpreadProps {
  nodes: NodeInfo[];
  toneOf(node: NodeInfo): Tone | undefined;
}

function Rows({ nodes, toneOf }: SpreadProps): JSX.Element {
  const most = Math.max(1, ...nodes.map(loadOf));
  return (
    <ul class="bars">
      {nodes.map((node) => (
        <li key={node.nodeId}>
          <NodeLink nodeId={node.nodeId} />
          <svg aria-hidden="true">
            <rect class="track" width="100%" height="100%" rx="3" />
            <rect class={`bar ${toneOf(node) ?? ""}`} width={`${(100 * loadOf(node)) / most}%`} height="100%" rx="3" />
          </svg>
          <span>{loadOf(node).toLocaleString("en-US")}</span>
        </li>
      ))}
    </ul>
  );
}

function Columns({ nodes, toneOf }: SpreadProps): JSX.Element {
  const sorted = nodes.toSorted((a, b) => loadOf(b) - loadOf(a));
  const loads = sorted.map(loadOf);
  const top = Math.max(1, loads[0] ?? 0);
  const mean = loads.reduce((sum, load) => sum + load, 0) / loads.length;
  const summary = `From ${loads[0]} to ${count(loads.at(-1) ?? 0, "session")} a node. The line is the mean, ${Math.round(mean)}.`;
  const open = ({ currentTarget, clientX }: MouseEvent): void => {
    const { left, width } = (currentTarget as Element).getBoundingClientRect();
    go(hrefOf("/node", { id: sorted[Math.floor(((clientX - left) / width) * sorted.length)]?.nodeId }));
  };
  return (
    <figure>
      {/* biome-ignore lint/a11y/useKeyWithClickEvents: the table of nodes has the same links */}
      <svg
        class="columns"
        viewBox={`0 0 ${sorted.length} ${top}`}
        preserveAspectRatio="none"
        role="img"
        aria-label={summary}
        onClick={open}
      >
        {sorted.map((node, index) => (
          <rect
            key={node.nodeId}
            class={`bar ${toneOf(node) ?? ""}`}
            x={index}
            y={top - loadOf(node)}
            width={sorted.length > 150 ? 1 : 0.8}
            height={loadOf(node)}
          >
            <title>{`${plain(node.nodeId)}: ${loadOf(node)}`}</title>
          </rect>
        ))}
        <line class="mean" x1="0" x2={sorted.length} y1={top - mean} y2={top - mean} />
      </svg>
      <figcaption>{summary}</figcaption>
    </figure>
  );
}

export function Spread(props: SpreadProps): JSX.Element {
  return props.nodes.length <= NAMED_BARS ? <Rows {...props} /> : <Columns {...props} />;
}

/** It looks back far enough to show the latest twenty events. Those that fall together make one larger dot. */
export function Timeline({ happenings }: { happenings: Happening[] }): JSX.Element {
  const now = useContext(Now);
  const oldest = happenings.slice(0, 20).at(-1)?.at ?? now;
  const windowMs = WINDOWS_MS.find((each) => now - oldest < each) ?? (WINDOWS_MS.at(-1) as number);
  function dotsOf(lane: string): [slot: number, events: number][] {
    const dots = new Map<number, number>();
    for (const { at, kind } of happenings) {
      const slot = Math.min(SLOTS, Math.round(SLOTS * (1 - (now - at) / windowMs)));
      if ((kind === "evicted" ? "fenced" : kind) === lane && slot >= 0) dots.set(slot, (dots.get(slot) ?? 0) + 1);
    }
    return [...dots];
  }
  return (
    <div class="timeline" aria-hidden="true">
      {Object.entries(LANES).map(([lane, name]) => (
        <div key={lane}>
          <span>{name}</span>
          <svg aria-hidden="true">
            <line x1="0" x2="100%" y1="50%" y2="50%" />
            {dotsOf(lane).map(([slot, events]) => (
              <circle key={slot} class={lane} cx={`${slot}%`} cy="50%" r={Math.min(9, 4 + Math.log2(events))} />
            ))}
          </svg>
        </div>
      ))}
      <p>
        <span>{span(windowMs)} ago</span>
        <span>now</span>
      </p>
    </div>
  );
}
