import { BatchWriteCommand } from "@aws-sdk/lib-dynamodb";
import { expect } from "vitest";
import type { NodeRef } from "../../shared/contract/shapes.ts";
import { chunksOf, mapConcurrently } from "../../shared/runtime/concurrency.ts";
import { ownerEntry } from "../../shared/server/store/owner-index.ts";
import { recordKey } from "../../shared/server/store/record-item.ts";
import { tally, test, times } from "../support/world.ts";

test("[scale] two survivors share a dead node's 500 of 10,000 records, with no scan", { timeout: 240_000 }, async ({
  world,
}) => {
  const [a, b, c, bystander] = await Promise.all(["a", "b", "c", "bystander"].map((id) => world.join(id)));
  // Copies of one real item for each owner fill the table far faster than 10,000 calls would.
  for (const node of [a, bystander]) await world.call("createRecord", { primaryKey: `${node?.nodeId}-0`, node });
  const originals = await world.items();
  const copies = (node: NodeRef, count: number) =>
    times(count, (index) => {
      const { pk } = recordKey(`${node.nodeId}-${index}`);
      const original = originals.find((item) => item.owner.nodeId === node.nodeId);
      return { PutRequest: { Item: { ...original, pk, attrs: ["n", `${index}`], ...ownerEntry("record", pk, node) } } };
    });
  await mapConcurrently(chunksOf([...copies(a, 500), ...copies(bystander, 9500)], 25), 4, (chunk) =>
    world.raw.send(new BatchWriteCommand({ RequestItems: { [world.settings.tables.records]: chunk } })),
  );
  await world.outlive([b, c, bystander]);

  const won = new Map<string, string[]>();
  async function sweep(node: NodeRef) {
    const { call } = world.cold();
    let cursor: string | undefined;
    for (let page = 0; page < 100 && (page === 0 || cursor); page++) {
      const listed = await call("retrieveRecordsByOwner", { nodeId: "a", cursor });
      const { results } = await call("tryAdoptRecords", { primaryKeys: listed.records.map((r) => r.primaryKey), node });
      for (const each of results) {
        if ("owned" in each && each.owned) won.set(each.primaryKey, [...(won.get(each.primaryKey) ?? []), node.nodeId]);
      }
      cursor = listed.cursor;
    }
  }
  await Promise.all([sweep(b), sweep(c)]);

  expect(tally([...won.values()].map((winners) => winners.length))).toEqual({ 1: 500 });
  expect(world.proxy.requests.filter((request) => request.action === "Scan")).toEqual([]);
  expect(await world.list("retrieveRecordsByOwner", { nodeId: "a" })).toEqual([]);
  const owned = await Promise.all(
    ["b", "c"].map((id) => world.list("retrieveRecordsByOwner", { nodeId: id, limit: 1000 })),
  );
  expect(owned.flat()).toHaveLength(500);
  for (const { primaryKey, owner, attributes, sequence } of owned.flat()) {
    expect([[owner.nodeId], `a-${attributes.n}`, sequence]).toEqual([won.get(primaryKey), primaryKey, 2]);
  }
});
