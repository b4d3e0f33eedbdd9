/** The props and grants that a platform team reaches for. Each synthesis passes the template validator and cdk-nag. */
import { Stack, Stage } from "aws-cdk-lib";
import { Template } from "aws-cdk-lib/assertions";
import { Role, ServicePrincipal } from "aws-cdk-lib/aws-iam";
import { beforeAll, describe, expect, test } from "vitest";
import { defineApp } from "../../infra/cdk/app.ts";
import { Tenure } from "../../infra/cdk/tenure.ts";
import { operationNames } from "../../shared/contract/operations.ts";
import { appIn, permissionsOf, resourcesOf, scratchFolder } from "./stack-synthesis.ts";

const scratch = scratchFolder();
const KEY = "arn:aws:kms:us-east-1:123456789012:key/11111111-2222-3333-4444-555555555555";
const CERTIFICATE = "arn:aws:acm:us-east-1:123456789012:certificate/11111111-2222-3333-4444-555555555555";
const roleIn = (stack: Stack) =>
  new Role(stack, "Servers", { assumedBy: new ServicePrincipal("ecs-tasks.amazonaws.com") });
const propertiesOf = (template, type: string) => resourcesOf(template, type).map(({ Properties }) => Properties);
const grantedIn = (template) =>
  permissionsOf(
    template,
    Object.keys(template.Resources).find((id) => /^Servers\w{8}$/.test(id)),
  );

describe("with a key, a domain, tracing and warm throughput", () => {
  const warm = { WriteUnitsPerSecond: 9000 };
  let template: object;
  beforeAll(() => {
    const domain = { name: "tenure.example.com", certificate: CERTIFICATE };
    const context = { encryptionKey: KEY, domain, tracing: "true", warmThroughput: { writeUnitsPerSecond: 9000 } };
    const app = appIn(scratch, { ...context, removalPolicy: "retain-on-update-or-delete" });
    defineApp(app);
    ({ template } = app.synth().getStackByName("tenure"));
  });

  test("both tables have the key, and every function may decrypt with it and is traced", () => {
    expect(propertiesOf(template, "AWS::DynamoDB::Table").map((each) => each.SSESpecification.KMSMasterKeyId)).toEqual([
      KEY,
      KEY,
    ]);
    for (const { Role, TracingConfig } of propertiesOf(template, "AWS::Lambda::Function")) {
      expect(TracingConfig).toEqual({ Mode: "Active" });
      expect(permissionsOf(template, Role["Fn::GetAtt"][0])).toContain(`Allow kms:Decrypt ${KEY}`);
    }
  });

  test("the records table and all its indexes are warmed", () => {
    expect(propertiesOf(template, "AWS::DynamoDB::Table")[0]).toMatchObject({
      WarmThroughput: warm,
      GlobalSecondaryIndexes: Array(3).fill({ WarmThroughput: warm }),
    });
  });

  test("a failed first deploy can remove its tables", () => {
    const removable = { DeletionPolicy: "RetainExceptOnCreate", Properties: { DeletionProtectionEnabled: false } };
    expect(resourcesOf(template, "AWS::DynamoDB::Table")).toMatchObject([removable, removable]);
  });

  test("the domain leads to the stage, and is the URL", () => {
    expect(propertiesOf(template, "AWS::ApiGatewayV2::ApiMapping")).toMatchObject([{ Stage: "$default" }]);
    expect(JSON.stringify(template.Outputs.Url)).toMatch(/https:\/\/.*TenureApiDomain/);
  });

  test("every route has settings of its own, and the access log is named as vended logs are", () => {
    const [{ RouteSettings }] = propertiesOf(template, "AWS::ApiGatewayV2::Stage");
    expect(Object.keys(RouteSettings)).toEqual(operationNames.map((name) => `POST /v1/${name}`));
    const names = propertiesOf(template, "AWS::Logs::LogGroup").flatMap(({ LogGroupName }) => LogGroupName ?? []);
    expect(names.map((name) => JSON.stringify(name))).toEqual([
      expect.stringMatching(/"\/aws\/vendedlogs\/tenure\/tenure\/".*HttpApi/),
    ]);
  });

  test("an alarm counts the throttles of each index", () => {
    const dimensions = propertiesOf(template, "AWS::CloudWatch::Alarm")
      .flatMap(({ Metrics = [] }) => Metrics.flatMap(({ MetricStat }) => MetricStat?.Metric ?? []))
      .flatMap(({ MetricName, Dimensions }) =>
        Dimensions.flatMap(({ Name, Value }) => (Name === "GlobalSecondaryIndexName" ? `${Value} ${MetricName}` : [])),
      );
    expect(dimensions).toEqual(
      ["byAdditionalKey", "byOwner", "byDueTime"].flatMap((index) => [
        `${index} ReadThrottleEvents`,
        `${index} WriteThrottleEvents`,
      ]),
    );
  });
});

test("a preview stack with no HTTP API leaves nothing behind, and grants direct invoke alone", () => {
  const app = appIn(scratch, { httpApi: "false", removalPolicy: "destroy" });
  const stack = defineApp(app);
  const role = roleIn(stack);
  expect(() => stack.tenure.grantUse(role, { httpOnly: true })).toThrow("has no HTTP API");
  expect(() => stack.tenure.url).toThrow("httpApi prop is false");
  stack.tenure.grantRead(role);
  const { template } = app.synth().getStackByName("tenure");
  expect(JSON.stringify(template)).not.toMatch(/ApiGateway|"Retain|"DeletionProtectionEnabled":true/);
  expect(grantedIn(template)).toEqual([expect.stringMatching(/^Allow lambda:InvokeFunction <TenurereaderFunction/)]);
});

test("a deployment in another stack is granted by its name and its API's ID", () => {
  const stack = new Stack(appIn(scratch), "Fleet", { env: { account: "123456789012", region: "us-east-1" } });
  const role = roleIn(stack);
  const tenure = Tenure.fromAttributes(stack, "Tenure", { namePrefix: "sip", apiId: "abc123", region: "eu-west-2" });
  expect(() => tenure.grantUse(role, { httponly: true })).toThrow(
    "options cannot have httponly; the choices are httpOnly",
  );
  expect(() => tenure.grantUse(role, { httpOnly: "true" })).toThrow("httpOnly must be true or false");
  expect(() => Tenure.fromAttributes(stack, "Wild", { namePrefix: "sip", apiId: "*" })).toThrow("apiId must be");
  tenure.grantRead(role);
  const granted = grantedIn(Template.fromStack(stack).toJSON()).map((line) => line.replace("<AWS::Partition>", "aws"));
  expect(granted).toContain(
    "Allow execute-api:Invoke arn:aws:execute-api:eu-west-2:123456789012:abc123/$default/POST/v1/getLease",
  );
  expect(granted.filter((line) => !/\/v1\/(get|list|retrieve|loadStorage|readParts|checkLeases)/.test(line))).toEqual([
    "Allow lambda:InvokeFunction arn:aws:lambda:eu-west-2:123456789012:function:sip-reader",
  ]);
});

test("two constructs with one prefix fail, unless they are deployed apart", () => {
  const app = appIn(scratch);
  const add = (scope, id: string, env?) =>
    new Tenure(new Stack(scope, id, { env }), "Tenure", { httpApi: false, monitoring: false });
  const first = add(app, "First");
  add(app, "Abroad", { region: "eu-west-2" });
  add(new Stage(app, "Staging"), "Staged");
  expect(first.node.validate()).toEqual([]);
  add(app, "Second");
  expect(() => app.synth()).toThrow(/Second\/Tenure has the namePrefix "tenure" too/);
});
