import { readFileSync } from "node:fs";
import { Stack, Validations } from "aws-cdk-lib";
import { SnsAction } from "aws-cdk-lib/aws-cloudwatch-actions";
import { Topic } from "aws-cdk-lib/aws-sns";
import { AwsSolutionsChecks } from "cdk-nag";
import { beforeAll, expect } from "vitest";
import { defineApp } from "../../infra/cdk/app.ts";
import { Tenure } from "../../infra/cdk/tenure.ts";
import { settingsFrom } from "../../shared/server/handler/environment.ts";
import { causeEverything, metered } from "../lambda/metered.ts";
import { test } from "../support/world.ts";
import { appIn, resourcesOf, scratchFolder, textOf } from "./stack-synthesis.ts";

const scratch = scratchFolder();
const topics = ["pager", "chat"].map((name) => `arn:aws:sns:us-east-1:123456789012:${name}`);
let template: object;
let tenure: Tenure;

beforeAll(() => {
  const app = appIn(scratch);
  Validations.of(app).addPlugins(new AwsSolutionsChecks(app));
  const stack = new Stack(app, "Test");
  const alarmActions = [new SnsAction(Topic.fromTopicArn(stack, "Pager", topics[0])), topics[1]];
  tenure = new Tenure(stack, "Tenure", { namePrefix: "sip", alarmActions });
  ({ template } = app.synth().getStackByName("Test"));
});

const propertiesOf = (type) => resourcesOf(template, type).map(({ Properties }) => Properties);
const custom = (metrics) =>
  new Set(metrics.filter(([space]) => !space.startsWith("AWS/")).map((each) => each.join(" ")));

test("the dashboard shows every metric that the handlers emit, and it and the alarms name no other", async ({
  world,
}) => {
  const deployments = propertiesOf("AWS::Lambda::Function").map(({ Environment }) => {
    const variables = Object.entries(Environment.Variables).map(([name, value]) => [name, textOf(value)]);
    return settingsFrom(Object.fromEntries(variables)).deployment;
  });
  expect(new Set(deployments)).toEqual(new Set(["sip"]));
  const functions = metered(world, deployments[0]);
  await causeEverything(world, functions);
  const emitted = custom(
    functions.lines.flatMap((line) =>
      line._aws.CloudWatchMetrics.flatMap(({ Namespace, Dimensions, Metrics }) =>
        Metrics.flatMap(({ Name }) =>
          Dimensions.map((set) => [Namespace, Name, ...set.flatMap((key) => [key, line[key]])]),
        ),
      ),
    ),
  );

  const { widgets } = JSON.parse(textOf(propertiesOf("AWS::CloudWatch::Dashboard")[0].DashboardBody));
  const graphed = widgets.flatMap(({ properties }) => properties.metrics ?? []);
  expect(custom(graphed.map((row) => row.filter((cell) => typeof cell === "string")))).toEqual(emitted);

  const alarmed = custom(
    propertiesOf("AWS::CloudWatch::Alarm")
      .flatMap((alarm) => alarm.Metrics?.flatMap(({ MetricStat }) => MetricStat?.Metric ?? []) ?? alarm)
      .map(({ Namespace, MetricName, Dimensions }) => [
        Namespace,
        MetricName,
        ...Dimensions.flatMap(({ Name, Value }) => [Name, Value]),
      ]),
  );
  expect(alarmed.size).toBe(10);
  expect([...alarmed].filter((metric) => !emitted.has(metric))).toEqual([]);
});

test("every alarm has the actions, takes silence for health, and is in the runbook", () => {
  const names = Object.keys(tenure.alarms);
  expect(propertiesOf("AWS::CloudWatch::Alarm")).toMatchObject(
    names.map(() => ({ AlarmActions: topics, TreatMissingData: "notBreaching" })),
  );
  const runbook = readFileSync(new URL("../../docs/runbook.md", import.meta.url), "utf8");
  expect(names.filter((name) => !runbook.split("## Alarms")[1].includes(`| \`${name}\` |`))).toEqual([]);
});

test("monitoring and access logs can be turned off and memory raised, and the stack still passes its checks", () => {
  const app = appIn(scratch, { monitoring: "false", accessLogs: "false", memoryMb: "1024" });
  const { dashboard, alarms, accessLogs } = defineApp(app).tenure;
  const bare = app.synth().getStackByName("tenure").template;
  expect([dashboard, alarms, accessLogs]).toEqual([undefined, undefined, undefined]);
  expect(JSON.stringify(bare)).not.toMatch(/AWS::CloudWatch::|AccessLogSettings/);
  expect(resourcesOf(bare, "AWS::Lambda::Function").map((each) => each.Properties.MemorySize)).toEqual(
    Array(4).fill(1024),
  );
});
