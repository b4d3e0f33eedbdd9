import { setTimeout as sleep } from "node:timers/promises";
import { DynamoDBClient } from "@aws-sdk/client-dynamodb";
import { BatchWriteCommand, DynamoDBDocumentClient, GetCommand } from "@aws-sdk/lib-dynamodb";
import { localConnection } from "../../../infra/local/engine.ts";
import { defaults } from "../../../shared/contract/limits.ts";
import { chunksOf, mapConcurrently } from "../../../shared/runtime/concurrency.ts";
import { ownerEntry } from "../../../shared/server/store/owner-index.ts";
import { recordKey } from "../../../shared/server/store/record-item.ts";
import { atMost, figure, heading, note } from "../report.ts";
import { type Bench, type Rig, startRig } from "../rig.ts";

const PATIENCE_MS = 150_000;
/** Long enough for each survivor's next sweep, which is part of the cost. */
const NEXT_SWEEP_MS = defaults.heartbeatTimeoutMs / 3 + 500;

/** Leaves a node that is overdue, with copies of one real record: far quicker than a call for each. */
async function seedDeadNode({ endpoint, tables, newClient }: Rig, cluster: string, count: number): Promise<void> {
  const tenure = newClient();
  const { node, expiresAt } = await tenure.call("joinCluster", { cluster, nodeId: "dead", heartbeatTimeoutMs: 100 });
  await tenure.call("createRecord", { primaryKey: `${cluster}-0`, node, attributes: { state: "answered" } });
  const base = new DynamoDBClient(localConnection(endpoint));
  const client = DynamoDBDocumentClient.from(base);
  const { Item } = await client.send(new GetCommand({ TableName: tables.records, Key: recordKey(`${cluster}-0`) }));
  const copies = Array.from({ length: count }, (_, index) => {
    const { pk } = recordKey(`${cluster}-${index}`);
    return { PutRequest: { Item: { ...Item, pk, ...ownerEntry("record", pk, node) } } };
  });
  await mapConcurrently(chunksOf(copies, 25), 4, (chunk) =>
    client.send(new BatchWriteCommand({ RequestItems: { [tables.records]: chunk } })),
  );
  base.destroy();
  await sleep(Math.max(0, expiresAt + defaults.clockSkewMs - Date.now()));
}

async function failOver(rig: Rig, cluster: string, count: number, lingerMs: number = 0) {
  await seedDeadNode(rig, cluster, count);
  const clients = [rig.newClient(), rig.newClient(), rig.newClient()];
  const survivors = await Promise.all(clients.map((client, index) => client.join({ cluster, nodeId: `${index}` })));
  const adopted = new Set<string>();
  let adoptions = 0;
  let ms = 0;
  const requests = await rig.requestsDuring(async () => {
    const startedAt = performance.now();
    await new Promise<void>((resolve, reject) => {
      setTimeout(() => reject(new Error(`only ${adopted.size} of ${count} were adopted`)), PATIENCE_MS).unref();
      function onAdopt({ primaryKey }: { primaryKey: string }): void {
        adoptions++;
        if (adopted.add(primaryKey).size === count) resolve();
      }
      for (const survivor of survivors) survivor.failover({ onAdopt });
    });
    ms = performance.now() - startedAt;
    await sleep(lingerMs);
  });
  if (adoptions !== count) throw new Error(`${count} records were adopted ${adoptions} times`);
  // Closed, not left: a survivor that leaves would have its records adopted all over again.
  await Promise.all(clients.map((client) => client.close()));
  return { ms, requests };
}

export async function failover(bench: Bench): Promise<void> {
  const few = bench.size(1000, 20);
  const many = few * 10;
  const rig = await startRig(bench);
  await failOver(rig, "warm-up", few);
  const before = await failOver(rig, "before", few);
  const large = await failOver(rig, "large", many, NEXT_SWEEP_MS);
  const after = await failOver(rig, "after", few);
  const smallMs = [before.ms, after.ms];

  heading("failover: node.failover on three survivors, from its start until the last record is adopted");
  figure(`${few} records`, smallMs, " ms");
  figure(`${many} records`, large.ms, " ms");
  figure(
    `time for ${many} / time for ${few}`,
    smallMs.map((ms) => large.ms / ms),
    "×",
    atMost(12),
  );
  figure(
    `table requests a record, of ${few}`,
    [before, after].map(({ requests }) => requests.length / few),
    "",
  );
  figure(`table requests a record, of ${many}`, large.requests.length / many, "", atMost(1.2));
  const actions = large.requests.map(({ action }) => action);
  note([...new Set(actions)].map((name) => `${actions.filter((each) => each === name).length} ${name}`).join(", "));
  note("one large run between two small; its count includes heartbeats and the sweep that follows");
}
