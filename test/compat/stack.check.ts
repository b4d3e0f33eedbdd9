/** A stack that was deployed from any release can be updated to this one. */
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { resourcesOf, scratchFolder } from "../infra/stack-synthesis.ts";
import { currentRoot, releases } from "./release.ts";

/** Each release has its own copy of the CDK. */
function templateOf(root: string) {
  const require = createRequire(join(root, "package.json"));
  const app = new (require("aws-cdk-lib").App)({ outdir: scratchFolder() });
  new (require("tenure/cdk").TenureStack)(app, "tenure");
  return app.synth().getStackByName("tenure").template;
}

describe.each(releases)("release $format", ({ releaseRoot }) => {
  const [before, after] = [templateOf(releaseRoot), templateOf(currentRoot)];

  // CloudFormation adds at most one index to a table in one update.
  test("with default props, the update adds one index, and changes nothing else of the tables", () => {
    const [old, updated] = [before, after].map((template) => resourcesOf(template, "AWS::DynamoDB::Table"));
    expect(old).toHaveLength(2);
    const [records, ...others] = structuredClone(updated);
    const { GlobalSecondaryIndexes, AttributeDefinitions } = records.Properties;
    expect(GlobalSecondaryIndexes.pop().IndexName).toBe("byDueTime");
    expect(AttributeDefinitions.splice(-2).map(({ AttributeName }) => AttributeName)).toEqual(["duePk", "dueSk"]);
    expect([records, ...others]).toEqual(old);
  });

  test("every resource and output of the release keeps its logical ID and its type", () => {
    const typesOf = ({ Resources }) =>
      Object.fromEntries(Object.entries(Resources).map(([id, { Type }]) => [id, Type]));
    expect(typesOf(after)).toMatchObject(typesOf(before));
    expect(after.Outputs).toMatchObject(before.Outputs);
  });

  test("only the routes that the changelog names get a lower throttle", () => {
    const limitsOf = (template, route: string) => {
      const [{ Properties: stage }] = resourcesOf(template, "AWS::ApiGatewayV2::Stage");
      const { ThrottlingRateLimit, ThrottlingBurstLimit } = stage.RouteSettings?.[route] ?? stage.DefaultRouteSettings;
      return { route, ThrottlingRateLimit, ThrottlingBurstLimit };
    };
    const routes = resourcesOf(before, "AWS::ApiGatewayV2::Route").map(({ Properties }) => Properties.RouteKey);
    expect(routes.length).toBeGreaterThan(20);
    const isLower = (route: string) =>
      ["ThrottlingRateLimit", "ThrottlingBurstLimit"].some(
        (limit) => limitsOf(after, route)[limit] < limitsOf(before, route)[limit],
      );
    const changelog = readFileSync(join(currentRoot, "CHANGELOG.md"), "utf8");
    for (const route of routes.filter(isLower)) expect(changelog).toContain(`\`${route.split("/").at(-1)}\``);
  });
});
