/** Real clients on real handlers, in virtual time and with no faults. Everything is counted at the table. */
import { marshall, unmarshall } from "@aws-sdk/util-dynamodb";
import { createTenure, type Tenure } from "../../../shared/client/tenure.ts";
import { Caller } from "../../../shared/client/transport/caller.ts";
import { chunksOf } from "../../../shared/runtime/concurrency.ts";
import { ownerEntry } from "../../../shared/server/store/owner-index.ts";
import { recordKey } from "../../../shared/server/store/record-item.ts";
import { Cloud, sdkIsWarm } from "../../simulation/cloud.ts";
import type { Json } from "../../simulation/history.ts";
import { Chance, Machine, Scheduler } from "../../simulation/scheduler.ts";
import { Tables } from "../../simulation/tables.ts";
import { Weather } from "../../simulation/weather.ts";
import { itemBytes } from "../../support/item-size.ts";

const READ_UNIT_BYTES = 4096;

export interface Client {
  tenure: Tenure;
  machine: Machine;
  calls: string[];
  /** Of the whole cluster. */
  listings: { count: number };
}

export class VirtualFleet {
  readonly scheduler = new Scheduler();
  readonly chance = new Chance(1);
  /** A read that finds nothing counts as one item. */
  readonly read = { items: 0, clusterUnits: 0, logUnits: 0 };
  queueWriteUnits = 0;
  /** Sees each request to the tables, and its reply. */
  onServed?: (action: string, request: Json, reply: Json) => void;
  private readonly tables: Tables;
  readonly cloud: Cloud;

  constructor() {
    const { scheduler, chance } = this;
    const weather = Object.assign(new Weather(chance), { isStormy: false });
    const ignore = (): void => {};
    this.tables = new Tables(scheduler, chance, {
      returnsItems: true,
      indexLagMs: 0,
      onEffect: ignore,
      onPurge: ignore,
    });
    const serve = this.tables.serve.bind(this.tables);
    this.tables.serve = async (action, request, call) => {
      const reply = await serve(action, request, call);
      if (/Get|Query/.test(action)) this.count(request, reply.body);
      if (action === "UpdateItem" && request.Key.pk.S.startsWith("q#"))
        this.queueWriteUnits += Math.ceil(itemBytes(reply.body.Attributes ?? reply.body.Item ?? {}) / 1024);
      this.onServed?.(action, request, reply.body);
      return reply;
    };
    this.cloud = new Cloud(scheduler, chance, weather, this.tables, 0);
  }

  async run<T>(job: () => Promise<T>): Promise<T> {
    await Promise.all([sdkIsWarm, this.tables.open()]);
    const running = job();
    await this.scheduler.drive(running, Number.POSITIVE_INFINITY);
    if (this.cloud.bugs.length > 0) throw this.cloud.bugs[0];
    return running;
  }

  client(): Client {
    const machine = new Machine(this.scheduler, this.chance);
    const { runtime } = machine;
    const { send, close } = this.cloud.transportFor(machine, { congestionMs: 0, congestedUntil: 0, cutOffUntil: 0 });
    const calls: string[] = [];
    const listings = { count: 0 };
    const counting: typeof send = (operation, json, signal) => {
      calls.push(operation);
      if (operation === "listNodes" && !/"(since|nodeIds|cursor)"/.test(json)) listings.count++;
      return send(operation, json, signal);
    };
    const tenure = createTenure(new Caller({ send: counting, close }, { runtime }), {
      cluster: "default",
      cacheSize: 8,
      runtime,
    });
    tenure.on("error", (error) => this.cloud.bugs.push(error));
    return { tenure, machine, calls, listings };
  }

  /** Copies a stored record under other keys, with an entry in the owner index if it has one. Far quicker than a call for each. */
  async copyRecord(primaryKey: string, count: number): Promise<void> {
    const copy = async (): Promise<void> => {
      const Key = marshall(recordKey(primaryKey));
      const item = unmarshall((await this.tables.serve("GetItem", { TableName: "records", Key })).body.Item);
      const keys = Array.from({ length: count }, (_, index) => recordKey(`${primaryKey}-${index}`).pk);
      for (const pks of chunksOf(keys, 25)) {
        const copies = pks.map((pk) => ({ ...item, pk, ...(item.ownerPk && ownerEntry("record", pk, item.owner)) }));
        const records = copies.map((each) => ({ PutRequest: { Item: marshall(each) } }));
        await this.tables.serve("BatchWriteItem", { RequestItems: { records } });
      }
    };
    await new Promise((resolve, reject) => this.scheduler.after(0, () => copy().then(resolve, reject)));
  }

  /** What is read while `job` runs. */
  async readDuring(job: () => Promise<unknown>): Promise<VirtualFleet["read"]> {
    const { items, clusterUnits, logUnits } = this.read;
    await job();
    const now = this.read;
    return {
      items: now.items - items,
      clusterUnits: now.clusterUnits - clusterUnits,
      logUnits: now.logUnits - logUnits,
    };
  }

  /** How long until it is so. */
  async timeUntil(isSo: () => unknown, limitMs: number = 120_000): Promise<number> {
    const from = this.scheduler.now;
    while (!isSo()) {
      if (this.scheduler.now - from > limitMs) throw new Error(`not so after ${limitMs} ms: ${isSo}`);
      await this.scheduler.sleep(10);
    }
    return this.scheduler.now - from;
  }

  private count(request: Json, body: Json): void {
    const items: Json[] = body.Items ?? (body.Responses ? Object.values(body.Responses).flat() : [body.Item ?? {}]);
    this.read.items += Math.max(1, items.length);
    if (request.TableName !== "heartbeats") return;
    const pk = (request.Key?.pk ?? request.ExpressionAttributeValues[":0"]).S;
    const units = Math.max(1, Math.ceil(items.reduce((sum, item) => sum + itemBytes(item), 0) / READ_UNIT_BYTES));
    if (pk === "default") this.read.clusterUnits += units;
    else if (pk.startsWith("c#")) this.read.logUnits += units;
  }
}
