/** The guards that keep a fleet from holding a slow service down. */
import type { Guard } from "./guard.ts";

export const recoveryGuards: Guard[] = [
  {
    name: "the heartbeat that is left to the next, not repeated",
    edits: [["client/terms/renewed-term.ts", "overtakenInMs: timeoutMs / 3, ", ""]],
    seed: 16,
    needs: ["skew in bound"],
  },
  {
    name: "the cut in a client's calls while the service is slow",
    edits: [["client/transport/congestion.ts", "Math.min(MOST_AT_ONCE, Math.max(1, places))", "MOST_AT_ONCE"]],
    seed: 22,
    needs: ["skew in bound"],
  },
];
