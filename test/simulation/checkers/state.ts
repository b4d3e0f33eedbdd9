/** The promises about a session's state. They go by what the application acknowledged, saved and loaded. */
import { type History, nodeName, type Stay, type Stored } from "../history.ts";
import type { Finding } from "./outcomes.ts";
import { endings, isOverride } from "./sessions.ts";

/** A node confirms a reply that is later than this before it starts a session from it. */
const STALE_REPLY_MS = 1001;
/** Less than work in flight is given while a term has long to run. */
const UNHURRIED_MS = 700;
const SAFE_TERM_MS = 1500;
/** What `onSave` gets, with any grace that is simulated. An update that comes later must be refused. */
const SAVE_MS = 5000;

const subjectOf = ({ key }: Stay) => ({ kind: "record" as const, key });
const storedBy = ({ saves, updates }: Stay): Stored[] => [...updates, ...saves.flatMap(({ done }) => done ?? [])];
const savedBy = (stay: Stay) => Math.max(stay.loaded, ...storedBy(stay).map(({ count }) => count));
const askedBy = (stay: Stay) =>
  Math.max(savedBy(stay), ...stay.saves.map(({ at, asked }) => (asked && asked.at - at < SAVE_MS ? asked.count : 0)));
const acknowledgedBy = ({ loaded, work }: Stay) =>
  Math.max(loaded, ...work.map((each) => (each.isAcknowledged ? each.count : 0)));

/** Whether `onSave` was called after all the work, or could not be, since an earlier call had yet to return. */
function triedToSave({ work, saves }: Stay) {
  const lastWorkAt = Math.max(...work.map(({ at }) => at));
  return saves.some(({ endedAt = Infinity }) => endedAt >= lastWorkAt);
}

function wasDeleted({ effects }: History, key: string, afterToken: number, byTime: number) {
  const isDelete = ({ revision = 0, token }) => revision > afterToken && !token;
  return effects.some((effect) => effect.key === key && effect.at <= byTime && effect.after && isDelete(effect.after));
}

/** The record was forced away while the reply that the session starts from was on its way, and that reply was prompt, or was a second one. */
function couldNotKnow(history: History, stay: Stay) {
  const ending = endings(history)(stay);
  if (!ending || !isOverride(history, ending) || ending.at > stay.at) return false;
  const replies = history.calls.filter(
    ({ client, end, result }) =>
      client === stay.node.split("/")[0] && end <= stay.at && result?.record?.owner?.token === stay.token,
  );
  const isLate = (call) => call && call.end - call.start > STALE_REPLY_MS;
  return !isLate(replies.at(-1)) || (isLate(replies.at(-2)) && replies.at(-2)?.operation === "updateRecord");
}

function* loadsTheNewest(history: History, stay: Stay): Iterable<Finding> {
  // A stray claim can land after a delete, and so begin a new session with an old one's attributes.
  const earlier = history.stays.filter(
    ({ key, life, token }) => key === stay.key && life === stay.life && !wasDeleted(history, key, token, stay.at),
  );
  const stored = earlier.flatMap(storedBy).filter(({ at }) => at < stay.at);
  const newest = stored.sort((a, b) => a.at - b.at).at(-1);
  if (newest && stay.loaded < newest.count && !couldNotKnow(history, stay))
    yield [subjectOf(stay), `${stay.node} loaded ${stay.loaded}, after ${newest.count} had been saved`];
}

/** Whether the node's term had long to run at that time, and for a while before. */
function hasSafeTerm({ calls }: History, { node }: Stay, at: number) {
  return calls.some(
    ({ operation, input, start, end, result }) =>
      operation === "heartbeat" &&
      result &&
      nodeName(input.node) === node &&
      start > at - SAFE_TERM_MS &&
      end < at - UNHURRIED_MS,
  );
}

/** Work in flight can finish only if the work that it waits for is let in, even once a hand-over has begun. */
function* letsNestedWorkIn(history: History, stay: Stay): Iterable<Finding> {
  for (const { at, nested } of stay.work) {
    if (!nested || nested.beganAt === nested.askedAt) continue;
    const { askedAt } = nested;
    const isHeld = history.beliefs.some(
      ({ key, token, from, until }) => key === stay.key && token === stay.token && from <= at && until > askedAt,
    );
    const isInGrace = askedAt - at < Math.min(history.graceMs - 1, UNHURRIED_MS);
    if (isHeld && isInGrace && hasSafeTerm(history, stay, askedAt))
      yield [subjectOf(stay), `${stay.node} kept out work that its work in flight was waiting for`];
  }
}

function* refusesLateSaves(stay: Stay): Iterable<Finding> {
  for (const { at, asked, done } of stay.saves)
    if (asked && done && asked.at - at > SAVE_MS)
      yield [subjectOf(stay), `${stay.node} stored ${done.count} for a save whose time was up`];
}

function* savesWholeWork(history: History, stay: Stay): Iterable<Finding> {
  const { graceMs } = history;
  for (const { at, done } of stay.saves) {
    const isHalfDone = ({ at: from, doneAt = Infinity }) =>
      from < at && doneAt > at && at - from < Math.min(graceMs - 1, UNHURRIED_MS);
    if (
      graceMs > UNHURRIED_MS &&
      stay.work.some(isHalfDone) &&
      hasSafeTerm(history, stay, at) &&
      !stay.saves.some((each) => each.at < at)
    )
      yield [subjectOf(stay), `${stay.node} began a save while work was half done`];
    const overwritten =
      done &&
      stay.updates.find(
        (update) =>
          update.at < done.at &&
          update.count > done.count &&
          stay.work.some((work) => work.count === update.count && work.at > at),
      );
    if (overwritten) yield [subjectOf(stay), `${stay.node} saved ${done.count} over ${overwritten.count}`];
  }
}

export function* cleanHandOver(history: History): Iterable<Finding> {
  const { stays, failedRequests, drains, calls } = history;
  for (const { key, message } of failedRequests) yield [{ kind: "record", key }, `in a calm deploy: ${message}`];
  for (const stay of stays) {
    const { left, node } = stay;
    const [acknowledged, saved] = [acknowledgedBy(stay), savedBy(stay)];
    const wasEvicted = calls.some(({ input, error }) => error?.current?.evictedAt && nodeName(input.node) === node);
    // A drain goes ahead once it has tried, and failed, to save all the work that there will be.
    const gaveUp = (left?.inDrain || wasEvicted) && triedToSave(stay);
    // An end that the application did not ask for is the node's own doing too.
    const isUnsaved = left && ["move", "idle", "end"].includes(left.kind) && !stay.wasEnded && acknowledged > saved;
    if (isUnsaved && !gaveUp)
      yield [subjectOf(stay), `${node} let it go on purpose with ${acknowledged} acknowledged, and ${saved} saved`];
    const drain = drains.find((each) => each.node === node && each.at <= (left?.at ?? 0));
    if (isUnsaved && left.kind === "move" && drain && !drain.unsaved.includes(stay.key))
      yield [subjectOf(stay), `the drain of ${node} did not say that it was unsaved`];
    yield* loadsTheNewest(history, stay);
    yield* savesWholeWork(history, stay);
    yield* letsNestedWorkIn(history, stay);
    yield* refusesLateSaves(stay);
  }
}

export function* kept(history: History): Iterable<Finding> {
  for (const stay of history.areKept ? history.stays : []) {
    const storedAt = Math.min(...storedBy(stay).map(({ at }) => at));
    const hasLasted = (at: number) => at > storedAt && !wasDeleted(history, stay.key, stay.token, at);
    const stranger = history.stays.find(
      ({ key, token, life, at }) => key === stay.key && token > stay.token && life !== stay.life && hasLasted(at),
    );
    if (stranger) yield [subjectOf(stay), `${stranger.node} began it afresh, although it was stored and never ended`];
    const miss = history.calls.find(
      ({ input, result, start, end }) =>
        input.primaryKey === stay.key && result?.record === null && start > storedAt && hasLasted(end),
    );
    if (miss) yield [subjectOf(stay), `#${miss.id} did not find it, although it was stored and never ended`];
  }
}

export function* outageIsNoLoss(history: History): Iterable<Finding> {
  const { stays, effects, calls, areKept, isSkewInBound } = history;
  for (const stay of areKept && isSkewInBound ? stays : []) {
    const { key, node, left } = stay;
    if (!left || !["outage", "takeover"].includes(left.kind) || stay.wasEnded) continue;
    const next = stays.find((each) => each.key === key && each.at > stay.at);
    const changes = effects.filter((each) => each.key === key && (each.after?.revision ?? 0) > stay.token);
    const wasForced = changes.some((each) => each.at <= left.at && isOverride(history, each));
    if (acknowledgedBy(stay) > savedBy(stay) && !triedToSave(stay) && !stay.wasPaused && !wasForced)
      yield [subjectOf(stay), `${node} dropped it with no call of onSave`];
    if (next?.process !== stay.process || (next.node !== node && next.life !== stay.life)) continue;
    const wasTaken = changes.some(({ at, call }) => at < next.at && calls[call ?? -1]?.client !== node.split("/")[0]);
    const owed = Math.min(acknowledgedBy(stay), askedBy(stay));
    if (!wasTaken && next.loaded < owed && !stay.wasPaused)
      yield [
        subjectOf(stay),
        `${next.node} loaded ${next.loaded}, although nobody took it, and onSave had given ${owed}`,
      ];
  }
}
