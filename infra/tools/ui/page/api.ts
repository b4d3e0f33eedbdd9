/** Talking to the page's own server. */
import { useEffect, useState } from "preact/hooks";
import type { Problem, Reading, Readings } from "../protocol.ts";

const RETRY_MS = 2000;
const LONGEST_WAIT_MS = 60_000;
const NO_SERVER: Problem = { code: "NO_SERVER", message: "The command that serves this page has stopped." };
const REFRESH = "tenure:refresh";

async function ask<Data>(
  path: string,
  init: RequestInit,
  secret = localStorage.getItem("secret"),
): Promise<Reading<Data> | Problem> {
  try {
    const reply = await (
      await fetch(`/api/${path}`, { ...init, headers: { authorization: `Bearer ${secret}` } })
    ).json();
    return reply.error ?? reply;
  } catch {
    return NO_SERVER;
  }
}

/** Has every view read again now. */
export function refresh(): void {
  dispatchEvent(new Event(REFRESH));
}

/** Moves the secret out of the address, so that a view's address can be shared. Other tabs use it too, so only one that works is kept. */
export async function takeSecret(): Promise<void> {
  const secret = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (!secret) return;
  history.replaceState(null, "", location.pathname + location.search);
  if ("data" in (await ask("settings", {}, secret))) localStorage.setItem("secret", secret);
  refresh();
}

export function post<Data>(path: string, body: unknown): Promise<Reading<Data> | Problem> {
  return ask(path, { method: "POST", body: JSON.stringify(body) });
}

export function readOnce<Name extends keyof Readings>(
  name: Name,
  query: Record<string, string>,
): Promise<Reading<Readings[Name]> | Problem> {
  return ask(`${name}?${new URLSearchParams(query)}`, {});
}

export interface Live<Data> {
  data?: Data;
  /** Why the latest read failed. With `data` too, that is old. */
  problem?: Problem;
  /** The service's time when `data` was read, and this page's. */
  now: number;
  readAt: number;
}

/** Reads a path until the component goes, but not while the tab is hidden. With no `againInMs`, once is enough. */
export function usePolling<Data>(path: string): Live<Data> {
  const [live, setLive] = useState<Live<Data> & { path?: string }>({ now: 0, readAt: 0 });
  useEffect(() => {
    const gone = new AbortController();
    let timer: number | undefined;
    let [isReading, isWantedAgain] = [false, false];
    async function look(): Promise<void> {
      clearTimeout(timer);
      isWantedAgain = isReading;
      if (document.hidden || isReading) return;
      isReading = true;
      const got = await ask<Data>(path, {
        signal: AbortSignal.any([gone.signal, AbortSignal.timeout(LONGEST_WAIT_MS)]),
      });
      isReading = false;
      if (gone.signal.aborted) return;
      if ("data" in got) setLive({ path, data: got.data, now: got.now - got.ageMs, readAt: Date.now() - got.ageMs });
      else setLive((last) => ({ ...(last.path === path ? last : { now: 0, readAt: 0 }), path, problem: got }));
      const waitMs = isWantedAgain ? 0 : "data" in got ? got.againInMs : RETRY_MS;
      if (waitMs !== undefined) timer = window.setTimeout(look, waitMs + 10);
    }
    document.addEventListener("visibilitychange", look, gone);
    addEventListener(REFRESH, look, gone);
    void look();
    return () => {
      gone.abort();
      clearTimeout(timer);
    };
  }, [path]);
  return live.path === path ? live : { now: 0, readAt: 0 };
}

export function useReading<Name extends keyof Readings>(
  name: Name,
  query: Record<string, string | undefined>,
): Live<Readings[Name]> {
  const given = Object.entries(query).filter((entry): entry is [string, string] => entry[1] !== undefined);
  return usePolling(`${name}?${new URLSearchParams(given)}`);
}
