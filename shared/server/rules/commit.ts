/** Honest outcome: the one loop through which every conditional write goes. */
import { isRefusal, TenureError } from "../../contract/errors.ts";
import { historyCovers } from "../../contract/limits.ts";
import type { Deadline } from "../../runtime/deadline.ts";
import type { Write } from "../store/expression.ts";
import { type History, requestHistory } from "../store/history.ts";
import type { Item, Key } from "../store/item.ts";
import { type Table, unavailable } from "../store/table.ts";
import type { Call } from "./call.ts";

/** Rounds that follow one another with no pause. More than these means contention. */
const PROMPT_ROUNDS = 3;

/** The item as it was last seen. `undefined` in its place means that it has not been looked at. */
export interface Seen<Stored> {
  item: Stored | undefined;
}

export interface Proposal<Stored> {
  write: Write<Stored>;
  /** Whether an item that does not remember the request proves that this write was not applied, and never will be. */
  isRuledOutBy?(item: Stored): boolean;
  onApplied?(item: Stored): Promise<void>;
  onRefused?(): Promise<void>;
}

/** A write to try, or the answer that no write is needed. A refusal is thrown. */
export type Decision<Stored, Answer> = Proposal<Stored> | { answer: Answer };

export interface Plan<Stored, Answer> {
  table: Table;
  key: Key;
  seen?: Seen<Stored>;
  decide(seen: Seen<Stored> | undefined): Decision<Stored, Answer> | Promise<Decision<Stored, Answer>>;
  history?: Pick<History, "once" | "writesSince">;
  /** Default: the call's own. */
  request?: string;
}

export interface Applied<Stored> {
  applied: true;
  /** What is stored now: the write's own result only if `laterWrites` is 0. */
  item: Stored;
  laterWrites: number;
  /** False if an earlier call applied the request, and this one only recognised it. */
  byThisCall: boolean;
  /** An attempt went unanswered, and could apply the request again once the history has forgotten it. */
  mayLandAgain: boolean;
}

export type Committed<Stored, Answer> = Applied<Stored> | { applied: false; answer: Answer };

/**
 * Decides, writes, and decides again from what it finds, until the request is applied or needs no write.
 * It looks in the item's history before it gives any other answer, and gives none while an attempt could still land.
 */
export async function commit<Stored extends Item, Answer = never>(
  call: Call,
  plan: Plan<Stored, Answer>,
): Promise<Committed<Stored, Answer>> {
  const { table, key, history = requestHistory, request = call.request() } = plan;
  const read = async (): Promise<Seen<Stored>> => ({ item: await table.get<Stored>(call.deadline, key) });
  // A write under a request of its own, such as a fence, is not the one that the caller asked for.
  const noteApplied = (): unknown => plan.request === undefined && call.hasWritten();
  let seen = plan.seen;
  let inDoubt: Proposal<Stored>[] = [];
  let cause: unknown;
  try {
    for (let round = 1; ; round++) {
      const item = seen?.item;
      if (item) {
        const laterWrites = history.writesSince(request, item);
        if (laterWrites !== undefined) {
          noteApplied();
          if (laterWrites === 0) await inDoubt.at(-1)?.onApplied?.(item);
          return { applied: true, item, laterWrites, byThisCall: inDoubt.length > 0, mayLandAgain: inDoubt.length > 0 };
        }
        inDoubt = inDoubt.filter((proposal) => !proposal.isRuledOutBy?.(item));
      }
      if (round > PROMPT_ROUNDS && !(await call.deadline.backOff(round - PROMPT_ROUNDS))) throw unavailable(cause);

      const decision = await decideOrLook(plan, seen);
      if (decision === undefined) {
        seen = await read();
      } else if ("answer" in decision) {
        if (inDoubt.length > 0) throw unavailable(cause);
        return { applied: false, answer: decision.answer };
      } else {
        const attempt = await table.update(call.deadline, key, history.once(request, decision.write));
        if (attempt.status === "applied") {
          noteApplied();
          await decision.onApplied?.(attempt.item);
          return {
            applied: true,
            item: attempt.item,
            laterWrites: 0,
            byThisCall: true,
            mayLandAgain: inDoubt.length > 0,
          };
        }
        if (attempt.status === "unanswered") {
          inDoubt.push(decision);
          cause = attempt.cause;
        } else {
          await decision.onRefused?.();
        }
        seen = attempt.status === "refused" && attempt.item ? { item: attempt.item } : await read();
      }
    }
  } catch (error) {
    if (inDoubt.length === 0) throw error;
    const message = "the write may have been applied, or may yet be; repeat it with the same requestId, or read";
    throw new TenureError("OUTCOME_UNKNOWN", message, { cause: cause ?? error });
  }
}

/** `undefined` means "look first": a refusal that was reached without the item could be of a request already applied. */
async function decideOrLook<Stored, Answer>(
  plan: Plan<Stored, Answer>,
  seen: Seen<Stored> | undefined,
): Promise<Decision<Stored, Answer> | undefined> {
  try {
    const decision = await plan.decide(seen);
    return seen === undefined && "answer" in decision ? undefined : decision;
  } catch (error) {
    if (seen === undefined && isRefusal(error)) return undefined;
    throw error;
  }
}

/** For a plan whose only ways out are a write and a refusal. */
export function commitWrite<Stored extends Item>(call: Call, plan: Plan<Stored, never>): Promise<Applied<Stored>> {
  return commit(call, plan) as Promise<Applied<Stored>>;
}

export function superseded(current: TenureError["current"]): TenureError {
  return new TenureError("SUPERSEDED", "this request was applied earlier, and has since been overwritten", { current });
}

/** Lets a doubt about a write be settled, if the write needs a certain revision. */
export function needing<Stored extends { revision: number }>(
  revision: number | undefined,
  proposal: Proposal<Stored>,
): Proposal<Stored> {
  return { ...proposal, isRuledOutBy: (item) => revision !== undefined && historyCovers(revision, item.revision) };
}

/** For a write that may be applied twice: an unanswered attempt is simply repeated. Nothing, if its condition fails. */
export async function writeSurely<Stored extends Item>(
  table: Table,
  deadline: Deadline,
  key: Key,
  write: Write<Stored>,
): Promise<Stored | undefined> {
  for (let failures = 1; ; failures++) {
    const attempt = await table.update(deadline, key, write);
    if (attempt.status !== "unanswered") return attempt.status === "applied" ? attempt.item : undefined;
    if (!(await deadline.backOff(failures))) throw unavailable(attempt.cause);
  }
}
