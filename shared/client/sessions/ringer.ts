/** Rings one running session's timers. Each is work like any other, and is deleted only once that has finished. */
import { Controller } from "../../runtime/controller.ts";
import type { Hold } from "../holds/hold.ts";
import type { Contents } from "../storage/contents.ts";
import type { Gate } from "./gate.ts";
import type { Home } from "./home.ts";
import { hookFailure, type Session } from "./hooks.ts";
import { scope } from "./scope.ts";

const BACKOFF = { firstMs: 1000, everyMs: 60_000 };
/** A long wait ends a little early, and the time is looked at again, since the two clocks drift. */
const EXACT_WITHIN_MS = 5000;
const LONG_WAIT_SHARE = 0.95;

export class Ringer {
  private readonly controller: Controller<string>;

  constructor(
    private readonly home: Pick<Home<never>, "context" | "membership" | "settings" | "serial" | "troubles">,
    private readonly member: { readonly session: Session; readonly gate: Gate; readonly hold: Hold },
    private readonly contents: Contents,
  ) {
    this.controller = new Controller(home.context.runtime, {
      // It is no part of the work that set it.
      reconcile: (name) => scope.run(undefined, () => this.ring(name)),
      backoff: BACKOFF,
      onFailure: home.context.report,
      background: true,
    });
  }

  /** The timer has been set or deleted. */
  changed(name: string): void {
    this.controller.forget(name);
    this.watch(name);
  }

  /** The gate has opened. Those that are overdue ring in order. */
  watchAll(): void {
    const timeOf = (name: string): number => this.contents.timeOf(name) ?? 0;
    for (const name of [...this.contents.timers.keys()].sort((a, b) => timeOf(a) - timeOf(b))) this.watch(name);
  }

  stop(): void {
    for (const name of this.contents.timers.keys()) this.controller.forget(name);
  }

  /** Never at once, or a timer that sets itself again would leave no turn for anything else. */
  private watch(name: string): void {
    const waitMs = this.waitMsOf(name);
    if (Number.isFinite(waitMs))
      this.controller.queueIn(waitMs > EXACT_WITHIN_MS ? waitMs * LONG_WAIT_SHARE : Math.max(1, waitMs), name);
  }

  private waitMsOf(name: string): number {
    return (this.contents.timeOf(name) ?? Number.POSITIVE_INFINITY) - this.home.membership.time.earliest;
  }

  private async ring(name: string): Promise<void> {
    const { session, gate } = this.member;
    const { serial, settings } = this.home;
    const turn =
      serial && this.waitMsOf(name) <= 0 ? await serial.take(session.key, Number.POSITIVE_INFINITY) : undefined;
    if (!gate.admits || this.waitMsOf(name) > 0 || (serial && !turn)) {
      turn?.release();
      if (gate.admits) this.watch(name);
      return;
    }
    const timer = this.contents.timers.get(name);
    const work = gate.enter(turn);
    try {
      if (!settings.hooks.onTimer) throw new Error("this node's sessions have no onTimer");
      const result = work.run(() => settings.hooks.onTimer?.(session, name));
      // A hook that does not wait has its changes stored together with the timer's deletion.
      if (typeof Object(result).then === "function") await result;
      const isStillOurs = !work.isCut && (gate.session.isHeld || this.member.hold.wasReleased);
      if (isStillOurs && this.contents.timers.get(name) === timer) session.timers.delete(name);
    } catch (cause) {
      const failure = hookFailure("onTimer", session.key, cause, name);
      this.home.troubles.note("timer", session.key, failure);
      throw failure;
    } finally {
      work.finish();
    }
  }
}
