import { Annotations, Validations } from "aws-cdk-lib";
import { AccessLogFormat } from "aws-cdk-lib/aws-apigateway";
import {
  type CfnStage,
  DomainName,
  HttpApi,
  HttpMethod,
  type HttpRoute,
  HttpRouteKey,
  HttpStage,
  LogGroupLogDestination,
} from "aws-cdk-lib/aws-apigatewayv2";
import { HttpIamAuthorizer } from "aws-cdk-lib/aws-apigatewayv2-authorizers";
import { HttpLambdaIntegration } from "aws-cdk-lib/aws-apigatewayv2-integrations";
import { Certificate } from "aws-cdk-lib/aws-certificatemanager";
import type { IFunction } from "aws-cdk-lib/aws-lambda";
import { LogGroup } from "aws-cdk-lib/aws-logs";
import { Construct } from "constructs";
import { type FunctionName, functionNames } from "../../shared/contract/operation.ts";
import { functionFor, type OperationName, operationNames, routeOf } from "../../shared/contract/operations.ts";
import type { CheckedProps } from "./props.ts";
import { quotaWarning, throttlesOf } from "./throttles.ts";

export type Functions = Readonly<Record<FunctionName, IFunction>>;

export const accessLogFields = {
  requestId: "$context.requestId",
  at: "$context.requestTimeEpoch",
  caller: "$context.identity.userArn",
  sourceIp: "$context.identity.sourceIp",
  route: "$context.routeKey",
  status: "$context.status",
  latencyMs: "$context.responseLatency",
  gatewayError: "$context.error.responseType",
  lambdaStatus: "$context.integration.integrationStatus",
  awsRequestId: "$context.integration.requestId",
};

/**
 * CDK names a function's integration and permission after its first route. If that changed, an update would replace them
 * under live traffic, and could move the routes before the new permission was there.
 */
const firstRoutes: Record<FunctionName, OperationName> = {
  records: "createRecord",
  nodes: "joinCluster",
  leases: "acquireLease",
  reader: "retrieveRecord",
};

/** The HTTP API: a route for each operation, all behind IAM, on one throttled stage. */
export class Api extends Construct {
  readonly httpApi: HttpApi;
  readonly stage: HttpStage;
  readonly accessLogs?: LogGroup;
  readonly domain?: DomainName;

  constructor(scope: Construct, id: string, functions: Functions, props: CheckedProps) {
    super(scope, id);
    this.httpApi = new HttpApi(this, "HttpApi", {
      apiName: props.namePrefix,
      createDefaultStage: false,
      // Also covers any route that is added later through `httpApi.addRoutes`.
      defaultAuthorizer: new HttpIamAuthorizer(),
    });
    const accessLogs = this.createAccessLogs(props);
    this.accessLogs = props.accessLogs ? accessLogs : undefined;
    this.domain = props.domain && this.createDomain(props.domain);
    this.stage = new HttpStage(this, "Stage", {
      httpApi: this.httpApi,
      autoDeploy: true,
      domainMapping: this.domain && { domainName: this.domain },
      throttle: props.defaultThrottle,
      accessLogSettings: this.accessLogs && {
        destination: new LogGroupLogDestination(this.accessLogs),
        format: AccessLogFormat.custom(JSON.stringify(accessLogFields)),
      },
    });
    if (!props.accessLogs) {
      Validations.of(this.stage).acknowledge({
        id: "AwsSolutions-APIG1",
        reason: "The accessLogs prop is false. The functions still log the IAM caller of each change of owner.",
      });
    }
    const routes = functionNames.flatMap((name) => this.addRoutesTo(name, functions[name]));
    // API Gateway refuses a stage whose settings name a route that does not exist yet.
    this.stage.node.addDependency(...routes);
    this.throttleRoutes(props);
  }

  /** What a caller's policy must name to call this operation's route. */
  arnOf(name: OperationName): string {
    return this.httpApi.arnForExecuteApi(HttpMethod.POST, routeOf(name), this.stage.stageName);
  }

  /**
   * Groups under this path share one entry in the account's small resource policy for vended logs, where any other takes
   * one of its own. A retained group would block the next of its name. So it is named for this API, and is in the stack for
   * as long as the API is, even while nothing is logged.
   */
  private createAccessLogs({ namePrefix, logRetention: retention, removalPolicy }: CheckedProps): LogGroup {
    const logGroupName = `/aws/vendedlogs/tenure/${namePrefix}/${this.httpApi.apiId}`;
    return new LogGroup(this, "AccessLogs", { logGroupName, retention, removalPolicy });
  }

  private createDomain({ name, certificate: given }: NonNullable<CheckedProps["domain"]>): DomainName {
    const certificate = typeof given === "string" ? Certificate.fromCertificateArn(this, "Certificate", given) : given;
    return new DomainName(this, "Domain", { domainName: name, certificate });
  }

  private addRoutesTo(functionName: FunctionName, target: IFunction): HttpRoute[] {
    // One permission for the function, not one for each route: its resource policy is limited to 20 KB.
    const integration = new HttpLambdaIntegration(functionName, target, { scopePermissionToRoute: false });
    return operationNames
      .filter((name) => functionFor(name) === functionName)
      .sort((a, b) => Number(b === firstRoutes[functionName]) - Number(a === firstRoutes[functionName]))
      .flatMap((name) => this.httpApi.addRoutes({ path: routeOf(name), methods: [HttpMethod.POST], integration }));
  }

  private throttleRoutes({ defaultThrottle, routeThrottles }: CheckedProps): void {
    const throttles = throttlesOf(routeThrottles, defaultThrottle);
    // Every route is named, since an update keeps the settings of a route that it leaves out.
    // CDK passes this map on as it is, so its keys are spelled as CloudFormation spells them.
    (this.stage.node.defaultChild as CfnStage).routeSettings = Object.fromEntries(
      [...throttles].map(([name, { rateLimit, burstLimit }]) => {
        const { key } = HttpRouteKey.with(routeOf(name), HttpMethod.POST);
        return [key, { ThrottlingRateLimit: rateLimit, ThrottlingBurstLimit: burstLimit }];
      }),
    );
    const warning = quotaWarning(throttles);
    if (warning) Annotations.of(this).addWarningV2("tenure:throttlesExceedQuota", warning);
  }
}
