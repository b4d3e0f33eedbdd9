/** The address is the page's whole state. Names go in the query, where no character means anything to a path. */
import { createContext } from "preact";
import { useContext, useLayoutEffect, useState } from "preact/hooks";
import type { Settings } from "../protocol.ts";

export type Params = Record<string, string | number | undefined>;

export interface Route {
  path: string;
  params: Record<string, string | undefined>;
}

/** `cluster` is the one that is being shown. */
export const Here = createContext<Settings & Route>(undefined as never);

function current(): Route {
  return { path: location.pathname, params: Object.fromEntries(new URLSearchParams(location.search)) };
}

/** Where the reader was in a view: how far down, and a selector for the link that they followed. */
interface Place {
  scrollY: number;
  focus?: string;
}

let owed: Place | null = history.state;
history.scrollRestoration = "manual";

/** For a view to call whenever it has just been filled. */
export function restorePlace(): void {
  if (!owed) return;
  if (owed.focus) document.querySelector<HTMLElement>(owed.focus)?.focus({ preventScroll: true });
  scrollTo(0, owed.scrollY);
  owed = null;
}

export function go(href: string, how: "push" | "replace" = "push", place: Place | null = null): void {
  history[`${how}State`](place, "", href);
  dispatchEvent(new PopStateEvent("popstate", { state: place }));
}

function follow(event: MouseEvent): void {
  const link = (event.target as Element).closest<HTMLAnchorElement>('a[href^="/"]');
  if (!link || event.button !== 0 || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  const href = link.getAttribute("href") as string;
  history.replaceState({ scrollY, focus: `main a[href="${CSS.escape(href)}"]` }, "");
  go(href, "push", link.rel ? { scrollY, focus: `a[rel="${link.rel}"]` } : null);
}

/** It follows every link to another view, so those are plain `<a>` elements. */
export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useLayoutEffect(() => {
    const gone = new AbortController();
    const onMove = ({ state }: PopStateEvent): void => {
      owed = state;
      setRoute(current());
    };
    addEventListener("popstate", onMove, gone);
    addEventListener("click", follow, gone);
    return () => gone.abort();
  }, []);
  return route;
}

/** It stays in the cluster that the address names, unless `params` name another. */
export function hrefOf(path: string, params: Params = {}): string {
  const all = Object.entries({ cluster: current().params.cluster, ...params }).filter(
    ([, value]) => (value ?? "") !== "",
  );
  return all.length > 0 ? `${path}?${new URLSearchParams(all as string[][])}` : path;
}

/** The same view, with some of its parameters changed. */
export function useVariant(): (changes: Params) => string {
  const { path, params } = useContext(Here);
  return (changes) => hrefOf(path, { ...params, ...changes });
}

/** The address always names the cluster that is shown, so that it means the same to whoever it is sent to. */
export function useCluster(cluster: string | undefined): void {
  const { path, params } = current();
  useLayoutEffect(() => {
    if (cluster !== undefined && cluster !== params.cluster) go(hrefOf(path, { ...params, cluster }), "replace");
  }, [cluster, params.cluster]);
}
