/** Reading a node's notices, and asking something of a node. A notice is only a reason to look: the item decides. */
import { isSameNode, type NodeRef } from "../../../contract/shapes.ts";
import { mapConcurrently } from "../../../runtime/concurrency.ts";
import { type LeaseItem, leaseKey, revokedAt } from "../../store/lease-item.ts";
import { ifNotDead, listens } from "../../store/node-item.ts";
import { type NoticeItem, noticeIdOf, noticeKey, noticesOf, type Subject } from "../../store/notice-item.ts";
import { ifLive, type RecordItem, recordKey } from "../../store/record-item.ts";
import type { Answer, Call, Rule } from "../call.ts";
import { nodeFenced, readNode } from "../nodes/liveness.ts";
import { readPage } from "../paging.ts";
import { subjectOf, tell } from "./telling.ts";
import { requireReceiver } from "./transfer.ts";

const NOTICES_PER_PAGE = 50;
const CONCURRENT_NOTICES = 8;

type News = Omit<Answer<"readNotices">, "cursor">;
/** A subject beside what is stored now. */
type Finding = Subject & { hasNewToken: boolean; hasChanged: boolean; isOwn: boolean };

async function findingsOf(call: Call, node: NodeRef, { kind, subjects }: NoticeItem): Promise<Finding[]> {
  const pks = subjects.map(({ key }) => (kind === "record" ? recordKey(key) : leaseKey({ ...node, name: key })).pk);
  const findings: Finding[] = [];
  for await (const stored of call.records.getEach<RecordItem & LeaseItem>(call.deadline, pks)) {
    const subject = subjects[findings.length] as Subject;
    const item = kind === "record" ? ifLive(stored, call.now()) : stored;
    const hasNewToken = item?.token !== subject.token || (stored !== undefined && revokedAt(stored) !== undefined);
    const hasNewRevision = subject.revision !== undefined && subject.revision !== (stored?.revision ?? 0);
    findings.push({
      ...subject,
      hasNewToken,
      hasChanged: hasNewToken || hasNewRevision,
      isOwn: isSameNode(item?.owner, node),
    });
  }
  return findings;
}

async function newsIn(call: Call, node: NodeRef, notice: NoticeItem): Promise<News> {
  const { kind, toNodeId } = notice;
  const findings = await findingsOf(call, node, notice);
  const keysOf = (matches: (finding: Finding) => boolean): string[] => findings.filter(matches).map(({ key }) => key);
  const isStale = notice.until <= call.now();
  const isSettled = isStale || toNodeId !== undefined || findings.every(({ hasChanged }) => hasChanged);
  const unchanged = keysOf(({ hasChanged }) => !hasChanged);
  return {
    given: keysOf(({ hasNewToken, isOwn }) => hasNewToken && isOwn),
    taken: findings.flatMap(({ key, token, hasNewToken, isGift }) =>
      hasNewToken && token && !isGift ? { kind, key, token } : [],
    ),
    shortened: keysOf(({ hasNewToken, hasChanged, isOwn }) => hasChanged && !hasNewToken && isOwn),
    asked: toNodeId !== undefined && !isStale ? [{ primaryKeys: unchanged, toNodeId }] : [],
    settled: isSettled ? [noticeIdOf(notice)] : [],
    pending: isSettled ? 0 : 1,
  };
}

/** Only a later call deletes a notice, since the reply that tells of it can be lost. */
export const readNotices: Rule<"readNotices"> = async (call, { node, done, cursor: from }) => {
  await call.heartbeats.deleteAll(
    call.deadline,
    [...new Set(done)].map((id) => noticeKey(node, id)),
  );
  const paging = { limit: NOTICES_PER_PAGE, cursor: from };
  const { entries, cursor } = await readPage<NoticeItem, News>(call, paging, {
    scope: ["notices", node.cluster, node.nodeId, node.epoch],
    rows: (after, limit) => noticesOf(call.heartbeats, call.deadline, { node, after, limit }),
    positionOf: noticeIdOf,
    async *entriesOf(notices) {
      yield* await mapConcurrently(notices, CONCURRENT_NOTICES, (notice) => newsIn(call, node, notice));
    },
  });
  return {
    given: entries.flatMap((news) => news.given),
    taken: entries.flatMap((news) => news.taken),
    shortened: entries.flatMap((news) => news.shortened),
    asked: entries.flatMap((news) => news.asked),
    settled: entries.flatMap((news) => news.settled),
    pending: entries.reduce((sum, news) => sum + news.pending, 0),
    cursor,
  };
};

/** The request names each record's token, so that it lapses with the ownership that it was made of. */
export const askNode: Rule<"askNode"> = async (call, { node, primaryKeys, toNodeId }) => {
  const owner = ifNotDead(await readNode(call, node), node.epoch);
  if (!owner) throw nodeFenced(node);
  await requireReceiver(call, node.cluster, toNodeId);
  if (!listens(owner)) return { asked: false };
  const subjects: Subject[] = [];
  const pks = [...new Set(primaryKeys)].map((key) => recordKey(key).pk);
  for await (const stored of call.records.getEach<RecordItem>(call.deadline, pks)) {
    const item = ifLive(stored, call.now());
    if (item && isSameNode(item.owner, node)) subjects.push(subjectOf(item));
  }
  // The notice is itself the write that was asked for.
  call.hasWritten();
  await tell(call, node, { kind: "record", subjects, toNodeId });
  return { asked: true };
};
