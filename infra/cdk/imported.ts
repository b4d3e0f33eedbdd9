import { ArnFormat, Stack } from "aws-cdk-lib";
import type { Construct } from "constructs";
import * as z from "zod/mini";
import type { FunctionName } from "../../shared/contract/operation.ts";
import { type OperationName, routeOf } from "../../shared/contract/operations.ts";
import { Grantable } from "./grants.ts";
import { checked, matching, namePrefix, only } from "./props.ts";

/** What names a deployment in the same account. */
export interface TenureAttributes {
  /** The deployment's own. */
  readonly namePrefix: string;
  /**
   * Its HTTP API's ID, which is the output `ApiId`.
   * @default - grants allow direct invoke alone
   */
  readonly apiId?: string;
  /** @default - this stack's */
  readonly region?: string;
}

const rules = only({
  namePrefix,
  apiId: z.optional(matching(/^[a-z\d]+$/, "must be an API's ID, such as a1b2c3d4e5")),
  region: z.optional(matching(/^[a-z]+(-[a-z\d]+)+$/, "must be a Region, such as eu-west-2")),
});

export class ImportedTenure extends Grantable {
  private readonly attributes: TenureAttributes;

  constructor(scope: Construct, id: string, attributes: TenureAttributes) {
    const valid = checked("attributes", rules, attributes);
    super(scope, id);
    this.attributes = valid;
  }

  protected override routeArn(name: OperationName): string | undefined {
    const { apiId: resource, region } = this.attributes;
    return (
      resource &&
      Stack.of(this).formatArn({
        service: "execute-api",
        region,
        resource,
        resourceName: `$default/POST${routeOf(name)}`,
      })
    );
  }

  protected override functionArn(name: FunctionName): string {
    const { namePrefix, region } = this.attributes;
    const named = {
      resource: "function",
      resourceName: `${namePrefix}-${name}`,
      arnFormat: ArnFormat.COLON_RESOURCE_NAME,
    };
    return Stack.of(this).formatArn({ service: "lambda", region, ...named });
  }
}
