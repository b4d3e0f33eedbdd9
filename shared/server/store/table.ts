import {
  BatchGetItemCommand,
  BatchWriteItemCommand,
  type ConditionalCheckFailedException,
  type DynamoDBClient,
  GetItemCommand,
  QueryCommand,
  type QueryOutput,
  UpdateItemCommand,
  type WriteRequest,
} from "@aws-sdk/client-dynamodb";
import { marshall, unmarshall } from "@aws-sdk/util-dynamodb";
import { TenureError } from "../../contract/errors.ts";
import { chunksOf, mapConcurrently } from "../../runtime/concurrency.ts";
import type { Deadline } from "../../runtime/deadline.ts";
import { until } from "./client.ts";
import { all, type Expression, Placeholders, renderChanges, type Write } from "./expression.ts";
import { faultOf } from "./faults.ts";
import { formats, hasKnownFormat, type Item, type Key, opened } from "./item.ts";

export const KEYS_PER_READ = 100;
const ITEMS_PER_WRITE = 25;
const CONCURRENT_WRITES = 8;
/** Recovers: a function soon hands a failure back, so that the client's budget decides how often it is tried. */
const ATTEMPTS = 4;

/** How one attempt at a conditional write ended. A refusal has the item only if there is one and the engine sent it. */
export type Attempt<Stored> =
  { status: "applied"; item: Stored } | { status: "refused"; item?: Stored } | { status: "unanswered"; cause: unknown };

export interface Query {
  index?: string;
  /** The partition, and then perhaps a range of sort keys. */
  key: [Expression, Expression?];
  /** How many rows the caller expects to want. */
  limit: number;
}

export function unavailable(cause?: unknown): TenureError {
  return new TenureError("UNAVAILABLE", "the table is throttled or unreachable; nothing was applied", { cause });
}

/** Requests to one table. Reads are consistent, and every retry is bounded by the call's deadline. */
export class Table {
  constructor(
    private readonly client: DynamoDBClient,
    private readonly name: string,
  ) {}

  async get<Stored extends Item>(deadline: Deadline, key: Key): Promise<Stored | undefined> {
    const input = { TableName: this.name, Key: marshall(key), ConsistentRead: true };
    const { Item } = await repeated(deadline, (abortSignal) =>
      this.client.send(until(abortSignal, new GetItemCommand(input))),
    );
    return Item && opened<Stored>(unmarshall(Item));
  }

  /** Yields the item of each of up to 100 partition keys in turn, and reads no more once the caller stops. */
  async *getEach<Stored extends Item>(deadline: Deadline, pks: readonly string[]): AsyncGenerator<Stored | undefined> {
    const items = new Map<string, Stored>();
    let unread = new Set(pks);
    let stalls = 0;
    for (const wanted of pks) {
      while (unread.has(wanted)) {
        const Keys = [...unread].map((pk) => ({ pk: { S: pk } }));
        const input = { RequestItems: { [this.name]: { Keys, ConsistentRead: true } } };
        const reply = await repeated(deadline, (abortSignal) =>
          this.client.send(until(abortSignal, new BatchGetItemCommand(input))),
        );
        for (const item of reply.Responses?.[this.name] ?? [])
          items.set(item.pk?.S as string, opened<Stored>(unmarshall(item)));
        unread = new Set(reply.UnprocessedKeys?.[this.name]?.Keys?.map((key) => key.pk?.S as string));
        if (unread.size === Keys.length && !(await deadline.backOff(++stalls))) throw unavailable();
      }
      yield items.get(wanted);
    }
  }

  /** Yields rows in sort order, across as many pages as the caller goes on for. An empty page is not the end. */
  async *query<Row>(deadline: Deadline, { index, key, limit }: Query): AsyncGenerator<Row> {
    const p = new Placeholders();
    const input = {
      TableName: this.name,
      IndexName: index,
      ConsistentRead: index === undefined,
      KeyConditionExpression: key.flatMap((clause) => clause?.render(p) ?? []).join(" AND "),
      ExpressionAttributeNames: p.names,
      ExpressionAttributeValues: marshall(p.values),
    };
    let ExclusiveStartKey: QueryOutput["LastEvaluatedKey"];
    do {
      const page = { ...input, ExclusiveStartKey, Limit: ExclusiveStartKey ? Math.max(limit, KEYS_PER_READ) : limit };
      const reply = await repeated(deadline, (abortSignal) =>
        this.client.send(until(abortSignal, new QueryCommand(page))),
      );
      for (const row of reply.Items ?? [])
        yield (index === undefined ? opened(unmarshall(row)) : unmarshall(row)) as Row;
      ExclusiveStartKey = reply.LastEvaluatedKey;
    } while (ExclusiveStartKey);
  }

  /** Sends the write again only while it is certain that it did nothing. What an unanswered one means is the caller's. */
  async update<Stored extends Item>(deadline: Deadline, key: Key, write: Write<Stored>): Promise<Attempt<Stored>> {
    const p = new Placeholders();
    const input = {
      TableName: this.name,
      Key: marshall(key),
      UpdateExpression: renderChanges({ v: formats.plain, ...write.changes }, p),
      ConditionExpression: all(hasKnownFormat, write.condition)?.render(p),
      ExpressionAttributeNames: p.names,
      ExpressionAttributeValues: marshall(p.values),
      ReturnValues: "ALL_NEW",
      ReturnValuesOnConditionCheckFailure: "ALL_OLD",
    } as const;
    const attempt = await repeated(deadline, async (abortSignal): Promise<Attempt<Record<string, unknown>>> => {
      try {
        const reply = await this.client.send(until(abortSignal, new UpdateItemCommand(input)));
        // The SDK takes a 200 with no body for a success.
        if (!reply.Attributes) return { status: "unanswered", cause: new Error("the reply had no item") };
        return { status: "applied", item: unmarshall(reply.Attributes) };
      } catch (error) {
        if ((error as Error).name === "ConditionalCheckFailedException") {
          const { Item } = error as ConditionalCheckFailedException;
          return { status: "refused", item: Item && unmarshall(Item) };
        }
        if (faultOf(error) === "unanswered") return { status: "unanswered", cause: error };
        throw error;
      }
    });
    if (attempt.status === "unanswered") return attempt;
    return attempt.item ? { status: attempt.status, item: opened<Stored>(attempt.item) } : { status: "refused" };
  }

  putAll(deadline: Deadline, items: readonly Key[]): Promise<void> {
    return this.writeAll(
      deadline,
      items.map((item) => ({ PutRequest: { Item: marshall({ ...item, v: formats.plain }) } })),
    );
  }

  deleteAll(deadline: Deadline, keys: readonly Key[]): Promise<void> {
    return this.writeAll(
      deadline,
      keys.map((key) => ({ DeleteRequest: { Key: marshall(key) } })),
    );
  }

  private async writeAll(deadline: Deadline, requests: WriteRequest[]): Promise<void> {
    await mapConcurrently(chunksOf(requests, ITEMS_PER_WRITE), CONCURRENT_WRITES, async (chunk) => {
      let unwritten = chunk;
      for (let stalls = 0; unwritten.length > 0; ) {
        const input = { RequestItems: { [this.name]: unwritten } };
        const reply = await repeated(deadline, (abortSignal) =>
          this.client.send(until(abortSignal, new BatchWriteItemCommand(input))),
        );
        const left = reply.UnprocessedItems?.[this.name] ?? [];
        if (left.length === unwritten.length) stalls++;
        if (left.length > 0 && !(await deadline.backOff(stalls + 1))) throw unavailable();
        unwritten = left;
      }
    });
  }
}

async function repeated<Reply>(deadline: Deadline, send: (signal: AbortSignal) => Promise<Reply>): Promise<Reply> {
  if (deadline.remainingMs === 0) throw unavailable();
  for (let failures = 1; ; failures++) {
    try {
      return await deadline.attempt(send);
    } catch (error) {
      if (faultOf(error) === "broken") throw error;
      if (failures === ATTEMPTS || !(await deadline.backOff(failures))) throw unavailable(error);
    }
  }
}
