import { Duration, Stage, Validations } from "aws-cdk-lib";
import type { ITable } from "aws-cdk-lib/aws-dynamodb";
import { PolicyStatement, Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import * as lambda from "aws-cdk-lib/aws-lambda";
import { LogGroup } from "aws-cdk-lib/aws-logs";
import { Construct } from "constructs";
import type { FunctionName } from "../../shared/contract/operation.ts";
import { deadlineMsOf, operationNames, serves } from "../../shared/contract/operations.ts";
import { environmentFor } from "../../shared/server/handler/environment.ts";
import type { TableRole } from "../../shared/server/store/tables.ts";
import { bundleFolder } from "./bundle.ts";
import { type TablePermission, tablePermissions } from "./permissions.ts";
import type { CheckedProps } from "./props.ts";

export type Tables = Readonly<Record<TableRole, ITable>>;

/** Honest outcome: the handler's deadline must come first, since a function that Lambda stops reports nothing. */
const TIMEOUT_MARGIN_MS = 3000;

/** One function, with a role and a log group of its own. */
export function createFunction(
  parent: Construct,
  name: FunctionName,
  tables: Tables,
  props: CheckedProps,
): lambda.Function {
  const scope = new Construct(parent, name);
  // Unnamed, because it outlives the stack, and under a fixed name would block the next deployment.
  const logGroup = new LogGroup(scope, "Logs", { retention: props.logRetention, removalPolicy: props.removalPolicy });
  // CDK's default role may write to every log group in the account.
  const role = new Role(scope, "Role", { assumedBy: new ServicePrincipal("lambda.amazonaws.com") });
  logGroup.grantWrite(role);
  for (const permission of tablePermissions[name]) role.addToPolicy(statementFor(permission, tables));

  const created = new lambda.Function(scope, "Function", {
    functionName: `${props.namePrefix}-${name}`,
    code: codeOf(scope, name),
    handler: "index.handler",
    runtime: lambda.Runtime.NODEJS_24_X,
    architecture: lambda.Architecture.ARM_64,
    memorySize: props.memoryMb,
    timeout: timeoutOf(name),
    reservedConcurrentExecutions: name === "nodes" ? props.nodesReservedConcurrency : undefined,
    role,
    tracing: props.tracing ? lambda.Tracing.ACTIVE : undefined,
    logGroup,
    loggingFormat: lambda.LoggingFormat.JSON,
    applicationLogLevelV2: lambda.ApplicationLogLevel.INFO,
    // At INFO, Lambda adds lines of its own to every heartbeat.
    systemLogLevelV2: lambda.SystemLogLevel.WARN,
    environment: environmentFor({
      tables: { records: tables.records.tableName, heartbeats: tables.heartbeats.tableName },
      defaultTtlMs: props.defaultTtlMs,
      clockSkewMs: props.clockSkewMs,
    }),
  });
  Validations.of(created).acknowledge({
    id: "AwsSolutions-L1",
    reason: "The runtime is pinned to the Node version that the bundles target, so upgrading CDK cannot change it.",
  });
  if (props.tracing)
    Validations.of(role).acknowledge({
      id: "AwsSolutions-IAM5[Resource::*]",
      reason: "X-Ray's write actions take no resource.",
    });
  return created;
}

function statementFor({ table, index, actions }: TablePermission, tables: Tables): PolicyStatement {
  const { tableArn } = tables[table];
  return new PolicyStatement({
    actions: actions.map((action) => `dynamodb:${action}`),
    resources: [index === undefined ? tableArn : `${tableArn}/index/${index}`],
  });
}

function timeoutOf(name: FunctionName): Duration {
  const deadlinesMs = operationNames.filter((operation) => serves(name, operation)).map(deadlineMsOf);
  return Duration.seconds(Math.ceil((Math.max(...deadlinesMs) + TIMEOUT_MARGIN_MS) / 1000));
}

/** Nothing is written outside the app's output folder. */
function codeOf(scope: Construct, name: FunctionName): lambda.Code {
  const stage = Stage.of(scope);
  if (!stage) throw new Error("Tenure must be created within a CDK App");
  return lambda.Code.fromAsset(bundleFolder(name, stage.outdir));
}
