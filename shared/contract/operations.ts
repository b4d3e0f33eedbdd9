/** The one list of operations, from which validation, types and routes all come. */
import type * as z from "zod/mini";
import { leaseOperations } from "./lease-operations.ts";
import { handlerDeadlineMs } from "./limits.ts";
import { nodeOperations } from "./node-operations.ts";
import { noticeOperations } from "./notice-operations.ts";
import { defined, type FunctionName, type Operation } from "./operation.ts";
import { recordOperations } from "./record-operations.ts";
import { storageOperations } from "./storage-operations.ts";
import { ticketOperations } from "./ticket-operations.ts";

const definitions = {
  ...recordOperations,
  ...nodeOperations,
  ...leaseOperations,
  ...ticketOperations,
  ...noticeOperations,
  ...storageOperations,
};

/** The name of any operation of the service. */
export type OperationName = keyof typeof definitions;
type SchemaOf<Name extends OperationName, Side extends "input" | "result"> = ReturnType<
  (typeof definitions)[Name][Side]
>;
/** What a caller sends. */
export type Input<Name extends OperationName> = z.input<SchemaOf<Name, "input">>;
/** An input that has been checked, with its defaults filled in. */
export type ValidInput<Name extends OperationName> = z.output<SchemaOf<Name, "input">>;
/** What a caller gets back. */
export type Result<Name extends OperationName> = z.output<SchemaOf<Name, "result">>;

export const operations = Object.fromEntries(
  Object.entries(definitions).map(([name, definition]) => [name, defined(definition)]),
) as Record<OperationName, Operation>;
export const operationNames = Object.keys(operations) as OperationName[];

export function isOperationName(name: string): name is OperationName {
  return Object.hasOwn(operations, name);
}

export function routeOf(name: OperationName): string {
  return `/v1/${name}`;
}

/** Where a route leads. Reads go to `reader`, so that they run read-only and cannot crowd out heartbeats. */
export function functionFor(name: OperationName): FunctionName {
  return operations[name].access === "read" ? "reader" : operations[name].home;
}

export function serves(functionName: FunctionName, name: OperationName): boolean {
  return functionName === operations[name].home || functionName === functionFor(name);
}

export function deadlineMsOf(name: OperationName): number {
  return operations[name].batch ? handlerDeadlineMs.batch : handlerDeadlineMs.single;
}
