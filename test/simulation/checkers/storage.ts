/**
 * Stored before sent, and All or nothing. The groups of changes form a tree: each follows the one before it in its stay,
 * or what that stay loaded. Every load must be exactly one place in the tree, at or past everything known to be stored.
 */
import { type Contents, type History, type Ledger, MARK, nodeName, type Stay, TIMER } from "../history.ts";
import type { Finding } from "./outcomes.ts";

export type Durable = Stay & { storage: Ledger };

/** A stay's, which has its token, or a reader's. */
interface Load {
  who: string;
  key: string;
  token?: number;
  start: number;
  end: number;
  contents: Contents | null;
}

/** From `at` on, the group with this mark is known to have been stored, by a stay with this token. */
interface Fact {
  key: string;
  mark: string | undefined;
  token: number;
  at: number;
}

/** The first `count` groups of a stay. */
type Place = { stay: Durable; count: number };

export const durableStays = ({ stays }: History) => stays.filter((stay): stay is Durable => stay.storage !== undefined);
const subjectOf = ({ key }: { key: string }) => ({ kind: "record" as const, key });
const markAt = ({ storage }: Durable, count: number) =>
  storage.groups[count - 1]?.changes[MARK] ?? storage.loaded[MARK];

function loadsOf(history: History): Load[] {
  const arrivals = durableStays(history).map(({ node, key, token, at, storage }) => ({
    ...{ who: `${node} with token ${token}`, key, token },
    ...{ start: at, end: at, contents: storage.loaded },
  }));
  return [...arrivals, ...history.readings.map((reading, place) => ({ who: `reading ${place}`, ...reading }))];
}

function placesOf(history: History): Map<string | undefined, Place> {
  return new Map(
    durableStays(history).flatMap((stay) =>
      stay.storage.groups.map((_, place) => [markAt(stay, place + 1), { stay, count: place + 1 }] as const),
    ),
  );
}

function contentsAt({ stay: { storage }, count }: Place): Record<string, string | null> {
  return Object.assign({}, storage.loaded, ...storage.groups.slice(0, count).map(({ changes }) => changes));
}

/** Whether `onTimer` has resolved for the timer as it stood at that place, with nothing that the hook changed left out. */
function hasRung({ stay: { storage }, count }: Place, id: string) {
  const setBy = storage.groups.slice(0, count).findLastIndex(({ changes }) => id in changes);
  return storage.rings.some(
    ({ name, after, doneAfter = Infinity }) => TIMER + name === id && after > setBy && doneAfter <= count,
  );
}

/** The names in which a load differs from the place that its mark names. A timer that has rung may have gone since. */
function differences(history: History, places: ReturnType<typeof placesOf>, { key, contents }: Load): string[] {
  const mark = contents?.[MARK];
  const place = places.get(mark);
  const expected = place?.stay.key === key ? contentsAt(place) : {};
  const heirs = durableStays(history).filter((stay) => mark && stay.storage.loaded[MARK] === mark);
  const rungAt = [...(place ? [place] : []), ...heirs.map((stay) => ({ stay, count: 0 }))];
  return Object.keys({ ...expected, ...contents }).filter((name) => {
    const found = contents?.[name] ?? null;
    return found !== (expected[name] ?? null) && !(found === null && rungAt.some((each) => hasRung(each, name)));
  });
}

/** The writes that may rightly have emptied a key's storage, each with the last revision that had it. */
function emptyings({ effects, calls, areKept, clockErrorMs }: History, key: string) {
  return effects.flatMap(({ kind, key: its, at, call, before, after }) => {
    if (kind !== "record" || its !== key || before?.expiresAt === undefined || after?.version) return [];
    const hasExpired = !areKept && before.expiresAt <= at + clockErrorMs;
    const isDelete = calls[call ?? -1]?.operation === "deleteRecord";
    return hasExpired || isDelete ? { at, revision: before.revision ?? 0, isDelete } : [];
  });
}

function mayHaveExpired({ effects, areKept, clockErrorMs }: History, { key, start, end }: Load) {
  const its = effects.filter((effect) => effect.kind === "record" && effect.key === key && effect.at <= end);
  const during = its.slice(its.findLastIndex(({ at }) => at < start));
  return !areKept && during.some(({ after }) => (after?.expiresAt ?? 0) <= end + clockErrorMs);
}

/** Each load that should have had a fact's group, and did not. A later token must have it even if it loaded first. */
function* missed(history: History, facts: Fact[]): Iterable<[Load, Fact]> {
  const places = placesOf(history);
  for (const load of loadsOf(history)) {
    if (load.contents === null && mayHaveExpired(history, load)) continue;
    const reached = new Map<Durable, number>();
    for (let place = places.get(load.contents?.[MARK]); place; place = places.get(markAt(place.stay, 0)))
      reached.set(place.stay, place.count);
    const emptied = emptyings(history, load.key).filter(
      ({ at, revision }) => at <= load.end && revision < (load.token ?? Infinity),
    );
    const fact = facts.find(({ key, mark, token, at }) => {
      const place = places.get(mark);
      if (key !== load.key || !place || (reached.get(place.stay) ?? 0) >= place.count) return false;
      const isLater = (load.token ?? token) === token ? at < load.start : (load.token ?? 0) > token;
      return isLater && !emptied.some(({ revision }) => revision >= token);
    });
    if (fact) yield [load, fact];
  }
}

const factOf = (stay: Durable, count: number, at: number): Fact => ({
  ...{ key: stay.key, token: stay.token },
  ...{ mark: markAt(stay, count), at },
});

export function* storedBeforeSent(history: History): Iterable<Finding> {
  const facts = durableStays(history).flatMap((stay) =>
    stay.storage.outputs.map(({ owed, at }) => factOf(stay, owed, at)),
  );
  for (const [load, { mark, token }] of missed(history, facts))
    yield [subjectOf(load), `${load.who} lacks group ${mark}, which token ${token} had shown`];
}

/** Clean hand-over: a session that is let go on purpose stores its lazy changes too. A drain may give up. */
export function* lazyChangesMove(history: History): Iterable<Finding> {
  const facts = durableStays(history).flatMap((stay) => {
    const { left, wasEnded, node, storage } = stay;
    const wasEvicted = history.calls.some(
      ({ input, error }) => error?.current?.evictedAt && nodeName(input.node) === node,
    );
    if (!left || !["move", "idle"].includes(left.kind) || left.inDrain || wasEnded || wasEvicted) return [];
    return storage.outputs.map(({ seen }) => factOf(stay, seen, left.at));
  });
  for (const [load, { mark, token }] of missed(history, facts))
    yield [subjectOf(load), `${load.who} lacks group ${mark}, although token ${token} let it go on purpose`];
}

export function* allOrNothing(history: History): Iterable<Finding> {
  const places = placesOf(history);
  const facts: Fact[] = [];
  for (const load of loadsOf(history)) {
    const mark = load.contents?.[MARK];
    const names = differences(history, places, load);
    if (names.length > 0) yield [subjectOf(load), `${load.who} has group ${mark}, but differs from it in ${names}`];
    const { stay, count = 0 } = places.get(mark) ?? {};
    if (!stay) continue;
    facts.push(factOf(stay, count, load.end));
    const isBetween = ({ at, revision, isDelete }) =>
      isDelete && revision >= stay.token && (load.token ? revision < load.token : at < load.start);
    // An owner that finds its record gone after an outage, and had never seen it kept, takes it to have expired.
    const wasMadeAgain = history.calls.some(
      ({ operation, input }) => operation === "createRecord" && input.primaryKey === load.key,
    );
    if (emptyings(history, load.key).some(isBetween) && !wasMadeAgain)
      yield [subjectOf(load), `${load.who} has group ${mark}, from before a delete`];
  }
  for (const [load, { mark, token }] of missed(history, facts))
    yield [subjectOf(load), `${load.who} lacks group ${mark} of token ${token}, which another load has`];
  for (const commit of history.commits) {
    const { key, call, before } = commit;
    const sent = history.calls[call ?? -1]?.input.commits?.find(({ primaryKey }) => primaryKey === key);
    if (sent?.token !== before?.token)
      yield [commit, `#${call} stored with token ${sent?.token}, when the record had ${before?.token}`];
  }
  for (const message of history.damagedLoads)
    yield [{ kind: "record", key: /"(.*?)"/.exec(message)?.[1] ?? "" }, message];
}

/** Rings: a timer leaves storage only if it is deleted, or has rung. */
export function* timersAreNotDropped(history: History): Iterable<Finding> {
  const places = placesOf(history);
  for (const load of loadsOf(history))
    for (const name of differences(history, places, load))
      if (name.startsWith(TIMER) && !load.contents?.[name])
        yield [subjectOf(load), `${load.who} lacks ${name}, which had not rung`];
}
