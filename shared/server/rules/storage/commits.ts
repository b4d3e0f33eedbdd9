/** All or nothing: a commit is one conditional write to the record. Whatever it names is written before it. */
import { TenureError } from "../../../contract/errors.ts";
import { NEVER } from "../../../contract/limits.ts";
import type { ValidInput } from "../../../contract/operations.ts";
import type { OwnershipRecord } from "../../../contract/shapes.ts";
import { type RecordItem, recordKey, recordOf } from "../../store/record-item.ts";
import { keeping } from "../../store/record-writes.ts";
import { committing, shows } from "../../store/storage-writes.ts";
import { readRecords, runEach } from "../batch.ts";
import type { Call, Rule } from "../call.ts";
import { commit, commitWrite, type Seen } from "../commit.ts";
import { forGood } from "../records/life.ts";
import { withLinks } from "../records/linking.ts";
import { retireRuns } from "../records/retiring.ts";
import { putParts, requireToken } from "./parts.ts";

/** As many as the function has connections. */
const CONCURRENT_COMMITS = 50;
/** Replies are waiting for the others, so a record that is throttled is soon handed back. */
const LONGEST_COMMIT_MS = 1500;

type Commit = ValidInput<"commitStorage">["commits"][number];

function requireNext(call: Call, stored: RecordItem | undefined, { token, version }: Commit): RecordItem {
  const item = requireToken(call, stored, token);
  if ((item.version ?? 0) === version - 1) return item;
  throw new TenureError("SEQUENCE_MISMATCH", `version ${version} cannot follow the stored one, ${item.version ?? 0}`);
}

/** Kept: this comes first, so that nothing is acknowledged in a record that could expire. */
async function keep(call: Call, { primaryKey, token }: Commit, first: Seen<RecordItem> | undefined): Promise<void> {
  const key = recordKey(primaryKey);
  await commit<RecordItem, true>(call, {
    table: call.records,
    key,
    seen: first,
    decide: (seen) => {
      if (seen && requireToken(call, seen.item, token).expiresAt === NEVER) return { answer: true };
      const linking = { primaryKey, keys: undefined, life: forGood, seen };
      return withLinks(call, linking, (now) => keeping({ pk: key.pk, now }, token));
    },
  });
}

async function store(
  call: Call,
  cluster: string,
  next: Commit,
  first: Seen<RecordItem> | undefined,
): Promise<{ record?: OwnershipRecord }> {
  const { primaryKey, spill } = next;
  const key = recordKey(primaryKey);
  const isRepeat = first?.item !== undefined && shows(first.item, next);
  if (next.keep && !isRepeat) await keep(call, next, first);
  if (spill && !isRepeat) await putParts(call, primaryKey, requireNext(call, first?.item, next), spill);
  const { item } = await commitWrite<RecordItem>(call, {
    table: call.records,
    key,
    seen: first,
    // Its version keeps it from being applied twice, so it takes no place among the record's remembered requests.
    request: "",
    history: {
      once: (_, write) => write,
      writesSince: (_, stored) => (shows(stored as RecordItem, next) ? 0 : undefined),
    },
    decide: (seen) => {
      if (seen) requireNext(call, seen.item, next);
      return { write: committing({ pk: key.pk, now: call.now() }, cluster, next) };
    },
  });
  await retireRuns(call, primaryKey, next.dropped, item);
  return next.keep ? { record: recordOf(item) } : {};
}

export const commitStorage: Rule<"commitStorage"> = async (call, { from, commits }) => {
  const spilling = commits.flatMap(({ primaryKey, spill }) => (spill ? primaryKey : []));
  const read = await readRecords(call, spilling);
  const results = await runEach(call, commits, CONCURRENT_COMMITS, (next) => {
    const hurried = { ...call, deadline: call.deadline.within(LONGEST_COMMIT_MS) };
    return store(hurried, from.cluster, next, read.get(next.primaryKey));
  });
  return { results };
};
