/** What DynamoDB's TTL does, for an engine that has none. */
import { DeleteCommand, paginateScan } from "@aws-sdk/lib-dynamodb";
import { type Runtime, systemRuntime } from "../../shared/runtime/runtime.ts";
import { ended } from "../../shared/runtime/signals.ts";
import { Watcher } from "../../shared/runtime/watcher.ts";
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
  const { client, close } = connectTo(connection);
  const stopped = new AbortController();
  const { signal } = stopped;

  async function purge(TableName: string): Promise<void> {
    const names = { ExpressionAttributeNames: { "#ttl": "ttl" } };
    const due = { TableName, ...names, ExpressionAttributeValues: { ":now": Math.floor(clock.now() / 1000) } };
    const scan = { ...due, FilterExpression: "#ttl <= :now", ProjectionExpression: "pk, sk" };
    for await (const { Items = [] } of paginateScan({ client, pageSize: ITEMS_PER_PAGE }, scan)) {
      for (const Key of signal.aborted ? [] : Items) {
        // An item that has been written since the scan stays.
        await client.send(new DeleteCommand({ ...due, Key, ConditionExpression: "#ttl <= :now" })).catch(() => {});
      }
      signal.throwIfAborted();
    }
  }

  const watcher = new Watcher(systemRuntime, { everyMs: PURGE_EVERY_MS, signal, background: true });
  const purgeBoth = async (): Promise<undefined> => {
    for (const name of Object.values(tables)) await purge(name).catch(() => {});
  };
  if (hasItems) watcher.lookWithin(0);
  const running = watcher.waitUntil(purgeBoth).catch(() => {});
  return {
    close() {
      stopped.abort(ended("the stack is closing"));
      return running.then(close);
    },
  };
}
