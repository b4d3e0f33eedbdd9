import type { FunctionName } from "../../shared/contract/operation.ts";
import { byAdditionalKey, byDueTime, byOwner, type TableRole } from "../../shared/server/store/tables.ts";

export type TableAction = "GetItem" | "BatchGetItem" | "Query" | "UpdateItem" | "BatchWriteItem";

export interface TablePermission {
  table: TableRole;
  /** If given, the actions are allowed on this index, and not on the table itself. */
  index?: string;
  actions: readonly TableAction[];
}

/** Every request that each function makes of DynamoDB. Its role allows these and no others. */
export const tablePermissions: Record<FunctionName, readonly TablePermission[]> = {
  records: [
    { table: "records", actions: ["GetItem", "BatchGetItem", "UpdateItem", "BatchWriteItem"] },
    { table: "records", index: byAdditionalKey.name, actions: ["Query"] },
    { table: "records", index: byOwner.name, actions: ["Query"] },
    { table: "records", index: byDueTime.name, actions: ["Query"] },
    { table: "heartbeats", actions: ["GetItem", "UpdateItem", "Query", "BatchWriteItem"] },
  ],
  nodes: [
    { table: "records", actions: ["BatchGetItem"] },
    { table: "records", index: byOwner.name, actions: ["Query"] },
    { table: "heartbeats", actions: ["GetItem", "UpdateItem", "Query"] },
  ],
  leases: [
    { table: "records", actions: ["GetItem", "BatchGetItem", "UpdateItem"] },
    { table: "records", index: byAdditionalKey.name, actions: ["Query"] },
    { table: "records", index: byOwner.name, actions: ["Query"] },
    { table: "heartbeats", actions: ["GetItem", "UpdateItem"] },
  ],
  reader: [
    { table: "records", actions: ["GetItem", "BatchGetItem"] },
    { table: "records", index: byAdditionalKey.name, actions: ["Query"] },
    { table: "records", index: byOwner.name, actions: ["Query"] },
    { table: "records", index: byDueTime.name, actions: ["Query"] },
    { table: "heartbeats", actions: ["GetItem", "Query"] },
  ],
};
