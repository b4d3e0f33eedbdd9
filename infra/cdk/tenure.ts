import { Stack, Stage, Token } from "aws-cdk-lib";
import type { HttpApi, HttpStage, IDomainName } from "aws-cdk-lib/aws-apigatewayv2";
import type { Alarm, Dashboard } from "aws-cdk-lib/aws-cloudwatch";
import type { Table } from "aws-cdk-lib/aws-dynamodb";
import { Key } from "aws-cdk-lib/aws-kms";
import type * as lambda from "aws-cdk-lib/aws-lambda";
import type { ILogGroup } from "aws-cdk-lib/aws-logs";
import type { Construct } from "constructs";
import { type FunctionName, functionNames } from "../../shared/contract/operation.ts";
import type { OperationName } from "../../shared/contract/operations.ts";
import { DEPLOYMENT_VARIABLE } from "../../shared/server/handler/environment.ts";
import type { TableRole } from "../../shared/server/store/tables.ts";
import { Api } from "./api.ts";
import { grantKeyFirst } from "./encryption.ts";
import { createFunction } from "./function.ts";
import { Grantable, type ITenure } from "./grants.ts";
import { ImportedTenure, type TenureAttributes } from "./imported.ts";
import { type AlarmName, Monitoring } from "./monitoring.ts";
import { checkProps, type TenureProps } from "./props.ts";
import { createTable } from "./table.ts";

/** One deployment of Tenure: its tables, its functions, its HTTP API and their monitoring. */
export class Tenure extends Grantable {
  /** A deployment that lives in another stack or app, to grant access to. It creates nothing. */
  static fromAttributes(scope: Construct, id: string, attributes: TenureAttributes): ITenure {
    return new ImportedTenure(scope, id, attributes);
  }

  readonly namePrefix: string;
  readonly tables: Readonly<Record<TableRole, Table>>;
  readonly functions: Readonly<Record<FunctionName, lambda.Function>>;
  /** Absent with `accessLogs: false` or `httpApi: false`. */
  readonly accessLogs?: ILogGroup;
  /** Present with the `domain` prop. Point your DNS record at its `regionalDomainName`. */
  readonly domain?: IDomainName;
  /** Absent with `monitoring: false`. */
  readonly dashboard?: Dashboard;
  /** Absent with `monitoring: false`. */
  readonly alarms?: Readonly<Record<AlarmName, Alarm>>;
  private readonly api: Api | undefined;

  constructor(scope: Construct, id: string, props: TenureProps = {}) {
    const checked = checkProps(props);
    super(scope, id);
    this.namePrefix = checked.namePrefix;
    const { encryptionKey } = checked;
    const key = typeof encryptionKey === "string" ? Key.fromKeyArn(this, "Key", encryptionKey) : encryptionKey;
    const tables = {
      records: createTable(this, "records", checked, key),
      heartbeats: createTable(this, "heartbeats", checked, key),
    };
    const functions = Object.fromEntries(
      functionNames.map((name) => [name, createFunction(this, name, tables, checked)]),
    ) as Record<FunctionName, lambda.Function>;
    for (const each of Object.values(functions)) each.addEnvironment(DEPLOYMENT_VARIABLE, checked.namePrefix);
    if (key) grantKeyFirst(this, key, Object.values(functions), tables);
    this.tables = tables;
    this.functions = functions;
    this.api = checked.httpApi ? new Api(this, "Api", functions, checked) : undefined;
    this.accessLogs = this.api?.accessLogs;
    this.domain = this.api?.domain;
    const watched = { tables, functions, stage: this.api?.stage };
    const monitoring = checked.monitoring ? new Monitoring(this, "Monitoring", watched, checked) : undefined;
    this.dashboard = monitoring?.dashboard;
    this.alarms = monitoring?.alarms;
    this.node.addValidation({ validate: () => this.clashes() });
  }

  /** Throws with `httpApi: false`, as do `stage` and `url`. */
  get httpApi(): HttpApi {
    return this.requireApi().httpApi;
  }

  get stage(): HttpStage {
    return this.requireApi().stage;
  }

  /** With no trailing slash: an operation is at `<url>/v1/<operation>`. */
  get url(): string {
    return this.domain ? `https://${this.domain.name}` : this.httpApi.apiEndpoint;
  }

  protected override routeArn(name: OperationName): string | undefined {
    return this.api?.arnOf(name);
  }

  protected override functionArn(name: FunctionName): string {
    return this.functions[name].functionArn;
  }

  private requireApi(): Api {
    if (!this.api) throw new Error(`${this.node.path} has no HTTP API, since its httpApi prop is false`);
    return this.api;
  }

  /** Stacks that name no account or Region are taken to share them only if they are in one stage. */
  private clashes(): string[] {
    const { environment, account, region } = Stack.of(this);
    const isPlaced = !Token.isUnresolved(account) && !Token.isUnresolved(region);
    const isBeside = (other: Tenure): boolean =>
      Stack.of(other).environment === environment && (isPlaced || Stage.of(other) === Stage.of(this));
    return this.node.root.node
      .findAll()
      .filter(
        (other) => other !== this && other instanceof Tenure && other.namePrefix === this.namePrefix && isBeside(other),
      )
      .map(
        ({ node }) => `${node.path} has the namePrefix "${this.namePrefix}" too, so their functions' names would clash`,
      );
  }
}
