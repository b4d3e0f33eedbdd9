/** The two tables, as both the CDK construct and the local stack create them. Every key attribute is a string. */

export interface KeyDefinition {
  partitionKey: string;
  sortKey?: string;
}

/** A global secondary index that projects keys only. */
export interface IndexDefinition extends Required<KeyDefinition> {
  name: string;
}

export interface TableDefinition extends KeyDefinition {
  indexes: readonly IndexDefinition[];
}

export const TTL_ATTRIBUTE = "ttl";

export const byAdditionalKey = { name: "byAdditionalKey", partitionKey: "linkPk", sortKey: "linkSk" } as const;
export const byOwner = { name: "byOwner", partitionKey: "ownerPk", sortKey: "ownerSk" } as const;
export const byDueTime = { name: "byDueTime", partitionKey: "duePk", sortKey: "dueSk" } as const;

export type TableRole = "records" | "heartbeats";
export type TableNames = Record<TableRole, string>;

export const tableDefinitions: Record<TableRole, TableDefinition> = {
  records: { partitionKey: "pk", indexes: [byAdditionalKey, byOwner, byDueTime] },
  heartbeats: { partitionKey: "pk", sortKey: "sk", indexes: [] },
};
