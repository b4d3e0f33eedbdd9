/** What the page can do, if it is allowed to. */
import * as z from "zod/mini";
import type { Calls } from "../../../shared/client/core/paging.ts";
import { quote, TenureError } from "../../../shared/contract/errors.ts";
import { counter, id, isObject, key } from "../../../shared/contract/fields.ts";
import { parseFields } from "../../../shared/contract/parse.ts";
import { endSession } from "../operator/ending.ts";
import { moveRecords } from "../operator/moving.ts";
import { evict, setCordon } from "../operator/nodes.ts";
import type { Audience } from "../operator/outcomes.ts";
import { endsWithin, grantsIn, revoke } from "../operator/revoking.ts";
import { conditionOf } from "../operator/words.ts";
import type { Action, Ending, Target } from "./protocol.ts";

const REVOKE_WAIT_MS = 45_000;
const MOVE_ADVICE = "It is safe to try again. Where an owner cannot save a session, the fleet view gives the cause.";

const common = { kind: z.string(), cluster: id };
const onNode = z.object({ ...common, nodeId: id });
const targets = {
  move: z
    .object({ ...common, key: z.optional(key), nodeId: z.optional(id) })
    .check(z.refine(({ key, nodeId }) => (key ?? nodeId) !== undefined, { error: "a move needs key or nodeId" })),
  end: z.object({ ...common, key }),
  cordon: onNode,
  uncordon: onNode,
  evict: onNode,
  revoke: z.object({ ...common, name: key, token: counter, of: z.enum(["lease", "ticket"]) }),
};
const agreement = z.object({ id, title: z.string(), basis: counter, to: z.optional(id) });

export function parseTarget(body: unknown): Target {
  const kind = isObject(body) ? String(body.kind) : "";
  if (!Object.hasOwn(targets, kind)) throw new TenureError("INVALID_INPUT", `there is no action ${quote(kind)}`);
  return parseFields(kind, targets[kind as Target["kind"]], body) as Target;
}

export function parseAction(body: unknown): Action {
  const { id, title, basis, to, ...target } = Object(body);
  return { ...parseTarget(target), ...parseFields("an action", agreement, { id, title, basis, to }) };
}

async function move(
  calls: Calls,
  action: Action & { kind: "move" },
  audience: Audience,
  onProgress: (text: string) => void,
): Promise<Ending> {
  const { cluster, key, nodeId: from, to = "" } = action;
  audience.tell("Asking the owner. It hears within two heartbeats.");
  const order = { cluster, keys: key === undefined ? [] : [key], from, to };
  const { summary, warnings, report } = await moveRecords(calls, order, audience, onProgress);
  const failures = report.failed;
  for (const warning of warnings) audience.tell(`Note that ${warning}.`);
  if (failures.length === 0) return { outcome: "done", text: summary };
  const outcome = failures.some(({ code }) => code === "OUTCOME_UNKNOWN") ? "unknown" : "failed";
  return { outcome, text: `${summary} ${MOVE_ADVICE}`, failures };
}

export async function perform(
  calls: Calls,
  action: Action,
  audience: Audience,
  onProgress: (text: string) => void,
): Promise<Ending> {
  const { cluster, basis } = action;
  const done = (text: string): Ending => ({ outcome: "done", text });
  if (action.kind === "move") return move(calls, action, audience, onProgress);
  if (action.kind === "end") return endSession(calls, action.key, audience).then(() => done("It has ended."));
  if (action.kind === "revoke") {
    const grants = grantsIn(await revoke(calls, { cluster, name: action.name, token: basis }, audience));
    if (grants.length === 0) return done("It had already ended, so nothing was revoked.");
    audience.tell(
      `Revoked from ${grants.map(({ holder }) => quote(holder)).join(", ")}. Waiting for it to be given up.`,
    );
    const isOver = await endsWithin(calls, grants, REVOKE_WAIT_MS);
    return done(isOver ? "It has been given up." : "It is revoked, and is held until its term ends.");
  }
  const name = { cluster, nodeId: action.nodeId, epoch: basis };
  const { node } = await (action.kind === "evict"
    ? evict(calls, name, audience)
    : setCordon(calls, name, action.kind === "cordon", audience));
  if (node.cordoned && !node.runs) audience.tell("This node cannot be told, so it may still take work for itself.");
  const rejoined = node.epoch === basis ? "" : "was evicted, has joined again, and ";
  return done(`${quote(node.nodeId)} ${rejoined}is now ${conditionOf(node)}.`);
}
