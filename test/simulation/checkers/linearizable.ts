import { type Call, type Effect, type History, nodeName, type Violation } from "../history.ts";
import { leaseModel, type Operation, recordModel } from "./models.ts";
import { groupBy, subjectOf, type Told, toldOf } from "./outcomes.ts";
import { linearize, MOST_STEPS, type Model } from "./search.ts";

/** A fault, or a dead node, says nothing about the key. */
function tellsOfKey({ verdict, shown, code, call }: Told) {
  return verdict !== "refused" || shown !== undefined || code === "LEASE_LOST" || call.result?.released === false;
}

/**
 * An unknown write may take effect at any later time, or never. With `guess`, it is taken to have done so just when
 * the table applied it, and so is any write to a lease. That only narrows the search: any order that it finds is one that the full search would accept.
 */
function operationsOf(told: Told, applied: Effect[], clockErrorMs: number, guess: boolean): Operation[] {
  const { start, end } = told.call;
  const unseen = { ...told, start, clockErrorMs, verdict: "unknown" as const, code: undefined, shown: undefined };
  const maybe: Operation = { ...unseen, end: Infinity, isOptional: true };
  // An acquire's request can span several calls, so its SUPERSEDED may speak of an earlier call's write.
  const isSuperseded = told.kind === "lease" && told.code === "SUPERSEDED";
  // A renewal that is not needed changes nothing, and a retry that changes nothing leaves the lost attempt free to land.
  const isOvertaken = told.call.operation === "renewLease" && told.call.inDoubt && applied.every(({ at }) => at > end);
  const isUnknown = told.verdict === "unknown" || isSuperseded || isOvertaken;
  const known: Operation = { ...told, start, end, clockErrorMs };
  if (told.verdict === "refused") return [known];
  // A write may be applied again once the history has forgotten it. Honest outcome judges whether it had.
  if (!guess) return [isUnknown ? maybe : known, ...applied.slice(1).map(() => maybe)];
  const reported = applied.find(({ after }) => after?.revision === told.shown?.revision) ?? applied[0];
  const others = applied.filter((effect) => isUnknown || effect !== reported);
  const at = told.kind === "lease" && reported && reported.at <= end ? { start: reported.at, end: reported.at } : {};
  return [...(isUnknown ? [] : [{ ...known, ...at }]), ...others.map(({ at }) => ({ ...unseen, start: at, end: at }))];
}

/**
 * A retry of an acquire or a renewal shows the lease as it is by then, later renewals included: a write, and a read.
 * So it is with a commit that keeps its record.
 */
function split(told: Told): Told[] {
  const isBoth = told.kind === "lease" ? told.verdict === "wrote" : told.call.operation === "commitStorage";
  if (!isBoth || !told.shown) return [told];
  return [
    { ...told, shown: undefined },
    { ...told, verdict: "refused" },
  ];
}

function overtakes({ call: later }: Told, { call: earlier }: Told) {
  const [a, b] = [later.input.from, earlier.input.from];
  return nodeName(a) === nodeName(b) && a?.turn > b?.turn && later.start <= earlier.end;
}

/** Tidying can give an idle record a new token, and does not say which. */
function toldOfTidying(calls: Call[], { kind, key, call: id = -1 }: Effect): Told[] {
  const call = calls[id];
  return kind === "record" && call?.operation === "tidyStorage" ? [{ call, kind, key, verdict: "unknown" }] : [];
}

export function linearizable({ calls, effects, clockErrorMs }: History, mostSteps = MOST_STEPS): Violation[] {
  const applied = groupBy(effects, (effect) => `${subjectOf(effect)} ${effect.call}`);
  const all = [...calls.flatMap(toldOf), ...effects.flatMap((effect) => toldOfTidying(calls, effect))];
  return [...groupBy(all.flatMap(split).filter(tellsOfKey), subjectOf).values()].flatMap((group) => {
    const { kind, key } = group[0] as Told;
    const model = (kind === "record" ? recordModel : leaseModel) as Model<unknown, Operation>;
    for (const told of group)
      told.isOutOfTurn = told.code === "NOT_OWNER" && group.some((each) => overtakes(each, told));
    const search = (guess: boolean) => {
      const operations = group.flatMap((told) =>
        operationsOf(told, applied.get(`${subjectOf(told)} ${told.call.id}`) ?? [], clockErrorMs, guess),
      );
      return linearize(operations, null, model, mostSteps);
    };
    const guessed = search(true);
    const verdict = guessed.ok ? guessed : search(false);
    if (verdict.ok) return [];
    const reason = verdict.why === "gave up" ? "the search ran out of steps" : "no order of the calls is legal";
    return {
      promise: "Linearizable",
      kind,
      key,
      message: `${reason}; it got no further than #${verdict.stuckAt?.call.id}`,
    };
  });
}
