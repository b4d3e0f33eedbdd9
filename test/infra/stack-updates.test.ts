/** Props that change on a live stack. CloudFormation follows dependencies, and deletes what has gone only at the end. */
import { Stack } from "aws-cdk-lib";
import { Template } from "aws-cdk-lib/assertions";
import { Key } from "aws-cdk-lib/aws-kms";
import { expect, test } from "vitest";
import { Tenure } from "../../infra/cdk/tenure.ts";
import { appIn, resourcesOf, scratchFolder } from "./stack-synthesis.ts";

const scratch = scratchFolder();
const KEY = "arn:aws:kms:us-east-1:123456789012:key/11111111-2222-3333-4444-555555555555";

/** It throws at a circular dependency. */
function templateWith(propsIn: (stack: Stack) => object) {
  const stack = new Stack(appIn(scratch, { "@aws-cdk/core:validateAgainstDefaultRules": false }), "Live");
  new Tenure(stack, "Tenure", { monitoring: false, httpApi: false, ...propsIn(stack) });
  return Template.fromStack(stack).toJSON();
}

const idsOf = (template, type: string) => resourcesOf(template, type).map(({ id }) => id);

test("every function may use a key before a table takes it, and until the table has given it up", () => {
  const plain = templateWith(() => ({}));
  const keys = [() => KEY, () => KEY.replace("1111", "9999"), (stack) => new Key(stack, "Own")];
  const grantIds = keys.flatMap((keyIn) => {
    const template = templateWith((stack) => ({ encryptionKey: keyIn(stack) }));
    const grants = resourcesOf(template, "AWS::IAM::Policy").filter((each) => /kms:Decrypt/.test(JSON.stringify(each)));
    const granted = grants.flatMap(({ Properties }) => Properties.Roles.map(({ Ref }) => Ref));
    expect(granted).toEqual(idsOf(plain, "AWS::IAM::Role"));
    expect(resourcesOf(template, "AWS::DynamoDB::Table")).toMatchObject(
      idsOf(plain, "AWS::DynamoDB::Table").map((id) => ({ id, DependsOn: grants.map(({ id }) => id) })),
    );
    return grants.map(({ id }) => id);
  });
  // A grant that kept its ID would be rewritten for the new key while the tables still had the old one.
  expect(new Set(grantIds).size).toBe(grantIds.length);
});

test("the access log's group stays while logging is off, and a new API gets a new one", () => {
  const [on, off] = [true, false].map((accessLogs) => templateWith(() => ({ httpApi: true, accessLogs })));
  const named = (template) =>
    resourcesOf(template, "AWS::Logs::LogGroup").filter((each) => each.Properties.LogGroupName);
  expect(named(off)).toEqual(named(on));
  expect(JSON.stringify(off)).not.toContain("AccessLogSettings");
  const [apiId] = idsOf(on, "AWS::ApiGatewayV2::Api");
  expect(named(on).map(({ Properties }) => Properties.LogGroupName)).toEqual([
    { "Fn::Join": ["", ["/aws/vendedlogs/tenure/tenure/", { Ref: apiId }]] },
  ]);
});
