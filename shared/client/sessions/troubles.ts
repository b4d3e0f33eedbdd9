/** What has lately gone wrong with the state of a node's sessions. Its heartbeats carry this to the dashboard and the metrics. */
import { printable } from "../../contract/errors.ts";
import type { StateTrouble } from "../../contract/fleet-fields.ts";
import type { Clock } from "../../runtime/runtime.ts";

/** Longer than any wait between two tries, so that a session that keeps failing is never left out. */
const REMEMBERED_MS = 70_000;
/** At three bytes each, this is within the contract's limit. A heartbeat that was refused would suspend the node. */
const CAUSE_CHARACTERS = 160;

export type TroubleKind = StateTrouble["kind"];

export class Troubles {
  /** The keys are in the order of their latest trouble. */
  private readonly kinds = new Map<TroubleKind, { times: Map<string, number>; key: string; cause: string }>();

  constructor(private readonly clock: Clock) {}

  note(kind: TroubleKind, key: string, error: unknown): void {
    const times = this.kinds.get(kind)?.times ?? new Map<string, number>();
    const message = printable(error instanceof Error ? String(error.message) : String(error));
    times.delete(key);
    times.set(key, this.clock.monotonic());
    this.kinds.set(kind, {
      times,
      key,
      cause: message.slice(0, CAUSE_CHARACTERS).toWellFormed() || "no cause was given",
    });
  }

  /** Nothing if there is none. */
  report(): StateTrouble[] | undefined {
    const oldest = this.clock.monotonic() - REMEMBERED_MS;
    for (const [kind, { times }] of this.kinds) {
      for (const [key, at] of times) {
        if (at > oldest) break;
        times.delete(key);
      }
      if (times.size === 0) this.kinds.delete(kind);
    }
    if (this.kinds.size === 0) return undefined;
    return Array.from(this.kinds, ([kind, { times, key, cause }]) => ({ kind, sessions: times.size, key, cause }));
  }
}
