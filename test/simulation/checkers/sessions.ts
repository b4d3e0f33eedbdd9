/** The promises about live sessions. They compare what the application saw with what the table did. */
import { type Call, type Effect, type History, nodeName } from "../history.ts";
import { type Finding, groupBy, subjectOf } from "./outcomes.ts";

/** Two heartbeats of a second each, and time for a slow hook and for work in flight. */
const TOLD_WITHIN_MS = 2900;
const PROMPT_REPLY_MS = 100;
/** For a slow `onLost`, and the calls before an arrival. */
const NEXT_HOOK_MS = 400;

const endsToken = ({ before, after }: Effect) => before?.token !== undefined && before.token !== after?.token;

/** Only the operator takes what a live node holds. */
export function isOverride({ calls }: History, { call }: Effect) {
  const { operation = "", client } = calls[call ?? -1] ?? {};
  return /^(transfer|delete|store|release)/.test(operation) && client === "operator";
}

/** The write that ended each token. */
export function endings({ effects }: History) {
  const groups = groupBy(effects.filter(endsToken), (effect) => `${subjectOf(effect)} ${effect.before?.token}`);
  return (of: { kind?: string; key: string; token: number }) =>
    groups.get(`${of.kind ?? "record"} ${of.key} ${of.token}`)?.[0];
}

/** No overlap, for a node's own writes, and for work as well as signals. */
export function* ownWritesWait(history: History): Iterable<Finding> {
  if (!history.isSkewInBound) return;
  const endingOf = endings(history);
  for (const belief of history.beliefs.filter(({ kind }) => kind === "record")) {
    const ending = endingOf(belief);
    const isOwn = ending && history.calls[ending.call ?? -1]?.client === belief.client;
    if (isOwn && ending.at < belief.until)
      yield [belief, `#${ending.call}, ${belief.client}'s own, ended token ${belief.token} before its signal aborted`];
  }
  for (const stay of history.stays) {
    const ending = endingOf(stay);
    if (ending && !isOverride(history, ending) && stay.work.some(({ at }) => at > ending.at))
      yield [ending, `${stay.node} began work after #${ending.call} had ended token ${stay.token}`];
  }
}

/** Nothing stranded: a node gives a session that it runs only to a node that runs it too. */
export function* receiversRunIt(history: History): Iterable<Finding> {
  const endingOf = endings(history);
  for (const stay of history.stays) {
    const ending = endingOf(stay);
    const { operation, client, input } = history.calls[ending?.call ?? -1] ?? {};
    const isGift = operation === "transferRecords" && client === stay.node.split("/")[0] && stay.left?.kind === "move";
    if (ending && isGift && history.strangers[input.toNodeId]?.includes(stay.key))
      yield [ending, `#${ending.call} gave it to ${input.toNodeId}, which does not run it`];
  }
}

/** Whether the node heartbeat twice in that time, had all its calls answered at once, and did not begin to leave. */
function wasCalm({ calls, departures }: History, node: string | undefined, from: number) {
  const [nodeId] = node?.split("/") ?? [];
  const until = from + TOLD_WITHIN_MS;
  const own = calls.filter(({ client, start, end }) => client === nodeId && end >= from && start <= until);
  const isPrompt = ({ start, end, error }: Call) =>
    end - start < PROMPT_REPLY_MS && !/^(UNAVAILABLE|OUTCOME_UNKNOWN|ABORTED|NODE_FENCED)$/.test(error?.code);
  const beats = own.filter(({ operation, input }) => operation === "heartbeat" && nodeName(input.node) === node);
  const gaps = [...beats.map(({ start }) => start), until].map((at, index) => at - (beats[index - 1]?.start ?? from));
  const hasLeft = departures.some((departure) => departure.node === node && departure.at <= until);
  return own.every(isPrompt) && gaps.every((gap) => gap < 1100) && !hasLeft;
}

export function* told(history: History): Iterable<Finding> {
  if (!history.isSkewInBound) return;
  const { beliefs, effects, stays, calls, sessionKeys } = history;
  const endingOf = endings(history);
  for (const belief of beliefs) {
    const ending = endingOf(belief);
    const from = Math.max(belief.from, ending?.at ?? 0);
    if (ending && belief.until > from + TOLD_WITHIN_MS && wasCalm(history, ending.before?.owner, from))
      yield [belief, `${belief.client} did not learn in time that #${ending.call} had ended token ${belief.token}`];
  }
  for (const effect of effects.filter((each) => sessionKeys.includes(each.key) && endsToken(each))) {
    const { key, at, after: { token = 0, owner, idle } = {} } = effect;
    // One key's hooks never overlap, so an arrival waits for the node's own last save, however long that hangs.
    const saves = stays.filter((stay) => stay.key === key && stay.node === owner).flatMap((stay) => stay.saves);
    const freeAt = Math.max(at, ...saves.filter((save) => save.at < at).map(({ endedAt = Infinity }) => endedAt));
    const dueAt = Math.max(at + TOLD_WITHIN_MS, freeAt + NEXT_HOOK_MS);
    const isStillOwn = (endingOf({ key, token })?.at ?? Infinity) > dueAt;
    const isLive = (effect.after?.expiresAt ?? 0) > at + 2 * TOLD_WITHIN_MS;
    const hasArrived = stays.some((stay) => stay.key === key && stay.token === token && stay.at < dueAt);
    const isGiven = calls[effect.call ?? -1]?.operation === "transferRecords" && !idle;
    if (isGiven && isStillOwn && isLive && !hasArrived && wasCalm(history, owner, at))
      yield [effect, `${owner} did not learn in time that #${effect.call} had given it token ${token}`];
  }
  for (const { id, input, start, end } of calls.filter(({ result }) => result?.asked === true)) {
    const node = nodeName(input.node);
    const stay = stays.findLast((each) => each.key === input.primaryKeys[0] && each.node === node && each.at < start);
    if (!stay || stay.work.length === 0 || (stay.left?.at ?? Infinity) < end + TOLD_WITHIN_MS) continue;
    const hasHeard = calls.some(
      (call) => call.client === input.node.nodeId && call.result?.asked?.length && call.end > start,
    );
    if (!hasHeard && wasCalm(history, node, end) && (endingOf(stay)?.at ?? Infinity) > end + TOLD_WITHIN_MS)
      yield [{ kind: "record", key: stay.key }, `${node} did not learn in time what #${id} had asked`];
  }
}
