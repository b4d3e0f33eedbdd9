/** What an emulator forgives and a deployment would not: DynamoDB's limits, and the policy of the function's role. */
import { tablePermissions } from "../../infra/cdk/permissions.ts";
import { type FunctionName, functionNames } from "../../shared/contract/operation.ts";
import { type TableRole, tableDefinitions } from "../../shared/server/store/tables.ts";
import type { Json } from "./proxy.ts";
import { itemProblems, requestProblems } from "./table-rules.ts";

const READS = ["GetItem", "BatchGetItem", "Query", "Scan"];
const PROVISIONING = /^(?:Create|Describe|Delete)Table$|TimeToLive$/;

function permission(action: string, table: string | undefined, index?: string) {
  return `${action} on ${table}${index === undefined ? "" : `/${index}`}`;
}

export function permissionsGranted(functionName: FunctionName): string[] {
  return tablePermissions[functionName].flatMap(({ table, index, actions }) =>
    actions.map((action) => permission(action, table, index)),
  );
}

export function permissionsNeeded(action: string, body: Json): string[] {
  return partsOf(body).map(({ role, part }) => permission(action, role, part.IndexName));
}

/** What a request asks of each table. A table's name must end in its role. */
function partsOf(body: Json): { role?: TableRole; part: Json }[] {
  return Object.entries(body.RequestItems ?? { [body.TableName]: body }).map(([name, part]) => ({
    role: (["records", "heartbeats"] as const).find((role) => name.endsWith(role)),
    part,
  }));
}

/**
 * Everything that is wrong with a request, given in DynamoDB's JSON. Only the reply shows an item after its update.
 * With no function's name, the request may be that of any function, or one that makes or deletes the tables.
 */
export function checkTableRequest(
  functionName: FunctionName | undefined,
  action: string,
  body: Json,
  replyBody?: Json,
): string[] {
  if (functionName === undefined && PROVISIONING.test(action)) return [];
  const granted = (functionName ? [functionName] : functionNames).flatMap(permissionsGranted);
  const problems = permissionsNeeded(action, body)
    .filter((needed) => !granted.includes(needed))
    .map((needed) => `the policy does not allow ${needed}`);
  for (const { role, part } of partsOf(body)) {
    if (role) problems.push(...requestProblems(tableDefinitions[role], action, part));
    // Tenure's own rule. An emulator answers every read consistently, so only the request shows that DynamoDB would.
    if (READS.includes(action) && !part.IndexName && !part.ConsistentRead) problems.push("the read is not consistent");
  }
  return [...labelled(functionName, action, problems), ...checkTableReply(functionName, action, body, replyBody)];
}

/** The part of the check that needs the reply. */
export function checkTableReply(functionName: FunctionName | undefined, action: string, body: Json, reply: Json) {
  if (functionName === undefined && PROVISIONING.test(action)) return [];
  const role = partsOf(body)[0]?.role;
  const problems = role && reply?.Attributes ? [...itemProblems(tableDefinitions[role], reply.Attributes)] : [];
  if (reply?.__type?.endsWith("ValidationException")) problems.push(`the engine refused it: ${reply.message}`);
  return labelled(functionName, action, problems);
}

function labelled(functionName: FunctionName | undefined, action: string, problems: string[]) {
  return [...new Set(problems)].map((problem) => `${action} by ${functionName ?? "a function"}: ${problem}`);
}
