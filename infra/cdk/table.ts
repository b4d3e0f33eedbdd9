import { RemovalPolicy } from "aws-cdk-lib";
import { type Attribute, AttributeType, BillingMode, ProjectionType, Table } from "aws-cdk-lib/aws-dynamodb";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type { Construct } from "constructs";
import { type TableRole, TTL_ATTRIBUTE, tableDefinitions } from "../../shared/server/store/tables.ts";
import type { CheckedProps } from "./props.ts";

/** A table's logical ID comes from these. Changing one would swap a deployment's table for an empty one. */
const constructIds: Record<TableRole, string> = { records: "RecordsTable", heartbeats: "HeartbeatsTable" };

/** CloudFormation names the table: one retained under a fixed name would block the next deployment. */
export function createTable(
  scope: Construct,
  role: TableRole,
  props: CheckedProps,
  encryptionKey: IKey | undefined,
): Table {
  const { partitionKey, sortKey, indexes } = tableDefinitions[role];
  const { removalPolicy } = props;
  // A cluster's heartbeats share one partition key, so warming their table would not help.
  const warmThroughput = role === "records" ? props.warmThroughput : undefined;
  const table = new Table(scope, constructIds[role], {
    partitionKey: stringKey(partitionKey),
    sortKey: sortKey === undefined ? undefined : stringKey(sortKey),
    billingMode: BillingMode.PAY_PER_REQUEST,
    timeToLiveAttribute: TTL_ATTRIBUTE,
    pointInTimeRecoverySpecification: { pointInTimeRecoveryEnabled: true },
    // Under any other policy CloudFormation may have to delete the table, and would be stuck if it could not.
    deletionProtection: removalPolicy === RemovalPolicy.RETAIN,
    removalPolicy,
    encryptionKey,
    warmThroughput,
  });
  for (const index of indexes) {
    table.addGlobalSecondaryIndex({
      indexName: index.name,
      partitionKey: stringKey(index.partitionKey),
      sortKey: stringKey(index.sortKey),
      projectionType: ProjectionType.KEYS_ONLY,
      warmThroughput,
    });
  }
  return table;
}

function stringKey(name: string): Attribute {
  return { name, type: AttributeType.STRING };
}
