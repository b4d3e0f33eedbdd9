/** Saves one session. A save is an attempt: once it has failed, or its time is up, its updates are refused. */
import { hasCode, quote, TenureError } from "../../contract/errors.ts";
import type { Content } from "../../contract/fields.ts";
import { parseInput } from "../../contract/parse.ts";
import type { Countdown } from "../../runtime/countdown.ts";
import { withAnySignal } from "../../runtime/signals.ts";
import { retrying } from "../../runtime/watcher.ts";
import type { WayOut } from "../handover/runner.ts";
import type { Hold } from "../holds/hold.ts";
import type { CallOptions } from "../transport/caller.ts";
import type { Home } from "./home.ts";
import { hookFailure } from "./hooks.ts";
import { scope } from "./scope.ts";

const NOT_SENT = new TenureError("UNAVAILABLE", "not sent yet: it will be stored once Tenure can be reached");

/** Whether a save that failed for this would fail every time. */
function isHopeless(error: unknown, depth: number = 3): boolean {
  return hasCode(error, "TOO_LARGE", "INVALID_INPUT") || (depth > 0 && isHopeless((error as Error)?.cause, depth - 1));
}

interface Trying {
  home: Pick<Home<never>, "context" | "troubles">;
  key: string;
  exit: WayOut<unknown>;
  grace: Countdown;
  mayPass(): boolean;
}

/** One step of a save. A session that must go has it tried for the whole grace, and then goes unsaved. Any other stays. */
export async function tryToSave(
  name: "onSave" | "the commit",
  step: () => Promise<void>,
  trying: Trying,
): Promise<void> {
  const { home, key, exit, grace } = trying;
  const mayPass = (error: unknown): boolean => !isHopeless(error) && trying.mayPass();
  await (exit.onUnsaved ? retrying(home.context.runtime, grace, step, mayPass) : step()).catch((cause: unknown) => {
    // Before an outage, a failure matters only if the term does end, and is reported then.
    if (exit.kind === "outage") return;
    const failure = hookFailure(name, key, cause);
    home.troubles.note("save", key, failure);
    if (!exit.onUnsaved) throw failure;
    exit.onUnsaved(failure);
  });
}

class Attempt {
  state: "running" | "done" | "failed" = "running";
  readonly sending = new AbortController();
  readonly updates = new Set<Promise<void>>();

  constructor(readonly saver: Saver) {}
}

/** It lasts from a session's first save until the session takes work again. */
export class Saver {
  /** Outage is no loss: what the saves have asked to store, and the service has not been seen to have. */
  unsent: Content | undefined;
  /** Of the latest attempt. */
  outcome: Promise<void> | undefined;
  private latest: Attempt | undefined;

  constructor(
    private readonly session: { readonly hold: Hold; runHook(hook: () => unknown): Promise<unknown> },
    private readonly home: Pick<Home<never>, "context" | "membership" | "saves">,
  ) {}

  /** Makes an update, as part of the save that it comes from, or else of the one that is under way. */
  static async update(saver: Saver | undefined, hold: Hold, content: Content, options: CallOptions): Promise<void> {
    const current = scope.getStore();
    if (current instanceof Attempt && current.saver.session.hold.key === hold.key && current.state === "failed")
      throw new TenureError(
        "SUPERSEDED",
        `not stored: this save of ${quote(hold.key)} was given up, and could undo later work`,
      );
    if (saver?.latest?.state === "running") return saver.send(saver.latest, content, options);
    await hold.renew(options, content);
    saver?.forget((field) => content[field] !== undefined);
  }

  attempt(limitMs: number, save: () => unknown): Promise<void> {
    const { session } = this;
    const attempt = new Attempt(this);
    const perform = async (): Promise<void> => {
      // Once the term is over the session may be another node's, so no save begins.
      session.hold.term.throwIfEnded();
      if (attempt.state === "running") await scope.run(attempt, save);
      // A hook need not wait for its own updates, nor repeat one that failed.
      await Promise.all(attempt.updates);
      if (this.unsent && attempt.state === "running") await this.send(attempt, this.unsent, {});
    };
    this.latest = attempt;
    this.outcome = new Promise((resolve, reject) => {
      const end = (state: "done" | "failed", error?: unknown): void => {
        if (attempt.state !== "running") return;
        attempt.state = state;
        cancel();
        if (attempt.updates.size > 0) attempt.sending.abort(error);
        state === "done" ? resolve() : reject(error);
      };
      const late = (): void => end("failed", new TenureError("UNAVAILABLE", `it took over ${Math.ceil(limitMs)} ms`));
      const cancel = this.home.context.runtime.setTimer(limitMs, late);
      session.runHook(perform).then(
        () => end("done"),
        (error: unknown) => end("failed", error),
      );
    });
    return this.outcome;
  }

  /** The hold is over. The attempt's updates now fail at once, so that its hook ends, but are still remembered. */
  stopSending(reason: unknown): void {
    if (this.latest?.state === "running") this.latest.sending.abort(reason);
  }

  private async send(attempt: Attempt, given: Content, options: CallOptions): Promise<void> {
    const { hold } = this.session;
    parseInput("updateRecord", { ...given, primaryKey: hold.key, expectedRevision: 0 });
    // A copy, since `onLost` may empty the application's own objects before it is sent.
    const content: Content = JSON.parse(JSON.stringify(given));
    this.unsent = { ...this.unsent, ...content };
    const { membership, saves } = this.home;
    // All of a node's sessions save as its term runs out, and there is no time to queue them for a service that is silent.
    if (membership.isFading && !membership.isEvicted && saves.isFull) throw NOT_SENT;
    const sent = withAnySignal([attempt.sending.signal, options.signal], (signal) => {
      signal.throwIfAborted();
      return saves.run(() => hold.renew({ ...options, signal }, content), signal);
    });
    attempt.updates.add(sent);
    await sent.finally(() => attempt.updates.delete(sent));
    this.forget((field) => content[field] === this.unsent?.[field]);
  }

  private forget(isStored: (field: keyof Content) => boolean): void {
    const left = Object.entries(this.unsent ?? {}).filter(([field]) => !isStored(field as keyof Content));
    this.unsent = left.length > 0 ? Object.fromEntries(left) : undefined;
  }
}
