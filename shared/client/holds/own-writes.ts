/** No overlap: a node's own writes to a record end its hold first, or shorten it, and no new hold begins while they are out. */
import { hasCode, isRefusal } from "../../contract/errors.ts";
import { type Input, type OperationName, operations, type Result } from "../../contract/operations.ts";
import { parseInput } from "../../contract/parse.ts";
import { isSameNode, type OwnershipRecord } from "../../contract/shapes.ts";
import { allFinished } from "../../runtime/concurrency.ts";
import { Stopwatch } from "../../runtime/countdown.ts";
import type { Membership } from "../cluster/membership.ts";
import type { Context } from "../core/context.ts";
import type { Calls } from "../core/paging.ts";
import { cachedCall } from "../records/cached-call.ts";
import type { OwnCallOptions } from "../transport/caller.ts";
import type { Holds } from "./holds.ts";

const ENDING: readonly OperationName[] = ["deleteRecord", "storeRecord", "transferRecords"];

/** The fields, across all writes of records, that matter here. */
interface Fields {
  primaryKey?: string;
  primaryKeys?: string[];
  ttlMs?: number;
  keep?: boolean;
}

interface Outcome {
  record?: OwnershipRecord | null;
  results?: { primaryKey: string; record?: OwnershipRecord | null; error?: unknown }[];
  now: number;
}

export class OwnWrites implements Calls {
  constructor(
    private readonly context: Context,
    private readonly membership: Membership,
    private readonly holds: Holds,
  ) {}

  async call<Name extends OperationName>(
    name: Name,
    input: Input<Name>,
    options?: OwnCallOptions,
  ): Promise<Result<Name>> {
    if (!("from" in operations[name].input.shape)) return cachedCall(this.context, name, input, options);
    // A call that will not be sent must not end a hold.
    const fields = parseInput(name, input) as Fields;
    options?.signal?.throwIfAborted();
    const keys = [...new Set(fields.primaryKeys ?? [fields.primaryKey as string])];
    const wereHeld = new Set<string>();
    const unheld = (key: string, mayLand: boolean): void => {
      if (name === "transferRecords" && wereHeld.has(key)) this.holds.listener?.unheld(key, "lost");
      else if (mayLand || wereHeld.has(key)) this.holds.listener?.unheld(key, mayLand ? "doubt" : "failed");
    };
    try {
      const outcome = await this.send(name, fields, keys, wereHeld, options);
      for (const { record } of outcome.results ?? [outcome])
        if (record && isSameNode(record.owner, this.membership.node)) this.holds.listener?.owned(record);
      for (const { primaryKey, error } of outcome.results ?? []) if (error) unheld(primaryKey, true);
      return outcome as Result<Name>;
    } catch (error) {
      const mayLand = !isRefusal(error) && !hasCode(error, "UNAVAILABLE");
      for (const key of keys) unheld(key, mayLand);
      throw error;
    }
  }

  private async send(
    name: OperationName,
    fields: Fields,
    keys: string[],
    wereHeld: Set<string>,
    options?: OwnCallOptions,
  ): Promise<Outcome> {
    const { context, membership, holds } = this;
    const send = (from: object): Promise<Outcome> =>
      cachedCall(context, name, { ...fields, from } as never, options) as Promise<Outcome>;
    if (name !== "updateRecord" && !ENDING.includes(name)) return send(membership.node);

    const endHolds = (): void => {
      for (const key of ENDING.includes(name) ? keys : []) {
        if (holds.get(key)) wereHeld.add(key);
        holds.get(key)?.end();
      }
    };
    // All at once, so that two batches queue in the same order for every key, and cannot wait for each other.
    const turns = keys.map((key) => holds.turns.for(key).enter(options?.signal));
    endHolds();
    try {
      await allFinished(turns);
      // A claim that was ahead in the queue may have made another.
      endHolds();
      const hold = holds.get(keys[0] ?? "");
      const mayShorten = hold && !(fields.keep ?? hold.handle.record.kept);
      if (mayShorten) hold.expectLife(fields.ttlMs ?? (await context.config()).defaultTtlMs);
      const sinceSent = new Stopwatch(context.runtime);
      const outcome = await send(holds.sender(membership.node, keys));
      if (outcome.record) hold?.saw(outcome.record, sinceSent, outcome.now);
      return outcome;
    } finally {
      for (const turn of turns)
        turn.then(
          (exit) => exit(),
          () => {},
        );
    }
  }
}
