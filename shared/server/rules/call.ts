import type { OperationName, Result, ValidInput } from "../../contract/operations.ts";
import type { Deadline } from "../../runtime/deadline.ts";
import type { Runtime } from "../../runtime/runtime.ts";
import type { Table } from "../store/table.ts";
import type { TableNames } from "../store/tables.ts";
import type { Report } from "./events.ts";
import type { Memory } from "./memory.ts";

export interface Settings {
  tables: TableNames;
  defaultTtlMs: number;
  clockSkewMs: number;
}

/** Everything that the rules need to serve one call. */
export interface Call {
  readonly settings: Settings;
  readonly runtime: Runtime;
  readonly records: Table;
  readonly heartbeats: Table;
  readonly memory: Memory;
  readonly deadline: Deadline;
  readonly report: Report;
  /** Who is calling, if API Gateway says. It is for the record only: a direct invoke can pose as the gateway. */
  readonly identity: string | undefined;
  /** The hash of the request's ID, operation and input, by which a retry is known. */
  request(): string;
  /** The wall clock. The last reading becomes the result's `now`, so that a result agrees with its own times. */
  now(): number;
  /** Honest outcome: from now on, no fault may be reported as if nothing had been applied. */
  hasWritten(): void;
  /** Asks once in this call, so that all the keys of a batch share the answer. */
  once<T>(question: string, ask: () => Promise<T>): Promise<T>;
}

export type Answer<Name extends OperationName> = Omit<Result<Name>, "now">;

export type Rule<Name extends OperationName> = (call: Call, input: ValidInput<Name>) => Promise<Answer<Name>>;

/** For a step that safety does not rest on. Its failure is logged, and the call's own outcome stands. */
export async function bestEffort(call: Call, step: Promise<unknown>): Promise<void> {
  await step.catch((error: unknown) => call.report({ event: "failed", error }));
}
