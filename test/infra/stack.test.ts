import { Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import { beforeAll, describe, expect, test } from "vitest";
import { TenureStack } from "../../infra/cdk/stack.ts";
import { functionNames } from "../../shared/contract/operation.ts";
import { functionFor, operationNames, operations } from "../../shared/contract/operations.ts";
import { appIn, functionNamed, permissionsOf, resourcesOf, scratchFolder, textOf } from "./stack-synthesis.ts";

// These are in people's deployments. Under another logical ID, CloudFormation makes a new, empty table.
const RECORDS = "TenureRecordsTable3FEE0912";
const HEARTBEATS = "TenureHeartbeatsTable2E1BE5CB";

const scratch = scratchFolder();
const granteeIds = {};
let template: object;
let messages: unknown[];

beforeAll(() => {
  const app = appIn(scratch);
  const stack = new TenureStack(app, "Test");
  for (const grant of ["grantRead", "grantUse", "grantAdmin"]) {
    for (const [suffix, options] of [[""], ["HttpOnly", { httpOnly: true }]]) {
      const role = new Role(stack, grant + suffix, { assumedBy: new ServicePrincipal("ecs-tasks.amazonaws.com") });
      stack.tenure[grant](role, options).assertSuccess();
      granteeIds[grant + suffix] = stack.resolve(role.roleName).Ref;
    }
  }
  ({ template, messages } = app.synth().getStackByName("Test"));
});

const all = (type) => resourcesOf(template, type);
const lambda = (name) => functionNamed(template, `tenure-${name}`);
const stage = () => all("AWS::ApiGatewayV2::Stage")[0];
const apiId = () => all("AWS::ApiGatewayV2::Api")[0].id;
const apiArn = () => `arn:<AWS::Partition>:execute-api:<AWS::Region>:<AWS::AccountId>:<${apiId()}>`;
const keys = (hash, range) => [
  { AttributeName: hash, KeyType: "HASH" },
  ...(range ? [{ AttributeName: range, KeyType: "RANGE" }] : []),
];
const strings = (...names) => names.map((AttributeName) => ({ AttributeName, AttributeType: "S" }));

test("the defaults synthesise without a warning", () => {
  expect(messages).toEqual([]);
});

describe("tables", () => {
  const settings = {
    BillingMode: "PAY_PER_REQUEST",
    TimeToLiveSpecification: { AttributeName: "ttl", Enabled: true },
    PointInTimeRecoverySpecification: { PointInTimeRecoveryEnabled: true },
    DeletionProtectionEnabled: true,
  };

  test("keep their logical IDs, and outlive both the stack and a replacement", () => {
    expect(all("AWS::DynamoDB::Table")).toMatchObject(
      [RECORDS, HEARTBEATS].map((id) => ({ id, DeletionPolicy: "Retain", UpdateReplacePolicy: "Retain" })),
    );
  });

  test("records is unnamed, on demand and protected, with three keys-only indexes", () => {
    const Projection = { ProjectionType: "KEYS_ONLY" };
    expect(template.Resources[RECORDS].Properties).toEqual({
      ...settings,
      KeySchema: keys("pk"),
      AttributeDefinitions: strings("pk", "linkPk", "linkSk", "ownerPk", "ownerSk", "duePk", "dueSk"),
      GlobalSecondaryIndexes: [
        { IndexName: "byAdditionalKey", KeySchema: keys("linkPk", "linkSk"), Projection },
        { IndexName: "byOwner", KeySchema: keys("ownerPk", "ownerSk"), Projection },
        { IndexName: "byDueTime", KeySchema: keys("duePk", "dueSk"), Projection },
      ],
    });
  });

  test("heartbeats is unnamed, on demand and protected, with no index", () => {
    expect(template.Resources[HEARTBEATS].Properties).toEqual({
      ...settings,
      KeySchema: keys("pk", "sk"),
      AttributeDefinitions: strings("pk", "sk"),
    });
  });
});

describe("functions", () => {
  const on = (resource, ...actions) => actions.map((action) => `Allow dynamodb:${action} ${resource}`);
  const indexQueries = ["byAdditionalKey", "byOwner"].flatMap((name) => on(`<${RECORDS}.Arn>/index/${name}`, "Query"));
  const expected = {
    records: {
      timeout: 23,
      tables: [
        ...on(`<${RECORDS}.Arn>`, "GetItem", "BatchGetItem", "UpdateItem", "BatchWriteItem"),
        ...indexQueries,
        ...on(`<${RECORDS}.Arn>/index/byDueTime`, "Query"),
        ...on(`<${HEARTBEATS}.Arn>`, "GetItem", "UpdateItem", "Query", "BatchWriteItem"),
      ],
    },
    nodes: {
      timeout: 8,
      tables: [
        // It only reads there, to see whether a node that leaves has left anything.
        ...on(`<${RECORDS}.Arn>`, "BatchGetItem"),
        ...on(`<${RECORDS}.Arn>/index/byOwner`, "Query"),
        ...on(`<${HEARTBEATS}.Arn>`, "GetItem", "UpdateItem", "Query"),
      ],
    },
    leases: {
      timeout: 23,
      tables: [
        ...on(`<${RECORDS}.Arn>`, "GetItem", "BatchGetItem", "UpdateItem"),
        ...indexQueries,
        ...on(`<${HEARTBEATS}.Arn>`, "GetItem", "UpdateItem"),
      ],
    },
    reader: {
      timeout: 23,
      tables: [
        ...on(`<${RECORDS}.Arn>`, "GetItem", "BatchGetItem"),
        ...indexQueries,
        ...on(`<${RECORDS}.Arn>/index/byDueTime`, "Query"),
        ...on(`<${HEARTBEATS}.Arn>`, "GetItem", "Query"),
      ],
    },
  };

  test("are those of the contract, and no others", () => {
    const names = all("AWS::Lambda::Function").map(({ Properties }) => Properties.FunctionName);
    expect(names).toEqual(functionNames.map((name) => `tenure-${name}`));
  });

  test.each(functionNames)("%s runs on Node 24 and arm64, and outlasts its handler's deadline", (name) => {
    expect(lambda(name).Properties).toMatchObject({
      Runtime: "nodejs24.x",
      Architectures: ["arm64"],
      MemorySize: 512,
      Timeout: expected[name].timeout,
      LoggingConfig: { LogFormat: "JSON", ApplicationLogLevel: "INFO", SystemLogLevel: "WARN" },
    });
    expect(lambda(name).Properties).not.toHaveProperty("ReservedConcurrentExecutions");
    expect(lambda(name).Properties.Environment.Variables).toEqual({
      TENURE_RECORDS_TABLE: { Ref: RECORDS },
      TENURE_HEARTBEATS_TABLE: { Ref: HEARTBEATS },
      TENURE_DEFAULT_TTL_MS: "3600000",
      TENURE_CLOCK_SKEW_MS: "500",
      TENURE_DEPLOYMENT: "tenure",
    });
  });

  test.each(functionNames)("%s may make its own table requests, write its own log, and do nothing else", (name) => {
    const { Role, LoggingConfig } = lambda(name).Properties;
    const [roleId] = Role["Fn::GetAtt"];
    const logs = ["CreateLogStream", "PutLogEvents"].map(
      (to) => `Allow logs:${to} <${LoggingConfig.LogGroup.Ref}.Arn>`,
    );
    expect(permissionsOf(template, roleId)).toEqual([...expected[name].tables, ...logs].sort());
    expect(Object.keys(template.Resources[roleId].Properties)).toEqual(["AssumeRolePolicyDocument"]);
  });

  test("every log group keeps a month, and has no name that could block a later deployment", () => {
    const groups = all("AWS::Logs::LogGroup").map(({ Properties }) => Properties);
    const withApiId = { "Fn::Join": ["", [expect.any(String), { Ref: all("AWS::ApiGatewayV2::Api")[0].id }]] };
    expect(groups).toEqual([
      ...functionNames.map(() => ({ RetentionInDays: 30 })),
      { RetentionInDays: 30, LogGroupName: withApiId },
    ]);
  });
});

describe("the HTTP API", () => {
  test("leads each operation's route, behind IAM, to its function", () => {
    const routes = all("AWS::ApiGatewayV2::Route").map(({ Properties: route }) => {
      const integration = template.Resources[/<(\w+)>/.exec(textOf(route.Target))[1]].Properties;
      const target = textOf(integration.IntegrationUri);
      return `${route.RouteKey} ${route.AuthorizationType} ${integration.PayloadFormatVersion} ${target}`;
    });
    const wanted = operationNames.map((name) => `POST /v1/${name} AWS_IAM 2.0 <${lambda(functionFor(name)).id}.Arn>`);
    expect(routes.sort()).toEqual(wanted.sort());
  });

  test("has one permission for each function, good for this API only", () => {
    const permissions = all("AWS::Lambda::Permission").map(({ Properties }) =>
      [Properties.FunctionName, Properties.Principal, Properties.SourceArn].map(textOf),
    );
    expect(permissions).toEqual(
      functionNames.map((name) => [`<${lambda(name).id}.Arn>`, "apigateway.amazonaws.com", `${apiArn()}/*/*/*`]),
    );
  });

  test("has one stage, which logs each call's IAM caller as JSON", () => {
    expect(all("AWS::ApiGatewayV2::Stage")).toMatchObject([
      { Properties: { StageName: "$default", AutoDeploy: true } },
    ]);
    const { DestinationArn, Format } = stage().Properties.AccessLogSettings;
    expect(template.Resources[DestinationArn["Fn::GetAtt"][0]].Type).toBe("AWS::Logs::LogGroup");
    expect(JSON.parse(Format)).toMatchObject({ caller: "$context.identity.userArn", route: "$context.routeKey" });
  });

  test("gives heartbeats a throttle of their own, and creates their route before the stage that names it", () => {
    expect(stage().Properties.RouteSettings).toMatchObject({
      "POST /v1/heartbeat": { ThrottlingRateLimit: 1000, ThrottlingBurstLimit: 500 },
      "POST /v1/askNode": { ThrottlingRateLimit: 18, ThrottlingBurstLimit: 9 },
      "POST /v1/checkTicket": { ThrottlingRateLimit: 140, ThrottlingBurstLimit: 70 },
      "POST /v1/renewTickets": { ThrottlingRateLimit: 105, ThrottlingBurstLimit: 53 },
    });
    const route = all("AWS::ApiGatewayV2::Route").find((each) => each.Properties.RouteKey === "POST /v1/heartbeat");
    expect(stage().DependsOn).toContain(route.id);
  });

  test("cannot use up the account's default quota, even with every route flooded", () => {
    const { RouteSettings, DefaultRouteSettings } = stage().Properties;
    expect(DefaultRouteSettings).toEqual({ ThrottlingRateLimit: 350, ThrottlingBurstLimit: 175 });
    const limits = operationNames.map((name) => RouteSettings[`POST /v1/${name}`] ?? DefaultRouteSettings);
    expect(limits.reduce((sum, each) => sum + each.ThrottlingRateLimit, 0)).toBeLessThanOrEqual(10_000);
    expect(limits.reduce((sum, each) => sum + each.ThrottlingBurstLimit, 0)).toBeLessThanOrEqual(5000);
  });
});

describe.each([
  ["grantRead", operationNames.filter((name) => operations[name].access === "read"), ["reader"]],
  ["grantUse", operationNames.filter((name) => !["evictNode", "revokeLease"].includes(name)), functionNames],
  ["grantAdmin", operationNames, functionNames],
])("%s", (grant, names, invocable) => {
  const routes = () => names.map((name) => `Allow execute-api:Invoke ${apiArn()}/$default/POST/v1/${name}`);

  test("allows exactly its routes and the functions behind them", () => {
    const invokes = invocable.map((name) => `Allow lambda:InvokeFunction <${lambda(name).id}.Arn>`);
    expect(permissionsOf(template, granteeIds[grant])).toEqual([...routes(), ...invokes].sort());
  });

  test("allows no direct invoke with httpOnly", () => {
    expect(permissionsOf(template, granteeIds[`${grant}HttpOnly`])).toEqual(routes().sort());
  });
});

test("the outputs give the URL and each function's name", () => {
  expect(template.Outputs).toEqual({
    Url: { Value: { "Fn::GetAtt": [apiId(), "ApiEndpoint"] } },
    ApiId: { Value: { Ref: apiId() } },
    RecordsFunctionName: { Value: { Ref: lambda("records").id } },
    NodesFunctionName: { Value: { Ref: lambda("nodes").id } },
    LeasesFunctionName: { Value: { Ref: lambda("leases").id } },
    ReaderFunctionName: { Value: { Ref: lambda("reader").id } },
  });
});
