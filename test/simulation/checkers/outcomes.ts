/** What each call was told about each key. */
import type { Call, Json, Kind } from "../history.ts";

export type Finding = [subject: { kind: Kind; key: string }, message: string];

export interface Told {
  call: Call;
  kind: "record" | "lease";
  key: string;
  /** `wrote` and `refused` are definite. A read counts as `refused`: it changed nothing. */
  verdict: "wrote" | "refused" | "unknown";
  /** The error's code, or the adoption's outcome. */
  code?: string;
  /** The record or lease that the reply showed, or null for "absent". Left out if it showed neither. */
  shown?: Json;
  /** Its node has sent a later write for the key, which makes this one `NOT_OWNER` whoever owns it. */
  isOutOfTurn?: boolean;
}

const WINS = ["CREATED", "RACE_WON_BY_THIS_NODE"];

export const isRead = (call: Call) => /^(retrieve|get|list|check|read|load)/.test(call.operation);

function judge(call: Call, result: Json, error: Json): Pick<Told, "verdict" | "code" | "shown"> {
  const refused = call.inDoubt ? "unknown" : "refused";
  if (result) {
    const { outcome, deleted, released, woken } = result;
    const wrote = !isRead(call) && (outcome ? WINS.includes(outcome) : (deleted ?? released ?? woken ?? true));
    const shown = deleted === false ? null : "lease" in result ? result.lease : result.record;
    return { verdict: wrote ? "wrote" : refused, code: outcome, shown };
  }
  const code = error?.code;
  if (code === "SUPERSEDED") return { verdict: "wrote", code };
  if (!error || ["OUTCOME_UNKNOWN", "ABORTED"].includes(code)) return { verdict: isRead(call) ? "refused" : "unknown" };
  return { verdict: refused, code, shown: code === "RECORD_NOT_FOUND" ? null : error.current };
}

/** A commit touches the record's revision only by making it kept, and no reply says whether this call was the one that did. */
function toldOfCommits(call: Call): Told[] {
  return call.input.commits.flatMap(({ primaryKey: key, keep }: Json, place: number) =>
    keep ? { call, kind: "record", key, verdict: "unknown", shown: call.result?.results[place].record } : [],
  );
}

export function toldOf(call: Call): Told[] {
  const { input, result, error } = call;
  if (/^(askNode|revokeLease|getQueue|\w+Tickets?|\w+Parts|loadStorage)$/.test(call.operation)) return [];
  if (call.operation === "commitStorage") return toldOfCommits(call);
  if (call.operation === "getLeases" && result)
    return result.leases.map(({ name: key, lease }: Json) => ({
      call,
      kind: "lease",
      key,
      verdict: "refused",
      shown: lease,
    }));
  if (input.name !== undefined) return [{ call, kind: "lease", key: input.name, ...judge(call, result, error) }];
  const on = (key: string, each: Json, failure: Json): Told => ({
    call,
    kind: "record",
    key,
    ...judge(call, each, failure),
  });
  if (input.primaryKey !== undefined) return [on(input.primaryKey, result, error)];
  if (result?.records) return result.records.map((record: Json) => on(record.primaryKey, { record }, undefined));
  if (result?.results)
    return result.results.map((each: Json) => on(each.primaryKey, each.error ? undefined : each, each.error));
  return (input.primaryKeys ?? []).map((key: string) => on(key, undefined, error));
}

export function groupBy<T>(values: readonly T[], keyOf: (value: T) => string): Map<string, T[]> {
  const groups = new Map<string, T[]>();
  for (const value of values) {
    const group = groups.get(keyOf(value));
    if (group) group.push(value);
    else groups.set(keyOf(value), [value]);
  }
  return groups;
}

export const subjectOf = ({ kind, key }: { kind: string; key: string }) => `${kind} ${key}`;
