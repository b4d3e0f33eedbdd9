import { quote } from "../../../shared/contract/errors.ts";

export type FailureCode =
  | "USAGE"
  | "NOT_FOUND"
  | "REFUSED"
  | "INCOMPLETE"
  | "INTERNAL"
  | "HELD"
  | "LEASE_LOST"
  | "HELD_TOO_LONG"
  | "CANNOT_EXECUTE"
  | "COMMAND_NOT_FOUND";

/** A failure that an operator's tool finds for itself, as opposed to an error from the service. */
export class Failure extends Error {
  constructor(
    readonly code: FailureCode,
    message: string,
  ) {
    super(message);
  }
}

export function noSuchNode(cluster: string, nodeId: string): Failure {
  return new Failure("NOT_FOUND", `there is no node ${quote(nodeId)} in the cluster ${quote(cluster)}`);
}
