/** dynalite in process, plus what DynamoDB has and it lacks: lagging indexes, TTL, and a failed condition's item. */
import { createRequire } from "node:module";
import { promisify } from "node:util";
import { type KeyDefinition, type TableRole, tableDefinitions } from "../../shared/server/store/tables.ts";
import { type Effect, type Json, nodeName, type RunWrite, type Snapshot } from "./history.ts";
import "../../infra/local/parse-once.ts";
import type { Chance, Scheduler } from "./scheduler.ts";

const require = createRequire(import.meta.url);
const validations = require("dynalite/validations");
const loaded = new Map<string, { rules: Json; run: (store: Json, data: Json) => Promise<Json> }>();

function actionOf(name: string) {
  const file = validations.toLowerFirst(name);
  if (!loaded.has(name)) {
    loaded.set(name, {
      rules: require(`dynalite/validations/${file}`),
      run: promisify(require(`dynalite/actions/${file}`)),
    });
  }
  return loaded.get(name) as NonNullable<ReturnType<typeof loaded.get>>;
}

function keySchema({ partitionKey, sortKey }: KeyDefinition) {
  return [partitionKey, sortKey].flatMap((name, index) =>
    name ? { AttributeName: name, KeyType: index ? "RANGE" : "HASH" } : [],
  );
}

async function createStore(withIndexes: boolean) {
  const store = require("dynalite/db").create({});
  for (const [TableName, definition] of Object.entries(tableDefinitions)) {
    const indexes = withIndexes ? definition.indexes : [];
    await promisify(store.tableDb.put)(TableName, {
      TableName,
      TableStatus: "ACTIVE",
      KeySchema: keySchema(definition),
      AttributeDefinitions: [definition, ...definition.indexes]
        .flatMap(keySchema)
        .map(({ AttributeName }) => ({ AttributeName, AttributeType: "S" })),
      GlobalSecondaryIndexes: indexes.map((index) => ({
        IndexName: index.name,
        KeySchema: keySchema(index),
        Projection: { ProjectionType: "KEYS_ONLY" },
      })),
    });
  }
  // The definitions never change, so they need not be read back and parsed for each request.
  const tables = new Map<string, Json>();
  for (const name of Object.keys(tableDefinitions)) tables.set(name, await promisify(store.getTable)(name));
  store.getTable = (name: string, ...rest: Json[]) => rest.at(-1)(null, tables.get(name));
  return store;
}

const INDEXED = tableDefinitions.records.indexes.flatMap((index) => [index.partitionKey, index.sortKey]);

function ticketsOf(item: Json): Snapshot["tickets"] {
  return Object.keys(item)
    .filter((name) => name.startsWith("t_"))
    .map((name) => ({ token: Number(item[`n_${name.slice(2)}`].N), permits: Number(item[name].M.permits.N) }));
}

function snapshotOf(item: Json): Snapshot {
  const number = (name: string) => item[name] && Number(item[name].N);
  const owner = (item.owner ?? item.node)?.M;
  return {
    revision: number("revision"),
    token: number("token"),
    owner: owner && nodeName({ nodeId: owner.nodeId.S, epoch: owner.epoch.N }),
    expiresAt: number("expiresAt"),
    keys: item.keys?.L.map((key: Json) => key.S),
    epoch: number("epoch"),
    ended: item.ended?.S,
    idle: item.idle && true,
    version: number("version"),
    runs: item.runs?.S?.match(/\S+/g)?.map((run: string) => {
      const [id, parts = ""] = run.split(":");
      return { id, parts: Number.parseInt(parts, 36) };
    }),
    termOnly: owner?.termOnly && true,
    tickets: item.pk.S.startsWith("q#") ? ticketsOf(item) : undefined,
  };
}

function subjectOf({ pk, sk }: Json): Pick<Effect, "kind" | "key"> | undefined {
  if (sk) return sk.S.startsWith("n#") ? { kind: "node", key: sk.S.slice(2) } : undefined;
  if (pk.S.startsWith("r#")) return { kind: "record", key: pk.S.slice(2) };
  const kind = ({ "l#": "lease", "q#": "queue" } as const)[pk.S.slice(0, 2)];
  return kind && { kind, key: pk.S.slice(5 + Number(pk.S.slice(2, 5))) };
}

function runWriteOf({ pk }: Json, item: Json): Omit<RunWrite, "at"> | undefined {
  const exists = item !== undefined;
  const [, stem, part] = /^p#(.*)\.(\d+)$/.exec(pk.S) ?? [];
  if (stem) return { stem, part: Number(part), exists };
  if (!pk.S.startsWith("g#")) return undefined;
  const receipt = item && { key: item.primaryKey?.S, run: item.run?.S, reserved: Number(item.reserved?.N) };
  return { stem: pk.S.slice(2), exists, receipt };
}

export interface TableOptions {
  returnsItems: boolean;
  indexLagMs: number;
  onEffect(effect: Effect): void;
  onRunWrite?(write: RunWrite): void;
  onPurge(): void;
}

export class Tables {
  /** The latest of each item, to tell what a write replaced and what is due to be purged. */
  private readonly items = new Map<string, { table: TableRole; item: Json }>();
  private readonly indexedAt = new Map<string, number>();
  private main: Json;
  /** A copy of the indexed attributes, to which each write comes late. Index queries run on it. */
  private lagging: Json;

  constructor(
    private readonly scheduler: Scheduler,
    private readonly chance: Chance,
    private readonly options: TableOptions,
  ) {}

  async open() {
    this.main = await createStore(false);
    this.lagging = await createStore(true);
  }

  async serve(action: string, request: Json, call?: number): Promise<{ status: number; body: Json }> {
    const { rules, run } = actionOf(action);
    const store = request.IndexName ? this.lagging : this.main;
    try {
      const data = validations.checkTypes(request, rules.types);
      validations.checkValidations(data, rules.types, rules.custom, store);
      const body = await run(store, data);
      if (action === "UpdateItem") this.changed(request.TableName, request.Key, body.Attributes, call);
      for (const [table, writes] of Object.entries<Json>(action === "BatchWriteItem" ? request.RequestItems : {})) {
        for (const { PutRequest: put, DeleteRequest: gone } of writes) {
          this.changed(table as TableRole, gone?.Key ?? { pk: put.Item.pk }, put?.Item);
        }
      }
      return { status: 200, body };
    } catch (thrown) {
      const error: Json = thrown;
      if (!error.body?.__type.endsWith("ConditionalCheckFailedException")) throw error;
      const Item = this.options.returnsItems ? this.items.get(idOf(request.Key))?.item : undefined;
      return { status: 400, body: { ...error.body, Item } };
    }
  }

  /** Native TTL takes each item that is due, or leaves it for now. */
  async purge() {
    for (const { table, item } of [...this.items.values()]) {
      if (!(Number(item.ttl?.N) * 1000 <= this.scheduler.now && this.chance.odds(0.6))) continue;
      const Key = item.sk ? { pk: item.pk, sk: item.sk } : { pk: item.pk };
      await actionOf("DeleteItem").run(this.main, { TableName: table, Key });
      this.changed(table, Key, undefined);
      this.options.onPurge();
    }
  }

  private changed(table: TableRole, key: Json, item: Json, call?: number) {
    const id = idOf(key);
    const before = this.items.get(id)?.item;
    if (item) this.items.set(id, { table, item });
    else this.items.delete(id);
    const runWrite = runWriteOf(key, item);
    if (runWrite) this.options.onRunWrite?.({ at: this.scheduler.now, ...runWrite });
    const subject = subjectOf(key);
    const but = ({ ttl: _ttl, ...rest }: Json) => JSON.stringify(rest);
    // A write that only sets a TTL changes nothing that a caller can see.
    if (subject && !(before && item && subject.kind === "lease" && but(before) === but(item))) {
      const states = { before: before && snapshotOf(before), after: item && snapshotOf(item) };
      this.options.onEffect({ at: this.scheduler.now, ...subject, call, ...states });
    }
    if (table === "records" && INDEXED.some((name) => before?.[name]?.S !== item?.[name]?.S)) this.index(id, key, item);
  }

  /** One item's changes reach the index in order. */
  private index(id: string, Key: Json, item: Json) {
    const { now } = this.scheduler;
    const at = Math.max(this.indexedAt.get(id) ?? 0, now + this.chance.next() * this.options.indexLagMs);
    this.indexedAt.set(id, at + 0.001);
    const Item = {
      ...Key,
      ...Object.fromEntries(INDEXED.flatMap((name) => (item?.[name] ? [[name, item[name]]] : []))),
    };
    this.scheduler.after(at - now, () =>
      actionOf(item ? "PutItem" : "DeleteItem").run(this.lagging, { TableName: "records", Key, Item }),
    );
  }
}

function idOf({ pk, sk }: Json) {
  return `${pk.S}\n${sk?.S}`;
}
