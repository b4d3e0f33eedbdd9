import { isObject } from "../../shared/contract/fields.ts";

/** The failures that a test has asked for. */
export class Faults {
  private readonly active = new Set<{ nodeId?: string }>();

  get hasAny(): boolean {
    return this.active.size > 0;
  }

  /** With no node ID, it is an outage. Returns the function that ends it. */
  begin(nodeId?: string): () => void {
    const fault = { nodeId };
    this.active.add(fault);
    return () => void this.active.delete(fault);
  }

  /** Why a call is not to be served, if it is not. */
  refusalOf(operation: unknown, input: unknown): string | undefined {
    const sender = senderOf(operation, input);
    const fault = [...this.active].find(({ nodeId }) => nodeId === undefined || nodeId === sender);
    return fault && (fault.nodeId === undefined ? "the test has started an outage" : "the test has cut this node off");
  }
}

/** A call that only names a node, such as an operator's, is not that node's own. */
function senderOf(operation: unknown, input: unknown): unknown {
  if (!isObject(input)) return undefined;
  if (operation === "joinCluster") return input.nodeId;
  const sender = input.from ?? (operation === "heartbeat" || operation === "leaveCluster" ? input.node : undefined);
  return isObject(sender) ? sender.nodeId : undefined;
}
