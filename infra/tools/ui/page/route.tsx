/** The address is the page's whole state. Names go in the query, where no character means anything to a path. */
import { type ComponentChildren, createContext, type JSX } from "preact";
import { useContext, useEffect, useState } from "preact/hooks";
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

export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const follow = (): void => setRoute(current());
    addEventListener("popstate", follow);
    return () => removeEventListener("popstate", follow);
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

export function go(href: string, how: "push" | "replace" = "push"): void {
  history[`${how}State`](null, "", href);
  dispatchEvent(new PopStateEvent("popstate"));
}

/** The same view, with some of its parameters changed. */
export function useVariant(): (changes: Params) => string {
  const { path, params } = useContext(Here);
  return (changes) => hrefOf(path, { ...params, ...changes });
}

export function follow(event: MouseEvent, href: string): void {
  if (event.button !== 0 || event.ctrlKey || event.metaKey || event.shiftKey || event.altKey) return;
  event.preventDefault();
  go(href);
}

interface LinkProps {
  href: string;
  isCurrent?: boolean;
  class?: string;
  children: ComponentChildren;
}

export function Link({ href, isCurrent, ...rest }: LinkProps): JSX.Element {
  return (
    <a href={href} aria-current={isCurrent ? "page" : undefined} onClick={(event) => follow(event, href)} {...rest} />
  );
}
