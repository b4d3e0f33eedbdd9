/** The actions of this run. They are kept here, so that their results outlast a dialog, a reload and a lost reply. */
import { LRUCache } from "lru-cache";
import type { Calls } from "../../../shared/client/core/paging.ts";
import { hasCode } from "../../../shared/contract/errors.ts";
import { inFull } from "../operator/outcomes.ts";
import { perform } from "./actions.ts";
import { propose } from "./proposals.ts";
import type { Action, Deed, Ending, Proposal } from "./protocol.ts";

const DEEDS_KEPT = 20;
const PATIENCE_MS = 60_000;

export class Ledger {
  private readonly deeds = new LRUCache<string, Deed>({ max: DEEDS_KEPT });

  constructor(
    private readonly calls: Calls,
    private readonly onEnd: () => void,
  ) {}

  /** Newest first. */
  list(): Deed[] {
    return [...this.deeds.values()];
  }

  /** If its target is no longer as the operator saw it, nothing is done, and this gives how it is now. */
  async begin(action: Action): Promise<{ changed?: Proposal }> {
    const { id, title, cluster } = action;
    const proposal = await propose(this.calls, action);
    if (this.deeds.has(id)) return {};
    if (proposal.basis !== action.basis) return { changed: proposal };
    const deed: Deed = { id, title, cluster, startedAt: Date.now(), notes: [] };
    const audience = { tell: (text: string): void => void deed.notes.push(text), patienceMs: PATIENCE_MS };
    this.deeds.set(id, deed);
    void perform(this.calls, action, audience, (progress) => Object.assign(deed, { progress }))
      .catch(
        (error: unknown): Ending => ({
          outcome: hasCode(error, "OUTCOME_UNKNOWN") ? "unknown" : "failed",
          text: inFull(error),
        }),
      )
      .then((ending) => {
        this.onEnd();
        deed.ending = { ...ending, at: Date.now() };
      });
    return {};
  }
}
