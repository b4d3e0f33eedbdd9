/** Talking to the page's own server. */
import { useEffect, useState } from "preact/hooks";
import type { Action, Problem, Reading, Readings, Step } from "../protocol.ts";

const RETRY_MS = 2000;
const LONGEST_WAIT_MS = 60_000;
const NO_SERVER: Problem = { code: "NO_SERVER", message: "The command that serves this page has stopped." };
const REFRESH = "tenure:refresh";

/** Moves the secret out of the address, so that a view's address can be shared, and keeps it for other tabs. */
export function takeSecret(): void {
  const secret = new URLSearchParams(location.hash.slice(1)).get("secret");
  if (!secret) return;
  localStorage.setItem("secret", secret);
  history.replaceState(null, "", location.pathname + location.search);
  dispatchEvent(new Event(REFRESH));
}

async function ask(path: string, init: RequestInit): Promise<Response | Problem> {
  const headers = { authorization: `Bearer ${localStorage.getItem("secret")}` };
  try {
    const response = await fetch(`/api/${path}`, { ...init, headers });
    return response.ok ? response : (await response.json()).error;
  } catch {
    return NO_SERVER;
  }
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
    let isReading = false;
    async function look(): Promise<void> {
      clearTimeout(timer);
      if (document.hidden || isReading) return;
      isReading = true;
      const reply = await ask(path, { signal: AbortSignal.any([gone.signal, AbortSignal.timeout(LONGEST_WAIT_MS)]) });
      const got: Reading<Data> | Problem =
        reply instanceof Response ? await reply.json().catch(() => NO_SERVER) : reply;
      isReading = false;
      if (gone.signal.aborted) return;
      if ("data" in got) setLive({ path, data: got.data, now: got.now - got.ageMs, readAt: Date.now() - got.ageMs });
      else setLive((last) => ({ ...(last.path === path ? last : { now: 0, readAt: 0 }), path, problem: got }));
      const waitMs = "data" in got ? got.againInMs : RETRY_MS;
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

/** Tells of each step as it comes. The last always has an outcome. */
export async function act(action: Action, onStep: (step: Step) => void): Promise<void> {
  const reply = await ask("action", { method: "POST", body: JSON.stringify(action) });
  if (!(reply instanceof Response)) return onStep({ text: reply.message, outcome: "failed" });
  const reader = (reply.body as NonNullable<Response["body"]>).pipeThrough(new TextDecoderStream()).getReader();
  let last: Step | undefined;
  for (let rest = ""; !last?.outcome; ) {
    const { value } = await reader.read().catch(() => ({ value: undefined }));
    if (value === undefined)
      return onStep({ text: "The connection broke, so the outcome is not known.", outcome: "failed" });
    const lines = (rest + value).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines) {
      last = JSON.parse(line) as Step;
      onStep(last);
    }
  }
  dispatchEvent(new Event(REFRESH));
}
