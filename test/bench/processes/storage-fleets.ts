/** What storage and timers use at the table, in virtual time. */
import { randomBytes } from "node:crypto";
import type { Session } from "../../../shared/client/index.ts";
import { HOUR_MS } from "../../../shared/contract/limits.ts";
import { runsIn } from "../../../shared/server/store/storage-writes.ts";
import { tableDefinitions } from "../../../shared/server/store/tables.ts";
import type { Json } from "../../simulation/history.ts";
import { indexUnits, readUnits, sum, writeUnits } from "../cost-units.ts";
import { serve } from "./serve.ts";
import { VirtualFleet } from "./virtual-fleet.ts";

const VALUE_BYTES = 100;
const CHANGE_EVERY_MS = 100;
/** A whole rewrite is due after about one change for each name. */
const MOST_CHANGES_PER_NAME = 3;

/** Bills each write to the records table, by the kind of item. */
class WriteMeter {
  units = { record: 0, parts: 0, receipts: 0, indexes: 0, deletes: 0 };
  readonly items = new Map<string, Json>();

  readonly see = (action: string, request: Json, reply: Json): void => {
    if (action === "UpdateItem" && request.TableName === "records") {
      const pk = request.Key.pk.S;
      if (!reply.__type && !reply.Attributes?.pk) throw new Error("the reply hides what the update wrote");
      this.bill(pk, reply.Attributes ?? this.items.get(pk));
    }
    for (const { PutRequest: put, DeleteRequest: gone } of action === "BatchWriteItem"
      ? request.RequestItems.records
      : [])
      this.bill((put?.Item ?? gone.Key).pk.S, put?.Item);
  };

  private bill(pk: string, after: Json): void {
    const before = this.items.get(pk);
    const kind = after ? (({ p: "parts", g: "receipts" } as const)[pk[0]] ?? "record") : "deletes";
    this.units[kind] += writeUnits(before, after);
    this.units.indexes += indexUnits(tableDefinitions.records, before, after);
    if (after) this.items.set(pk, after);
    else this.items.delete(pk);
  }
}

const api = {
  /** One whole cycle: from a session that has just been written whole, until it has been again and the old items are gone. */
  writeUnits(bytes: number) {
    const fleet = new VirtualFleet();
    const meter = new WriteMeter();
    fleet.onServed = meter.see;
    const key = "document:5f0c1a9e-7b1d-4c56-9a3e-2d8f6b4c7e10";
    const names = Math.ceil(bytes / VALUE_BYTES);
    const set = ({ storage }: Session, name: number): void => storage.set(`n${name}`, randomBytes(VALUE_BYTES));
    const runs = (): string[] => runsIn(meter.items.get(`r#${key}`).runs.S).map(({ id }) => id);
    const hasLeftovers = (): boolean => [...meter.items.values()].some(({ run }) => run && !runs().includes(run.S));
    return fleet.run(async () => {
      const { tenure } = fleet.client();
      const node = await tenure.join({ nodeId: "rooms-7d9f8c6b5-x2x9k", uris: ["http://10.20.30.40:8080"] });
      const sessions = node.sessions();
      await sessions.run(key, (session) => {
        for (let name = 0; name < names; name++) set(session, name);
      });
      const [[first], atFirst] = [runs(), { ...meter.units }];
      let changes = 0;
      for (; runs()[0] === first; changes++) {
        if (changes > MOST_CHANGES_PER_NAME * names + 1000) throw new Error("the session was never rewritten");
        await sessions.run(key, (session) => set(session, Math.floor(fleet.chance.next() * names)));
        await fleet.scheduler.sleep(CHANGE_EVERY_MS);
      }
      for (let waits = 0; hasLeftovers(); waits++) {
        if (waits > 24) throw new Error("the runs that were dropped have not been tidied");
        await fleet.scheduler.sleep(HOUR_MS / 4);
      }
      const each = Object.entries(meter.units).map(([kind, units]) => [kind, (units - atFirst[kind]) / changes]);
      return { changes, units: Object.fromEntries(each) as WriteMeter["units"] };
    });
  },

  /** Each node has one session, and no timer is due. Rates are for each second, on a node. */
  atRest(count: number, seconds: number, rings: boolean) {
    const fleet = new VirtualFleet();
    const { scheduler } = fleet;
    return fleet.run(async () => {
      const start = async (_: unknown, index: number): Promise<string[]> => {
        await scheduler.sleep(3333 * fleet.chance.next());
        const { tenure, calls } = fleet.client();
        const node = await tenure.join({ nodeId: `rooms-${index}` });
        await node.sessions({ onTimer: rings ? () => {} : undefined }).run(node.nodeId, ({ storage, timers }) => {
          storage.set("count", 1);
          if (rings) timers.set("later", { inMs: 24 * HOUR_MS });
        });
        return calls;
      };
      const callsOf = await Promise.all(Array.from({ length: count }, start));
      await scheduler.sleep(15_000);
      for (const calls of callsOf) calls.length = 0;
      const units = { reads: 0, writes: 0 };
      fleet.onServed = (action, request, reply) => {
        if (action === "Query") units.reads += readUnits(reply.Items, request.ConsistentRead);
        else if (action === "GetItem") units.reads += readUnits([reply.Item], request.ConsistentRead);
        else if (action === "BatchGetItem")
          for (const [table, { Keys, ConsistentRead }] of Object.entries<Json>(request.RequestItems))
            units.reads += sum(Keys.map((_, at) => readUnits([reply.Responses[table]?.[at]], ConsistentRead)));
        else units.writes += writeUnits(undefined, reply.Attributes);
      };
      await scheduler.sleep(seconds * 1000);
      const looks = callsOf.map((calls) => calls.filter((name) => name === "listDueSessions").length / seconds);
      return {
        calls: sum(callsOf.map(({ length }) => length)) / seconds / count,
        readUnits: units.reads / seconds / count,
        writeUnits: units.writes / seconds / count,
        fleetLooks: sum(looks),
        mostLooks: Math.max(...looks),
      };
    });
  },
};
export type StorageFleetsApi = typeof api;
serve(api);
