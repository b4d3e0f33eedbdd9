/** The operations of storage and timers, with commits that the client's own layout has cut. */
import { randomBytes } from "node:crypto";
import { partsOf } from "../../shared/client/storage/committer.ts";
import { Contents, timerId, valueId } from "../../shared/client/storage/contents.ts";
import { Layout } from "../../shared/client/storage/layout.ts";
import type { Encoded } from "../../shared/client/storage/values.ts";
import { HOUR_MS, limits } from "../../shared/contract/limits.ts";
import type { OperationName } from "../../shared/contract/operations.ts";
import type { Json } from "../support/proxy.ts";

interface Measuring {
  prepare(operation: OperationName, input: object): Promise<Json>;
  row(operation: OperationName, note: string, input: object): Promise<Json>;
}

const counted = (count: number) => ({ [valueId("count")]: String(count), [valueId("last")]: `"request ${count}"` });

export async function measureStorage({ prepare, row }: Measuring, keyOf: (name: string) => string) {
  const { node: from, now } = await prepare("joinCluster", { nodeId: "keeper", heartbeatTimeoutMs: HOUR_MS });

  /** Gives the function that makes the session's next commit. */
  async function open(name: string) {
    const { primaryKey, owner, revision } = (await prepare("claimRecord", { primaryKey: keyOf(name), node: from }))
      .record;
    const contents = new Contents();
    const layout = new Layout(contents, revision);
    return (changes: Record<string, Encoded>) => {
      for (const [id, value] of Object.entries(changes)) contents.set(id, value);
      const { upload, ...head } = layout.cut(new Set(Object.keys(changes)));
      const { bytes, dueAt } = contents;
      const keep = head.version === 1 || undefined;
      return { primaryKey, token: owner.token, ...head, bytes, dueAt, keep, spill: upload && partsOf(upload) };
    };
  }

  async function commit(note: string | undefined, ...commits: object[]): Promise<void> {
    const input = { from, commits };
    const { results } = await (note ? row("commitStorage", note, input) : prepare("commitStorage", input));
    if (results.some(({ error }) => error)) throw new Error(`a commit was refused: ${JSON.stringify(results)}`);
  }

  const lone = await open("lone");
  await commit("a session's first", lone(counted(1)));
  await commit("one", lone(counted(2)));
  await commit("with a new timer", lone({ [timerId("close")]: String(now + 1000) }));
  const crowd = [];
  for (let at = 0; at < limits.batch; at++) crowd.push(await open(`crowd${at}`));
  await commit(undefined, ...crowd.map((next) => next(counted(1))));
  await commit("100 sessions", ...crowd.map((next) => next(counted(2))));

  const { spill, ...large } = (await open("large"))({ [valueId("document")]: randomBytes(100_000) });
  const { primaryKey, token } = large;
  await row("writeParts", "100 KB", { primaryKey, token, ...spill });
  await commit(undefined, large);
  await row("loadStorage", "one", { primaryKeys: [primaryKey] });
  await row("readParts", "100 KB", { primaryKey, run: spill.run, first: 0, count: 1 });
  await row("listSessions", "one", { prefix: primaryKey });

  await row("listDueSessions", "one shard, none due", { shards: [0] });
  await prepare("updateRecord", { primaryKey: keyOf("lone"), node: from, idle: true });
  const waking = { primaryKeys: [keyOf("lone")], from, toNodeId: from.nodeId, withinMs: 10_000 };
  if (!(await row("wakeSessions", "one", waking)).results[0].woken) throw new Error("the session was not woken");

  const { runs, tail, bytes } = (await open("exported"))(counted(1));
  await row("importSession", "a small one", { primaryKey: keyOf("imported"), storage: { runs, tail, bytes } });
  await row("tidyStorage", "nothing due", { shard: 0 });
}
