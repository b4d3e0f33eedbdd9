/** What the page can do, if it is allowed to. Each action reports its steps, and ends with one that has an outcome. */
import * as z from "zod/mini";
import type { Tenure } from "../../../shared/client/index.ts";
import { quote, TenureError } from "../../../shared/contract/errors.ts";
import { batchOf, counter, id, isObject, key } from "../../../shared/contract/fields.ts";
import { parseFields } from "../../../shared/contract/parse.ts";
import { moveRecords } from "../operator/moving.ts";
import { evict, setCordon } from "../operator/nodes.ts";
import { endsWithin, grantsIn, revoke } from "../operator/revoking.ts";
import { conditionOf } from "../operator/words.ts";
import type { Action, Step } from "./protocol.ts";

const REVOKE_WAIT_MS = 45_000;
const FAILURES_SHOWN = 10;

const common = { kind: z.string(), cluster: id };
const onNode = z.object({ ...common, nodeId: id });
const schemas = {
  move: z
    .object({ ...common, keys: batchOf(key), from: z.optional(id), to: id })
    .check(z.refine(({ keys, from }) => keys.length > 0 || from !== undefined, { error: "a move needs keys or from" })),
  cordon: onNode,
  uncordon: onNode,
  evict: onNode,
  revoke: z.object({ ...common, name: key, token: z.optional(counter) }),
};

export function parseAction(body: unknown): Action {
  const kind = isObject(body) ? String(body.kind) : "";
  if (!Object.hasOwn(schemas, kind)) throw new TenureError("INVALID_INPUT", `there is no action ${quote(kind)}`);
  return parseFields(kind, schemas[kind as Action["kind"]], body) as Action;
}

export async function perform(tenure: Tenure, action: Action, tell: (text: string) => void): Promise<Step> {
  if (action.kind === "move") {
    tell("Asking the owner. It hears within two heartbeats.");
    const { summary, warnings, report } = await moveRecords(tenure, action, tell);
    for (const warning of warnings) tell(`${warning}.`);
    for (const { primaryKey, message } of report.failed.slice(0, FAILURES_SHOWN))
      tell(`${quote(primaryKey)}: ${message}.`);
    return { text: summary, outcome: report.failed.length > 0 ? "failed" : "done" };
  }
  if (action.kind === "revoke") {
    const { cluster, name, token } = action;
    const grants = grantsIn(await revoke(tenure, { cluster, name, token }));
    if (grants.length === 0) return { text: "It had already ended, so nothing was revoked.", outcome: "done" };
    tell(`Revoked from ${grants.map(({ holder }) => quote(holder)).join(", ")}. Waiting for it to be given up.`);
    const isOver = await endsWithin(tenure, grants, REVOKE_WAIT_MS);
    return {
      text: isOver ? "It has been given up." : "It is revoked, and is held until its term ends.",
      outcome: "done",
    };
  }
  const { node } = await (action.kind === "evict"
    ? evict(tenure, action)
    : setCordon(tenure, action, action.kind === "cordon"));
  if (node.cordoned && !node.runs) tell("This node cannot be told, so it may still take work for itself.");
  return { text: `${quote(node.nodeId)} is now ${conditionOf(node)}.`, outcome: "done" };
}
