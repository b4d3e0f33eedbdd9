import { Token } from "aws-cdk-lib";
import { Policy, PolicyStatement } from "aws-cdk-lib/aws-iam";
import type { IKey } from "aws-cdk-lib/aws-kms";
import type * as lambda from "aws-cdk-lib/aws-lambda";
import type { Construct } from "constructs";
import type { Tables } from "./function.ts";

/**
 * DynamoDB decrypts a table's key on its caller's behalf, for reads and writes alike, so a live table must not take a key
 * before its functions may use it. Their own policies name the tables, and so come after them. This one comes before.
 *
 * Its ID is made from the key. When the key changes or goes, the old policy then stays until the tables have been updated.
 */
export function grantKeyFirst(scope: Construct, key: IKey, functions: lambda.Function[], tables: Tables): void {
  const conditions = { StringLike: { "kms:ViaService": "dynamodb.*.amazonaws.com" } };
  const keyName = Token.isUnresolved(key.keyId) ? key.node.addr : key.keyId;
  const policy = new Policy(scope, `KeyUse-${keyName}`, {
    roles: functions.flatMap(({ role }) => role ?? []),
    statements: [new PolicyStatement({ actions: ["kms:Decrypt"], resources: [key.keyArn], conditions })],
  });
  for (const table of Object.values(tables)) table.node.addDependency(policy);
}
