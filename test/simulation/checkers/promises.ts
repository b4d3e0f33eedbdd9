/** One checker for each promise but Linearizable. They compare what callers were told with what the table did. */
import { type Belief, type Call, type Effect, type History, type Json, nodeName, type Violation } from "../history.ts";
import { NEVER } from "./models.ts";
import { type Finding, groupBy, isRead, subjectOf, toldOf } from "./outcomes.ts";
import { namedPartsExist, nothingLeftBehind } from "./parts.ts";
import { firstCome, permitsFit, ticketsLast } from "./queues.ts";
import { endings, isOverride, ownWritesWait, receiversRunIt, told } from "./sessions.ts";
import { cleanHandOver, kept, outageIsNoLoss } from "./state.ts";
import { allOrNothing, lazyChangesMove, storedBeforeSent, timersAreNotDropped } from "./storage.ts";
import { ringsInTime, serialWorkTakesTurns } from "./work.ts";

type Checker = (history: History) => Iterable<Finding>;

const REMEMBERED_WRITES = 8;
const HOUR_MS = 3_600_000;
const TAKING = /^(createRecord|claimRecord|tryAdoptRecords?|wakeSessions|acquireLease)$/;

const callOf = ({ calls }: History, effect: Effect) => (effect.call === undefined ? undefined : calls[effect.call]);
const takings = (history: History) =>
  history.effects.filter((effect) => effect.kind !== "node" && TAKING.test(callOf(history, effect)?.operation ?? ""));
const tokenIn = (shown: Json) => shown?.owner?.token ?? shown?.token;

/** The write that ended each epoch: a fence, a leave, a later join or a purge. */
function deaths({ effects }: History): Map<string, Effect> {
  const found = new Map<string, Effect>();
  for (const effect of effects.filter(({ kind }) => kind === "node")) {
    const { key, before, after } = effect;
    const name = `${key}/${before?.epoch}`;
    if (before && !found.has(name) && (after?.epoch !== before.epoch || after?.ended)) found.set(name, effect);
  }
  return found;
}

function* oneOwner(history: History): Iterable<Finding> {
  const shown = history.calls.flatMap(toldOf).filter((told) => tokenIn(told.shown) !== undefined);
  for (const group of groupBy(shown, (told) => `${subjectOf(told)} ${tokenIn(told.shown)}`).values()) {
    const owners = new Set(group.map((told) => nodeName(told.shown.owner) ?? told.shown.holder));
    const wins = group.filter((told) => told.verdict === "wrote" && TAKING.test(told.call.operation));
    const winners = new Set(wins.map((told) => told.call.input.requestId));
    const [first] = group;
    if (first && (owners.size > 1 || winners.size > 1)) yield [first, `token ${tokenIn(first.shown)} was given twice`];
  }
  for (const effect of takings(history)) {
    const wasLive = (effect.before?.expiresAt ?? 0) > effect.at + history.clockErrorMs;
    if (wasLive && /^(create|acquire)/.test(callOf(history, effect)?.operation ?? "")) {
      yield [effect, `#${effect.call} won although an earlier winner still had it`];
    }
  }
}

function* fenceFirst(history: History): Iterable<Finding> {
  const died = deaths(history);
  for (const effect of takings(history)) {
    const { owner, termOnly, idle, expiresAt = 0 } = effect.before ?? {};
    // Nobody is running an idle session, so a timer may take it from a live owner.
    if (idle && callOf(history, effect)?.operation === "wakeSessions") continue;
    const wasUnexpired = (effect.kind === "lease" && !termOnly) || expiresAt > effect.at + history.clockErrorMs;
    if (owner && wasUnexpired && (died.get(owner)?.at ?? Infinity) > effect.at) {
      yield [effect, `#${effect.call} took it from ${owner}, which was not dead`];
    }
  }
  for (const effect of history.effects.filter((each) => callOf(history, each)?.operation === "tidyStorage"))
    if (!effect.before?.idle) yield [effect, `#${effect.call} ended the token of a session that was not idle`];
  for (const effect of history.effects.filter(({ kind, after }) => kind === "node" && after && !after.ended)) {
    const name = `${effect.key}/${effect.after?.epoch}`;
    if ((died.get(name)?.at ?? Infinity) < effect.at)
      yield [effect, `#${effect.call} brought ${name} back from the dead`];
  }
}

/** The earliest true time that a reply's deadline can stand for. A function's clock shows whole milliseconds. */
const promisedUntil = (call: Call, expiresAt: number) => call.start + expiresAt - call.result.now - 1;

function* fullTerm(history: History): Iterable<Finding> {
  if (!history.isSkewInBound) return;
  const died = deaths(history);
  const taken = groupBy(takings(history), (effect) => `${subjectOf(effect)} ${effect.before?.token}`);
  for (const call of history.calls.filter((each) => each.result && !isRead(each) && each.operation !== "revokeLease")) {
    const { expiresAt, node = call.input.node, lease } = call.result;
    const ending = lease ? taken.get(`lease ${lease.name} ${lease.token}`)?.[0] : died.get(nodeName(node) ?? "");
    const deadline = lease ? lease.expiresAt : expiresAt;
    if (deadline && ending && ending.after?.ended !== "left" && ending.at < promisedUntil(call, deadline)) {
      yield [
        ending,
        `#${ending.call} ended it ${(promisedUntil(call, deadline) - ending.at).toFixed(1)} ms before what #${call.id} was told`,
      ];
    }
  }
}

function* risingTokens({ effects }: History): Iterable<Finding> {
  const highest = new Map<string, number>();
  for (const effect of effects) {
    const { before, after } = effect;
    const number =
      effect.kind === "node" ? (after?.epoch === before?.epoch ? undefined : after?.epoch) : after?.revision;
    if (number === undefined) continue;
    const last = highest.get(subjectOf(effect)) ?? 0;
    if (number <= last) yield [effect, `#${effect.call} wrote ${number} after ${last}`];
    if (after?.token !== undefined && after.token !== before?.token && after.token !== number) {
      yield [effect, `#${effect.call} gave token ${after.token} at revision ${number}`];
    }
    highest.set(subjectOf(effect), Math.max(last, number));
  }
}

function* honestOutcome(history: History): Iterable<Finding> {
  const byKey = groupBy(history.effects, subjectOf);
  const requestOf = (effect: Effect) => callOf(history, effect)?.input.requestId;
  for (const told of history.calls.flatMap(toldOf).filter(({ call }) => !isRead(call))) {
    const { id, input, operation } = told.call;
    const effects = byKey.get(subjectOf(told)) ?? [];
    const wasRefused = told.verdict === "refused";
    if (wasRefused && effects.some((effect) => effect.call === id)) yield [told, `#${id} was refused, but was applied`];
    // A renewal that is not needed writes nothing.
    const wasApplied = effects.some((effect) => requestOf(effect) === input.requestId);
    if (told.verdict === "wrote" && operation !== "renewLease" && !wasApplied)
      yield [told, `#${id} succeeded, but was not applied`];
  }
  for (const effects of byKey.values()) {
    const lastAt = new Map<string, number>();
    for (const [index, effect] of effects.entries()) {
      const call = callOf(history, effect);
      // A purge takes the history with it, which is allowed once the key has not been written for an hour.
      if (!call && effect.at - (effects[index - 1]?.at ?? 0) > HOUR_MS) lastAt.clear();
      // One call can write to a queue several times, to clear its dead tickets.
      if (!call || effect.kind === "node" || effect.kind === "queue") continue;
      const between = index - 1 - (lastAt.get(call.input.requestId) ?? -Infinity);
      if (between < (call.input.expectedRevision === undefined ? REMEMBERED_WRITES : Infinity)) {
        yield [effect, `#${call.id} was applied again after ${between} other writes`];
      }
      lastAt.set(call.input.requestId, index);
    }
  }
}

function* expiredIsAbsent(history: History): Iterable<Finding> {
  const hadExpired = (expiresAt: number | undefined, call: Call) =>
    (expiresAt ?? Infinity) <= call.start - history.clockErrorMs - 1;
  for (const told of history.calls.flatMap(toldOf)) {
    const { call, shown, verdict, code } = told;
    // A lease outlasts its term if it has a node, and is refused to others for the skew.
    if (verdict === "refused" && code !== "LEASE_HELD" && !shown?.node && hadExpired(shown?.expiresAt, call)) {
      yield [told, `#${call.id} was shown what had expired`];
    }
  }
  for (const effect of history.effects) {
    const call = callOf(history, effect);
    const isBound = effect.kind === "lease" && effect.before?.owner;
    const needsItem =
      call &&
      effect.kind !== "node" &&
      !isBound &&
      /^(update|delete|tryAdopt|transfer|renew|release)/.test(call.operation);
    if (needsItem && hadExpired(effect.before?.expiresAt, call)) yield [effect, `#${call.id} changed what had expired`];
  }
}

/** The pages of a listing, from its first to this one. Listings that share a cursor are alike up to there, so any will do. */
function listingEndedBy(last: Call, pages: Call[]): Call[] | undefined {
  if (!last.input.cursor) return [last];
  const before = pages.findLast(
    ({ result, end }) => result.cursor === last.input.cursor && end <= last.start && result !== last.result,
  );
  const earlier = before && listingEndedBy(before, pages);
  return earlier && [...earlier, last];
}

function* trueLookups(history: History): Iterable<Finding> {
  const byKey = groupBy(
    history.effects.filter(({ kind }) => kind === "record"),
    (effect) => effect.key,
  );
  const pages = history.calls.filter((call) => call.result?.records);
  for (const page of pages) {
    const { id, input, result, end } = page;
    const matches = (key: string, keys: string[] | undefined, owner: string | undefined, expiresAt: number) => {
      if (page.operation === "listSessions") return key.startsWith(input.prefix ?? "") && expiresAt === NEVER;
      if (input.additionalKey !== undefined) return keys?.includes(input.additionalKey);
      const [nodeId, epoch] = owner?.split("/") ?? [];
      return nodeId === input.nodeId && Number(epoch) <= (input.maxEpoch ?? Infinity);
    };
    const listed = new Set<string>();
    for (const { primaryKey: key, additionalKeys, owner, expiresAt } of result.records) {
      if (!matches(key, additionalKeys, nodeName(owner), expiresAt))
        yield [{ kind: "record", key }, `#${id} listed it, but it does not match`];
      if (listed.has(key)) yield [{ kind: "record", key }, `#${id} listed it twice`];
      listed.add(key);
    }
    // A share lists only a part, which the checkers cannot work out. Nothing stranded shows if the parts leave a gap.
    const whole = result.cursor || input.share ? undefined : listingEndedBy(page, pages);
    if (!whole) continue;
    const { start } = whole[0] as Call;
    const timesListed = (key: string) =>
      whole.flatMap((each) => each.result.records).filter((record) => record.primaryKey === key).length;
    for (const [key, effects] of byKey) {
      const last = effects.findLast((effect) => effect.at <= end);
      const { keys, owner, idle, expiresAt = 0 } = last?.after ?? {};
      const isSettled = last && last.at < start - history.indexLagMs - 1 && expiresAt > end + history.clockErrorMs;
      if (isSettled && matches(key, keys, idle ? undefined : owner, expiresAt) && timesListed(key) !== 1)
        yield [last, `the listing up to #${id} had it ${timesListed(key)} times, although the index had caught up`];
    }
  }
}

function* noOverlap(history: History): Iterable<Finding> {
  if (!history.isSkewInBound) return;
  const taken = groupBy(takings(history), subjectOf);
  const endingOf = endings(history);
  for (const belief of history.beliefs) {
    const ending = endingOf(belief);
    // After an override, the holder is only Told.
    if (ending && isOverride(history, ending)) continue;
    const rival = taken
      .get(subjectOf(belief))
      ?.find(({ at, after }) => at < belief.until && (after?.token ?? 0) > belief.token);
    if (rival)
      yield [
        belief,
        `#${rival.call} took it while ${belief.client}'s signal for token ${belief.token} had not aborted`,
      ];
  }
}

/** By the servers' own word, whatever the table says. */
function* partitionsApart({ beliefs, isSkewInBound }: History): Iterable<Finding> {
  const active = beliefs.filter(({ key }) => isSkewInBound && key.startsWith("tenure:partition:"));
  for (const [first, ...later] of groupBy(active, subjectOf).values()) {
    let last = first as Belief;
    for (const belief of later) {
      if (belief.from < last.until) yield [belief, `it was active on ${last.client} and on ${belief.client} at once`];
      if (belief.until > last.until) last = belief;
    }
  }
}

const checkers: Record<string, Checker> = {
  "One owner": oneOwner,
  "Fence first": fenceFirst,
  "Full term": (history) => [...fullTerm(history), ...ticketsLast(history)],
  "Rising tokens": risingTokens,
  "Honest outcome": honestOutcome,
  "Expired is absent": expiredIsAbsent,
  "True lookups": trueLookups,
  "No overlap": (history) => [
    ...noOverlap(history),
    ...ownWritesWait(history),
    ...partitionsApart(history),
    ...permitsFit(history),
  ],
  "First come": firstCome,
  "Nothing stranded": receiversRunIt,
  "Clean hand-over": (history) => [...cleanHandOver(history), ...lazyChangesMove(history)],
  Kept: kept,
  "Outage is no loss": outageIsNoLoss,
  Told: told,
  "Stored before sent": storedBeforeSent,
  "All or nothing": (history) => [...allOrNothing(history), ...namedPartsExist(history)],
  Rings: (history) => [...ringsInTime(history), ...timersAreNotDropped(history)],
  Serial: serialWorkTakesTurns,
  Tidiness: nothingLeftBehind,
};

export function brokenPromises(history: History): Violation[] {
  return Object.entries(checkers).flatMap(([promise, checker]) =>
    [...checker(history)].map(([{ kind, key }, message]) => ({ promise, kind, key, message })),
  );
}
