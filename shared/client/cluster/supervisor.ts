/** Under `tenure supervise`, a process tells its supervisor of each epoch, so that its death needs no timeout. */
import { appendFileSync } from "node:fs";
import type { NodeRef } from "../../contract/shapes.ts";

/** Names a file that the supervisor reads once the process is dead. Any descendant can add to it, and it keeps nothing running. */
export const SUPERVISOR_VARIABLE = "TENURE_SUPERVISOR";

export interface SupervisedEpoch {
  pid: number;
  node: NodeRef;
  /** Tells it from an epoch with the same number in another deployment. */
  joinedAt: number;
}

export function tellSupervisor({ node, joinedAt }: Omit<SupervisedEpoch, "pid">): void {
  const path = process.env[SUPERVISOR_VARIABLE];
  if (path) appendFileSync(path, `${JSON.stringify({ pid: process.pid, node, joinedAt })}\n`);
}
