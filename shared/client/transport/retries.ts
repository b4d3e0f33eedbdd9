/** Recovers: the one rule for when a call is sent again. docs/client.md states it. */
import type { Deadline } from "../../runtime/deadline.ts";
import type { Clock } from "../../runtime/runtime.ts";

/** Heartbeats, then renewals and saves, then the rest. No call waits behind one of a lower priority. */
export const priorities = { heartbeat: 0, upkeep: 1, other: 2 } as const;
export type Priority = (typeof priorities)[keyof typeof priorities];

/** For each priority: the most retries that it can save up, and how many it earns each second with no answer at all. */
const ALLOWANCES = [
  { most: 4, perSecond: 0.05 },
  { most: 8, perSecond: 1 },
  { most: 8, perSecond: 0.5 },
];
const EARNED_BY_AN_ANSWER = 0.2;
/** So many waits, about two seconds in all, and a call gives up on a service that answers nobody. */
const HOPELESS_WAITS = 7;

/** One client's retries in hand. Each priority has its own, so a flood cannot spend a heartbeat's. */
export class RetryBudget {
  /** How many attempts the service has answered. */
  answers = 0;
  private readonly accounts = ALLOWANCES.map((allowance) => ({ ...allowance, left: allowance.most }));
  private earnedUntil: number;

  constructor(private readonly clock: Clock) {
    this.earnedUntil = clock.monotonic();
  }

  spend(priority: Priority): boolean {
    const now = this.clock.monotonic();
    const seconds = Math.max(0, now - this.earnedUntil) / 1000;
    this.earnedUntil = now;
    for (const each of this.accounts) each.left = Math.min(each.most, each.left + seconds * each.perSecond);
    const account = this.accounts[priority];
    if (!account || account.left < 1) return false;
    account.left--;
    return true;
  }

  /** A retry that is answered costs nothing. */
  answered(retried: Priority | undefined): void {
    this.answers++;
    const spender = this.accounts[retried ?? -1];
    if (spender) spender.left++;
    const neediest = this.accounts.find(({ left, most }) => left < most);
    if (neediest) neediest.left += EARNED_BY_AN_ANSWER;
  }
}

/** One call's waits between its attempts. */
export class Retries {
  private waits = 0;
  private hopelessWaits = 0;
  private answersSeen: number;

  constructor(
    private readonly budget: RetryBudget,
    private readonly priority: Priority,
    private readonly deadline: Deadline,
    private readonly service: { readonly isSilent: boolean },
  ) {
    this.answersSeen = budget.answers;
  }

  /** Resolves to true when the call may be sent again, and to false if it is to give up. */
  async wait(wasThrottled: boolean, signal: AbortSignal): Promise<boolean> {
    const { budget } = this;
    // A stalled service has the first attempt in its queue still, so a second would only add to its backlog.
    const isHeldBack = (): boolean => this.priority === priorities.other && this.service.isSilent;
    do {
      // A service that throttles, or that answers other calls, is there, and is worth waiting for until the deadline.
      const isThere = wasThrottled || budget.answers > this.answersSeen;
      this.answersSeen = budget.answers;
      if (!isThere && !isHeldBack() && ++this.hopelessWaits > HOPELESS_WAITS) return false;
      if (!(await this.deadline.backOff(++this.waits, signal))) return false;
    } while (isHeldBack() || !budget.spend(this.priority));
    return true;
  }
}
