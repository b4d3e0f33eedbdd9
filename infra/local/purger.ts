/** What DynamoDB's TTL does, for an engine that has none. */
import { DeleteItemCommand, paginateScan } from "@aws-sdk/client-dynamodb";
import { Controller } from "../../shared/runtime/controller.ts";
import { type Runtime, systemRuntime } from "../../shared/runtime/runtime.ts";
import { ended } from "../../shared/runtime/signals.ts";
import { type Connection, connectTo } from "../../shared/server/store/client.ts";
import type { TableNames } from "../../shared/server/store/tables.ts";

const PURGE_EVERY_MS = 5 * 60_000;
/** Small, so that a scan of a large folder never holds up a call for long. */
const ITEMS_PER_PAGE = 200;

export interface Purger {
  close(): Promise<void>;
}

/** Purges every five minutes, and at the start too if the tables may have items. `clock` says what has expired. */
export function startPurger(
  connection: Connection,
  tables: TableNames,
  hasItems: boolean,
  clock: Runtime = systemRuntime,
): Purger {
  const client = connectTo(connection);
  const stopped = new AbortController();
  const { signal } = stopped;

  async function purge(TableName: string): Promise<void> {
    const names = { ExpressionAttributeNames: { "#ttl": "ttl" } };
    const due = {
      TableName,
      ...names,
      ExpressionAttributeValues: { ":now": { N: String(Math.floor(clock.now() / 1000)) } },
    };
    const scan = { ...due, FilterExpression: "#ttl <= :now", ProjectionExpression: "pk, sk" };
    for await (const { Items = [] } of paginateScan({ client, pageSize: ITEMS_PER_PAGE }, scan)) {
      for (const Key of signal.aborted ? [] : Items) {
        // An item that has been written since the scan stays.
        await client.send(new DeleteItemCommand({ ...due, Key, ConditionExpression: "#ttl <= :now" })).catch(() => {});
      }
      signal.throwIfAborted();
    }
  }

  const controller: Controller = new Controller(systemRuntime, {
    async reconcile() {
      for (const name of Object.values(tables)) await purge(name).catch(() => {});
      controller.queueIn(PURGE_EVERY_MS);
    },
    backoff: { firstMs: PURGE_EVERY_MS, everyMs: PURGE_EVERY_MS },
    signal,
    background: true,
  });
  controller.queueIn(hasItems ? 0 : PURGE_EVERY_MS);
  return {
    close() {
      stopped.abort(ended("the stack is closing"));
      return controller.settled().then(() => client.destroy());
    },
  };
}
