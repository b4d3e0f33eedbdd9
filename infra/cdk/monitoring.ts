import { Duration } from "aws-cdk-lib";
import type { HttpStage } from "aws-cdk-lib/aws-apigatewayv2";
import {
  Alarm,
  AlarmStatusWidget,
  ComparisonOperator,
  Dashboard,
  GraphWidget,
  type IAlarmAction,
  type IMetric,
  MathExpression,
  Metric,
  TreatMissingData,
} from "aws-cdk-lib/aws-cloudwatch";
import { Construct } from "constructs";
import { functionNames } from "../../shared/contract/operation.ts";
import {
  type CountName,
  LATENCY,
  METRICS_DIMENSION,
  METRICS_NAMESPACE,
} from "../../shared/server/handler/metric-names.ts";
import { type TableRole, tableDefinitions } from "../../shared/server/store/tables.ts";
import type { Functions } from "./api.ts";
import type { Tables } from "./function.ts";
import type { CheckedProps } from "./props.ts";

export type AlarmName =
  | "InternalErrors"
  | "TableTrouble"
  | "TableThrottles"
  | "MissedHeartbeats"
  | "Fences"
  | "SlowCalls"
  | "FailedLoads"
  | "FailedSaves"
  | "SlowCommits"
  | "OverdueTimers"
  | "FunctionErrors"
  | "FunctionThrottles";

export interface Watched {
  readonly functions: Functions;
  readonly tables: Tables;
  readonly stage?: HttpStage;
}

interface Rule {
  metric: IMetric;
  atLeast: number;
  /** So many of the last five minutes. With none, the metric's one period decides. */
  minutes?: number;
  meaning: string;
}

const period = Duration.minutes(1);
const DASHBOARD_COLUMNS = 24;

function sumOf(label: string, usingMetrics: Record<string, IMetric>): MathExpression {
  return new MathExpression({ label, period, usingMetrics, expression: `SUM([${Object.keys(usingMetrics)}])` });
}

/** An ARN as an action, since CDK context can hold nothing but JSON. */
function actionOf(action: IAlarmAction | string): IAlarmAction {
  return typeof action === "string" ? { bind: () => ({ alarmActionArn: action }) } : action;
}

/** The alarms and the dashboard of one deployment. */
export class Monitoring extends Construct {
  readonly alarms: Readonly<Record<AlarmName, Alarm>>;
  readonly dashboard: Dashboard;

  constructor(
    scope: Construct,
    id: string,
    private readonly watched: Watched,
    private readonly props: CheckedProps,
  ) {
    super(scope, id);
    this.alarms = Object.fromEntries(
      Object.entries(this.rules()).map(([name, rule]) => [name, this.createAlarm(name, rule)]),
    ) as Record<AlarmName, Alarm>;
    const status = new AlarmStatusWidget({ alarms: Object.values(this.alarms), width: DASHBOARD_COLUMNS });
    const graphs = Object.entries(this.graphs()).map(
      ([title, left]) => new GraphWidget({ title, left, width: DASHBOARD_COLUMNS / 3 }),
    );
    // Unnamed, because a dashboard's name is shared by all Regions.
    this.dashboard = new Dashboard(this, "Dashboard", { widgets: [[status], graphs] });
  }

  private rules(): Record<AlarmName, Rule> {
    const faults = { unavailable: this.count("Unavailable"), unknown: this.count("UnknownOutcomes") };
    return {
      InternalErrors: {
        metric: this.count("InternalErrors"),
        atLeast: 1,
        minutes: 1,
        meaning: "a bug or a broken deployment. The function's log has the cause",
      },
      TableTrouble: {
        metric: sumOf("Table faults", faults),
        atLeast: 5,
        minutes: 2,
        meaning: "DynamoDB is throttling or not answering",
      },
      TableThrottles: {
        metric: sumOf("Table and index throttles", this.ofTables("ReadThrottleEvents", "WriteThrottleEvents")),
        atLeast: 10,
        minutes: 2,
        meaning: "DynamoDB is throttling a table or an index",
      },
      MissedHeartbeats: {
        metric: this.count("MissedHeartbeats"),
        atLeast: 1,
        minutes: 3,
        meaning: "nodes keep passing their deadlines",
      },
      Fences: {
        metric: this.count("Fences").with({ period: Duration.minutes(5) }),
        atLeast: 3,
        meaning: "several nodes were taken for dead",
      },
      SlowCalls: { metric: this.latency("p99"), atLeast: 1000, minutes: 3, meaning: "calls are taking a second" },
      // One failure is reported for 70 s, which can touch three minutes.
      FailedLoads: {
        metric: this.worst("FailedLoads"),
        atLeast: 1,
        minutes: 4,
        meaning: "sessions keep failing to load",
      },
      FailedSaves: {
        metric: this.worst("FailedSaves"),
        atLeast: 1,
        minutes: 1,
        meaning: "a session could not be saved",
      },
      SlowCommits: {
        metric: this.worst("SlowCommits"),
        atLeast: 1,
        minutes: 4,
        meaning: "replies keep waiting seconds for storage",
      },
      OverdueTimers: {
        // A timer that no node can ring is seen once in five minutes.
        metric: this.worst("OverdueTimers").with({ period: Duration.minutes(10) }),
        atLeast: 1,
        meaning: "timers are failing, or are not being rung",
      },
      FunctionErrors: {
        metric: sumOf("Function errors", this.ofFunctions("Errors", "Sum")),
        atLeast: 1,
        minutes: 1,
        meaning: "a function failed to start, crashed or timed out",
      },
      FunctionThrottles: {
        metric: sumOf("Function throttles", this.ofFunctions("Throttles", "Sum")),
        atLeast: 1,
        minutes: 2,
        meaning: "Lambda is refusing calls, which can starve heartbeats",
      },
    };
  }

  private graphs(): Record<string, IMetric[]> {
    const { stage } = this.watched;
    const counts = (...names: CountName[]): IMetric[] => names.map((name) => this.count(name));
    const lambda = (name: string, statistic: string): IMetric[] => Object.values(this.ofFunctions(name, statistic));
    const dynamo = (...names: string[]): IMetric[] => Object.values(this.ofTables(...names));
    return {
      Nodes: counts("MissedHeartbeats", "Fences"),
      Ownership: counts("Adoptions", "Wakings", "Conflicts"),
      Faults: counts("Unavailable", "UnknownOutcomes", "InternalErrors", "MissingParts"),
      "Sessions in trouble, on the worst node": (
        ["FailedLoads", "FailedSaves", "SlowCommits", "OverdueTimers"] as const
      ).map((name) => this.worst(name)),
      "Latency, batches apart": [this.latency("p50"), this.latency("p99")],
      "Function duration, p99": lambda("Duration", "p99"),
      Calls: lambda("Invocations", "Sum"),
      "Function errors": lambda("Errors", "Sum"),
      "Function throttles": lambda("Throttles", "Sum"),
      ...(stage && {
        "HTTP latency, p99": [stage.metricLatency({ period, statistic: "p99" })],
        "HTTP errors (4xx includes refusals)": [
          stage.metricClientError({ period }),
          stage.metricServerError({ period }),
        ],
      }),
      "Table capacity": dynamo("ConsumedReadCapacityUnits", "ConsumedWriteCapacityUnits"),
      "Table throttles": dynamo("ReadThrottleEvents", "WriteThrottleEvents"),
    };
  }

  private createAlarm(name: string, { metric, atLeast, minutes, meaning }: Rule): Alarm {
    const alarm = new Alarm(this, name, {
      alarmDescription: `Tenure (${this.props.namePrefix}): ${meaning}. See ${name} in Tenure's runbook.`,
      metric,
      threshold: atLeast,
      comparisonOperator: ComparisonOperator.GREATER_THAN_OR_EQUAL_TO_THRESHOLD,
      evaluationPeriods: minutes === undefined ? 1 : 5,
      datapointsToAlarm: minutes,
      // The handlers write nothing for a zero.
      treatMissingData: TreatMissingData.NOT_BREACHING,
    });
    for (const action of this.props.alarmActions) alarm.addAlarmAction(actionOf(action));
    return alarm;
  }

  private count(name: CountName): Metric {
    return this.custom(name, "Sum");
  }

  /** Every heartbeat gives a node's number again, so a sum would mean nothing. */
  private worst(name: CountName): Metric {
    return this.custom(name, "Maximum");
  }

  private latency(percentile: string): Metric {
    return this.custom(LATENCY, percentile).with({ label: percentile });
  }

  private custom(metricName: string, statistic: string): Metric {
    const dimensionsMap = { [METRICS_DIMENSION]: this.props.namePrefix };
    return new Metric({ namespace: METRICS_NAMESPACE, metricName, dimensionsMap, statistic, period });
  }

  /** A table's own metrics leave out its indexes. */
  private ofTables(...metricNames: string[]): Record<string, IMetric> {
    const entries = Object.entries(this.watched.tables).flatMap(([role, table]) =>
      [undefined, ...tableDefinitions[role as TableRole].indexes].flatMap((index) =>
        metricNames.map((name) => {
          const dimensionsMap = { TableName: table.tableName, ...(index && { GlobalSecondaryIndexName: index.name }) };
          const part = index?.name ?? role;
          return [
            part + name,
            table.metric(name, { period, dimensionsMap, statistic: "Sum", label: `${part} ${name}` }),
          ];
        }),
      ),
    );
    return Object.fromEntries(entries);
  }

  private ofFunctions(metricName: string, statistic: string): Record<string, IMetric> {
    const { functions } = this.watched;
    return Object.fromEntries(
      functionNames.map((name) => [name, functions[name].metric(metricName, { period, statistic, label: name })]),
    );
  }
}
