/** Looking at sessions from outside. Neither method wakes one. */
import { key as keyRule } from "../../contract/fields.ts";
import { parseInput } from "../../contract/parse.ts";
import type { OwnershipRecord } from "../../contract/shapes.ts";
import { callOptionsOf, requireArgument, splitOptions } from "../core/arguments.ts";
import { type Calls, pagesOf } from "../core/paging.ts";
import type { CallOptions } from "../transport/caller.ts";
import { Loader } from "./loader.ts";
import { type StoredValues, Values } from "./storage.ts";

/** A session's storage as of one commit. */
export interface StoredSession extends StoredValues {
  /** The time of each, in epoch milliseconds. */
  readonly timers: ReadonlyMap<string, number>;
}

/** The operations on sessions that need no node. */
export interface StorageMethods {
  /**
   * The kept sessions, running or idle, in order of key. It reads a page at a time, from an index that can miss a new one.
   *
   * @example
   * for await (const { primaryKey } of tenure.listSessions({ prefix: "room:" })) console.log(primaryKey);
   */
  listSessions(options?: { prefix?: string } & CallOptions): AsyncGenerator<OwnershipRecord>;
  /** Null if there is no such session. */
  readStorage(key: string, options?: CallOptions): Promise<StoredSession | null>;
}

export function storageMethods(calls: Calls): StorageMethods {
  const loader = new Loader(calls);
  return {
    async *listSessions(given) {
      const [fields, options] = splitOptions(given);
      for await (const page of pagesOf(calls, "listSessions", parseInput("listSessions", fields), options))
        yield* page.records;
    },
    async readStorage(key, options) {
      const { contents } = (await loader.load(requireArgument("key", keyRule, key), callOptionsOf(options))) ?? {};
      if (!contents) return null;
      return Object.assign(new Values(contents), { timers: contents.times() });
    },
  };
}
